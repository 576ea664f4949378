"""How the decision depends on the doubt, and how to choose one."""

from knightian.analysis.tipping import tipping_point

__all__ = ["tipping_point"]
