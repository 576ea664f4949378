"""Decisions over time: the Bellman recursion, with T in place of the expectation."""
