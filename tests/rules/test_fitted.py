"""Rules of a given form, fitted to historical rows."""

from importlib import resources

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import curve_fit

import knightian as kn
from tests import oracles
from tests.oracles import Doubt


def history(rows, observed, utility, action, rule):
    return kn.Problem(
        likelihood={tuple(rows.columns): kn.Draws(rows)},
        observed=observed,
        actions={"a": action},
        utility=utility,
        rule=rule,
    )


def regression(mean, rule, low=-50, high=50, size=300):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"s": rng.uniform(-2, 2, size), "t": rng.normal(size=size)})
    rows["y"] = mean(rows.s, rows.t) + 0.2 * rng.normal(size=size)
    return rows, history(
        rows, ["s", "t"], lambda a, y: -((a - y) ** 2), kn.Interval(low, high), rule
    )


def best_linear(features, utility, xi):
    """The best value over actions `features @ coefficients`, and those actions."""
    actions, p = (
        features @ cp.Variable(features.shape[1]),
        np.full(len(features), 1 / len(features)),
    )
    value = oracles.concave(utility(actions), p, Doubt("KL", xi=xi))
    return oracles.optimum(cp.Maximize(value), []), actions.value


@pytest.mark.parametrize("xi", [np.inf, 0.2])
@pytest.mark.parametrize("form", ["Linear", "Rule"])
def test_a_linear_rule_matches_cvxpy(form, xi):
    if form == "Linear":
        rule = kn.Linear()
    else:
        rule = kn.Rule(lambda params, s, t: {"a": params @ np.array([1, s, t])}, np.zeros(3))
    rows, problem = regression(lambda s, t: 1 + 2 * s - t, rule)
    features = np.column_stack([np.ones(300), rows.s, rows.t])
    best, actions = best_linear(features, lambda a: -cp.square(a - rows.y.to_numpy()), xi)
    solution = kn.solve(problem, misspecification=kn.KL(xi=xi))
    assert solution.value == approx(best, abs=1e-7)
    found = solution.decide(s=rows.s.to_numpy(), t=rows.t.to_numpy())["a"]
    assert found == approx(actions, abs=1e-3)
    # Three coefficients on 300 rows flatter the fit by a few percent.
    assert 1.15 * best < solution.cross_validated < best


def test_a_rule_need_not_be_linear_in_its_parameters():
    rule = kn.Rule(lambda params, s: {"a": params[0] * np.exp(params[1] * s)}, [1.0, 0.0])
    rows, problem = regression(lambda s, t: 2 * np.exp(-0.7 * s), rule)
    s, y = rows.s.to_numpy(), rows.y.to_numpy()
    (level, rate), _ = curve_fit(lambda s, a, b: a * np.exp(b * s), s, y, [2, -0.7])
    assert kn.solve(problem).value == approx(
        -np.mean((level * np.exp(rate * s) - y) ** 2), abs=1e-7
    )


def test_a_spline_recovers_an_additive_curve():
    _, problem = regression(lambda s, t: np.sin(2 * s) + 0.5 * t, kn.Spline(), size=2000)
    solution = kn.solve(problem)
    s, t = np.linspace(-1.8, 1.8, 13), np.linspace(1, -1, 13)
    assert solution.decide(s=s, t=t)["a"] == approx(np.sin(2 * s) + 0.5 * t, abs=0.1)
    assert solution.cross_validated == approx(-(0.2**2), rel=0.15)


@pytest.mark.parametrize("form", ["Linear", "Spline"])
def test_a_fitted_rule_is_feasible_far_from_its_rows(form):
    rows, problem = regression(lambda s, t: s + t, getattr(kn, form)(), low=-1, high=1)
    solution = kn.solve(problem, misspecification=kn.KL(xi=5))
    far = solution.decide(s=np.array([-1e6, 0, 1e6]), t=np.array([-50.0, 0, 50]))["a"]
    assert np.abs(far).max() <= 1
    actions = solution.decide(s=rows.s.to_numpy(), t=rows.t.to_numpy())["a"]
    own = oracles.kl(-((actions - rows.y.to_numpy()) ** 2), 1 / 300, 5)
    assert solution.value == approx(own, abs=1e-10)


def profit(a, steak):
    return 5 * np.minimum(a, steak) - 3 * a


def restaurant(rows, rule):
    return history(rows, ["weekday", "temperature"], profit, kn.Interval(0, 200), rule)


@pytest.fixture(scope="module")
def days():
    with resources.files("knightian").joinpath("data/yaz.csv").open() as file:
        return pd.read_csv(file)[["weekday", "temperature", "steak"]]


def test_a_rule_that_would_memorise_its_rows_is_refused(days):
    with pytest.raises(kn.InputError, match=r"(?s)(?=.*Linear)(?=.*Spline)"):
        kn.solve(restaurant(days, None), misspecification=kn.KL(xi=100))


def test_labels_that_repeat_need_no_form(days):
    solution = kn.solve(restaurant(days, None).replace(observed=["weekday"]))
    orders = days.groupby("weekday").steak.transform(np.quantile, 0.4, method="inverted_cdf")
    assert solution.value == approx(profit(orders, days.steak).mean(), abs=3e-5)


def test_the_restaurants_rule_holds_up_on_later_days(days):
    early, late, doubt = days[:600], days[600:], kn.KL(xi=100)
    solution = kn.solve(restaurant(early, kn.Linear()), misspecification=doubt)
    features = np.column_stack([pd.get_dummies(early.weekday), early.temperature]).astype(float)
    steak = early.steak.to_numpy()
    best, _ = best_linear(features, lambda a: 5 * cp.minimum(a, steak) - 3 * a, 100)
    assert solution.value == approx(best, abs=3e-5)
    assert solution.cross_validated < solution.value

    signals = {name: late[name].to_numpy() for name in ["weekday", "temperature"]}
    profits = profit(solution.decide(**signals)["a"], late.steak.to_numpy())
    later = kn.evaluate(restaurant(late, kn.Linear()), solution, misspecification=doubt)
    assert later.value == approx(oracles.kl(profits, 1 / len(late), 100), abs=1e-9)
    assert kn.evaluate(restaurant(late, kn.Linear()), solution).value == approx(
        profits.mean(), abs=1e-9
    )


def test_a_formula_that_overflows_far_from_its_start():
    rule = kn.Rule(
        lambda params, s: {"a": params[0] * np.exp(params[1] * s) / np.exp(params[1])}, [1.0, 0.0]
    )
    rows, problem = regression(lambda s, t: 2 * np.exp(-0.7 * s), rule)
    s, y = rows.s.to_numpy(), rows.y.to_numpy()
    (level, rate), _ = curve_fit(lambda s, a, b: a * np.exp(b * s), s, y, [2, -0.7])
    assert kn.solve(problem).value == approx(
        -np.mean((level * np.exp(rate * s) - y) ** 2), abs=1e-7
    )
