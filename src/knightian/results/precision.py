"""How far a variable's means may be from the truth, and whether it has any."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import Operator, normalise
from knightian.integration.pilot_run import PilotRun
from knightian.integration.plan import Block, Plan
from knightian.integration.points import Points
from knightian.integration.recipe import Recipe
from knightian.model.laws import Elliptical, Independent
from knightian.model.variables import Variable
from knightian.objective import passes
from knightian.objective.forms import Form, Given
from knightian.objective.objective import Objective
from knightian.objective.sampling_error import critical, pareto_k
from knightian.results.marginals import INTERVAL, Marginal, added_up, weighted_sums

# The worst case is found afresh on each of this many parts of a sample, to see how it varies.
_PARTS = 8
# Quantiles gain the square of a closer spacing. It is made this much closer, within so many points.
_CLOSER, _MOST_POINTS = 4, 4e6
# A variable that reaches this many times its central range has a long tail, which is then followed
# this many spreads out.
_LONG, _FAR_OUT = 25, 1e60
# Beyond this Pareto k, an average does not settle.
_HEAVY = 0.7
# The least error of a mean from quadrature, as a share of its size and spread.
_ROUNDING = 1e-9
# Parts can agree to the last digit, and all be off by this share from rounding in their weights.
_SUM_ROUNDING = 1e-13
# A density's power law is read between these two distances.
_DISTANCES = np.array([[1e6, 1e12]])
# A recipe's sizes are those at about this many panels to a coordinate.
_USUAL_PANELS = 10
# A Cauchy's density falls with a power of just 2, which is read only to about this.
_POWER_SLACK = 1e-5
# A tail is measured against the range between these quantiles. The worst case's ratio is compared
# at these chances from the end: both in the tail, and far enough apart to show a trend.
_BULK, _IN_TAIL = (0.1, 0.9), (1e-2, 1e-4)


class _Closer(Recipe):
    @cached_property
    def panels(self) -> int:
        coordinates = sum(
            entry.kind == "continuous" and entry.free for entry in self.pilot_run.entries.values()
        )
        usual = super().panels
        room = (_MOST_POINTS / (self.size(0) * self.size(1))) ** (1 / max(coordinates, 1))
        return max(2 * int(min(_CLOSER * usual, _USUAL_PANELS * room) / 2), usual + 2)


def replanned(objective: Objective, params: Array, far: bool) -> Objective:
    """The decision on points that are closer together, or else that go `far` out."""
    policy, old = objective.form.policy(params), objective.plan.recipe
    kind = Recipe if far else _Closer
    recipe = replace(
        kind(**{own.name: getattr(old, own.name) for own in fields(Recipe)}),
        anchors=(policy,),
        axes=(),
        doubts=objective.doubts,
        strict=True,
        checked=False,
        wide=_FAR_OUT * far,
    )
    plan = Plan.laid(recipe, partial(objective.workers.map, lambda: recipe.batches))
    return Objective(plan, Given(policy), objective.doubts, objective.workers)


def refined(own: Marginal, closer: Marginal, further: Array | None, cornered: bool) -> Marginal:
    """The marginal from the better points, with how far its means moved as their error. At a
    corner of V, though, the worst case belongs to the points that the decision was fitted on."""
    means, spread = closer.means if further is None else further, np.ptp(own.quantiles(INTERVAL))
    moved = np.maximum(np.abs(means - own.means), np.abs(closer.means - own.means))
    moved = moved[[0, 0 if cornered else 1]] + _ROUNDING * (np.abs(own.means) + spread)
    # A mean that moves by more than its own size has not settled, and may not exist.
    unknown = ~(moved <= spread + np.abs(own.means)) | (further is None and is_unsettled(own))
    errors = np.where(unknown, np.inf, own.errors + moved)
    if cornered:
        return replace(own, errors=errors)
    return replace(closer, exact_means=np.where(unknown, own.means, means), errors=errors)


class _Part(NamedTuple):
    """One `among` some parts of a layer's `source`-th draws, or else of its Sobol sets."""

    layer: int
    source: int | None
    number: int = 0
    among: int = _PARTS

    def logp(self, layer: int, points: Points) -> Array:
        if layer != self.layer or (self.source is not None and self.source >= len(points.draws)):
            return points.logp
        if self.source is None:
            assert points.replicate is not None
            own = points.replicate % self.among
        else:
            index, chains = points.draws[self.source]
            # Runs of a chain stay together, so that its autocorrelation shows.
            own = (
                index * np.int64(self.among) // (index.max() + 1)
                if chains > 0
                else index % self.among
            )
        logp, mass = normalise(np.where(own == self.number, points.logp, -np.inf))
        return np.where(mass[..., None] > -np.inf, logp, points.logp)


def _sources(block: Block) -> list[int]:
    return [int(index.max()) + 1 for index, _ in block.points.draws]


def sampling_errors(objective: Objective, params: Array, names: Sequence[str]) -> dict[str, Array]:
    """The errors of the baseline's and the worst case's means that come from Sobol points,
    simulators and draws, at about 95%."""
    plan, methods = objective.plan, objective.plan.recipe.methods
    # Each set of the prior's has its own points of the likelihood, and so shows their noise too.
    sources = [_Part(methods.index("sample"), None)] if "sample" in methods else []
    outer = [int(index.max()) + 1 for index, _ in plan.prior.draws]
    for layer, sizes in enumerate((outer, objective.workers.over(plan, _sources, only=[0])[0])):
        sources += [_Part(layer, i, 0, min(size, _PARTS)) for i, size in enumerate(sizes)]
    squares = dict.fromkeys(names, 0.0)
    for source in sources:
        each = [
            _means(objective, params, names, source._replace(number=i)) for i in range(source.among)
        ]
        for name in names:
            means = np.array([own[name] for own in each])
            spread = means.var(0, ddof=1) if len(each) > 1 else np.inf
            squares[name] += critical(len(each) - 1) ** 2 * spread / len(each)
            squares[name] += (_SUM_ROUNDING * means[0]) ** 2
    return {name: np.sqrt(own) for name, own in squares.items()}


def _means(
    objective: Objective, params: Array, names: Sequence[str], part: _Part
) -> dict[str, Array]:
    plan, over = objective.plan, objective.workers.over
    shared = objective.form, objective.operators[1], params, part
    risks = (
        np.concatenate(over(plan, _risks, *shared))
        if part.layer
        else objective.survey(params).risks
    )
    logp = part.logp(0, plan.prior)
    baseline, worst = np.exp(logp), objective.operators[0].rows(risks, logp).weights
    if all(name in plan.prior.columns for name in names):
        columns = {name: plan.prior.columns[name][:, None] for name in names}
        return weighted_sums(columns, baseline[:, None], worst[:, None])
    found = over(plan, _sums, *shared, names, each=lambda rows: (baseline[rows], worst[rows]))
    return added_up(found, names)


def _risks(block: Block, form: Form, operator: Operator, params: Array, part: _Part) -> Array:
    here, u, _ = passes.tilted(block, form, operator, params)
    return passes.tilt(operator.on(here.nesting), u, part.logp(1, here.points)).value[:, 0]


def _sums(
    block: Block,
    form: Form,
    operator: Operator,
    params: Array,
    part: _Part,
    names: Sequence[str],
    baseline: Array,
    worst: Array,
) -> dict[str, Array]:
    here, u, rows = passes.tilted(block, form, operator, params)
    logp = part.logp(1, here.points)
    weights = (passes.tilt(operator.on(here.nesting), u, logp) if part.layer else rows).weights
    columns = {name: here.columns[name] for name in names}
    return weighted_sums(columns, baseline[:, None] * np.exp(logp), worst[:, None] * weights)


def has_long_tail(marginal: Marginal) -> bool:
    ends = marginal.quantiles(_BULK)
    return not marginal.labelled and bool(np.ptp(marginal.values) > _LONG * np.ptp(ends) > 0)


def is_unsettled(marginal: Marginal) -> Array:
    """Whether a few of a sample's values sway its mean, under the baseline and the worst case."""
    if not has_long_tail(marginal):
        return np.zeros(2, bool)
    distances = np.abs(marginal.values - marginal.quantiles([0.5]))
    return np.array([pareto_k(own) > _HEAVY for own in distances * marginal.weights])


def with_tails(
    marginal: Marginal, variable: Variable, component: int, pilot_run: PilotRun
) -> Marginal:
    """The marginal with a mean of ±∞ where a tail is too heavy for one, or NaN where both are."""
    found, pilot = np.zeros(2), pilot_run.sample
    if not pilot_run.entries[variable].size or variable.simulated or not has_long_tail(marginal):
        return marginal
    count = len(pilot[variable.names[0]])
    laws = variable.laws({name: pilot[name] for name in variable.parents}, count).parts
    for side in (-1, 1):
        if any(_has_no_mean(law, component, side) for law in laws):
            found += np.where([True, _keeps_tail(marginal, side)], side * np.inf, 0.0)
    errors = np.where(found == 0, marginal.errors, np.inf)
    return replace(marginal, exact_means=marginal.means + found, errors=errors)


def _has_no_mean(law: object, component: int, side: int) -> bool:
    if isinstance(law, Elliptical):
        return law.freedom <= 1
    if not isinstance(law, Independent):
        return False
    logs = law.marginal([np.zeros(1)] * component).log_density(side * _DISTANCES)
    powers = -np.diff(logs) / np.diff(np.log(_DISTANCES))
    return bool((powers <= 2 + _POWER_SLACK).any())


def _keeps_tail(marginal: Marginal, side: int) -> bool:
    """Whether the worst case's ratio has stopped falling by the last hundredth of a tail."""
    baseline, worst = np.cumsum(marginal.weights[:, ::-side], -1)
    near, far = (worst[i] / baseline[i] for i in np.searchsorted(baseline, _IN_TAIL))
    return bool(far > near / 2)
