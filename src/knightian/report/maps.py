"""The pictures of a frontier: the decision over the doubts, and over the willingness to pay."""

import numpy as np
from numpy.typing import ArrayLike

from knightian.analysis.grid import Cell, Frontier
from knightian.backend import Array
from knightian.report import choices, phrases
from knightian.report.pictures import DASHES, WORST, Axis, Lines, Map, Series, category
from knightian.report.text import label
from knightian.results import decisions
from knightian.rules.policies import Constant

# Whole numbers are named like options if they take no more values than this.
_MOST_NAMES = 8
_TITLE = "The decision"


def laid_out(values: Array, main: int) -> Array:
    """From the frontier's shape to one with the `main` layer across."""
    return values if main else values.T


def decision_picture(
    frontier: Frontier, axes: tuple[Axis, Axis], main: int, marked: Cell | None = None
) -> Map | Lines:
    """`axes` are the two layers', and the `main` one goes across."""
    cells = [cell for cell in frontier.cells if cell in frontier.points]
    layout, *_ = choices.layouts(frontier[cells[0]]) or [choices.Layout({}, True)]
    policies, columns = [layout.of(frontier.points[cell].policy) for cell in cells], layout.columns
    space, words = policies[0].space, frontier.path.problem.origin.words
    vectors = np.array([decisions.coordinates(policy, columns) for policy in policies])

    def spread(figures: ArrayLike) -> Array:
        values = np.full(frontier.shape, np.nan)
        values[tuple(np.transpose(cells))] = figures
        return laid_out(values, main)

    def mapped(figures: ArrayLike, names: dict[int, str] | None = None, quantity: str = "") -> Map:
        here = marked and (marked[1 - main], marked[main])
        return Map(_TITLE, spread(figures), axes[main], axes[1 - main], names, quantity, here)

    order = list(dict.fromkeys(vector.tobytes() for vector in vectors))
    few = space.unordered.all() or (space.integer.all() and len(order) <= _MOST_NAMES)
    if few and not columns:
        # A lone choice's options keep their own numbers, so each has one colour in every picture.
        lone = space.size == 1 and space.unordered.all()
        codes = [int(v[0, 0]) if lone else order.index(v.tobytes()) for v in vectors]
        named = dict(zip(codes, policies, strict=True))
        if lone:
            named = {
                k: Constant(space, np.array([k], float)) for k in range(int(space.high[0]) + 1)
            }
        return mapped(codes, {k: choices.decision_phrase(p, words=words) for k, p in named.items()})
    steps = [choices.thresholds(policy, columns) for policy in policies]
    if max(map(len, steps)) == 1:
        quantity = f"{label(words.title(next(iter(columns))))} at which the choice changes"
        return mapped([own[0] if own else np.nan for own in steps], quantity=quantity)
    if space.unordered.all():
        changed = (vectors != vectors[0]).any(-1).sum(-1)
        return mapped(changed, quantity=f"how many of the {vectors.shape[1]:,} cases doubt changes")
    found = choices.Entries.of(space, vectors)
    if frontier.shape[1 - main] > 1:
        means = vectors.mean(1)
        part = int(np.where(space.unordered, -1, np.ptp(means, axis=0) / space.width).argmax())
        own = found.parts[part]
        quantity = own.title(words, own.share) + ", in %" * own.share
        if own.share and own.labelled:
            quantity = f"the {'chance' if space.lottery[part] else 'share'} of {quantity}"
        quantity += ", averaged over the cases" * bool(columns)
        return mapped(found.values[part].mean(1) * (100 if own.share else 1), quantity=quantity)
    numbers = [
        np.zeros(x.shape) if u else x for x, u in zip(found.values, space.unordered, strict=True)
    ]
    shares = all(part.share for part in found.parts)
    values = choices.by_row(found, numbers) * (100.0 if shares else 1.0)
    corner, titles = choices.row_titles(found, columns, choices.headed(words, space.actions))
    # A choice has no size to draw.
    sized = np.flatnonzero(~np.tile(space.unordered[found.held], vectors.shape[1]))
    shown = np.sort(sized[np.argsort(-np.ptp(values, axis=0)[sized], kind="stable")[: len(DASHES)]])
    series = [
        Series(titles[j], category(i), spread(values[:, j])[0], dashes=DASHES[i])
        for i, j in enumerate(shown)
    ]
    if len(titles) == 1:
        series, corner = [series[0]._replace(colour=WORST)], corner or titles[0]
    title = _TITLE + f": the {len(shown)} parts that move most" * (len(shown) < len(titles))
    up = Axis(f"{corner}, %".removeprefix(", ") if shares else corner)
    return Lines(
        title,
        np.arange(frontier.shape[main]),
        series,
        axes[main],
        up,
        marked=marked and marked[main],
    )


def price_picture(frontier: Frontier, doubts: Axis, marked: int | None = None) -> Map:
    """A PSA's best strategy, with the doubts across and the willingness to pay down."""
    origin = frontier.path.problem.origin
    prices, names = phrases.prices(origin, fine=True), list(origin.psa.costs)
    codes = frontier.by_wtp(prices).map(names.index).to_numpy(float).T
    down = Axis("willingness to pay", [phrases.amount(origin, own, 9) for own in prices])
    here = None if marked is None else (prices.index(origin.wtp or 0), marked)
    return Map(
        "The best strategy", codes, doubts, down, dict(enumerate(map(label, names))), marked=here
    )
