"""What a solution says of its constraints, and what an error says when they cannot be met."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import scenarios
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.checks import Check, Reading
from knightian.engine.constrained.ends import ENDLESS
from knightian.engine.constrained.expected import OnAverage
from knightian.errors import InputError
from knightian.results.standings import Standing
from knightian.rules.policies import Policy

# How sure the stated least chance is.
_SURE = 0.95
# An error names no more elements than this.
_MOST_NAMED = 4
# The other constraints count as held if they are missed by this share of what they were.
_LEFT = 1e-2
# A bound is shown to this many digits, or more if what it is compared with would look the same.
_DIGITS = 5
_SIDES = {"low": "at least", "high": "at most", "equal": "exactly"}


def _side(check: Check, row: int) -> str:
    return "equal" if check.equal[row] else "low" if check.sign[row] > 0 else "high"


def standings(
    checks: Sequence[Check], policy: Policy, prices: Sequence[Array] | None
) -> Iterator[Standing]:
    """`prices` are those of each check's rows, if the decision was solved for."""
    for number, posed in enumerate(checks):
        check = posed.stands_for or posed
        reading = check.read(policy)
        short, broken = check.shortfalls(reading), check.broken(reading)
        priced = (
            np.full(len(short), np.nan) if prices is None or posed.stands_for else prices[number]
        )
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
                isinstance(check, OnAverage) and check.is_chance,
            )


def _sureness(check: OnAverage, row: int, policy: Policy, fitted: bool) -> str:
    """Clopper and Pearson's bound, less one draw for each number that was fitted to them, as in
    Campi and Garatti's."""
    from scipy.special import betaincinv

    job = scenarios.job_for(check.job, check.row_job(row).problem.payoff.utility, None, None)
    if not (draws := check.draws):
        return ""
    share = check.level(row, check.assessed(row, policy, job).value)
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
        pilot = check.job.recipe.pilot_run.sample
        term = scenarios.Reader(margin, space, pilot).term({})
        count = (
            int(term.calibrate(space.centre[None], np.eye(space.size)).any((0, 1)).sum())
            if term.affine
            else count
        )
    return count * len(getattr(policy, "table", [None]))


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """Two numbers, with enough digits to show the first of their difference."""
    apart = abs(first - second) / (max(abs(first), abs(second)) or 1)
    digits = int(np.clip(np.ceil(2 - np.log10(apart)), _DIGITS, 15)) if apart > 0 else _DIGITS
    return f"{first + 0:.{digits}g}", f"{second + 0:.{digits}g}"


def _missed(check: Check, reading: Reading) -> str:
    short, rows = check.shortfalls(reading), np.flatnonzero(check.broken(reading))
    rows = rows if len(rows) else np.array([short.argmax()])
    texts = []
    for row in rows[np.argsort(-short[rows], kind="stable")][:_MOST_NAMED]:
        name, sign = check.titles[check.element[row]], check.sign[row]
        bound, level = _told_apart(sign * check.bound[row], sign * reading.levels[row])
        wanted = f"{name!r} must be {_SIDES[_side(check, row)]} {bound}"
        if check.stands_for:
            most = check.stands_for.nearly_certain
            why = f", since its adversary holds any other chance to {most:.{_DIGITS}g}" * (most < 1)
            wanted = f"{name!r} must be certain{why}"
        if short[row] > ENDLESS:
            how = "the variables' supports let it miss that by any amount"
            texts.append(f"{wanted}, but {how}")
        elif check.stands_for:
            texts.append(f"{wanted}, but it fails")
        else:
            texts.append(f"{wanted}, and the nearest that it comes is {level}")
        solved = reading.levels[row] == -np.inf or short[row] <= ENDLESS
        if isinstance(check, Everywhere) and check.variables and solved:
            texts[-1] += f", {'as ' * bool(short[row] > ENDLESS)}at {check.scenario(reading, row)}"
    return "; ".join(texts + [f"and {len(rows) - _MOST_NAMED} more"] * (len(rows) > _MOST_NAMED))


def endless(check: Everywhere, reading: Reading, recourse: Sequence[str]) -> InputError:
    """For a constraint that is broken far out in a support, and takes these `recourse` actions."""
    name = check.variables[0] if len(check.variables) == 1 else "x"
    remedy = "Give the distribution ends, as stats.truncnorm and draws have, or "
    if recourse:
        remedy += (
            f"clip the variable in the constraint, as in np.maximum({name}, 0). If a bound on "
            f"{recourse[0]!r} is only meant to be generous, make it np.inf."
        )
    else:
        most = check.stands_for.nearly_certain if check.stands_for else 1
        remedy += f"ask for a chance below {most or 1:.{_DIGITS}g} with kn.Expected"
        remedy += "." if most else ", and with a milder doubt."
    return InputError(
        f"The constraints are infeasible. {_missed(check, reading)}. A constraint holds in every "
        f"scenario that the distributions allow, however rare. {remedy}"
    )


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
