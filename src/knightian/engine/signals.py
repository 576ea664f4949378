"""Lays a rule's form over the signals that a plan's scenarios hold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.engine.job import Job
from knightian.errors import InputError
from knightian.integration.plan import Block, Plan
from knightian.memo import Slot
from knightian.model.functions import Columns
from knightian.model.rules import Linear
from knightian.rules.policies import Policy
from knightian.rules.signals import Axis, Basis, Cells, Levels, Signal, Trend, is_label
from knightian.rules.staged import Staged

_MOST_LEVELS = 200_000
# A spline's knots lie between these quantiles, since the tails have too few points to fit a bend.
_OUTER_KNOTS = 0.05, 0.95
_REMEDY = "Give the rule a form: rule=kn.Linear() or rule=kn.Spline()."
# A given rule is not blamed for points lighter than this, which lie far out in a tail.
_LIKELY = 1e-10
# A function of a continuous variable with more values than this is taken to be continuous too.
_MOST_STEPS = 40
# Good and Turing: the share of draws whose value is seen once is the chance that the next is new.
# Above this chance a free rule would too often have no answer.
_ONCE, _MOST_UNSEEN = 1.5, 0.2
# It would also fit noise, with many values and fewer than so many draws for each.
_MANY_VALUES, _FEWEST_EACH = 30, 5
# The scenarios that show the signals' spread, in all and from each block. They only place cells and
# knots, so they need not be exact.
_SAMPLED, _FEWEST_SAMPLED = 2e5, 100
# A direction with this share of the largest variance only repeats other features.
_COLLINEAR = 1e-10

_CELLS = Slot[tuple[tuple[str, ...], tuple[Axis, ...]], Cells]()


def _signals(job: Job) -> list[Signal]:
    pilot = job.recipe.pilot_run.sample
    return [Signal(name, j) for name in job.problem.observed for j in range(pilot[name][0:1].size)]


def continuous(job: Job) -> list[Signal]:
    """The signals that a rule of no given form must put on a grid."""
    if job.problem.rule is not None:
        return []
    found = [s for s in _signals(job) if job.recipe.pilot_run.kind(s.name) == "continuous"]
    if len(found) > 2:
        raise InputError(
            "The best of all rules is found for up to 2 continuous signals, and there are "
            f"{len(found)}. {_REMEDY}"
        )
    return found


def _scenarios(block: Block, names: Sequence[str], prior: Array) -> tuple[Columns, Array]:
    """These columns at the block's distinct points, with their baseline weights."""
    shape = np.broadcast_shapes(*(block.columns[name].shape[:2] for name in names))
    axes = tuple(i for i in (0, 1) if shape[i] == 1)
    weights = (prior[:, None] * np.exp(block.points.logp)).sum(axes)
    live = np.broadcast_to(block.points.logp > -np.inf, block.shape).any(axes)
    keep = slice(None) if live.all() else np.ravel(live)
    columns = {
        k: np.broadcast_to(block.columns[k], shape + block.columns[k].shape[2:]) for k in names
    }
    return {k: a.reshape(-1, *a.shape[2:])[keep] for k, a in columns.items()}, np.ravel(weights)[
        keep
    ]


def check_rule(job: Job, plan: Plan, policy: Policy) -> None:
    """Raise if a given rule is undefined or infeasible for signals that are at all likely."""
    baseline = np.exp(plan.prior.logp)
    job.workers.over(plan, _check_rule, policy, each=lambda rows: (baseline[rows],))


def _check_rule(block: Block, policy: Policy, prior: Array) -> None:
    columns, weights = _scenarios(block, block.recipe.problem.observed, prior)
    likely = weights > (0 if block.recipe.exact else _LIKELY)
    if likely.any():
        # A recourse that fails a constraint is reported, as any other breach of one is.
        policy = replace(policy, recourse=None) if isinstance(policy, Staged) else policy
        policy.actions({name: values[likely] for name, values in columns.items()}, 1, strict=True)


def _distinct(block: Block, signals: Sequence[Signal]) -> pd.Series:
    """How many of the block's points have each combination of the signals."""
    columns, _ = _scenarios(block, list({s.name for s in signals}), np.ones(block.shape[0]))
    return pd.DataFrame({i: s.read(columns, 1) for i, s in enumerate(signals)}).value_counts(
        sort=False, dropna=False
    )


def _levels(job: Job, signal: Signal, values: Array) -> Levels:
    values = pd.unique(values)
    # Through an index, since NumPy turns nanoseconds into bare integers.
    values = (
        pd.Index(values, object).to_numpy() if is_label(np.asarray(values)) else np.sort(values)
    )
    whole = not is_label(values) and bool((values == np.round(values)).all())
    variable, pilot_run = job.problem.layers.variable(signal.name), job.recipe.pilot_run
    # A function of a count may go on as the count does.
    derived = (
        bool(variable.parents) and pilot_run.entries[variable].width == 1 and not job.recipe.exact
    )
    counted = derived or pilot_run.kind(signal.name) in {"count", "simulated"}
    return Levels(signal.name, signal.component, values, whole and counted)


def cells(job: Job, plan: Plan) -> Cells | None:
    """The cells of the best of all rules."""
    axes = plan.recipe.axes
    gridded = {(axis.name, axis.component) for axis in axes}
    signals = [s for s in _signals(job) if (s.name, s.component) not in gridded]
    if not signals:
        return Cells((), np.zeros((1, 0), np.intp), axes) if axes else None
    known, key = _CELLS.table(plan.memo), (job.problem.observed, axes)
    if key not in known:
        counts = pd.concat(job.workers.over(plan, _distinct, signals))
        counts = counts.groupby(level=list(range(len(signals))), sort=False, dropna=False).sum()
        _refuse_memorising(job, signals, counts)
        columns = [np.asarray(counts.index.get_level_values(i)) for i in range(len(signals))]
        levels = tuple(_levels(job, s, own) for s, own in zip(signals, columns, strict=True))
        codes = [
            pd.Index(level.values).get_indexer(own)
            for level, own in zip(levels, columns, strict=True)
        ]
        known[key] = Cells(levels, np.unique(np.stack(codes, -1), axis=0), axes)
    return known[key]


def _refuse_memorising(job: Job, signals: Sequence[Signal], counts: pd.Series) -> None:
    problem, pilot_run = job.problem, job.recipe.pilot_run
    names = list(dict.fromkeys(signal.name for signal in signals))
    shown = ", ".join(map(repr, names))
    if len(counts) > _MOST_LEVELS:
        raise InputError(f"{shown} takes {len(counts):,} values, too many for a table. {_REMEDY}")
    # Follow each signal back to the variables that it is computed from.
    sources, waiting = set(), [problem.layers.variable(name) for name in names]
    while waiting:
        variable = waiting.pop()
        entry = pilot_run.entries[variable]
        if entry.kind == "table" and entry.width == 1:
            waiting += [problem.layers.variable(name) for name in variable.parents]
        else:
            sources.add(variable)
    for variable in sources:
        entry = pilot_run.entries[variable]
        unseen = not set(variable.names) <= set(problem.observed) or bool(variable.parents)
        if entry.kind == "continuous" and len(counts) > _MOST_STEPS:
            raise InputError(
                f"{shown} is continuous but has no density of its own, so the best of all rules "
                "cannot be found. Write it as a distribution, such as "
                "lambda mean: stats.norm(mean, 1) for a mean plus noise, or give the rule a form: "
                "rule=kn.Linear() or rule=kn.Spline()."
            )
        draws = entry.width if entry.kind == "draws" and not variable.parents else counts.sum()
        seen = counts * (draws / counts.sum())
        rare = seen[seen < _ONCE].sum() / draws > _MOST_UNSEEN or (
            len(counts) > _MANY_VALUES and draws < _FEWEST_EACH * len(counts)
        )
        if rare and (entry.kind == "simulated" or (entry.kind == "draws" and unseen)):
            raise InputError(
                f"A free rule would memorise the draws: {shown} takes {len(counts):,} values in "
                f"{draws:,} of them, so it seldom repeats. {_REMEDY} If the rows are the whole "
                "distribution, say so with kn.Finite or exact=True."
            )


def _sampled(
    block: Block, names: Sequence[str], share: float, prior: Array
) -> tuple[Columns, Array]:
    columns, weights = _scenarios(block, names, prior)
    if len(weights) <= share:
        return columns, weights
    rng = np.random.default_rng(0)
    chosen = rng.choice(len(weights), int(share), p=weights / weights.sum())
    return {k: v[chosen] for k, v in columns.items()}, np.full(
        len(chosen), weights.sum() / len(chosen)
    )


def sample(job: Job, plan: Plan) -> tuple[Columns, Array]:
    baseline = np.exp(plan.prior.logp)
    parts = job.workers.over(
        plan,
        _sampled,
        job.problem.observed,
        max(_SAMPLED / plan.count, _FEWEST_SAMPLED),
        each=lambda rows: (baseline[rows] + 1e-300,),
    )
    columns = {
        name: np.concatenate([own[name] for own, _ in parts]) for name in job.problem.observed
    }
    weights = np.concatenate([own for _, own in parts])
    return columns, weights / weights.sum()


def quantiles(values: Array, weights: Array, chances: Array) -> Array:
    return np.quantile(values, chances, weights=weights, method="inverted_cdf")


def basis(job: Job, plan: Plan, rule: Linear) -> Basis:
    """The features of `Linear` or `Spline`, whitened under the baseline."""
    columns, weights = sample(job, plan)
    trends, levels, knots = [], [], rule.knots
    for signal in _signals(job):
        x = signal.read(columns, 1)
        if is_label(x):
            seen = pd.concat(job.workers.over(plan, _distinct, [signal])).index.get_level_values(0)
            levels.append(_levels(job, signal, np.asarray(seen, object)))
            continue
        mean = float(weights @ x)
        sd = float(np.sqrt(weights @ (x - mean) ** 2)) or 1.0
        places = (
            np.unique(quantiles((x - mean) / sd, weights, np.linspace(*_OUTER_KNOTS, knots)))
            if knots
            else np.empty(0)
        )
        trends.append(Trend(signal.name, signal.component, mean, sd, places))
    plain = Basis(tuple(trends), tuple(levels), np.zeros(1), np.ones((1, 1)), rule.interactions)
    terms = plain.terms(columns, 1)
    means = np.r_[0, weights @ terms[:, 1:]]
    centred = terms[:, 1:] - means[1:]
    variances, axes = np.linalg.eigh((centred.T * weights) @ centred)
    kept = variances > _COLLINEAR * variances.max(initial=_COLLINEAR)
    whitening = np.zeros((len(means), kept.sum() + 1))
    whitening[0, 0], whitening[1:, 1:] = 1, axes[:, kept] / np.sqrt(variances[kept])
    return replace(plain, means=means, whitening=whitening)
