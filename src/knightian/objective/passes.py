"""What is computed on one block. Each function returns only a small summary of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple
from uuid import UUID

import numpy as np

from knightian.backend import EMPTY, Array, Numbers
from knightian.doubts import Composition, Curvature, Doubt, Operator, Rows
from knightian.errors import InputError
from knightian.integration.plan import Block
from knightian.integration.points import size_of
from knightian.memo import Slot
from knightian.objective.designs import ByCell, Design
from knightian.objective.differences import Stencil, chunks
from knightian.objective.forms import Followed, Form, Given, Traced

# Beyond this many parameters, cells are stepped as if they were independent.
MOST_COUPLED = 2500
# A block remembers its last tilt only in a plan of no more scenarios than this.
_REMEMBERED = 4e6
# Multiples of this, less their whole part, are spread as evenly as a sequence can be.
GOLDEN = (5**0.5 - 1) / 2
_ONE = np.ones((1, 1))
# About this many scenarios give a scale, which need only be roughly right.
_SCALE_SCENARIOS = 2**12
# An affine utility's step is one part in this many of the width, which leaves room for two.
_LONG_STEP = 4
# Its slopes never change, and are kept if they are fewer than this in all: 240 MB.
_KEPT_SLOPES = 3e7

# A block's last few tilts, and the slope of a utility that is affine.
_TILTS, _SLOPE = Slot[None, list[tuple[object, Array, Rows]]](), Slot[UUID, Array]()
# A size that no chunk holds twice. A candidate that moves the points needs points of its own.
_ONE_BY_ONE = 2**30


class Steps(NamedTuple):
    """Steps for the slope, and for the curvature if that is wanted."""

    narrow: Array
    wide: Array | None


class Partial(NamedTuple):
    """A block's share of the derivatives. Curvatures are minus second derivatives.

    Attributes:
        bend: the utility's own curvature, a matrix for each cell.
        within, across: the tilts' curvature inside each cell, and between cells.
        vectors: the block's share of the prior's corrections, to be squared once summed.
        slopes: for a prior with levels, each θ's own slope.
    """

    slope: Array
    mass: Array
    bend: Numbers = 0.0
    within: Numbers = 0.0
    across: Numbers = 0.0
    vectors: Numbers = 0.0
    slopes: Array | None = None


def _utility(
    block: Block, form: Form, columns: Mapping[str, Array] | None = None
) -> Callable[[Array], Array]:
    payoff = block.recipe.problem.payoff
    return lambda inputs: form.utility(
        payoff, inputs, block.columns if columns is None else columns
    )


def utilities(block: Block, form: Form, candidates: Array) -> Iterator[tuple[Block, Array]]:
    """u for some of the candidates at a time, and the block whose points it is at."""
    acted = block.recipe.problem.layers.acted or isinstance(form, Followed)
    for own in chunks(len(candidates), _ONE_BY_ONE if acted else int(np.prod(block.shape))):
        here = block
        if acted and (policy := form.policy(candidates[own][0])) is not block.recipe.anchors[0]:
            here = block.following(policy)
        inputs = form.inputs(here, candidates[own])
        u = (
            form.tape(here, inputs[0]).u[None]
            if isinstance(form, Traced)
            else _utility(here, form)(inputs)
        )
        if here.points.ruin is not None:
            u = np.where(here.points.values[0, :, None] == -np.inf, -np.inf, u)
        if u.max() == np.inf:
            u = np.where(u == np.inf, np.nan, u)
        yield here, np.broadcast_to(u, (len(candidates[own]), *u.shape[1:]))


def tilt(operator: Operator, u: Array, logp: Array) -> Rows:
    """Where every θ has the same points and utilities, one row stands for them all."""
    if logp.shape[-1] > 1:
        return operator.rows(u, logp)
    one = np.broadcast_to(1.0, u.shape)
    return Rows(u, one, np.broadcast_to(np.inf, u.shape), u, np.broadcast_to(0.0, u.shape))


def tilted(
    block: Block, form: Form, operator: Operator, params: Array
) -> tuple[Block, Array, Rows]:
    """u and the likelihood's tilt under one decision, with both axes in full."""
    key = form.token, operator, params.tobytes()
    recent = _TILTS.made(block.memo, None, list)
    for kept, u, rows in recent:
        if kept == key:
            return block, u, rows
    here, u = next(utilities(block, form, params[None]))
    u = np.broadcast_to(u[0], here.shape)
    rows = tilt(operator.on(here.nesting), u, here.points.logp)
    if here is block and block.recipe.size(0) * block.recipe.size(1) <= _REMEMBERED:
        recent[:] = [(key, u, rows), *recent[:2]]
    return here, u, rows


def risks(block: Block, form: Form, operator: Operator, candidates: Array, watch: bool) -> Array:
    """v(θ) for each candidate. With `watch`, also Σq², which grows as fewer points count."""
    if len(candidates) == 1 and not isinstance(form, Given):
        found = [tilted(block, form, operator, candidates[0])[2]]
    else:
        found = (
            tilt(operator.on(here.nesting), u, here.points.logp)
            for here, u in utilities(block, form, candidates)
        )  # type: ignore[assignment]
    parts = []
    for rows in found:
        own = [rows.value[..., 0], *([np.vecdot(rows.weights, rows.weights)] if watch else [])]
        own = [np.atleast_2d(each) for each in own]
        parts.append(
            np.broadcast_to(
                own if watch else own[0][None], (1 + watch, len(own[0]), block.shape[0])
            )
        )
    return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)


def fault(block: Block, form: Form, params: Array) -> InputError | None:
    """The error for the likeliest scenario in which the utility is undefined."""
    policy = form.policy(params)
    here, u = next(utilities(block, Given(policy), params[None]))
    logp = np.where(np.isnan(u[0]), here.points.logp, -np.inf)
    if logp.max() == -np.inf:
        return None
    row, place = np.unravel_index(logp.argmax(), logp.shape)
    scenario = {name: a[row % len(a), place % a.shape[1]] for name, a in here.columns.items()}
    columns = {
        name: np.asarray(value, here.columns[name].dtype)[None] for name, value in scenario.items()
    }
    payoff = here.recipe.problem.payoff
    return payoff.fault(
        policy.actions(columns, 1)[0], {name: a[0, ...] for name, a in columns.items()}
    )


def part(block: Block, rows: Array) -> Block:
    """Some of a block's rows."""

    def take(array: Array) -> Array:
        return array if len(array) == 1 else array[rows]

    columns = {name: take(values) for name, values in block.columns.items()}
    points = replace(block.points, columns={}, logp=take(block.points.logp))
    if points.ruin is not None:
        points.values = take(points.values.T).T
    return Block(block.recipe, block.number, slice(0, len(rows)), points, columns)


def inner_scale(
    block: Block, form: Form, operator: Operator, params: Array, weights: Array
) -> float:
    """The size of u within a θ, from a few of the block's likeliest rows."""
    if block.shape[1] == 1:
        return 0.0
    few = max(_SCALE_SCENARIOS // block.shape[1], 1)
    if few < block.shape[0] and not block.recipe.problem.layers.acted:
        block = part(block, np.unique(resample(weights, few)))
        weights = np.ones(block.shape[0])
    here, u, rows = tilted(block, form, operator, params)
    sizes = size_of(u, here.points.logp, rows)
    return float(np.average(np.where(np.isfinite(sizes), sizes, 0), weights=weights))


def resample(weights: Array, count: int) -> Array:
    """Positions in proportion to the weights, evenly spaced through their sum."""
    cumulative = np.cumsum(np.abs(weights))
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])


def derivatives(
    block: Block,
    form: Form,
    operator: Operator,
    params: Array,
    steps: Steps,
    bend_samples: int,
    apart: bool,
    prior: Array,
    outer: Curvature | None,
) -> Partial:
    """The block's share of V's derivatives, given the prior's tilt and its curvature.

    `bend_samples` is 0 for a utility that is affine, whose slope is then found only once. Each
    θ's slope is also kept `apart` if that is asked for.
    """
    _, u, rows = tilted(block, form, operator, params)
    design, utility = form.design(block), _utility(block, form)
    inputs, weights = design.spread(params), prior[:, None] * rows.weights
    narrow = None
    if isinstance(form, Traced):
        slope = np.where(weights[..., None] != 0, form.tape(block, inputs).slopes(_ONE, True), 0.0)
    elif not bend_samples and form.token in _SLOPE.table(block.memo):
        slope = _SLOPE.table(block.memo)[form.token]
    elif form.linear:
        pure = np.eye(form.space.size)[:, None, None, None]
        slope = np.stack(np.broadcast_arrays(*(utility(option)[0] for option in pure)), -1)
        slope = np.where(np.isfinite(slope), slope, 0.0)
    else:
        # An affine utility has no error from a long step, and so need have none from rounding.
        step = (
            steps.narrow
            if bend_samples
            else np.where(steps.narrow > 0, form.space.width / _LONG_STEP, 0)
        )
        narrow = Stencil(utility, inputs, design.steps(step), form.limits, u.size)
        slope = narrow.slope()
    if not bend_samples and slope.size * block.recipe.size(0) / block.shape[0] < _KEPT_SLOPES:
        _SLOPE.latest(block.memo, form.token, lambda: slope)
    found = Partial(design.total(weights, slope), design.mass(weights))
    if steps.wide is None:
        return found
    if isinstance(form, Traced):
        slope, hessian = (
            np.nan_to_num(slope, posinf=0, neginf=0),
            form.tape(block, inputs).hessian(_ONE, True),
        )
        found = found._replace(bend=-design.gram(weights, hessian))
    elif narrow is not None and bend_samples and weights.any():
        found = found._replace(
            bend=_bend(block, form, design, narrow, steps, weights, bend_samples)
        )
    coupled, operator = params.size <= MOST_COUPLED, operator.on(block.nesting)
    if apart:
        single = block.shape[1] == 1
        own = design.jacobian(slope, block.shape) if single else design.rows(rows.weights, slope)
        found = found._replace(slopes=own)
    if block.shape[1] == 1:
        if outer is None:
            return found
        vectors = [design.total(e[:, None], slope).ravel() for _, e in outer.corrections]
        return found._replace(
            within=design.squares(outer.diagonal[:, None], slope), vectors=np.array(vectors)
        )
    across: Numbers = 0.0
    inner = Curvature(EMPTY)
    if coupled and isinstance(operator.kernel, Composition):
        slopes = design.jacobian(slope, block.shape)
        across = operator.kernel.gram(u, block.points.logp, operator.floor, slopes, prior)
    else:
        inner = operator.curvature(rows, u, block.points.logp)
    if inner.corrections:
        found = found._replace(within=design.squares(prior[:, None] * inner.diagonal, slope))
    for factor, vector in inner.corrections if coupled else ():
        own = design.rows(vector, slope)
        across = across - (own.T * (prior * factor[:, 0])) @ own
    if outer is None or not coupled:
        return found._replace(across=across)
    own = design.rows(rows.weights, slope)
    vectors = [e @ own for _, e in outer.corrections]
    return found._replace(across=across + (own.T * outer.diagonal) @ own, vectors=np.array(vectors))


def _bend(
    block: Block,
    form: Form,
    design: Design,
    narrow: Stencil,
    steps: Steps,
    weights: Array,
    samples: int,
) -> Array:
    """The utility's own curvature. It only guides the step, so a sample of scenarios will do."""
    assert steps.wide is not None
    wide, inputs = design.steps(steps.wide), narrow.inputs
    if type(design) is Design and len(narrow.free) > 2 and narrow.centre.size > samples:
        chosen, counts = np.unique(resample(weights.ravel(), samples), return_counts=True)
        row, place = np.unravel_index(chosen, weights.shape)
        columns = {k: a[row % len(a), place % a.shape[1]][None] for k, a in block.columns.items()}
        stencil = Stencil(_utility(block, form, columns), inputs, wide, form.limits, len(chosen))
        return stencil.bend(counts[None] * (weights.sum() / samples))[None]
    same = steps.wide is steps.narrow
    stencil = narrow if same else Stencil(narrow.utility, inputs, wide, form.limits, weights.size)
    return (
        stencil.bend(weights)[None]
        if type(design) is Design
        else design.gram(weights, stencil.bend())
    )


def changes(
    block: Block, form: Form, operator: Operator, params: Array, candidates: Array, prior: Array
) -> Array:
    """What each candidate adds in each cell, with the worst case of `params` held fixed."""
    _, u, rows = tilted(block, form, operator, params)
    design, weights = form.design(block), prior[:, None] * rows.weights
    found = []
    base = next(utilities(block, form, params[None]))[1][0] if form.count > 1 else u
    for _, others in utilities(block, form, candidates):
        for rise in others - base:
            if not np.isfinite(rise).all():
                # Ruin counts wherever it can happen, even if this worst case gives it no weight.
                live = block.points.logp + np.zeros(weights.shape) > -np.inf
                ruined = design.mass(live & ~(rise > -np.inf)) > 0
                total = design.total(weights, np.where(np.isfinite(rise), rise, 0)[..., None])[:, 0]
                found.append(
                    np.where(
                        design.mass(live & np.isnan(rise)) > 0,
                        np.nan,
                        np.where(ruined, -np.inf, total),
                    )
                )
            else:
                found.append(design.total(weights, rise[..., None])[:, 0])
    return np.array(found)


def gains(
    block: Block,
    form: Form,
    operators: tuple[Operator, Operator],
    params: Array,
    candidates: Array,
    outer: Rows,
    logp: Array,
) -> Array:
    """What each candidate adds in each cell alone, with only the tilts' multipliers held fixed.

    Unlike `changes`, this is right for a large change in a small cell, as at a jump.
    """
    here, u, rows = tilted(block, form, operators[1], params)
    single = here.shape[1] == 1

    def effect(at: Block, values: Array) -> Array:
        if single:
            return np.broadcast_to(values, at.shape)
        own = operators[1].influence(rows, np.broadcast_to(values, at.shape), at.points.logp)
        return form.design(at).rows(np.where(np.isnan(own), -np.inf, own), np.ones((1, 1, 1)))

    before, found = effect(here, u), []
    level = operators[0].influence(outer, rows.value, logp[:, None])
    for at, others in utilities(block, form, candidates):
        for other in others:
            moved = rows.value + (effect(at, other) - before)
            gain = operators[0].influence(outer, moved, logp[:, None]) - level
            gain = np.where(np.isnan(gain), -np.inf, gain)
            design = form.design(at)
            found.append(
                design.mass(gain) if single and isinstance(design, ByCell) else gain.sum(0)
            )
    return np.array(found)


def charged(block: Block, form: Form, operator: Operator, params: Array, doubt: Doubt) -> Array:
    """For each θ, the expected utility under the operator's tilt plus the doubt's true penalty."""
    here, u, rows = tilted(block, form, operator, params)
    found = charge(doubt, operator.on(here.nesting), u, rows.weights, here.points.logp)
    if isinstance(form, Traced):
        return found + form.tape(block, form.inputs(block, params)).slack(rows.weights)
    return found


def charge(
    doubt: Doubt,
    operator: Operator,
    u: Array,
    weights: Array,
    logp: Array,
    other: Array | None = None,
) -> Array:
    """The mean of u, or of some `other` values, under the `weights` that the operator gives u, plus
    the doubt's true penalty for them."""
    expected = np.where(weights != 0, weights * (u if other is None else other), 0).sum(-1)
    if isinstance(operator.kernel, Composition):
        return expected + operator.kernel.penalty(u, logp, operator.floor)
    if doubt.trusting or not doubt.xi:
        return expected
    return expected + doubt.xi * doubt.distance(weights, logp)


def masses(
    block: Block, form: Form, operator: Operator, params: Array, baseline: Array, worst: Array
) -> Array:
    """Each cell's weight, averaged between the baseline and the worst case."""
    here, _, rows = tilted(block, form, operator, params)
    return (
        form.design(here).mass(
            baseline[:, None] * np.exp(here.points.logp) + worst[:, None] * rows.weights
        )
        / 2
    )
