"""Decide when you trust neither your prior nor your likelihood."""

from knightian.analysis import tipping_point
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
from knightian.engine import evaluate, solve
from knightian.errors import BreakdownError, ConvergenceError, InputError, KnightianError
from knightian.model.actions import Choice, Interval, Simplex
from knightian.model.problem import Problem
from knightian.model.rules import Linear, Rule, Spline
from knightian.model.variables import Draws, Finite
from knightian.results.solution import Solution

__all__ = [
    "KL",
    "BreakdownError",
    "Burg",
    "CVaR",
    "ChiSquare",
    "Choice",
    "ConvergenceError",
    "CressieRead",
    "Divergence",
    "Draws",
    "Finite",
    "Hellinger",
    "InputError",
    "Interval",
    "KnightianError",
    "Linear",
    "Problem",
    "Rule",
    "Simplex",
    "Solution",
    "Spline",
    "Tilt",
    "TotalVariation",
    "evaluate",
    "solve",
    "tipping_point",
]
