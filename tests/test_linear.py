"""Linear and mixed-integer programs, against hand solutions and enumeration."""

import itertools

import highspy
import numpy as np
import pytest
from pytest import approx
from scipy import optimize, sparse

import knightian as kn
from knightian import linear

# Hillier and Lieberman's Wyndor Glass: 36 at (2, 6), with shadow prices 0, 1.5 and 1.
COST, ROWS, LIMITS = np.array([-3.0, -5]), np.array([[1.0, 0], [0, 2], [3, 2]]), np.r_[4.0, 12, 18]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("high", [1e9, np.inf])
def test_units_change_nothing(seed, high):
    rng = np.random.default_rng(seed)
    rows, money = 10 ** rng.uniform(-12, 12, 3), 10 ** rng.uniform(-12, 12)
    units = 10 ** (rng.uniform(-9, 9) + rng.uniform(-5, 5, 2))
    matrix = rows[:, None] * ROWS / units
    found = linear.minimise(
        money * COST / units,
        sparse.csc_array(matrix) if seed % 2 else matrix,
        upper=rows * LIMITS,
        low=0,
        high=high * units,
    )
    assert found.status == "optimal"
    assert found.x / units == approx([2, 6])
    assert [found.objective / money, found.bound / money] == approx([-36, -36])
    assert found.duals * rows / money == approx([0, -1.5, -1])


def test_a_program_with_no_rows():
    found = linear.minimise([1e-9, -1e3], low=[-2, 0], high=[1e9, 3])
    assert found.x == approx([-2, 3])


@pytest.mark.parametrize("whole", [False, True])
def test_programs_with_no_answer(whole):
    assert linear.minimise([1, 1], [[1, 1]], 3, 4, 0, 1, whole).status == "infeasible"
    assert linear.minimise([-1, -1], [[1, -1]], 0, 1, 0, whole=whole).status == "unbounded"
    assert linear.minimise([np.nan, 1], low=0, high=1, whole=whole).status == "failed"


def knapsacks(size, seed):
    weights = np.random.default_rng(seed).uniform(1, 9, (5, size))
    return -weights.sum(0), weights, weights.sum(1) / 2


@pytest.mark.parametrize("unit", [1e-10, 1, 1e10])
def test_whole_numbers_against_enumeration(unit, capfd):
    cost, weights, limits = knapsacks(12, 0)
    every = np.array(list(itertools.product([0, 1], repeat=12)))
    right = (every[(every @ weights.T <= limits).all(1)] @ cost).min()
    found = linear.minimise(cost / unit, weights * unit, -np.inf, limits * unit, 0, 1, True)
    assert [found.objective * unit, found.bound * unit] == approx([right, right])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("limit", [{"most": 3}, {"seconds": 0}])
def test_a_search_that_is_stopped_keeps_a_true_bound(limit):
    cost, weights, limits = knapsacks(16, 1)
    every = np.array(list(itertools.product([0, 1], repeat=16)))
    right = (every[(every @ weights.T <= limits).all(1)] @ cost).min()
    found = linear.minimise(cost, weights, -np.inf, limits, 0, 1, True, **limit)
    assert found.status == "stopped"
    assert found.bound <= right <= found.objective + 1e-9


def test_an_exception_from_highs_is_a_status(monkeypatch):
    def run(self):
        raise ValueError("vector::reserve")

    monkeypatch.setattr(highspy.Highs, "run", run)
    found = linear.minimise(COST, ROWS, upper=LIMITS, low=0)
    assert found.status == "failed"
    assert "vector::reserve" in found.message


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_constraint_in_other_units(unit):
    budget = optimize.LinearConstraint([[1 / unit] * 3], 1, 1)
    problem = kn.Problem(
        prior={"r": kn.Finite([[1.0, 2, 3], [4, 1, 1]])},
        actions={"w": kn.Interval([0] * 3, [unit] * 3, constraints=budget)},
        utility=lambda w, r: w @ r,
    )
    assert kn.solve(problem).value / unit == approx(2.5)
