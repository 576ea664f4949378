"""A linear recourse as plain numbers, so that a saved file can solve it again without the code."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import derived
from knightian.engine.constrained.recourse import Solved, Source, filled
from knightian.errors import KnightianError
from knightian.model.actions import Choice
from knightian.model.functions import Columns, Function
from knightian.model.space import Space
from knightian.rules.signals import is_label
from knightian.solvers.constrained.terms import Affine

# The form is fitted on this many more scenarios than it has unknowns, which reach this many times
# as far from 0 as the examples do, and must then be exact to this share.
_SPARE, _BEYOND, _EXACT = 64, 3.0, 1e-10
# A smaller coefficient is the fit's rounding. Dropping it leaves room within `_EXACT`.
_ZERO = _EXACT / 100


class Coefficients(NamedTuple):
    """Row i is (actions, 1)·tensor[i]·(signals, 1). The first is the utility, and the others must
    be at least 0, or `equal` to it."""

    tensor: Array
    equal: Array


def coefficients_of(rule: Solved, examples: Columns) -> Coefficients | None:
    """`None` unless every function is affine in the actions, with coefficients that are affine in
    what is seen."""
    seen = {name: examples[name] for name in rule.sees}
    chooses = any(isinstance(action, Choice) for action in rule.space.actions.values())
    if rule.guide is not None or chooses or any(map(is_label, seen.values())):
        return None
    rng, count = np.random.default_rng(0), _SPARE + sum(a[0].size for a in seen.values())
    columns = {
        name: _BEYOND * (np.abs(a).max(0) + (~a.any(0))) * rng.uniform(-1, 1, (count, *a.shape[1:]))
        for name, a in seen.items()
    }
    try:
        terms = rule.read(filled(columns, rule.following), {})
        terms = [term.on(filled(columns, rule.following)) for term in terms]
    except KnightianError:  # The user's code may refuse such values.
        return None
    tables = []
    for term, bound in zip(terms, [0.0, *(own.bound[:, None] for own in rule.limits)], strict=True):
        if not isinstance(term, Affine):
            return None
        shape = len(term.matrix), count
        slopes = np.broadcast_to(term.matrix, (*shape, rule.space.size))
        tables.append(np.dstack([slopes, np.broadcast_to(term.offset - bound, shape)]))
    table = np.concatenate(tables).swapaxes(0, 1)
    design = np.column_stack([*(a.reshape(count, -1) for a in columns.values()), np.ones(count)])
    units, flat = np.abs(design).max(0), table.reshape(count, -1)
    if not np.isfinite(flat).all():
        return None
    fitted, sizes = np.linalg.lstsq(design / units, flat)[0], np.abs(flat).max(0)
    fitted = np.where(np.abs(fitted) > _ZERO * sizes, fitted, 0) / units[:, None]
    if (np.abs(design @ fitted - flat) > _EXACT * sizes).any():
        return None
    equal = np.concatenate([np.zeros(0, bool), *(own.equal for own in rule.limits)])
    return Coefficients(fitted.T.reshape(*table.shape[1:], -1), equal)


def _rows(tensor: Array, actions: Sequence[str], sees: Sequence[str], /, **values: Any) -> Any:
    x, seen = (
        np.concatenate([*(np.ravel(values[name]) for name in names), np.ones(1)])
        for names in (actions, sees)
    )
    return (tensor.reshape(-1, tensor.shape[2]) @ seen).reshape(tensor.shape[:2]) @ x


def rebuilt(
    form: Coefficients,
    space: Space,
    actions: Sequence[str],
    sees: Mapping[str, Any],
    lengths: Array,
) -> Solved:
    def function(tensor: Array) -> Function:
        call = partial(_rows, tensor, list(space.actions), list(sees))
        return Function(call, [*space.actions, *sees], "The saved recourse")

    utility, count = derived.element(function(form.tensor[:1]), 0, 1.0), len(form.equal)
    rows = Source(
        derived.picked(function(form.tensor[1:])), np.eye(count), np.zeros(count), form.equal
    )
    return Solved(tuple(actions), tuple(sees), space, utility, (rows,) * bool(count), (), lengths)
