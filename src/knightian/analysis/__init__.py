"""How the decision depends on the doubt, and how to choose one."""

from knightian.analysis.calibration import calibrate
from knightian.analysis.grid import Frontier, frontier
from knightian.analysis.information import Information, value_of_information
from knightian.analysis.reversal import Reversal, nearest_reversal
from knightian.analysis.tipping import TippingPoint, tipping_point

__all__ = [
    "Frontier",
    "Information",
    "Reversal",
    "TippingPoint",
    "calibrate",
    "frontier",
    "nearest_reversal",
    "tipping_point",
    "value_of_information",
]
