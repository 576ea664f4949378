"""Optima that lie beside a breakdown, at odd scales, or behind jumps, against closed forms."""

import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import knightian as kn


def one_action(x, utility, low, high):
    return kn.Problem(prior={"x": x}, actions={"a": kn.Interval(low, high)}, utility=utility)


BET = kn.Finite([1, -1], [0.6, 0.4])
# The problem, the ambiguity's ξ, and the best action.
CASES = {
    "only nothing is safe": (one_action(stats.t(5, 1), lambda a, x: a * x, 0, 1), 10, 0),
    "near the breakdown": (one_action(stats.expon(), lambda a, x: a * (20 - x), 0, 10), 1, 0.95),
    "bounded only by the doubt": (
        one_action(stats.norm(20), lambda a, x: a * x, -np.inf, np.inf),
        1,
        20,
    ),
    "Kelly": (one_action(BET, lambda a, x: np.log(1 + a * x), 0, 20), np.inf, 0.2),
    "Kelly, in plain Python": (
        one_action(BET, lambda a, x: math.log(1 + a * x), 0, 20),
        np.inf,
        0.2,
    ),
    "a vast interval": (
        one_action(kn.Finite([1, 2]), lambda a, x: x * np.log(a) - 3 * a, 0, 1e9),
        np.inf,
        0.5,
    ),
    "a tiny answer": (
        one_action(kn.Finite([1e-9, 2e-9]), lambda a, x: -((a - x) ** 2), -np.inf, np.inf),
        np.inf,
        1.5e-9,
    ),
    "a vast constant": (
        one_action(kn.Finite([1, 2]), lambda a, x: 1e8 - np.cosh(a - x), -5, 5),
        1,
        1.5,
    ),
    "newsvendor, with Python's min": (
        one_action(stats.norm(100, 20), lambda a, x: 5 * min(a, x) - 3 * a, 0, 1000),
        np.inf,
        stats.norm(100, 20).ppf(0.4),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_best_action(name):
    problem, xi, best = CASES[name]
    assert kn.solve(problem, kn.KL(xi=xi)).decide()["a"] == approx(best, rel=1e-5, abs=1e-14)


def test_nan_that_is_not_beyond_ruin_is_a_fault():
    with pytest.raises(kn.InputError, match="NaN"):
        kn.solve(one_action(kn.Finite([1, 2]), lambda a, x: np.sqrt(a - x) ** 3 - a, 0, 5))


def test_a_portfolio_leaves_out_the_asset_that_breaks_down():
    problem = kn.Problem(
        prior={"wild": stats.t(5, 1), "tame": stats.norm(0.5)},
        actions={"w": kn.Simplex(3)},
        utility=lambda w, wild, tame: w[0] * wild + w[1] * tame,
    )
    solution = kn.solve(problem, kn.KL(xi=1))
    assert solution.decide()["w"] == approx([0, 0.5, 0.5], abs=1e-4)
    assert solution.value == approx(0.125, abs=1e-7)


def test_an_option_is_dropped_only_where_it_breaks_down():
    problem = kn.Problem(
        prior={"z": kn.Finite([0, 1])},
        likelihood={"x": lambda z: stats.lognorm(0.2) if z else stats.uniform(0, 2)},
        observed=["z"],
        actions={"a": kn.Choice(["stop", "go"])},
        utility=lambda a, x: 5 - x if a == "go" else 0.0,
    )
    solution = kn.solve(problem, misspecification=kn.KL(xi=10))
    assert list(solution.decide(z=[0, 1])["a"]) == ["go", "stop"]
    assert solution.value == approx((5 - 10 * np.log(5 * np.expm1(0.2))) / 2, abs=1e-7)


@pytest.mark.parametrize(
    "z", [kn.Finite([1, 2, 3]), stats.uniform(1, 2)], ids=["labels", "continuous"]
)
def test_a_posted_price_for_each_signal(z):
    problem = kn.Problem(
        prior={"z": z},
        likelihood={"value": lambda z: stats.expon(0, z)},
        observed=["z"],
        actions={"price": kn.Interval(0, 10)},
        utility=lambda price, value: price * (value >= price),
    )
    solution = kn.solve(problem)
    assert solution.decide(z=2)["price"] == approx(2, abs=1e-3)
    assert solution.value == approx(2 / np.e, abs=1e-6)


def test_a_signal_and_a_likelihood_that_names_the_action():
    problem = kn.Problem(
        prior={"z": kn.Finite([1, 2, 3])},
        likelihood={"demand": lambda price, z: stats.poisson(20 * np.exp(-price / z))},
        observed=["z"],
        actions={"price": kn.Interval(0, 10)},
        utility=lambda price, demand: price * demand,
    )
    assert kn.solve(problem).decide(z=[1, 2, 3])["price"] == approx([1, 2, 3], abs=1e-4)


def guessing(prior, likelihood, action, utility):
    return kn.Problem(
        prior={"t": prior},
        likelihood=likelihood,
        observed=list(likelihood),
        actions={"a": action},
        utility=utility,
    )


def test_a_threshold_between_the_first_cells():
    signal = {"z": lambda t: stats.norm(t)}
    solution = kn.solve(guessing(stats.norm(0.3), signal, kn.Choice([0, 1]), lambda a, t: a * t))
    sd = 0.5**0.5
    assert list(solution.decide(z=[-0.305, -0.295])["a"]) == [0, 1]
    assert solution.value == approx(
        0.3 * stats.norm.cdf(0.3 / sd) + sd * stats.norm.pdf(0.3 / sd), abs=1e-6
    )


def test_a_signal_whose_support_moves_with_theta():
    signal = {"z": lambda t: stats.uniform(t - 1, 2)}
    solution = kn.solve(
        guessing(stats.uniform(0, 10), signal, kn.Interval(0, 10), lambda a, t: -((a - t) ** 2))
    )
    assert solution.value == approx(-0.3, abs=1e-5)


def test_two_continuous_signals():
    signals = {"y": lambda t: stats.norm(t), "z": lambda t: stats.norm(t)}
    problem = guessing(stats.norm(), signals, kn.Interval(-20, 20), lambda a, t: -((a - t) ** 2))
    solution = kn.solve(problem, kn.KL(xi=4), kn.KL(xi=4), tolerance=4e-3)
    assert solution.decide(y=1, z=2)["a"] == approx(1, abs=2e-3)
    assert abs(solution.value - 2 * np.log(5 / 6)) <= 2 * solution.error < 0.02


def test_a_given_rule_must_be_feasible_only_where_signals_are_likely():
    signal = {"z": lambda t: stats.norm(t)}
    problem = guessing(stats.norm(), signal, kn.Interval(-10, 10), lambda a, t: -((a - t) ** 2))
    assert kn.evaluate(problem, lambda z: z / 2).value == approx(-0.5, abs=1e-7)
    with pytest.raises(kn.InputError, match="not feasible"):
        kn.evaluate(problem, lambda z: 5 * z)


@pytest.mark.parametrize("goods", [2, 3, 8])
def test_several_posted_prices(goods):
    values = np.random.default_rng(0).lognormal(2, 0.5, (100, goods))
    problem = kn.Problem(
        prior={"value": kn.Finite(values)},
        actions={"price": kn.Interval(np.zeros(goods), 50)},
        utility=lambda price, value: np.sum(price * (value >= price)),
    )
    best = sum(max(price * (own >= price).mean() for price in own) for own in values.T)
    assert kn.solve(problem).value == approx(best, abs=1e-6)


@pytest.mark.parametrize(
    "doubt", [kn.KL(xi=0), kn.KL(radius=1), kn.TotalVariation(radius=0.2)], ids=repr
)
def test_a_lottery_beside_a_quantity(doubt):
    problem = kn.Problem(
        prior={"urn": kn.Finite([0, 1])},
        actions={"bet": kn.Choice([0, 1], mixed=True), "q": kn.Interval(0, 1)},
        utility=lambda bet, urn, q: float(bet == urn) - (q - 0.3) ** 2,
    )
    assert kn.solve(problem, doubt).value == approx(0.5, abs=1e-7)


def test_two_lotteries_are_independent():
    problem = kn.Problem(
        prior={"urn": kn.Finite([0, 1])},
        actions={name: kn.Choice([0, 1], mixed=True) for name in "ab"},
        utility=lambda a, b, urn: float(a == urn and b == urn),
    )
    assert kn.solve(problem, kn.KL(xi=1)).value == approx(-np.log((1 + np.exp(-1)) / 2))


def test_minimax_regret_that_is_zero():
    table = pd.DataFrame(
        {"m": list("aabb"), "z": [0, 1] * 2, "A": [1.0, 5, 2, 7], "B": [4.0, 2, 3, 3]}
    )
    problem = kn.Problem.from_table(
        table, model="m", signal="z", minimize=True, exact=True, relative_to="best", mixed=True
    )
    assert kn.solve(problem, kn.KL(xi=0)).value == approx(0, abs=1e-9)


def test_a_linear_rule_leaves_no_label_stranded_at_a_bound():
    table = pd.DataFrame({"day": [f"day {i}" for i in range(100)], "y": np.arange(100.0)})
    problem = kn.Problem(
        prior={("day", "y"): kn.Finite(table)},
        observed=["day"],
        actions={"a": kn.Interval(0, 200)},
        utility=lambda a, y: -((a - y) ** 2),
        rule=kn.Linear(),
    )
    assert kn.solve(problem).value == approx(0, abs=1e-6)


def test_a_linear_rule_for_a_choice():
    signal = {"z": lambda t: stats.norm(t)}
    problem = guessing(stats.norm(), signal, kn.Choice([0, 1]), lambda a, t: a * t)
    assert kn.solve(problem.replace(rule=kn.Linear())).value == approx(0.5 / np.pi**0.5, abs=1e-6)


def test_a_value_of_a_finite_signal_that_cannot_occur_is_refused():
    problem = kn.Problem(
        prior={"rate": kn.Finite([2, 5])},
        likelihood={"x": lambda rate: stats.poisson(rate)},
        observed=["rate"],
        actions={"a": kn.Interval(0, 10)},
        utility=lambda a, x: -((a - x) ** 2),
    )
    solution = kn.solve(problem)
    assert solution.decide(rate=5)["a"] == approx(5)
    with pytest.raises(kn.InputError, match="never seen"):
        solution.decide(rate=7)


def test_a_dike_under_a_sampled_prior():
    problem = kn.Problem(
        prior={"place": stats.norm(2, 0.2), "size": stats.uniform(0.3, 0.2)},
        likelihood={"tide": lambda place, size: stats.gumbel_r(place, size)},
        actions={"height": kn.Interval(0, 10)},
        utility=lambda height, tide: -10 * height - 2 * height**2 - 5000 * (tide > height),
    )
    solution = kn.solve(problem, kn.KL(xi=500), kn.KL(xi=2000))
    even = (np.arange(400) + 0.5) / 400
    tide = stats.gumbel_r(stats.norm(2, 0.2).ppf(even)[:, None], 0.3 + 0.2 * even)

    def loss(height):
        risks = 2000 * np.log1p(tide.sf(height) * np.expm1(2.5))
        return 10 * height + 2 * height**2 + 500 * np.log(np.exp(risks / 500).mean())

    best = optimize.minimize_scalar(loss, bounds=(3, 9))
    assert loss(solution.decide()["height"]) == approx(best.fun, abs=0.03)
    assert solution.value == approx(-best.fun, abs=0.2)


@pytest.mark.parametrize("gamma", [2, 3, 6])
def test_a_bound_beside_a_pole_does_not_blunt_a_kink(gamma):
    wealth = np.random.default_rng(0).lognormal(2, 0.3, 200)

    def utility(share, wealth):
        return (share * wealth) ** (1 - gamma) / (1 - gamma) - 0.5 * np.abs(share - 0.9)

    problem = kn.Problem(
        likelihood={"wealth": wealth}, actions={"share": kn.Interval(1e-9, 1)}, utility=utility
    )
    solution = kn.solve(problem)
    assert solution.decide()["share"] == approx(0.9, abs=1e-6)
    assert solution.gap < 1e-6
