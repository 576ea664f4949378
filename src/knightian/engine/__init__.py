"""The one loop: solve, refine, validate. `evaluate` is that loop without the max."""

from knightian.engine.verbs import evaluate, solve

__all__ = ["evaluate", "solve"]
