"""Reads a function for one scenario into a graph, from which its batching, derivatives, ranges,
convexity and kinks all follow."""

from knightian.trace.symbol import Batch, is_symbolic

__all__ = ["Batch", "is_symbolic"]
