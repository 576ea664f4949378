"""`frontier`: the best decision over a grid of the two doubts."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knightian.analysis import psa
from knightian.analysis.holdout import Holdout
from knightian.analysis.path import LAYERS, TRUSTING, Doubts, Path, Point, Tradeoff
from knightian.backend import Array
from knightian.doubts import KL, Doubt
from knightian.engine.job import Job, checked_doubt
from knightian.errors import BreakdownError, ConvergenceError, InputError, KnightianError
from knightian.model.functions import Columns
from knightian.model.problem import Problem
from knightian.results import decisions, views
from knightian.results.solution import Solution
from knightian.rules.policies import Constant, Policy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The signals at which a rule is shown and the default willingnesses to pay, for a table that fits a
# page.
_SHOWN_CASES, _PRICES = 5, 20
# A ladder runs between these values of scale/ξ. With few rungs it is narrower, to keep them close.
_WIDE, _NARROW, _LONG_LADDER = (0.1, 3), (0.15, 1.5), 10
# The doubts on each layer by default. With two layers the solves go as the square.
_RUNGS_BOTH, _RUNGS_BOTH_COSTLY, _RUNGS, _RUNGS_COSTLY = 8, 4, 24, 10
# The sum of an extrapolation's weights is the factor by which it can magnify errors.
_MOST_MAGNIFIED = 20

Cell = tuple[int, int]


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(views.Shown):
    """A grid of solutions. `frontier[i, j]` is the one for the i-th ambiguity and the j-th
    misspecification, and `frontier[k]` the one in the k-th row of `to_frame()`."""

    ambiguity: tuple[Doubt | None, ...]
    misspecification: tuple[Doubt | None, ...]
    path: Path
    points: dict[Cell, Point]
    failures: dict[Cell, KnightianError]

    @property
    def shape(self) -> Cell:
        return len(self.ambiguity), len(self.misspecification)

    @property
    def cells(self) -> list[Cell]:
        return [(i, j) for i in range(self.shape[0]) for j in range(self.shape[1])]

    def doubts(self, cell: Cell) -> Doubts:
        return self.ambiguity[cell[0]], self.misspecification[cell[1]]

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def __getitem__(self, where: int | Cell) -> Solution:
        if isinstance(where, tuple):
            cell = range(self.shape[0])[where[0]], range(self.shape[1])[where[1]]
        else:
            cell = self.cells[where]
        if cell in self.failures:
            raise self.failures[cell]
        return self.path.solution(self.doubts(cell), self.points[cell])

    def __iter__(self) -> Iterator[Solution]:
        """The solutions, leaving out any cell that has none."""
        return (self[cell] for cell in self.cells if cell in self.points)

    @cached_property
    def situations(self) -> Columns:
        """The signals at which the rules are shown."""
        if not self.path.problem.observed:
            return {}
        return decisions.cases(self[next(reversed(self.points))], _SHOWN_CASES).columns

    def _actions(self, policy: Policy) -> dict[str, Any]:
        found = decisions.actions(policy, self.situations)
        row: dict[str, Any] = {}
        for i, signals in enumerate(decisions.signals(self.situations)):
            at = ", ".join(
                f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
                for name, value in signals.items()
            )
            row |= {f"{title} at {at}" if at else title: own[i] for title, own in found.items()}
        return row

    def _row(self, cell: Cell) -> dict[str, Any]:
        doubts = self.doubts(cell)
        row: dict[str, Any] = dict(zip(LAYERS, doubts, strict=True))
        return row | {f"xi{n}": _xi(doubt) for n, doubt in enumerate(doubts, start=1)}

    def to_frame(self) -> pd.DataFrame:
        """A row for each pair of doubts, with their `xi1` and `xi2`, the decision and its `value`.
        Where every decision breaks down the value is infinite, and the decision is missing."""
        rows = []
        for cell in self.cells:
            row, point = self._row(cell), self.points.get(cell)
            if point is None:
                value = -np.inf if isinstance(self.failures[cell], BreakdownError) else np.nan
            else:
                value, taken = point.value, {*row, "value", *Tradeoff._fields}
                own = self._actions(point.policy)
                row |= {f"{k} (action)" if k in taken else k: v for k, v in own.items()}
            rows.append(row | {"value": self.path.sign * value + 0.0})
        frame = pd.DataFrame(rows)
        return frame[[*frame.columns.drop("value"), "value"]]

    def tradeoff(self) -> pd.DataFrame:
        """`to_frame()` with the price and the reward of robustness, which take further work.

        `baseline` is the decision's value if the model is right, and `premium` how far that falls
        short of Bayes's. `protection` is how much better it does than Bayes's under the doubts.
        """
        order = sorted(self.points, key=lambda cell: cell[::-1])
        found = {c: self.path.tradeoff(self.points[c], self.doubts(c)) for c in order}
        rows = [found.get(cell, (np.nan,) * 3) for cell in self.cells]
        return self.to_frame().join(pd.DataFrame(rows, columns=Tradeoff._fields))

    def validate(self, folds: Any = 5, name: str | None = None) -> pd.DataFrame:
        """A row for each pair of doubts, with how its decisions did on draws that they were not
        fitted to: the utility's `mean`, that mean's `standard_error`, and the `tail`, which is the
        mean of the worst 5%. They are NaN where some fold has no decision.

        Args:
            folds: how many; or a splitter such as scikit-learn's `TimeSeriesSplit`; or a list of
                pairs of row positions, those to fit on and those to score.
            name: a variable of the table to hold rows out of. By default that is the likelihood's
                table of draws, or else the prior's.
        """
        with self.path.job.workers.session():
            holdout = Holdout(self.path.job, folds, name)

            def fit(job: Job) -> list[Policy | None]:
                found = trace(Path(job), self.ambiguity, self.misspecification, lenient=True).points
                return [found[cell].policy if cell in found else None for cell in self.cells]

            scores = holdout.scores(fit)
        return pd.DataFrame(map(self._row, self.cells)).join(pd.DataFrame(scores))

    def by_wtp(self, wtp: Iterable[float] | None = None) -> pd.DataFrame:
        """For a PSA, the best strategy with a row for each ξ and a column for each willingness
        to pay. By default those run up to twice the problem's own."""
        origin = self.path.problem.origin
        if origin.psa is None:
            raise InputError("Only a problem from Problem.from_psa has a willingness to pay.")
        wtps = psa.wtp_range(origin, _PRICES).tolist() if wtp is None else list(wtp)
        doubts = [self.doubts(cell) for cell in self.cells]
        index = pd.Index([first or second for first, second in doubts], object, name="doubt")
        best = psa.best_strategies(self.path.job, wtps, doubts)
        return pd.DataFrame(best, index, pd.Index(wtps, name="wtp"))

    def plot(self, kind: str | None = None) -> "Figure":
        """A Matplotlib figure of the "decision" over the doubts, the "value", the "tradeoff"
        between premium and protection, a PSA's best strategy by "wtp", or by default all."""
        return views.figure(self, kind)

    def __repr__(self) -> str:
        return f"Frontier({self.shape[0]} × {self.shape[1]} doubts)"


def frontier(
    problem: Problem,
    ambiguity: Any = None,
    misspecification: Any = None,
    *,
    tolerance: float | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    client: Any = None,
) -> Frontier:
    """Solve under every pair of doubts from two lists.

    Args:
        ambiguity, misspecification: lists of doubts, `None` for trust, or numbers for KL's ξ. A
            list that is left out means trust. With neither, the grid runs from trust to strong
            doubt in each layer that the problem has, on the scale of its utility.

    The other arguments are those of `solve`.
    """
    path = Path(Job.checked(problem, None, None, tolerance, max_draws, seed, client))
    with path.job.workers.session():
        if ambiguity is None and misspecification is None:
            return trace(path, *default_grid(path), lenient=True)
        first, second = map(listed, LAYERS, (ambiguity, misspecification))
        return trace(path, first, second)


def listed(layer: str, given: Any) -> list[Doubt | None]:
    items = list(given) if np.iterable(given) and not isinstance(given, str | Mapping) else [given]
    doubts = [KL(xi=float(x)) if isinstance(x, int | float | np.number) else x for x in items]
    if not doubts or not all(isinstance(doubt, Doubt | Mapping | None) for doubt in doubts):
        raise InputError(
            f"{layer} must be a list of doubts such as kn.KL(xi=1), numbers or None, not {given!r}."
        )
    return [checked_doubt(layer, doubt) for doubt in doubts]


def _xi(doubt: Doubt | None) -> float:
    return (
        math.inf if doubt is None or doubt.trusting else math.nan if doubt.xi is None else doubt.xi
    )


def doubtable(path: Path) -> tuple[bool, bool]:
    """Whether doubt can have an effect in each layer."""
    recipe = path.under(TRUSTING).recipe
    return recipe.size(0) > 1, recipe.size(1) > 1


def ladder(path: Path, layer: int, count: int) -> list[Doubt | None]:
    return rungs(path.scales[layer], count) if count else [None]


def rungs(scale: float, count: int) -> list[Doubt | None]:
    """Trust, and then KL doubts that move the utility by up to a few times its `scale`."""
    steps = np.geomspace(*_WIDE, count) if count > _LONG_LADDER else np.geomspace(*_NARROW, count)
    return [None, *(KL(xi=float(f"{scale / step:.2g}")) for step in steps)]


def default_grid(path: Path) -> tuple[list[Doubt | None], list[Doubt | None]]:
    layers = doubtable(path)
    count = (
        (_RUNGS_BOTH_COSTLY if path.costly else _RUNGS_BOTH)
        if all(layers)
        else (_RUNGS_COSTLY if path.costly else _RUNGS)
    )
    return ladder(path, 0, count * layers[0]), ladder(path, 1, count * layers[1])


def _trust(doubt: Doubt | None) -> float:
    """A coordinate that falls as the doubt grows, and along which decisions move smoothly."""
    if doubt is None or doubt.trusting:
        return math.inf
    (size,) = [x for name, x in doubt.arguments().items() if name != "power"]
    return (math.log(size) if size else -math.inf) * (1 if doubt.radius is None else -1)


def trace(
    path: Path,
    first: Sequence[Doubt | None],
    second: Sequence[Doubt | None],
    lenient: bool = False,
) -> Frontier:
    """Work from trust toward doubt. With `lenient`, a cell that does not converge is left empty."""
    trust = [[_trust(doubt) for doubt in doubts] for doubts in (first, second)]
    rows, columns = (np.argsort(np.negative(own), kind="stable").tolist() for own in trust)
    found = Frontier(tuple(first), tuple(second), path, {}, {})
    for n, j in enumerate(columns):
        for m, i in enumerate(rows):
            near = [rows[max(m - 2, 0) : m + 1], columns[max(n - 1, 0) : n + 1]]
            try:
                found.points[i, j] = _solve_cell(found, near, trust)
            except (BreakdownError, ConvergenceError) as error:
                if isinstance(error, ConvergenceError) and not lenient:
                    error.add_note(f"This was at the doubts {found.doubts((i, j))}.")
                    raise
                found.failures[i, j] = error
    if not found.points:
        raise next(iter(found.failures.values()))
    return found


def _solve_cell(found: Frontier, near: list[list[int]], trust: list[list[float]]) -> Point:
    """The cell at the ends of `near`, which lists the rows and the columns that lead up to it."""
    path, (rows, columns) = found.path, near
    doubts = found.doubts((rows[-1], columns[-1]))
    if (guess := _extrapolated(found, near, trust)) is not None:
        with contextlib.suppress(
            KnightianError
        ):  # The guess may be where the utility is undefined.
            return path.best(doubts, guess)
    before = (
        (rows[-2], columns[-1]) if len(rows) > 1 else (rows[-1], columns[max(-2, -len(columns))])
    )
    return path.best(doubts, found.points[before].policy if before in found.points else None)


def _extrapolated(
    found: Frontier, near: list[list[int]], trust: list[list[float]]
) -> Policy | None:
    """The action at which the mixed difference over the nearby cells vanishes. Higher orders do
    worse, since the path has a corner wherever a bound starts to bind."""
    space = found.path.problem.payoff.space
    if space.integer.any() or found.path.fixed is not None:
        return None
    (rows, down), (columns, across) = (_stencil(*own) for own in zip(near, trust, strict=True))
    cells = [(i, j) for i in rows for j in columns][:-1]
    policies = [found.points[cell].policy for cell in cells if cell in found.points]
    known = [policy.action for policy in policies if isinstance(policy, Constant)]
    if not cells or len(known) < len(cells):
        return None
    guess = -np.outer(down, across).ravel()[:-1] @ np.array(known)
    return Constant(space, space.repair(guess))


def _stencil(places: list[int], trust: list[float]) -> tuple[list[int], Array]:
    """The weights of a divided difference, scaled so that the last place has weight 1."""
    places = [place for place in places[:-1] if math.isfinite(trust[place])] + places[-1:]
    x = np.array([trust[place] for place in places])
    if not np.isfinite(x).all() or len(set(x)) < len(x):
        return places[-1:], np.ones(1)
    weights = 1 / (x[:, None] - x + np.eye(len(x))).prod(-1)
    weights /= weights[-1]
    # A long leap from close neighbours would only magnify their errors.
    return (
        (places, weights) if np.abs(weights).sum() < _MOST_MAGNIFIED else (places[-1:], np.ones(1))
    )
