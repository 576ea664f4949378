"""Limits on one-stage decisions, against closed forms, CVXPY and plain enumeration."""

import itertools
import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn
from tests.generated import constrained

RETURNS = (
    np.transpose(
        [[12, -9, 20, 5, -15, 8, 14, -3], [3, 1, -4, 8, -2, 6, 2, 5], [1, 2, 0, 1, 3, -2, 2, 1]]
    )
    / 100
)


def fund(*constraints):
    return kn.Problem(
        likelihood={"r": kn.Finite(RETURNS)},
        actions={"w": kn.Simplex(["a", "b", "c"])},
        utility=lambda w, r: w @ r,
        constraints=constraints,
    )


def stock(demand, event=lambda q, d: d <= q, action=None, **options):
    return kn.Problem(
        likelihood={"d": demand},
        actions={"q": action or kn.Interval(0, 1e9)},
        utility=lambda q: -q,
        constraints=[kn.Expected(event, **options or {"low": 0.95})],
    )


@pytest.mark.parametrize(
    "turnover",
    [
        lambda w: np.abs(w - [0, 0, 1]).sum(),
        lambda w: sum(max(x - y, y - x) for x, y in zip(w, [0, 0, 1], strict=True)),
    ],
)
def test_h1_a_turnover_limit(turnover):
    solution = kn.solve(fund(kn.Always(turnover, high=0.5)), misspecification=kn.KL(xi=0.1))
    assert solution.value == approx(0.01498322, abs=1e-8)
    assert solution.decide()["w"].tolist() == approx([0.17830, 0.07170, 0.75], abs=1e-5)
    assert solution.constraints.iloc[0, :3].tolist() == approx([0.5, 0.5, 0.006821], abs=1e-6)
    assert solution.gap < 1e-8
    assert "0.006821" in str(solution)


def test_h2_a_floor_on_the_tail():
    floor = kn.Expected(lambda w, r: w @ r, low=-0.03, misspecification=kn.CVaR(0.25))
    solution = kn.solve(fund(floor))
    assert solution.value == approx(0.02728261, abs=1e-8)
    assert solution.decide()["w"].tolist() == approx([5 / 23, 18 / 23, 0], abs=1e-7)
    assert solution.constraints.shadow_price.item() == approx(0.141304, abs=1e-6)


@pytest.mark.parametrize(("doubt", "known"), [(None, 132.89707), (kn.KL(radius=0.02), 142.03555)])
def test_h3_a_service_level(doubt, known):
    solution = kn.solve(stock(stats.norm(100, 20), low=0.95, misspecification=doubt))
    assert solution.decide()["q"] == approx(known, abs=1e-5)
    if doubt is None:
        rate = 1 / stats.norm(100, 20).pdf(known)
        assert solution.constraints.shadow_price.item() == approx(rate, rel=1e-3)


@pytest.mark.parametrize(
    ("event", "bounds"),
    [
        (lambda q, d: d > q, {"high": 0.05}),
        (lambda q, d: 1 if q - d >= 0 else 0, {"low": 0.95}),
        (lambda q, d: min(q, d) >= d, {"low": 0.95}),
        (lambda q, d: float(max(d - q, 0) == 0), {"low": 0.95}),
    ],
)
def test_a_chance_on_draws_is_their_quantile_however_it_is_spelled(event, bounds):
    draws = np.random.default_rng(0).gamma(9, 10, 1000)
    solution = kn.solve(stock(kn.Draws(draws), event, **bounds))
    assert 0 <= solution.decide()["q"] - np.sort(draws)[949] < 1e-6
    least = stats.beta(949, 52).ppf(0.05)
    assert f"{least if 'low' in bounds else 1 - least:.1%}" in str(solution)


def test_a_chance_on_counts_with_a_whole_action():
    whole = kn.Interval(0, np.inf, integer=True)
    level = stats.poisson(100).ppf(0.95)
    assert kn.solve(stock(stats.poisson(100), action=whole)).decide()["q"] == level
    assert kn.solve(stock(stats.poisson(100), lambda q, d: d < q, whole)).decide()["q"] == level + 1


def test_a_joint_chance_on_draws_matches_the_best_pair_of_draws():
    draws = np.random.default_rng(3).normal([100, 50], [20, 5], (60, 2))
    problem = kn.Problem(
        likelihood={"d": kn.Draws(draws)},
        actions={"q": kn.Interval([0, 0], np.inf)},
        utility=lambda q: -q[0] - 4 * q[1],
        constraints=[kn.Expected(lambda q, d: np.all(d <= q), low=0.9)],
    )
    pairs = np.array(list(itertools.product(*draws.T)))
    enough = (draws <= pairs[:, None]).all(-1).sum(-1) >= 54
    solution = kn.solve(problem)
    assert solution.value == approx((pairs[enough] @ [-1, -4]).max(), abs=1e-5)
    assert solution.gap is None


def test_a_tail_limit_on_a_distribution():
    problem = kn.Problem(
        likelihood={"r": stats.norm(0.08, 0.2)},
        actions={"x": kn.Interval(0, 1e9)},
        utility=lambda x, r: x * r,
        constraints=kn.Expected(lambda x, r: -x * r, high=10, misspecification=kn.CVaR(0.05)),
    )
    loss = 0.2 * stats.norm.pdf(stats.norm.ppf(0.05)) / 0.05 - 0.08
    solution = kn.solve(problem)
    assert solution.decide()["x"] == approx(10 / loss, rel=1e-5)
    assert solution.constraints.shadow_price.item() == approx(0.08 / loss, rel=1e-5)


def test_always_reaches_the_ends_and_the_inside_of_a_support():
    ends = stock(stats.beta(3, 3, scale=7)).replace(
        constraints=kn.Always(lambda q, d: q - d, low=0)
    )
    assert kn.solve(ends).decide()["q"] == approx(7, abs=1e-6)
    inside = ends.replace(constraints=kn.Always(lambda q, d: q - d * (5 - d), low=0))
    assert kn.solve(inside).decide()["q"] == approx(6.25, abs=1e-5)


def test_linear_limits_go_by_label_and_an_equality_has_a_signed_price():
    caps = pd.Series({"c": 1, "a": 0.3, "b": 0.5})
    problem = fund(kn.Always(lambda w: w, high=caps), kn.Always(lambda w: w[2], low=0.4, high=0.4))
    solution, means = kn.solve(problem), RETURNS.mean(0)
    assert solution.decide()["w"].tolist() == approx([0.3, 0.3, 0.4])
    prices = solution.constraints.shadow_price
    assert prices["constraint 1[a]"] == approx(means[0] - means[1])
    assert prices["constraint 2"] == approx(means[2] - means[1])


def test_projects_under_a_tail_budget_match_enumeration():
    rng = np.random.default_rng(1)
    values = rng.normal(10, 4, (200, 12)) + rng.normal(0, 2, 12)
    costs = rng.uniform(2, 8, 12) + rng.normal(0, 1, (200, 12))
    problem = kn.Problem(
        likelihood={"value": values, "cost": costs},
        actions={"x": kn.Interval(np.zeros(12), 1, integer=True)},
        utility=lambda x, value: x @ value,
        constraints=kn.Expected(lambda x, cost: x @ cost, high=30, misspecification=kn.CVaR(0.1)),
    )
    plans = np.array(list(itertools.product([0, 1], repeat=12)))
    plans = plans[np.sort(plans @ costs.T)[:, -20:].mean(1) <= 30]
    solution = kn.solve(problem, misspecification=kn.KL(xi=10))
    assert solution.value == approx(
        -10 * special.logsumexp(-plans @ values.T / 10, 1, 1 / 200).min()
    )
    assert solution.gap < 1e-6


def test_an_option_that_breaks_a_limit_is_passed_over_along_a_frontier():
    problem = kn.Problem(
        likelihood={"r": kn.Finite(RETURNS)},
        actions={"asset": kn.Choice([0, 1, 2])},
        utility=lambda asset, r: r[asset],
        constraints=kn.Always(lambda asset, r: r[asset], low=-0.05),
    )
    assert kn.frontier(problem, misspecification=[None, 10]).to_frame()["asset"].tolist() == [1, 1]


@pytest.mark.parametrize(("mixed", "value"), [(False, 2.75), (True, 3.0)])
def test_a_budget_treats_the_likeliest_groups(mixed, value):
    problem = kn.Problem(
        prior={"group": kn.Finite([0, 1, 2, 3])},
        likelihood={"ill": lambda group: stats.bernoulli(0.1 + 0.2 * group)},
        observed=["group"],
        actions={"treat": kn.Choice(["no", "yes"], mixed)},
        utility=lambda treat, ill: (10 * ill - 0.5) * (treat == "yes"),
        constraints=kn.Expected(lambda treat: treat == "yes", high=0.6),
    )
    assert kn.solve(problem).value == approx(value)


def test_a_limit_on_a_rule_in_a_continuous_signal_shrinks_it():
    problem = kn.Problem(
        prior={"theta": stats.norm()},
        likelihood={"z": lambda theta: stats.norm(theta, 1)},
        observed=["z"],
        actions={"a": kn.Interval(-50, 50)},
        utility=lambda a, theta: -((a - theta) ** 2),
        constraints=kn.Expected(lambda a: a * a, high=0.125),
    )
    solution = kn.solve(problem)
    assert solution.decide(z=1)["a"] == approx(0.25, abs=1e-4)
    assert solution.constraints.shadow_price.item() == approx(1, abs=1e-3)


def test_a_likelihood_that_names_the_action():
    problem = kn.Problem(
        likelihood={"sold": lambda price: kn.Finite([0, 10], [price / 10, 1 - price / 10])},
        actions={"price": kn.Interval(0, 10)},
        utility=lambda price, sold: price * sold,
        constraints=kn.Expected(lambda sold: sold, low=7),
    )
    solution = kn.solve(problem)
    assert solution.decide()["price"] == approx(3, abs=1e-5)
    assert solution.constraints.shadow_price.item() == approx(4, rel=1e-2)


def test_doubts_on_chosen_variables_reach_the_utility_and_the_constraint():
    values, xi = np.array([0.5, 1.0, 2.5]), 2.0
    doubt = {"a": kn.KL(xi=xi)}
    problem = kn.Problem(
        likelihood={"a": kn.Finite(values), "b": kn.Finite([-1.0, 3.0])},
        actions={"x": kn.Interval(0, np.inf)},
        utility=lambda x, a, b: x * (a + b),
        constraints=kn.Expected(lambda x, a, b: x * a * b, high=4, misspecification=doubt),
    )
    x = optimize.brentq(lambda x: xi * special.logsumexp(x * values / xi, b=1 / 3) - 4, 0, 9)
    solution = kn.solve(problem, misspecification=doubt)
    assert solution.value == approx(x - xi * special.logsumexp(-x * values / xi, b=1 / 3))


def test_a_problem_that_is_not_convex_is_feasible_and_says_that_it_has_no_gap():
    problem = kn.Problem(
        actions={"x": kn.Interval([-5, -5], 5)},
        utility=lambda x: -((x - [0.1, 0.2]) ** 2).sum(),
        constraints=kn.Always(lambda x: x @ x, low=1),
    )
    solution = kn.solve(problem)
    assert solution.value == approx(-((1 - 0.05**0.5) ** 2))
    assert solution.gap is None
    assert "not proved" in str(solution)


def test_a_fixed_cost_under_a_curved_limit_drops_a_product():
    problem = kn.Problem(
        actions={"q": kn.Interval([0, 0], 1e9)},
        utility=lambda q: q @ [3, 4] - 25 * (q > 0).sum(),
        constraints=kn.Always(lambda q: q @ q, high=100),
    )
    assert kn.solve(problem).decide()["q"] == approx([0, 10], abs=1e-5)


def test_evaluate_reports_a_breach_and_a_file_keeps_it(tmp_path):
    problem = fund(kn.Always(lambda w, r: w @ r, low=-0.1), kn.Expected(lambda w, r: w @ r, low=0))
    given = kn.evaluate(problem, {"w": [1, 0, 0]})
    assert given.constraints.violation.tolist() == approx([0.05, 0])
    assert "breaks 'constraint 1'" in str(given)
    given.save(tmp_path / "given.json")
    pd.testing.assert_frame_equal(kn.load(tmp_path / "given.json").constraints, given.constraints)


def test_a_time_limit_returns_a_feasible_decision_and_a_start_is_a_floor():
    problem = fund(kn.Always(lambda w: np.linalg.norm(w), high=0.7))
    stopped = kn.solve(problem, time_limit=1e-9)
    assert np.linalg.norm(stopped.decide()["w"]) <= 0.7 + 1e-8
    assert "time limit" in stopped.method
    best = kn.solve(problem)
    assert kn.solve(problem, start=best, time_limit=1e-9).value >= best.value - 1e-12
    assert kn.solve(problem, start={"w": [1, 0, 0]}).value == approx(best.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: fund(kn.Always(lambda w: w[0], low=0.7), kn.Always(lambda w: w[1], low=0.6)),
            "'constraint 1' and 'constraint 2' together.*comes is 0.(4|39999)",
        ),
        (
            lambda: fund(kn.Expected(lambda w, r: w @ r, low=0.05)),
            "at least 0.05, and the nearest that it comes is 0.(04|039999)",
        ),
        (lambda: stock(stats.norm(100, 20), action=kn.Interval(0, 110)), "comes is 0.69146"),
        (
            lambda: stock(stats.norm()).replace(constraints=kn.Always(lambda q, d: q - d, low=0)),
            "by any amount",
        ),
        (lambda: stock(stats.norm(), low=95), "between 0 and 1"),
        (lambda: stock(stats.norm(), low=0.9, ambiguity=kn.KL(xi=1)), "constraint 1.*no prior"),
        (lambda: fund(kn.Always(lambda v: v, low=0)), "Constraint 1 takes 'v'"),
        (lambda: fund(kn.Always(lambda w: w, high=[1, 1])), r"returns the shape \(3,\)"),
        (lambda: fund(kn.Always(lambda w: w, low=1, high=0)), "low= is above"),
        (lambda: fund(kn.Always(lambda w: w, low=np.nan)), "must be a number"),
        (lambda: fund(lambda w: w[0] < 1), "kn.Always"),
    ],
)
def test_what_cannot_be_met_or_read_is_named(make, message):
    with pytest.raises(kn.InputError, match=message):
        kn.solve(make())


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(10))
def test_generated_problems_match_cvxpy(seed):
    assert constrained.faults(constrained.limited(seed)) == []


def test_the_bakery_example_matches_cvxpy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    own = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "bakery.py"))
    own["plt"].close("all")
    past, bake = own["past"].to_numpy(), cp.Variable(9)
    sold = cp.minimum(np.ones((len(past), 1)) @ bake[None], past)
    profit = sold @ own["PRICE"] - own["COST"] @ bake
    oven = own["SPACE"] @ bake <= own["OVEN"]
    enough = bake >= np.quantile(past, own["SERVICE"], axis=0, method="inverted_cdf")
    value = -300 * (cp.log_sum_exp(-profit / 300) - np.log(len(past)))
    best = cp.Problem(cp.Maximize(value), [oven, enough]).solve(solver=cp.CLARABEL)
    assert own["solution"].value == approx(best, rel=1e-6)
    assert own["worth"] == approx(oven.dual_value, abs=1e-3)
