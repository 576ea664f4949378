"""Actions that see different names, against CVXPY and problems with the recourse written out."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn
from tests.generated import constrained

PRICES, COSTS = np.array([[9, 6, 4], [3, 7, 8]]), np.array([3, 3.5])


def plants(count=100, whole=False):
    return kn.Problem(
        likelihood={"demand": kn.Draws(np.random.default_rng(0).gamma(9, [10, 6, 8], (count, 3)))},
        actions={
            "capacity": kn.Interval([0, 0], 1e9),
            "ship": kn.Interval(np.zeros((2, 3)), np.inf, whole),
        },
        observed={"ship": ["demand"]},
        utility=lambda capacity, ship: (PRICES * ship).sum() - COSTS @ capacity,
        constraints=[
            kn.Always(lambda capacity, ship: capacity - ship.sum(1), low=0),
            kn.Always(lambda demand, ship: demand - ship.sum(0), low=0),
        ],
    )


def earned(capacity, demand):
    rows = np.vstack([np.kron(np.eye(2), np.ones(3)), np.kron(np.ones(2), np.eye(3))])
    return -optimize.linprog(-PRICES.ravel(), rows, np.r_[capacity, demand]).fun


def vendor(demand, **changes):
    return kn.Problem(
        likelihood={"d": demand},
        actions={"q": kn.Interval(0, np.inf), "sell": kn.Interval(0, np.inf)},
        observed={"sell": "d"},
        utility=lambda q, sell: 5 * sell - 2 * q,
        constraints=kn.Always(lambda q, d, sell: [q - sell, d - sell], low=0),
    ).replace(**changes)


@pytest.mark.parametrize(
    ("doubt", "value", "capacity"),
    [
        (None, 907.99743, [114.993, 98.299]),
        (kn.KL(xi=200), 814.85838, [96.359, 89.390]),
        (kn.CVaR(0.1), 631.11141, [74.316, 80.865]),
    ],
)
def test_h4_capacity_before_demand(doubt, value, capacity):
    solution = kn.solve(plants(), misspecification=doubt)
    assert solution.value == approx(value, abs=1e-5)
    assert solution.decide() == {"capacity": approx(capacity, abs=1e-3)}
    assert solution.constraints.shadow_price[:2].tolist() == approx(COSTS, abs=1e-4)
    assert solution.gap < 1e-3


def test_the_recourse_is_solved_again_also_from_a_file(tmp_path):
    solution, demand = kn.solve(plants(20)), np.array([[100, 50, 70], [0, 300, 1e7]])
    solution.save(tmp_path / "plan.json")
    for own in (solution, kn.load(tmp_path / "plan.json")):
        chosen = own.decide(demand=demand)
        best = [earned(chosen["capacity"][0], each) for each in demand]
        assert (chosen["ship"] * PRICES).sum((1, 2)) == approx(best)
        with pytest.raises(kn.InputError, match="No 'ship' meets the constraints"):
            own.decide(demand=[-1, 0, 0])
    assert "scenario by scenario" in str(solution)
    assert solution.cross_validated is None


@pytest.mark.parametrize(
    ("changes", "sold"),
    [
        ({"utility": lambda q, sell: 9 * np.sqrt(sell) - q}, 2),
        ({"utility": lambda q, sell, d: 9 * np.log(sell) - 12 * sell / d - q / 9}, 1.5),
        (
            {
                "likelihood": {"d": kn.Finite([1.0, 4, 9]), "half": lambda d: d / 2},
                "constraints": kn.Always(lambda q, half, sell: [q - sell, half - sell], low=0),
            },
            1,
        ),
    ],
)
def test_a_file_keeps_a_recourse_as_formulas(changes, sold, tmp_path):
    kn.solve(vendor(kn.Finite([1.0, 4, 9]), **changes)).save(tmp_path / "plan.json")
    assert kn.load(tmp_path / "plan.json").decide(d=2)["sell"] == approx(sold)


def test_a_recourse_with_no_formula_is_not_in_the_file_and_evaluate_restores_it(tmp_path):
    def utility(q, sell, d):
        return 9 * np.sqrt(sell) - q + special.zeta(1 + d)

    problem = vendor(kn.Finite([1.0, 4, 9]), utility=utility)
    kn.solve(problem).save(tmp_path / "plan.json")
    loaded = kn.load(tmp_path / "plan.json")
    assert loaded.decide()["q"] == approx(4, abs=1e-6)
    with pytest.raises(kn.InputError, match=r"kn\.evaluate"):
        loaded.decide(d=2)
    assert kn.evaluate(problem, loaded).decide(d=2)["sell"] == approx(2)


@pytest.mark.parametrize("order", [1, -1])
def test_an_option_is_chosen_last_within_an_observed_budget(order):
    cost, joy = {"rent": 0, "buy": 9, "boat": 12}, {"rent": 0, "buy": 1.5, "boat": 2}
    problem = kn.Problem(
        likelihood={"y": stats.uniform(5, 10)},
        observed=["y"],
        actions={"home": kn.Choice(list(cost)[::order])},
        utility=lambda home: joy[home],
        constraints=kn.Always(lambda home, y: y - cost[home], low=0),
    )
    solution = kn.solve(problem)
    assert solution.value == approx(0.3 * 1.5 + 0.3 * 2, abs=1e-5)
    assert solution.decide(y=[6, 10, 13])["home"].tolist() == ["rent", "buy", "boat"]


def test_an_income_that_can_vanish_leaves_a_recourse_feasible_and_priced():
    income = stats.lognorm(0.3, scale=10)
    problem = kn.Problem(
        likelihood={"y": income},
        observed=["y"],
        actions={"a": kn.Interval(0, 1e3), "b": kn.Interval(0, 1e3)},
        utility=lambda a, b: 0.4 * np.log(a) + 0.6 * np.log(b),
        constraints=kn.Always(lambda y, a, b: y - 2 * a - b, low=0),
    )
    solution = kn.solve(problem)
    assert solution.value == approx(0.4 * np.log(2) + 0.6 * np.log(6), abs=1e-6)
    assert solution.constraints.shadow_price.item() == approx(np.exp(0.045) / 10, rel=1e-4)
    assert solution.constraints.value.item() == approx(0, abs=1e-8)


def test_evaluate_chooses_the_recourse_and_reports_where_there_is_none():
    problem = plants(20)
    demand = np.random.default_rng(0).gamma(9, [10, 6, 8], (20, 3))
    best = np.mean([earned([90, 80], each) for each in demand]) - COSTS @ [90, 80]
    assert kn.evaluate(problem, {"capacity": [90, 80]}).value == approx(best)
    every = vendor(
        kn.Finite([10, 30]), constraints=kn.Always(lambda q, d, sell: [q - sell, sell - d], low=0)
    )
    assert kn.evaluate(every, {"q": 25}).constraints.violation.sum() == approx(5, abs=1e-4)
    assert kn.solve(every.replace(utility=lambda q, sell: sell - 2 * q)).decide()["q"] == approx(30)


def test_the_constraints_that_take_a_variable_give_way_to_the_others():
    problem = vendor(
        kn.Finite([10, 30]),
        constraints=[
            kn.Always(lambda d, sell: sell - d, low=0, high=0),
            kn.Always(lambda q, sell: q - sell, low=0),
        ],
    )
    given = kn.evaluate(problem, {"q": 25})
    assert given.value == approx(5 * (10 + 25) / 2 - 50)
    assert given.constraints.violation.tolist() == approx([5, 0])


@pytest.mark.parametrize("seed", range(6))
def test_seeing_more_never_lowers_the_value_of_a_random_problem(seed):
    rng = np.random.default_rng(seed)
    demands, costs = rng.gamma(4, 20, (3, 4)), np.sort(rng.uniform(1, 4, 3))
    chances, most = rng.dirichlet(np.ones(4), 3), rng.uniform(10, 60)
    doubts = [None, kn.KL(xi=rng.uniform(30, 300)), kn.CVaR(rng.uniform(0.2, 0.8))]
    doubts = doubts[seed % 3], doubts[rng.integers(3)]
    problem = kn.Problem(
        prior={"z": kn.Finite([0, 1, 2], rng.dirichlet(np.ones(3)))},
        likelihood={"d": lambda z: kn.Finite(demands[z], chances[z])},
        actions={"buy": kn.Interval(0, 1e9), "top": kn.Interval(0, most), "y": kn.Interval(0, 1e9)},
        utility=lambda buy, top, y: (3 + costs[2]) * y - costs[0] * buy - costs[1] * top,
        constraints=kn.Always(lambda buy, top, y, d: [buy + top - y, d - y], low=0),
    )
    sight, values = {name: [] for name in problem.actions}, []
    for name in rng.permutation(2 * list(sight)).tolist():
        values.append(kn.solve(problem.replace(observed=sight), *doubts).value)
        sight = sight | {name: ["z", "d"][: len(sight[name]) + 1]}
    values.append(kn.solve(problem.replace(observed=sight), *doubts).value)
    assert np.diff(values).min() > -1e-6 * abs(values[-1])
    assert values[-1] > values[0] + 1


def test_a_recourse_under_a_distribution_is_the_newsvendor():
    demand = stats.gamma(9, scale=10)
    q = demand.ppf(0.6)
    solution = kn.solve(vendor(demand))
    assert solution.value == approx(5 * demand.expect(ub=q) + 5 * 0.4 * q - 2 * q, abs=1e-4)
    assert solution.decide()["q"] == approx(q, abs=0.05)


def test_many_scenarios_give_their_quantile():
    draws = np.random.default_rng(0).gamma(9, 10, 5001)
    q = np.quantile(draws, 0.6, method="inverted_cdf")
    solution = kn.solve(vendor(kn.Draws(draws)))
    assert solution.value == approx(5 * np.minimum(q, draws).mean() - 2 * q, rel=1e-7)
    assert solution.gap < 1e-4


def test_three_stages_match_the_recourse_written_out():
    def problem(*top, sells=True):
        return kn.Problem(
            prior={"z": kn.Finite(["low", "high"])},
            likelihood={"d": lambda z: kn.Finite([20, 40, 60] if z == "low" else [60, 90, 120])},
            actions=dict.fromkeys(["q", "top", "sell"], kn.Interval(0, 500)),
            observed={"top": top, "sell": ["z", "d"] * sells},
            utility=lambda q, top, sell: 6 * sell - 2 * q - 3 * top,
            constraints=kn.Always(lambda q, top, sell, d: [q + top - sell, d - sell], low=0),
        )

    def by_hand(x):
        demand, top = np.array([[20, 40, 60], [60, 90, 120]]), x[1:, None]
        u = 6 * np.minimum(x[0] + top, demand) - 2 * x[0] - 3 * top
        return 100 * np.log((np.exp(-u / 200).mean(1) ** 2).mean())

    doubts = kn.KL(xi=100), kn.KL(xi=200)
    ways = problem(sells=False), problem(), problem("z"), problem("z", "d")
    solutions = [kn.solve(own, *doubts) for own in ways]
    assert (np.diff([own.value for own in solutions]) > 1).all()
    best = optimize.differential_evolution(by_hand, [(0, 120)] * 3, seed=0, tol=1e-9)
    assert solutions[2].value == approx(-best.fun, abs=1e-4)
    assert list(solutions[2].decide(z="high")) == ["q", "top"]
    assert "z = high" in str(solutions[2])


def test_a_recourse_among_options():
    demand, q = np.random.default_rng(0).gamma(9, 10, 50), np.linspace(0, 200, 200_001)[:, None]
    problem = kn.Problem(
        likelihood={"d": demand},
        actions={"q": kn.Interval(0, 1e9), "mode": kn.Choice(["plain", "rush"])},
        observed={"mode": ["d"]},
        utility=lambda q, mode, d: (
            (5 * min(q + 30, d) - 80 if mode == "rush" else 5 * min(q, d)) - 2 * q
        ),
    )
    each = np.maximum(5 * np.minimum(q, demand), 5 * np.minimum(q + 30, demand) - 80) - 2 * q
    solution = kn.solve(problem)
    assert solution.value == approx(each.mean(1).max(), abs=1e-3)
    assert solution.decide(d=[10, 500])["mode"].tolist() == ["plain", "rush"]


def test_whole_shipments_are_those_for_whole_demands():
    demand = np.floor(np.random.default_rng(0).gamma(9, [10, 6, 8], (15, 3)))
    floored = kn.solve(plants().replace(likelihood={"demand": demand}))
    solution = kn.solve(plants(15, whole=True))
    assert solution.value == approx(floored.value, abs=1e-5)
    assert solution.decide(demand=[10.5, 20.5, 30.5])["ship"].sum(0).tolist() == [10, 20, 30]


def test_sites_are_opened_before_demand_is_shared_out():
    rng = np.random.default_rng(1)
    demand, fares, rents = rng.gamma(4, 10, (6, 2)), rng.uniform(1, 6, (3, 2)), [150, 90, 120]
    problem = kn.Problem(
        likelihood={"d": demand},
        actions={
            "sites": kn.Interval(np.zeros(3), 1, integer=True),
            "sent": kn.Interval(np.zeros((3, 2)), np.inf),
            "short": kn.Interval([0, 0], np.inf),
        },
        observed={"sent": "d", "short": "d"},
        utility=lambda sites, sent, short: -sites @ rents - (fares * sent).sum() - 15 * sum(short),
        constraints=[
            kn.Always(lambda sites, sent: sent.sum(1) - 70 * sites, high=0),
            kn.Always(lambda sent, short, d: sent.sum(0) + short - d, low=0, high=0),
        ],
    )
    rows = np.vstack([np.kron(np.eye(3), np.ones(2)), np.kron(np.ones(3), np.eye(2))])

    def value(sites):
        saved = [
            optimize.linprog(fares.ravel() - 15, rows, np.r_[70 * sites, d]).fun for d in demand
        ]
        return -sites @ rents - np.mean(saved) - 15 * demand.sum(1).mean()

    plans = np.array(list(np.ndindex(2, 2, 2)))
    assert kn.solve(problem).value == approx(max(map(value, plans)))
    for sites in plans[:3]:
        given = kn.evaluate(problem, {"sites": sites})
        assert given.value == approx(value(sites))
        assert not given.constraints.violation.any()


def test_a_given_rule_may_not_use_what_an_action_does_not_see():
    with pytest.raises(kn.InputError, match="changes 'q' with 'd'"):
        kn.evaluate(vendor(kn.Finite([10, 30])), lambda d: {"q": d, "sell": d})


def test_observed_must_name_actions():
    with pytest.raises(kn.InputError, match="observed has the action 'd'"):
        vendor(stats.expon(), observed={"d": ["sell"]})


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(7))
def test_generated_problems_match_cvxpy(seed):
    assert constrained.faults(constrained.two_stages(seed)) == []


@pytest.mark.parametrize("unit", [1e-4, 10, 1e4, 1e7])
def test_birge_and_louveauxs_farmer_at_any_scale(unit):
    """Introduction to Stochastic Programming, section 1.1."""
    farm = kn.Problem(
        likelihood={"y": kn.Finite([[3, 3.6, 24], [2.5, 3, 20], [2, 2.4, 16]])},
        actions={
            "x": kn.Interval(np.zeros(3), np.inf),
            "buy": kn.Interval(np.zeros(2), np.inf),
            "sell": kn.Interval(np.zeros(4), [np.inf, np.inf, 6000 * unit, np.inf]),
        },
        observed={"buy": ["y"], "sell": ["y"]},
        utility=lambda x, buy, sell: (
            sell @ [170, 150, 36, 10] - buy @ [238, 210] - x @ [150, 230, 260]
        ),
        constraints=[
            kn.Always(lambda x: x.sum(), high=500 * unit),
            kn.Always(
                lambda x, y, buy, sell: y[:2] * x[:2] + buy - sell[:2],
                low=[200 * unit, 240 * unit],
            ),
            kn.Always(lambda x, y, sell: y[2] * x[2] - sell[2] - sell[3], low=0),
        ],
    )
    solution = kn.solve(farm)
    assert solution.value / unit == approx(108_390, rel=1e-6)
    assert solution.decide()["x"] / unit == approx([170, 80, 250], rel=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_simple_recourse_in_large_units_matches_the_extensive_form(seed):
    rng, unit = np.random.default_rng(seed), 10.0 ** (5 + seed % 3)
    yields, demand = rng.uniform(0.5, 3, (5, 2, 3)), rng.uniform(50, 300, (5, 2))
    dear, cheap = rng.uniform(4, 9, 2), rng.uniform(0, 1, 2)
    costs, some = cheap @ yields.mean(0) + rng.uniform(0.5, 6, 3), kn.Interval([0, 0], np.inf)
    problem = kn.Problem(
        likelihood={("y", "d"): kn.Finite({"y": yields, "d": unit * demand})},
        actions={"x": kn.Interval(np.zeros(3), np.inf), "buy": some, "sell": some},
        observed={"buy": ["y", "d"], "sell": ["y", "d"]},
        utility=lambda x, buy, sell: cheap @ sell - dear @ buy - costs @ x,
        constraints=kn.Always(lambda x, buy, sell, y, d: y @ x + buy - sell - d, low=0, high=0),
    )
    rows = np.hstack([yields.reshape(10, 3), np.eye(10), -np.eye(10)])
    prices = np.r_[costs, np.tile(dear, 5) / 5, -np.tile(cheap, 5) / 5]
    best = -optimize.linprog(prices, A_eq=rows, b_eq=demand.ravel()).fun
    assert kn.solve(problem).value / unit == approx(best, rel=1e-6)
