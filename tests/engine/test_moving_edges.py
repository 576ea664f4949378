"""Edges of ruin, and limits, that move with what is observed. Each signal is a problem of its own,
which SLSQP solves with the edge as a constraint."""

import json

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import knightian as kn

INCOME, LATER = stats.lognorm(0.3, scale=10), stats.lognorm(0.5)
PRICES = np.array([1.0, 2.0, 3.0])
COST, JOY = {"rent": 0, "buy": 9, "boat": 12}, {"rent": 0, "buy": 1.5, "boat": 2}


def nodes(law, count):
    scores, weights = np.polynomial.hermite_e.hermegauss(count)
    return law.median() * np.exp(law.args[0] * scores), weights / weights.sum()


Z, Z_WEIGHTS = nodes(LATER, 40)


def problem(actions, utility, income=INCOME, **more):
    likelihood = {"y": income, "z": LATER}
    return kn.Problem(
        likelihood=likelihood, observed=["y"], actions=actions, utility=utility, **more
    )


def best_at(y, utility, margins, size):
    def loss(x):
        with np.errstate(invalid="ignore"):  # SLSQP steps outside a curved constraint.
            return np.nan_to_num(-Z_WEIGHTS @ utility(x, y, Z), nan=100)

    found = optimize.minimize(
        loss,
        np.full(size, y / 20),
        constraints={"type": "ineq", "fun": lambda x: np.r_[margins(x, y), x - 1e-6]},
        method="SLSQP",
        tol=1e-12,
    )
    return -found.fun


def best(*arguments):
    incomes, weights = nodes(INCOME, 12)
    return weights @ [best_at(y, *arguments) for y in incomes]


def basket(x, y, z):
    return np.log(x).sum() + 0.5 * np.log(y - x @ PRICES + 5 * z)


def stocks(x, y, z):
    return np.log(x[0]) + np.log(y - x[0] - x[1] + 1.3 * z * x[1] + 2 * z)


def loan(x, y, z):
    left, repaid = y + x[1] - x[0] + z, 2 * y - 1.1 * x[1] + 5 * z
    return np.log(x[0]) + 0.2 * np.log(left) + 0.5 * np.log(repaid)


def building(x, y, z):
    return 2 * x[0] + 0.5 * np.log(y - x[0] - 0.1 * x[0] ** 2 + 5 * z)


EDGES = {
    "basket": (basket, lambda x, y: y - x @ PRICES, 3),
    "stocks": (stocks, lambda x, y: y - x.sum(), 2),
    "loan": (loan, lambda x, y: [y + x[1] - x[0], 2 * y - 1.1 * x[1]], 2),
    "building": (building, lambda x, y: y - x[0] - 0.1 * x[0] ** 2, 1),
}


def reloaded(solution, folder):
    solution.save(folder / "rule.json")
    return kn.load(folder / "rule.json")


@pytest.mark.parametrize("most", [100, np.inf])
@pytest.mark.parametrize("name", EDGES)
def test_the_best_rule_lies_along_the_edge(name, most, tmp_path):
    utility, margins, size = EDGES[name]
    solution = kn.solve(problem({"x": kn.Interval(np.zeros(size), most)}, utility))
    assert solution.value == approx(best(*EDGES[name]), abs=2e-5)
    for y in (1e-3, 10, 80):
        x = solution.decide(y=y)["x"]
        assert np.min(margins(x, y)) >= 0
        assert reloaded(solution, tmp_path).decide(y=y)["x"] == approx(x, rel=1e-12)


@pytest.mark.parametrize("names", [("c", "share"), ("share", "c")])
def test_a_saver_spends_some_and_invests_the_rest(names):
    # With log utility, c is a fixed part of y, and the share does not depend on it.
    def utility(c, share, y, z):
        return np.log(c) + 0.9 * np.log((y - c) * (1 - share + share * 0.95 * z))

    actions = {"c": kn.Interval(0, 1e9), "share": kn.Interval(0, 1)}
    decision = kn.solve(problem({k: actions[k] for k in names}, utility)).decide(y=10)
    share = optimize.brentq(lambda s: Z_WEIGHTS @ ((0.95 * Z - 1) / (1 - s + s * 0.95 * Z)), 0, 1)
    assert decision == approx({"c": 10 / 1.9, "share": share}, abs=1e-3)


def test_each_cell_of_a_table_finds_its_place_along_the_edge():
    incomes = [5.0, 10.0, 20.0]
    solution = kn.solve(problem({"x": kn.Interval([0, 0], 100)}, stocks, kn.Finite(incomes)))
    assert solution.value == approx(np.mean([best_at(y, *EDGES["stocks"]) for y in incomes]))


def test_an_actions_own_constraints_hold_beside_the_edge():
    action = kn.Interval(np.zeros(3), 100, constraints=([1, 1, 0], None, 4))
    solution = kn.solve(problem({"x": action}, basket))
    margins = lambda x, y: [y - x @ PRICES, 4 - x[0] - x[1]]  # noqa: E731
    assert Z_WEIGHTS @ basket(solution.decide(y=12)["x"], 12, Z) == approx(
        best_at(12, basket, margins, 3), abs=1e-3
    )
    assert solution.decide(y=50)["x"][:2].sum() <= 4


def test_an_option_is_taken_only_where_it_can_be_paid_for(tmp_path):
    def utility(home, y, z):
        return JOY[home] + 0.3 * np.log(y - COST[home] + 5 * z)

    solution = kn.solve(problem({"home": kn.Choice(list(COST))}, utility))
    for rule in (solution, reloaded(solution, tmp_path)):
        chosen = [rule.decide(y=y)["home"] for y in (8.999, 9.001, 11.999, 12.001)]
        assert chosen == ["rent", "buy", "buy", "boat"]


@pytest.mark.parametrize(
    ("action", "limit", "mean"),
    [
        (kn.Choice([0, 5, 10, 15]), lambda a, y: y - a, 5 * INCOME.sf([5, 10, 15]).sum()),
        (kn.Interval(0, 9, integer=True), lambda a, y: y - 2 * a, INCOME.sf(range(2, 20, 2)).sum()),
        (kn.Interval(0, 1e9), lambda a, y: y - a**2, np.sqrt(10) * np.exp(0.3**2 / 8)),
    ],
    ids=["options", "whole", "curved"],
)
def test_a_limit_that_moves_is_used_to_the_full(action, limit, mean):
    solution = kn.solve(problem({"a": action}, lambda a, z: a * z, constraints=kn.Always(limit, 0)))
    assert solution.value == approx(mean * LATER.mean(), abs=1e-4)
    assert "Ruin" not in str(solution)


def test_a_consumer_spends_fixed_shares_of_an_observed_budget():
    budget = kn.Always(lambda c, y: c @ PRICES[:2] - y, high=0)
    goods = {"c": kn.Interval(np.zeros(2), np.inf)}
    solution = kn.solve(
        problem(goods, lambda c, z: z * np.log(c[0]) + np.log(c[1]), constraints=budget)
    )
    taste = LATER.mean()
    assert solution.decide(y=10)["c"] == approx(10 * np.array([taste, 0.5]) / (1 + taste), 1e-4)
    # One more unit of money is worth (1 + taste) / y.
    price = (1 + taste) * np.exp(0.3**2 / 2) / 10
    assert solution.constraints.shadow_price.item() == approx(price, rel=0.01)


def test_a_limit_beside_an_edge_of_ruin():
    limit = kn.Always(lambda x, y: x[1] - 0.2 * y, high=0)
    solution = kn.solve(problem({"x": kn.Interval([0, 0], 100)}, stocks, constraints=limit))
    expected = best(stocks, lambda x, y: [y - x.sum(), 0.2 * y - x[1]], 2)
    assert solution.value == approx(expected, abs=2e-5)


@pytest.mark.parametrize(
    "step",
    [
        {"op": "system", "of": []},
        {"op": "input", "name": "z", "of": []},
        {"op": "add", "of": [7, 0]},
    ],
)
def test_a_damaged_edge_is_refused(step, tmp_path):
    path = tmp_path / "rule.json"
    kn.solve(problem({"x": kn.Interval([0], 100)}, building)).save(path)
    stored = json.loads(path.read_text())
    stored["rule"]["shelters"][0]["ends"][0]["ceilings"][0] = [step]
    path.write_text(json.dumps(stored))
    with pytest.raises(kn.InputError, match="is damaged"):
        kn.load(path)


@pytest.mark.parametrize("gamma", [2, 3, 5, 6, 10])
def test_a_saver_with_a_whole_risk_aversion_spends_the_textbook_share(gamma):
    def u(c):
        return c ** (1 - gamma) / (1 - gamma)

    saver = problem({"c": kn.Interval(0, np.inf)}, lambda c, y, z: u(c) + 0.95 * u(z * (y - c)))
    later = 0.95 * np.exp((0.5 * (1 - gamma)) ** 2 / 2)
    assert kn.solve(saver).decide(y=10)["c"] == approx(10 / (1 + later ** (1 / gamma)), rel=1e-5)


@pytest.mark.parametrize("most", [100, np.inf])
def test_a_limit_follows_a_count_beyond_any_table(most):
    calls = stats.poisson(10)
    desk = problem(
        {"staff": kn.Interval(0, most, integer=True)},
        lambda staff, z: -staff * z,
        calls,
        constraints=kn.Always(lambda staff, y: 4 * staff - y, low=0),
    )
    solution = kn.solve(desk)
    assert solution.value == approx(-LATER.mean() * calls.expect(lambda y: np.ceil(y / 4)))
    assert solution.decide(y=301)["staff"] == 76


@pytest.mark.parametrize(
    ("limit", "per"),
    [
        (kn.Always(lambda c, y: c - 0.8 * y, high=0), 0),
        (kn.Always(lambda c, y: c - 0.8 * y, low=0, high=0), 0),
        (kn.Always(lambda c, y: c / y, high=0.8), 1),
    ],
)
def test_a_moving_limit_is_priced_by_the_envelope_theorem(limit, per):
    spender = problem({"c": kn.Interval(0, 1e3)}, lambda c, z: z * np.log(c), constraints=limit)
    price = LATER.mean() * INCOME.expect(lambda y: y**per / (0.8 * y))
    assert kn.solve(spender).constraints.shadow_price.item() == approx(price, rel=2e-3)


def test_a_budget_with_a_price_that_can_vanish():
    shopper = kn.Problem(
        likelihood={"p": INCOME, "z": LATER},
        observed=["p"],
        actions={"a": kn.Interval(0, np.inf), "b": kn.Interval(0, np.inf)},
        utility=lambda a, b, z: 0.4 * np.log(a) + 0.6 * np.log(b * z),
        constraints=kn.Always(lambda p, a, b: p * a + b, high=100),
    )
    assert kn.solve(shopper).decide(p=8) == approx({"a": 5, "b": 60}, rel=1e-4)


@pytest.mark.parametrize(
    "later",
    [
        {"z": LATER, "later": lambda y, z: y * (1.2 + 3 * z)},
        {"later": lambda y: stats.lognorm(0.5, loc=1.2 * y, scale=3 * y)},
    ],
)
def test_an_edge_is_followed_through_a_variable_that_the_signal_moves(later):
    borrower = kn.Problem(
        likelihood={"y": INCOME} | later,
        observed=["y"],
        actions={"c": kn.Interval(0, np.inf)},
        utility=lambda c, later: np.log(c) + 0.9 * np.log(later - c),
    )
    solution = kn.solve(borrower)
    assert solution.decide(y=10)["c"] == approx(12)
    assert solution.value == approx(np.log(12) + 0.9 * np.log(30))
