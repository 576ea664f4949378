"""Decisions whose worst point of all moves with them, against CVXPY on the corners of a box."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx
from scipy import stats

import knightian as kn

WORST = kn.KL(xi=0)


@pytest.mark.parametrize("doubt", [WORST, kn.TotalVariation(radius=0.5)])
def test_a_forecast_lies_midway_between_the_extremes(doubt):
    weights = np.array([1, 0.5, 2, 1.5])
    problem = kn.Problem(
        likelihood={"x": stats.uniform(np.full(4, -0.5), 1.5)},
        actions={"q": kn.Interval(-10, 10)},
        utility=lambda q, x: -((q - weights @ x) ** 2),
    )
    assert kn.solve(problem, misspecification=doubt).decide()["q"] == approx(1.25, abs=1e-6)


@pytest.mark.parametrize("place", ["utility", "utility in a ball", "constraint"])
def test_several_numbers_against_every_corner(place):
    rng = np.random.default_rng(1)
    loads, target, gains = rng.normal(size=(4, 3)), rng.normal(size=4), rng.normal(size=3)
    low, width = rng.uniform(-1, 0, 4), rng.uniform(0.5, 2, 4)
    corners = np.array(list(itertools.product(*zip(low, low + width, strict=True))))
    w = cp.Variable(3)
    misses, sure = corners @ (loads @ w - target), gains @ w - 0.1 * cp.sum_squares(w)

    def miss(w, x):
        return x @ (loads @ w - target)

    problem = kn.Problem(
        likelihood={"x": stats.uniform(low, width)},
        actions={"w": kn.Interval(np.full(3, -3), 3)},
        utility=lambda w, x: gains @ w - 0.1 * w @ w - miss(w, x) ** 2,
    )
    doubt, goal, limits = WORST, sure - cp.max(cp.square(misses)), []
    if place == "utility in a ball":
        problem = problem.replace(constraints=kn.Always(lambda w: w @ w, high=0.5))
        limits = [cp.sum_squares(w) <= 0.5]
    if place == "constraint":
        problem = problem.replace(
            utility=lambda w: gains @ w - 0.1 * w @ w,
            constraints=kn.Expected(miss, high=2, misspecification=WORST),
        )
        doubt, goal, limits = None, sure, [misses <= 2]
    best = cp.Problem(cp.Maximize(goal), [cp.abs(w) <= 3, *limits]).solve(cp.CLARABEL)
    solution = kn.solve(problem, misspecification=doubt)
    assert solution.value == approx(best, abs=1e-6)
    assert solution.gap < 1e-5
