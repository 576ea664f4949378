"""Constrained problems whose actions differ in size by many orders, against closed forms."""

import numpy as np
import pytest
from pytest import approx

import knightian as kn

AMOUNT = kn.Interval(0, np.inf)
SIZES = [(1e6, 1.0), (1e8, 1e-4), (1e9, 1.0)]


@pytest.mark.parametrize("wage", [1e-4, 5e4, 1e6])
def test_cobb_douglas_cost_minimisation(wage):
    firm = kn.Problem(
        actions={"capital": AMOUNT, "labour": AMOUNT},
        utility=lambda capital, labour: -capital - wage * labour,
        constraints=kn.Always(
            lambda capital, labour: capital**0.5 * labour**0.5, low=100 * wage**0.5
        ),
    )
    assert kn.solve(firm).decide() == approx({"capital": 100 * wage, "labour": 100}, rel=1e-4)


@pytest.mark.parametrize("curve", [np.log, np.sqrt])
@pytest.mark.parametrize(("large", "small"), SIZES)
def test_a_budget_is_split_evenly(large, small, curve):
    shopper = kn.Problem(
        actions={"x": AMOUNT, "y": AMOUNT},
        utility=lambda x, y: curve(x / large) + curve(y / small),
        constraints=kn.Always(lambda x, y: x + y * large / small, high=2 * large),
    )
    assert kn.solve(shopper).decide() == approx({"x": large, "y": small}, rel=1e-6)


@pytest.mark.parametrize("sizes", np.array(SIZES))
def test_two_products_each_get_their_own_capacity(sizes):
    both = kn.Interval([0, 0], np.inf)
    plant = kn.Problem(
        likelihood={"d": kn.Finite(np.outer([0.5, 1, 1.5], sizes))},
        actions={"capacity": both, "sell": both},
        observed={"sell": ["d"]},
        utility=lambda capacity, sell: (6 * sell - 3 * capacity) @ (1 / sizes),
        constraints=[
            kn.Always(lambda capacity, sell: capacity - sell, low=0),
            kn.Always(lambda d, sell: d - sell, low=0),
        ],
    )
    assert kn.solve(plant).value == approx(4)
    assert kn.evaluate(plant, {"capacity": sizes}).value == approx(4)
