"""First solves of the portfolio, timed from before their imports. Run these with `fresh`."""

import importlib

from benchmarks import peers
from benchmarks.measure import once


def ours(*shape):
    returns = peers.gross_returns(*shape)

    def solve():
        portfolio = importlib.import_module("benchmarks.portfolio")
        return portfolio.solve(portfolio.problem(returns))

    return once(solve)


def numpy(*shape):
    returns = peers.gross_returns(*shape)
    return once(lambda: peers.numpy_portfolio(returns))
