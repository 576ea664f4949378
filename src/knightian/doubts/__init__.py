"""The operator T: the least that an adversary, who pays for distorting a baseline, can get."""

from knightian.doubts.catalogue import (
    KL,
    TRUST,
    Burg,
    ChiSquare,
    CressieRead,
    CVaR,
    Divergence,
    Doubt,
    Hellinger,
    Means,
    TotalVariation,
)
from knightian.doubts.nested import Composition, Level, Nested
from knightian.doubts.nesting import Nesting, Tier
from knightian.doubts.operator import Curvature, Operator, Rows
from knightian.doubts.tilt import Tilt, log_weights, normalise

__all__ = [
    "KL",
    "TRUST",
    "Burg",
    "CVaR",
    "ChiSquare",
    "Composition",
    "CressieRead",
    "Curvature",
    "Divergence",
    "Doubt",
    "Hellinger",
    "Level",
    "Means",
    "Nested",
    "Nesting",
    "Operator",
    "Rows",
    "Tier",
    "Tilt",
    "TotalVariation",
    "log_weights",
    "normalise",
]
