"""Leaves out the bounds that make a problem not convex. They often hold anyway, as a floor of 0 on
a turnover does, and the answer without them is then the answer, with its proof."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import derived
from knightian.engine.constrained.arrangement import Arrangement, combinations
from knightian.engine.constrained.checks import Check
from knightian.engine.constrained.scenarios import Reader
from knightian.solvers.constrained.terms import Term


class Relaxed(NamedTuple):
    """What is left of a check. Each of its rows comes from one of the `rows`, perhaps `turned`."""

    check: Check
    rows: Array
    turned: Array


def pilot_term(
    arrangement: Arrangement, check: Check | None = None, picks: Array | None = None
) -> Term:
    """The utility, or these picks of a check's function, as the pilot scenarios show it."""
    job = arrangement.job
    function = job.problem.payoff.utility if check is None else derived.picked(check.function)
    reader = Reader(function, arrangement.working, job.recipe.pilot_run.sample, picks=picks)
    return reader.template(next(combinations(arrangement.space, arrangement.choices)))


def _convex_part(arrangement: Arrangement, check: Check) -> Relaxed:
    """An equality is a bound on each side."""
    rows = np.r_[np.arange(len(check.bound)), np.flatnonzero(check.equal)]
    turned = np.arange(len(rows)) >= len(check.bound)
    sides = check.part(rows).turned(turned)
    kept = np.zeros(len(rows), bool)
    for own in (sides.sign > 0, sides.sign < 0):
        kept[own] = own.any() and pilot_term(arrangement, check, sides.picks[own]).concave
    return Relaxed(sides.part(kept), rows[kept], turned[kept])


def convex_parts(arrangement: Arrangement, checks: Iterable[Check]) -> dict[Check, Relaxed]:
    """A recourse keeps all its bounds, since it is solved anew in scenarios that no check sees."""
    each = (check for check in checks if not arrangement.takes_recourse(check))
    return {check: _convex_part(arrangement, check) for check in each}


def remaining(checks: Sequence[Check], parts: dict[Check, Relaxed]) -> list[Check]:
    each = (parts[check].check if check in parts else check for check in checks)
    return [own for own in each if len(own.bound)]


def restored(
    checks: Sequence[Check], parts: dict[Check, Relaxed], prices: Sequence[Array]
) -> list[Array]:
    """The checks' prices, from those of the `remaining` ones."""
    known, found = dict(zip(remaining(checks, parts), prices, strict=True)), []
    for check in checks:
        if (own := parts.get(check)) is None:
            found.append(known[check])
            continue
        signed = np.where(own.turned, -1, 1) * known.get(own.check, 0.0)
        found.append(1.0 * np.bincount(own.rows, signed, len(check.bound)))
    return found
