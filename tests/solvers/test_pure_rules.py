"""Pure rules and lotteries in any units, and a search that is counted in work."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn
from knightian.solvers import cutting
from tests import oracles


def from_payoffs(payoffs, mixed=False):
    """Payoffs by model, signal and option. A model's signals are equally likely."""
    models, signals, options = payoffs.shape
    table = pd.DataFrame(payoffs.reshape(-1, options)).add_prefix("a")
    table = table.assign(m=np.arange(models).repeat(signals), s=np.tile(range(signals), models))
    return kn.Problem.from_table(table, model="m", signal="s", exact=True, mixed=mixed)


def every_rule(payoffs):
    _, signals, options = payoffs.shape
    rules = np.array(list(itertools.product(range(options), repeat=signals)))
    return payoffs[:, np.arange(signals), rules]


@pytest.mark.parametrize(("unit", "offset"), [(1, 1e6), (1e-9, 0), (1e9, -1e15)])
@pytest.mark.parametrize("mixed", [False, True])
def test_the_units_of_the_utility_change_nothing(unit, offset, mixed):
    payoffs = np.random.default_rng(1).normal(size=(3, 4, 3))
    if mixed:
        weights = np.full(3, 1 / 3), np.full((3, 4), 1 / 4)
        tail = oracles.Doubt("CVaR", tail=0.5)
        right = oracles.best_lottery(payoffs, np.arange(4), *weights, oracles.TRUST, tail)
    else:
        right = np.sort(every_rule(payoffs))[..., :2].mean((0, 2)).max()
    solution = kn.solve(from_payoffs(unit * payoffs + offset, mixed), None, kn.CVaR(0.5))
    assert (solution.value - offset) / unit == approx(right, abs=1e-7)


def test_a_search_that_runs_out_of_work_keeps_a_true_bound(monkeypatch):
    monkeypatch.setattr(cutting, "_WORK", 1)
    payoffs = np.random.default_rng(0).normal(size=(10, 16, 2))
    right = every_rule(payoffs).mean(-1).min(0).max()
    first, second = (kn.solve(from_payoffs(payoffs), kn.KL(xi=0)) for _ in range(2))
    assert first.value - 1e-12 <= right <= first.value + first.gap + 1e-12
    assert (first.value, first.gap) == (second.value, second.gap)


def test_a_lottery_keeps_clear_of_a_ruinous_option():
    payoffs = np.array([[1, 0, -np.inf], [0, 1, 9]])
    problem = kn.Problem(
        prior={"m": kn.Finite([0, 1])},
        actions={"a": kn.Choice(range(3), mixed=True)},
        utility=lambda a, m: payoffs[m, a],
    )
    assert kn.solve(problem, kn.KL(xi=1)).value == approx(0.5)
