"""What the three ways of integrating a layer take and give."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array, Numbers
from knightian.doubts import Doubt, Rows
from knightian.errors import InputError
from knightian.integration.features import Features, Gaps
from knightian.model.finite import split
from knightian.model.functions import Columns
from knightian.model.laws import Density, FiniteLaw, Law, Laws
from knightian.model.marginals import Marginal
from knightian.model.messages import describe
from knightian.model.variables import Variable
from knightian.rules.policies import Policy
from knightian.rules.signals import Axis

# Below this log-weight a point's probability is zero in double precision.
IMPOSSIBLE = -700.0
# Quadrature stops being refined at this many leaves in all, which bounds the memory.
MOST_LEAVES = 6e6
# How far a continuous variable and a count may go. The cube of the first is still finite, and the
# second is still a whole number.
REACH, COUNT_REACH = 1e100, 1e15
# Evidence matches an outcome that differs from it by this share, which is rounding.
_SAME = 1e-12
# Cells are too coarse for a density if its values at their centres miss its mass by this much.
_COARSE = 3e-3
# A heavy tail must not set the scale, or every error would look small. Gains count up to so many
# times what the worst case feels, and a spread up to so many mean deviations.
_MOST_GAIN, _MOST_SPREAD = 1e4, 10
# The scale is at least this share of the value, so that no tolerance asks for far less than
# rounding.
_LEAST_SCALE = 1e-8


class Ruin(NamedTuple):
    """Why a value is −∞, with the ξ that must be exceeded if a large enough one cures it."""

    layer: str
    cause: str
    least_xi: float | None = None


class Outcome(NamedTuple):
    """The integrand at some points, a row for each decision. For the prior it is v(θ), which
    comes with the likelihood of any evidence, and its own scale."""

    u: Array
    log_mass: Numbers = 0.0
    scale: Numbers = 0.0
    ruin: Ruin | None = None


@dataclass(frozen=True)
class Task:
    """One layer to integrate, for each of `count` rows of earlier values.

    Attributes:
        sizes: each variable's number of free coordinates, which is 0 for a table.
        needs: the names that `outcome` takes.
        outcome: the integrand. With its second argument true, the points are only probes.
        axes: continuous signals that are to be put on cells shared by all the rows.
        policy: the decision, for variables that name an action.
        strict, checked: as in `Recipe`.
        lenient: whether the rows are probes, whose faults are to be NaN and not errors.
        importance: each row's weight in the layer above, under the baseline or the worst case.
        most: the points at which quadrature stops refining.
        nested: whether `outcome` is itself an integral, and so is dear.
        blur: the most noise that sampling puts in `outcome`, as a share of its scale.
        informed: whether `outcome` weights the points by the likelihood of some evidence.
        antithetic: whether sampled points come in mirrored pairs, which cancels the linear part of
            their noise. Levels have few points each, and that noise would bias the T outside them.
        survey_seed: `seed` as it was before the draws grew.
    """

    layer: str
    variables: Sequence[Variable]
    sizes: Sequence[int]
    context: Mapping[str, Array]
    count: int
    needs: Sequence[str]
    outcome: Callable[[Columns, bool], Outcome]
    doubt: Doubt
    seed: tuple[int, ...]
    observed: Sequence[str] = ()
    axes: Sequence[Axis] = ()
    policy: Policy | None = None
    strict: bool = True
    checked: bool = True
    lenient: bool = False
    nested: bool = False
    blur: float = 0.0
    most: float = MOST_LEAVES
    importance: Numbers = 1.0
    informed: bool = False
    antithetic: bool = False
    # How far out the tails are probed: a value, and a count.
    reach: tuple[float, float] = (REACH, COUNT_REACH)
    map: Callable[..., Iterable[Any]] = map
    features: Features | None = None
    # Those under the other decisions that the points are to serve, for quadrature.
    rivals: Sequence[Features] = ()
    survey_seed: tuple[int, ...] = ()

    # Laws that depend on the context alone, which every walk over the layer would rebuild.
    known: dict[Variable, Laws] = field(default_factory=dict)

    def laws(self, variable: Variable, parents: Columns, count: int) -> Laws:
        arguments = self.arguments(variable, parents)
        if not parents.keys() <= self.context.keys():
            return variable.laws(arguments, count)
        if variable not in self.known:
            self.known[variable] = variable.laws(arguments, count)
        return self.known[variable]

    def gaps(self, variables: Sequence[Variable]) -> Gaps | None:
        """The gaps that these variables move."""
        return None if self.features is None else self.features.moved_by(variables)

    def rows(self, rows: Array) -> "Task":
        context = {name: values[rows % len(values)] for name, values in self.context.items()}
        return replace(self, context=context, count=len(rows), known={})

    def parents(self, variable: Variable) -> list[str]:
        """The names that a variable's law needs, with the signals in place of any action."""
        actions = self.policy.space.actions if self.policy else {}
        own = [name for name in variable.parents if name not in actions]
        return list(dict.fromkeys(own + list(self.observed) * (len(own) < len(variable.parents))))

    def arguments(self, variable: Variable, columns: Columns) -> Columns:
        if self.policy is None or self.policy.space.actions.keys().isdisjoint(variable.parents):
            return columns
        space, chosen = self.policy.space, self.policy.actions(columns, 1)
        return columns | {k: a.column(chosen[:, space.slices[k]]) for k, a in space.actions.items()}

    def axis(self, variable: Variable, j: int) -> Axis | None:
        key = signal_of(variable, j)
        return next((axis for axis in self.axes if (axis.name, axis.component) == key), None)


@dataclass
class Points:
    """A layer's points. Every array has the row first and the point second; either axis has
    length 1 where the values repeat along it.

    Attributes:
        log_mass: each row's log-weight before normalising: the likelihood of the evidence.
        draws: for each `Draws`, which draw each point holds, and the number of chains.
        replicate: for sampled points, which of several independent sets each belongs to.
        importance: for quadrature, each point's weight under the baseline and the worst cases.
        error: each row's error of quadrature, or from features that its sample cannot reach.
        proposals: for sampled points, how many modes and rare events have one of their own.
        values, scale: T for each decision and row, and the size of u, if they were needed.
    """

    columns: Columns
    logp: Array
    log_mass: Array
    draws: list[tuple[Array, int]] = field(default_factory=list)
    replicate: Array | None = None
    error: Numbers = 0.0
    values: Array = field(default_factory=lambda: EMPTY)
    scale: Numbers = 0.0
    ruin: Ruin | None = None
    importance: Array | None = None
    proposals: int = 0


def table_step(variable: Variable, law: FiniteLaw) -> tuple[Array, Sequence[Array]]:
    """A table's log-weights and values, less the points that contradict the evidence."""
    logw = law.logw
    for name, values in zip(variable.names, law.values, strict=True):
        if name in variable.evidence:
            wanted = variable.evidence[name]
            numeric = values.dtype.kind == "f" and not isinstance(wanted, str)
            same = np.isclose(values, wanted, rtol=_SAME, atol=0) if numeric else values == wanted
            logw = np.where(same.reshape(*values.shape[:2], -1).all(-1), logw, -np.inf)
    return logw, law.values


def signal_of(variable: Variable, j: int) -> tuple[str, int]:
    """The name that holds a variable's j-th coordinate, and its place within that name."""
    return (variable.names[0], j) if len(variable.names) == 1 else (variable.names[j], 0)


def evidence_at(variable: Variable, j: int) -> float | None:
    """The value that the evidence gives a variable's j-th coordinate."""
    name, place = signal_of(variable, j)
    if name not in variable.evidence:
        return None
    try:
        return float(np.ravel(variable.evidence[name])[place])
    except (IndexError, TypeError, ValueError):
        raise InputError(f"{variable.evidence[name]!r} is not a value of {name!r}.") from None


def fixed_step(task: Task, variable: Variable, j: int, marginal: Marginal) -> tuple[Array, Array]:
    """The log-weights and values of a coordinate that is evidence, or is put on cells."""
    log_scale = np.log(marginal.scale[:, None])
    if (seen := evidence_at(variable, j)) is not None:
        x = np.full((1, 1), seen)
        logw = marginal.log_density(marginal.standard(x)) - log_scale
        return logw, x.astype(np.int64) if marginal.discrete and seen == round(seen) else x
    axis = task.axis(variable, j)
    assert axis is not None
    centres, edges = axis.centres[None], axis.edges[None]
    # Densities at the centres make each cell's best action the exact one at its centre. They will
    # not do for a row whose density the cells are too coarse for.
    logw = marginal.log_density(marginal.standard(centres)) - log_scale + np.log(np.diff(edges))
    mass = np.exp(logw).sum(-1, keepdims=True)
    coarse = np.flatnonzero(~(np.abs(mass[:, 0] - 1) < _COARSE))
    logw = logw - np.log(mass)
    if len(coarse):
        own = marginal.take(coarse)
        z = own.standard(edges[:, 1:-1])
        below = np.diff(own.mass_below(z), prepend=0.0, append=1.0)
        above = -np.diff(own.mass_above(z), prepend=1.0, append=0.0)
        logw[coarse] = np.log(np.maximum(np.where(np.cumsum(below, -1) < 0.5, below, above), 0))
    return logw, centres


def is_free(task: Task, variable: Variable, j: int) -> bool:
    return evidence_at(variable, j) is None and task.axis(variable, j) is None


def assembled(variable: Variable, law: Density, coordinates: Sequence[Array]) -> Columns:
    values = law.assemble(np.stack(coordinates, axis=-1))
    return dict(
        zip(variable.names, split(values, variable.names, coordinates[0].ndim), strict=True)
    )


def check_law(variable: Variable, law: Law, size: int) -> None:
    if (law.size if isinstance(law, Density) else 1) != max(size, 1):
        raise InputError(f"{variable.title} must have the same shape in every scenario.")


def invalid(variable: Variable, parents: Mapping[str, Array], row: int) -> InputError:
    where = describe({name: values[min(row, len(values) - 1)] for name, values in parents.items()})
    return InputError(
        f"The distribution of {variable.title} has parameters that are not valid at {where}. "
        "Check for a negative scale or rate, a probability outside [0, 1], or a NaN."
    )


def size_of(u: Array, logp: Array, rows: Rows, unbounded_gain: bool = False) -> Array:
    """What tolerances are relative to: the spread of u plus the cost of the doubt, for each row.

    The standard deviation gives way to the mean deviation where a heavy tail inflates it.
    """
    p = np.exp(logp)
    u = np.where(p > 0, u - rows.value, 0.0)
    if unbounded_gain:
        felt = (rows.weights * np.abs(u)).sum(-1, keepdims=True)
        u = np.minimum(u, np.where(felt > 0, _MOST_GAIN * felt, np.inf))
    cost = (p * u).sum(-1, keepdims=True)
    deviation = np.abs(u - cost)
    weighted = p * deviation
    spread = np.fmin(np.sqrt((weighted * deviation).sum(-1)), _MOST_SPREAD * weighted.sum(-1))
    return spread + np.abs(cost[..., 0]) + _LEAST_SCALE * np.abs(rows.value[..., 0])
