"""Seeded optimisation problems, typed as users type them, each with an independent answer."""

from .cases import case
from .check import check

__all__ = ["case", "check"]
