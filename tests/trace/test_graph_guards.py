"""What the graph must keep apart, and code that it must not pretend to follow."""

import itertools

import numpy as np
import pytest
from pytest import approx

import knightian as kn
from knightian.trace.graph import constant

X = np.random.default_rng(0).normal(size=200)


def test_constants_that_compare_equal_are_distinct():
    values = [0.0, -0.0, 0, False, 1, 1.0, True, [1.0], [[1.0]], 2**53, 2**53 + 1, 5e-324]
    for a, b in itertools.combinations(map(constant, values), 2):
        assert a is not b


def by_type(x):
    return x if type(x).__name__ == "float" else -x - 1


def with_gaps(x):
    return max(0, x) + np.fmin(x, 1)


@pytest.mark.parametrize(("utility", "points"), [(by_type, X), (with_gaps, np.r_[X, np.nan])])
def test_a_graph_that_differs_from_plain_calls_is_not_used(utility, points):
    problem = kn.Problem(
        prior={"i": kn.Finite(range(len(points))), "x": lambda i: points[i]}, utility=utility
    )
    solution = kn.evaluate(problem)
    assert solution.value == approx(np.mean([utility(x) for x in points.tolist()]))
    assert "loop" in solution.method


def test_a_side_effect_in_a_branch_is_not_joined():
    class Ledger:
        total = 0.0

        def add(self, amount):
            self.total += amount

    def utility(v):
        ledger = Ledger()
        for x in v:
            if x > 0:
                ledger.add(x)
        return ledger.total

    points = X.reshape(-1, 1) * np.cos(np.arange(20))
    problem = kn.Problem(prior={"v": kn.Finite(points)}, utility=utility)
    assert kn.evaluate(problem).value == approx(np.maximum(points, 0).sum(1).mean())


@pytest.mark.parametrize("widths", [[0.5, 1.0], [0.0, 1.0], [-0.5, 1.0]])
def test_a_huber_loss_of_any_width(widths):
    def utility(a, width):
        error = a - 2
        inside = abs(error) < width
        return -(error**2 / 2 if inside else width * (abs(error) - width / 2)) - a * a

    problem = kn.Problem(
        prior={"width": kn.Finite(np.tile(widths, 30))},
        actions={"a": kn.Interval(0, 4)},
        utility=utility,
    )
    best = max(np.mean([utility(a, w) for w in widths]) for a in np.linspace(0, 4, 4001))
    assert kn.solve(problem).value == approx(best, abs=1e-6)
