"""Decide when you trust neither your prior nor your likelihood."""

from knightian.analysis import (
    calibrate,
    nearest_reversal,
    tipping_point,
    value_of_information,
)
from knightian.doubts import (
    KL,
    Burg,
    ChiSquare,
    CressieRead,
    CVaR,
    Divergence,
    Hellinger,
    Tilt,
    TotalVariation,
)
from knightian.errors import BreakdownError, ConvergenceError, InputError, KnightianError
from knightian.model.actions import Choice, Interval, Simplex
from knightian.model.constraints import Always, Expected
from knightian.model.finite import Draws, Finite
from knightian.model.problem import Problem
from knightian.model.rules import Linear, Rule, Spline
from knightian.report import registry as _registry  # noqa: F401
from knightian.results.solution import Solution
from knightian.sequential.problem import Sequential
from knightian.storage import load
from knightian.verbs import evaluate, frontier, solve

__all__ = [
    "KL",
    "Always",
    "BreakdownError",
    "Burg",
    "CVaR",
    "ChiSquare",
    "Choice",
    "ConvergenceError",
    "CressieRead",
    "Divergence",
    "Draws",
    "Expected",
    "Finite",
    "Hellinger",
    "InputError",
    "Interval",
    "KnightianError",
    "Linear",
    "Problem",
    "Rule",
    "Sequential",
    "Simplex",
    "Solution",
    "Spline",
    "Tilt",
    "TotalVariation",
    "calibrate",
    "evaluate",
    "frontier",
    "load",
    "nearest_reversal",
    "solve",
    "tipping_point",
    "value_of_information",
]
