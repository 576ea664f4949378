"""What a fit is asked for: the utility and each constraint, on scenarios of their own."""

from typing import NamedTuple

from knightian.backend import Array
from knightian.engine.constrained.checks import Check
from knightian.engine.constrained.scenarios import Flat
from knightian.model.functions import Columns, Function
from knightian.objective.objective import Objective
from knightian.solvers.constrained.measures import Expectation


class Averaged(NamedTuple):
    """A function whose mean or quantile counts, with its scenarios. `objective` has its doubts."""

    function: Function
    flat: Flat
    objective: Objective

    def expectation(self) -> Expectation:
        return Expectation(self.objective, *self.flat[1:])


class Demand(NamedTuple):
    """A check, or one row of an `Expected` one, on the scenarios that it is to be fitted on.

    Attributes:
        blur: for a chance, the share of its margin's spread over which the step is smoothed.
        atoms: whether that chance is a sum over finitely many scenarios.
        shift: what the fit's value must exceed the bound by, for the true value to meet it. For
            `Always` there may be one for each row in each scenario.
    """

    check: Check
    columns: Columns
    row: int = 0
    averaged: Averaged | None = None
    blur: float = 0.0
    atoms: bool = False
    shift: Array = 0.0
