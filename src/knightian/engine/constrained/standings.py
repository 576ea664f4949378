"""What a solution says of its constraints, and what an error says when they cannot be met."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import scenarios
from knightian.engine.constrained.checks import Check, Everywhere, OnAverage, Reading
from knightian.errors import InputError
from knightian.integration.support import Support
from knightian.model.policies import Policy
from knightian.results.standings import Standing

# How sure the stated least chance is.
_SURE = 0.95
# An error names no more elements than this.
_MOST_NAMED = 4
# The other constraints count as held if they are missed by this share of what they were.
_LEFT = 1e-2
_SIDES = {"low": "at least", "high": "at most", "equal": "exactly"}


def _side(check: Check, row: int) -> str:
    return "equal" if check.equal[row] else "low" if check.sign[row] > 0 else "high"


def standings(
    checks: Sequence[Check], policy: Policy, prices: Sequence[Array] | None
) -> Iterator[Standing]:
    """`prices` are those of each check's rows, if the decision was solved for."""
    for number, check in enumerate(checks):
        reading = check.read(policy)
        short, broken = check.shortfalls(reading), check.broken(reading)
        priced = np.full(len(short), np.nan) if prices is None else prices[number]
        for element in np.unique(check.element):
            row = int(np.where(check.element == element, short, -np.inf).argmax())
            row = row if check.element[row] == element else int((check.element == element).argmax())
            sign, error, note = check.sign[row], 0.0, ""
            if isinstance(check, OnAverage):
                error = check.assessed(row, policy).error
                note = _sureness(check, row, policy, prices is not None) if check.is_chance else ""
            elif isinstance(check, Everywhere) and broken[row] and check.variables:
                note = f"{check.titles[element]} is broken most at {check.scenario(reading, row)}."
            yield Standing(
                check.titles[element],
                float(sign * reading.levels[row]) + 0.0,
                float(sign * check.bound[row]) + 0.0,
                float(priced[row] * (-1 if check.equal[row] else 1)) + 0.0,
                float(short[row]) if broken[row] and short[row] > reading.errors[row] else 0.0,
                error,
                _side(check, row),
                note,
            )


def _sureness(check: OnAverage, row: int, policy: Policy, fitted: bool) -> str:
    """Clopper and Pearson's bound, less one draw for each number that was fitted to them, as in
    Campi and Garatti's."""
    from scipy.special import betaincinv

    job = scenarios.job_for(check.job, check.row_job(row).problem.payoff.utility, None, None)
    census = job.recipe.census
    sources = Support(job.problem, census).ancestors(check.variables)
    counts = [census.entries[own].width for own in sources if own.drawn]
    if not counts:
        return ""
    draws, share = min(counts), check.level(row, check.assessed(row, policy, job).value)
    held = share * draws - (_fitted_numbers(check, row, policy) if fitted else 0)
    least = float(betaincinv(held, draws - held + 1, 1 - _SURE)) if held > 0 else 0.0
    low = check.sign[row] > 0
    return (
        f"{check.titles[check.element[row]]} is true in {share if low else 1 - share:.1%} of "
        f"{draws:,} draws. It is {_SURE:.0%} sure that its real chance is "
        f"{'at least' if low else 'at most'} {least if low else 1 - least:.1%}."
    )


def _fitted_numbers(check: OnAverage, row: int, policy: Policy) -> int:
    """How many of the actions' numbers the event depends on, in all the cells of a table."""
    space, margin = policy.space, check.margin(row)
    count = sum(len(space.actions[name].low) for name in check.actions)
    if margin is not None and not space.unordered.any():
        pilot = check.job.recipe.census.pilot
        term = scenarios.Reader(margin, space, pilot).term({})
        count = (
            int(term.calibrate(space.centre[None], np.eye(space.size)).any((0, 1)).sum())
            if term.affine
            else count
        )
    return count * len(getattr(policy, "table", [None]))


def _missed(check: Check, reading: Reading) -> str:
    short, rows = check.shortfalls(reading), np.flatnonzero(check.broken(reading))
    rows = rows if len(rows) else np.array([short.argmax()])
    texts = []
    for row in rows[np.argsort(-short[rows], kind="stable")][:_MOST_NAMED]:
        name, sign = check.titles[check.element[row]], check.sign[row]
        wanted = f"{name!r} must be {_SIDES[_side(check, row)]} {sign * check.bound[row] + 0:.5g}"
        if short[row] > scenarios.ENDLESS:
            texts.append(f"{wanted}, but the variables' supports let it miss that by any amount")
            continue
        texts.append(
            f"{wanted}, and the nearest that it comes is {sign * reading.levels[row] + 0:.5g}"
        )
        if isinstance(check, Everywhere) and check.variables:
            texts[-1] += f", at {check.scenario(reading, row)}"
    return "; ".join(texts + [f"and {len(rows) - _MOST_NAMED} more"] * (len(rows) > _MOST_NAMED))


def unmet(
    checks: Sequence[Check],
    policy: Policy,
    proved: bool,
    nearest: Callable[[Check], Policy] | None = None,
) -> InputError:
    """`policy` breaks the constraints least. `nearest` gives the one that comes nearest to meeting
    one of them while it meets the rest."""
    readings = {check: check.read(policy) for check in checks}
    broken = [check for check, own in readings.items() if check.broken(own).any()]

    def holds(check: Check, other: Policy) -> bool:
        """What little it still misses its bound by is no part of the conflict."""
        before, now = readings[check], check.read(other)
        left = _LEFT * max(check.shortfalls(before).max(), 0) + now.allowed
        return bool((check.shortfalls(now) <= left).all())

    lines = []
    for check in broken[:_MOST_NAMED]:
        other = None if nearest is None else nearest(check)
        if other is not None and all(holds(own, other) for own in checks if own is not check):
            others = "While the others hold, " * (len(checks) > 1)
            lines.append(f"{others}{_missed(check, check.read(other))}.")
        else:
            lines.append(f"{_missed(check, readings[check])}.")
    names = [check.limit.name for check in broken]
    head = "No decision meets" if proved else "The search found no decision that meets"
    which = " and ".join(map(repr, names)) + " together" * (len(names) > 1) or "the constraints"
    remedy = "Ease a bound, widen the actions, or ask for a chance with kn.Expected."
    return InputError(f"The constraints are infeasible. {head} {which}. {' '.join(lines)} {remedy}")
