"""Keeps the search among the actions that cannot be ruined, so that it can end on their edge."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from knightian.backend import Array
from knightian.engine import signals
from knightian.engine.job import Job
from knightian.errors import BreakdownError, InputError
from knightian.memo import Slot
from knightian.model.fenced import fenced, spans_actions
from knightian.rules.policies import Constant, Lookup, Policy

Result = TypeVar("Result")

# Each round adds every limit that one decision breaks. Beyond these, ruin is only a wall.
_MOST_ROUNDS = 40
# Two limits whose rows agree to this many decimals are one.
_DECIMALS = 12
# Within this share of the actions' size, a decision is on a limit.
_TOUCHING = 1e-6

# Whether `safely` is there to start the search again.
_MAY_NARROW = Slot[None, bool]()


class _Unsafe(Exception):
    """A decision has broken limits that the search did not have."""

    def __init__(self, rows: Array, policy: Policy) -> None:
        self.rows, self.policy = rows, policy


def check(job: Job, policy: Policy, tables: bool = False) -> None:
    """Within `safely`, start the search again if this decision shows new limits. Those of
    `tables` alone are needed only where the search has found nothing safe."""
    if not _MAY_NARROW.table(job.problem.cache).get(None):
        return
    hazards = job.hazards.with_tables() if tables else job.hazards
    space = job.problem.payoff.space
    rows = [row for row in map(hazards.limit, hazards.witnesses(policy)) if row is not None]
    if job.problem.rule is not None or signals.continuous(job):
        # Such a rule is clipped to the set, which a saved file holds action by action.
        rows = [row for row in rows if not spans_actions(space, row)]
    if rows:
        raise _Unsafe(np.array(rows), policy)


def drawn_back(job: Job, rule: Lookup) -> Lookup | None:
    """The rule with each ruinous cell moved onto its own edge, or `None` if none needs that. This
    is for an edge that depends on what is seen, and so is no limit on the actions as a whole."""
    hazards, table = job.hazards, rule.table.copy()
    for _ in range(len(table) + _MOST_ROUNDS):
        before = table.copy()
        for witness in hazards.witnesses(replace(rule, table=before)):
            if (row := hazards.local_limit(witness)) is not None:
                (cell,) = rule.cells.locate(witness.seen, 1)
                short = min(row @ np.r_[table[cell], 1], 0)
                step = -short * row[:-1] / (row[:-1] @ row[:-1])
                step = np.where(rule.space.integer, np.sign(step) * np.ceil(np.abs(step)), step)
                table[cell] = rule.space.repair(table[cell] + step)
        if (table == before).all():
            break
    return None if (table == rule.table).all() else replace(rule, table=table)


def safely(job: Job, search: Callable[[Job], Result]) -> tuple[Result, Array]:
    """The search's result, and the rows r of the limits r·(x, 1) ≥ 0 that ruin has put on it."""
    payoff, own = job.problem.payoff, job
    rows, rounds = np.empty((0, payoff.space.size + 1)), _MOST_ROUNDS
    while True:
        _MAY_NARROW.table(own.problem.cache)[None] = rounds > 0
        try:
            if not len(rows):
                check(own, Constant(payoff.space, payoff.space.centre))
            return search(own), rows
        except _Unsafe as unsafe:
            rows = _tightest(np.vstack([rows, unsafe.rows]))
            try:
                space = fenced(payoff.space, rows[:, :-1], -rows[:, -1])
            except InputError:
                try:
                    own.hazards.with_tables().refuse(unsafe.policy)
                except BreakdownError as error:
                    raise BreakdownError(f"Every decision breaks down. {error}") from None
                raise
            rounds -= 1
        finally:
            _MAY_NARROW.table(own.problem.cache)[None] = False
        own = replace(job, problem=job.problem.with_payoff(replace(payoff, space=space)))


def touches(policy: Policy, rows: Array) -> bool:
    """Whether a rule may meet one of these limits."""
    if not isinstance(policy, Constant | Lookup):
        return True
    x = policy.table if isinstance(policy, Lookup) else policy.action[None]
    sizes = np.abs(x).max() + np.abs(rows[:, -1]) + min(policy.space.width.min(), 1)
    return bool((x @ rows[:, :-1].T + rows[:, -1] <= _TOUCHING * sizes).any())


def _tightest(rows: Array) -> Array:
    rows = rows[np.argsort(rows[:, -1], kind="stable")]
    return rows[np.unique(rows[:, :-1].round(_DECIMALS) + 0.0, axis=0, return_index=True)[1]]
