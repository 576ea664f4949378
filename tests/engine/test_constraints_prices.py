"""Shadow prices where the multipliers are many, and bounds and chances that are not convex."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import knightian as kn

RETURNS = np.random.default_rng(1).normal(
    np.linspace(0.01, 0.1, 6), np.linspace(0.02, 0.25, 6), (300, 6)
)
MEANS, COVARIANCE, EVEN = RETURNS.mean(0), np.cov(RETURNS.T), np.full(6, 1 / 6)


def solved(*constraints):
    problem = kn.Problem(
        likelihood={"r": RETURNS},
        actions={"w": kn.Simplex(6)},
        utility=lambda w, r: w @ r,
        constraints=constraints,
    )
    return kn.solve(problem)


def turnover(w):
    return np.abs(w - EVEN).sum()


def test_a_bound_with_no_room_has_the_price_of_easing_it():
    price = solved(kn.Always(turnover, high=0)).constraints.shadow_price.item()
    assert price == approx(np.ptp(MEANS) / 2, rel=1e-4)
    inverse = np.linalg.inv(COVARIANCE)
    excess = MEANS - inverse.sum(0) @ MEANS / inverse.sum()
    tracking = kn.Always(lambda w: np.sqrt((w - EVEN) @ COVARIANCE @ (w - EVEN)), high=0)
    price = solved(tracking).constraints.shadow_price.item()
    assert price == approx(np.sqrt(excess @ inverse @ excess), rel=1e-4)


def test_a_limit_that_another_repeats_gains_nothing_from_easing():
    cap = kn.Always(lambda w: w[MEANS.argmax()], high=0.3)
    assert solved(cap, cap).constraints.shadow_price.tolist() == approx([0, 0], abs=1e-6)


def test_a_demand_of_nothing_and_a_closed_plant_are_priced_by_easing():
    problem = kn.Problem(
        likelihood={"d": kn.Finite([0.0, 10, 20, 30])},
        actions={"q": kn.Interval(0, np.inf), "y": kn.Interval(0, np.inf)},
        observed={"y": "d"},
        utility=lambda q, y: 5 * y - 2 * q,
        constraints=[kn.Always(lambda q, y: q - y, low=0), kn.Always(lambda d, y: d - y, low=0)],
    )
    assert kn.solve(problem).constraints.shadow_price.tolist() == approx([2, 3], rel=1e-3)
    closed = kn.solve(problem.replace(utility=lambda q, y: 5 * y - 9 * q))
    assert closed.constraints.shadow_price.tolist() == approx([3.75, 0], abs=5e-3)


def test_a_chance_is_priced_by_its_quantile_on_draws_and_not_at_all_on_counts():
    def price(demand, event):
        problem = kn.Problem(
            likelihood={"d": demand},
            actions={"s": kn.Interval(0, np.inf)},
            utility=lambda s: -s,
            constraints=kn.Expected(event, low=0.95),
        )
        return kn.solve(problem).constraints.shadow_price.item()

    law = stats.gamma(4, scale=25)
    draws = kn.Draws(law.ppf((np.arange(2000) + 0.5) / 2000))
    rate = 0.9 / law.pdf(law.ppf(0.95))
    assert price(draws, lambda s, d: min(s, d) / d >= 0.9) == approx(rate, rel=0.03)
    assert price(stats.poisson(100), lambda s, d: d <= s) == 0


@pytest.mark.parametrize("low", [0, -1e30, 0.3])
def test_a_floor_on_turnover_that_holds_anyway_keeps_the_gap(low):
    solution = solved(kn.Always(turnover, low=low, high=0.3))
    assert solution.value == approx(MEANS.mean() + 0.15 * np.ptp(MEANS))
    assert solution.constraints.shadow_price.item() == approx(np.ptp(MEANS) / 2, rel=1e-4)
    assert solution.gap < 1e-8


def test_a_limit_on_value_at_risk_matches_a_mixed_integer_program():
    count = len(RETURNS)
    switches = np.r_[np.zeros(6), np.ones(count)]
    lifts = np.diag(np.maximum(-0.05 - RETURNS.min(1), 0))
    best = optimize.milp(
        np.r_[-MEANS, np.zeros(count)],
        constraints=[
            (np.c_[RETURNS, lifts], -0.05, np.inf),
            (switches, 0, 15),
            (1 - switches, 1, 1),
        ],
        integrality=switches,
        bounds=(0, 1),
    )
    solution = solved(kn.Expected(lambda w, r: w @ r >= -0.05, low=0.95))
    assert solution.value == approx(-best.fun, rel=1e-6)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_labelled_result_goes_by_label_and_stays_linear(kind):
    limits = kn.Always(lambda w: kind({"x": w[5], "y": w[4]}), high={"y": 0.2, "x": 0.1})
    solution = solved(limits)
    assert solution.value == approx(MEANS[3:] @ [0.7, 0.2, 0.1])
    assert solution.constraints.bound["constraint 1[y]"] == 0.2
    assert solution.gap < 1e-8


def test_a_near_miss_is_told_in_enough_digits():
    with pytest.raises(kn.InputError, match=r"at least 0\.500001, and the nearest .* is 0\.5\b"):
        solved(kn.Always(lambda w: w[0], low=0.5), kn.Always(lambda w: w[1], low=0.500001))
