"""Sequential problems against closed forms, QuantEcon, and recursions written out plainly."""

import functools
import itertools
import math
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from pytest import approx
from scipy import integrate, linalg, optimize, special, stats

import knightian as kn
from tests import sequential_cases as cases


def whole(high):
    return kn.Interval(0, high, integer=True)


def entropic(u, p, xi):
    return p @ u if xi == math.inf else -xi * special.logsumexp(-np.asarray(u) / xi, b=p)


def assert_within_error(solution, truth, most):
    """The truth may be rounded to eight places."""
    assert abs(solution.value - truth) <= solution.error + 1e-8
    assert solution.error <= most


@pytest.mark.parametrize(
    ("doubt", "values", "worn"),
    [
        (None, [71.01313559, 62.11059322, 51.11059322], "repair"),
        (kn.KL(xi=10), [61.13415035, 53.49598525, 42.07799531], "run"),
        (kn.KL(radius=0.05), [57.36709308, 49.26680127, 38.12327580], "run"),
        (kn.ChiSquare(radius=0.05), [58.53536041, 50.42198875, 39.25888910], "run"),
        (kn.TotalVariation(radius=0.1), [57.04972184, 49.40890125, 37.96940195], "run"),
    ],
)
def test_a_machine_that_wears(doubt, values, worn):
    solution = kn.solve(cases.machine(), misspecification=doubt)
    assert solution.value_at(condition=cases.CONDITIONS) == approx(values, abs=1e-8)
    assert list(solution.decide(condition=cases.CONDITIONS)["action"]) == ["run", worn, "repair"]
    assert_within_error(solution, values[0], 1e-9)


@pytest.mark.parametrize(("doubt", "wage"), [(None, 7.57706827), (kn.KL(xi=10), 6.10631767)])
def test_the_reservation_wage(doubt, wage):
    solution = kn.solve(cases.job_search(), misspecification=doubt)
    around = solution.decide(wage=[wage - 1e-5, wage + 1e-5], employed=False)
    assert around["accept"].tolist() == [False, True]
    assert_within_error(solution, wage / 0.05, 1e-4)
    assert solution.value_at(wage=3.3, employed=True) == approx(66)


def test_stock_with_a_fixed_cost():
    robust, stocks = kn.solve(cases.shop(), misspecification=kn.KL(xi=3)), np.arange(13)
    assert robust.bayes.value == approx(72.73312259, abs=1e-8)
    assert robust.value_at(stock=[0, 12]) == approx([50.49060462, 71.18675490], abs=1e-8)
    assert robust.decide(stock=stocks)["level"].tolist() == [6, 6, *range(2, 13)]
    assert robust.bayes.decide(stock=stocks)["level"].tolist() == [8, 8, 8, *range(3, 13)]


@pytest.mark.parametrize(
    ("discount", "xis", "value", "arm"),
    [
        (0.95, (0.5, 2), 1.59746735, "risky"),
        (0.95, (2, 0.5), 1.55814750, "safe"),
        (1, (2, 2), 1.83683119, "risky"),
    ],
)
def test_a_bandit(discount, xis, value, arm):
    solution = kn.solve(cases.bandit().replace(discount=discount), *(kn.KL(xi=x) for x in xis))
    assert solution.value == approx(value, abs=1e-8)
    assert solution.decide() == {"arm": arm}
    assert solution.error == 0


def test_saving_and_a_risky_share():
    solution = kn.solve(cases.saving(), misspecification=kn.KL(xi=10))
    assert solution.decide(log_wealth=0) == approx({"spent": 0.05, "risky": 0.39739340}, abs=1e-5)
    assert_within_error(solution, -67.88921809, 1e-4)


@pytest.mark.parametrize("bound", [20, 1e9])
def test_the_linear_regulator(bound):
    solution = kn.solve(cases.regulator(bound), misspecification=kn.KL(xi=10))
    x = np.array([-3, 0.4, 1])
    assert solution.decide(x=x)["a"] == approx(-0.70564343 * x, abs=1e-5)
    assert solution.value == approx(-40.87255253, abs=1e-5)


def random_tables(seed, states, actions=4, outcomes=5):
    rng = np.random.default_rng(seed)
    shape = states, actions, outcomes
    allowed = rng.random(shape[:2]) < 0.7
    allowed[:, 0] = True
    chances = rng.dirichlet(np.ones(outcomes), shape[:2])
    return rng.normal(size=shape), chances, rng.integers(states, size=shape), allowed


def from_tables(u, chances, following, allowed, **more):
    return kn.Sequential(
        state={"s": whole(len(u) - 1)},
        likelihood={"x": lambda s, a: kn.Finite(range(u.shape[2]), chances[s, a])},
        actions={"a": whole(u.shape[1] - 1)},
        constraints=[kn.Always(lambda s, a: allowed[s, a], low=1)],
        utility=lambda s, a, x: u[s, a, x],
        transition=lambda s, a, x: following[s, a, x],
        start=0,
        **more,
    )


def dense(u, chances, following, allowed):
    moves = np.zeros((*allowed.shape, len(u)))
    np.add.at(moves, (*np.indices(u.shape)[:2], following), chances)
    return np.where(allowed, (u * chances).sum(-1), -np.inf), moves


@pytest.mark.parametrize(("states", "discount"), [(7, 0.5), (60, 0.999), (700, 0.95)])
def test_full_trust_is_the_linear_program(states, discount):
    tables = random_tables(states, states)
    rewards, moves = dense(*tables)
    s, a = np.nonzero(tables[3])
    rows = discount * moves[s, a] - np.eye(states)[s]
    values = optimize.linprog(np.ones(states), rows, -rewards[s, a], bounds=(None, None)).x
    solution = kn.solve(from_tables(*tables, discount=discount))
    assert solution.value_at(s=range(states)) == approx(values, abs=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_full_trust_is_quantecon():
    markov = pytest.importorskip("quantecon.markov")
    for seed, (states, discount) in enumerate([(7, 0.5), (60, 0.999), (700, 0.95)]):
        tables = random_tables(seed, states)
        theirs = markov.DiscreteDP(*dense(*tables), discount).solve("policy_iteration")
        frame = kn.solve(from_tables(*tables, discount=discount)).to_frame()
        assert frame["value"].to_numpy() == approx(theirs.v, abs=1e-8)
        assert frame["a"].tolist() == theirs.sigma.tolist()


DOUBTS = [
    kn.KL(xi=0.7),
    kn.KL(radius=0.2),
    kn.KL(xi=0),
    kn.ChiSquare(xi=1),
    kn.Burg(radius=0.1),
    kn.Hellinger(xi=2),
    kn.CressieRead(3, radius=0.1),
    kn.TotalVariation(xi=1),
    kn.TotalVariation(radius=0.2),
    kn.CVaR(0.4),
]


@pytest.mark.parametrize("doubt", DOUBTS, ids=repr)
@pytest.mark.parametrize("horizon", [None, 4])
def test_doubt_is_the_plain_recursion(doubt, horizon):
    u, chances, following, allowed = tables = random_tables(1, 600)
    solution = kn.solve(from_tables(*tables, discount=0.9, horizon=horizon), None, doubt)
    ours = solution.value_at(s=range(600))
    # With no last period, the one fixed point of Bellman's step is the answer.
    values = np.zeros(600) if horizon else ours
    for _ in range(horizon or 1):
        worth = doubt.tilt(u + 0.9 * values[following], chances).value
        values = np.where(allowed, worth, -np.inf).max(-1)
    assert ours == approx(values, abs=1e-8)


@pytest.mark.parametrize("xi", [math.inf, 4])
def test_pairs_that_share_their_outcomes_keep_their_own_costs(xi):
    demand, p = np.arange(31), stats.binom(30, 0.3).pmf(np.arange(31))

    def profit(stock, order, demand):
        sure = np.where(order == 1, -1e15, np.log(60 - order)) - order - 0.01 * stock**2
        return 2 * (1.5 * np.minimum(stock + order, demand) + sure) / 3

    problem = kn.Sequential(
        state={"stock": whole(60)},
        likelihood={"demand": stats.binom(30, 0.3)},
        actions={"order": whole(60)},
        constraints=[kn.Always(lambda stock, order: stock + order, high=60)],
        utility=profit,
        transition=lambda stock, order, demand: max(stock + order - demand, 0),
        discount=0.8,
        start=0,
    )
    values = kn.solve(problem, None, kn.KL(xi=xi)).value_at(stock=range(61))
    for s in range(0, 61, 4):
        left = [values[np.maximum(s + a - demand, 0)] for a in range(min(61 - s, 60))]
        worth = [entropic(profit(s, a, demand) + 0.8 * v, p, xi) for a, v in enumerate(left)]
        assert values[s] == approx(max(worth), abs=1e-9)


@pytest.mark.parametrize("doubts", [(None, kn.ChiSquare(xi=8)), (kn.KL(xi=3), kn.KL(radius=0.1))])
@pytest.mark.parametrize("family", [stats.poisson, lambda rate: stats.gamma(4, scale=rate / 4)])
def test_one_period_is_the_problem(doubts, family):
    parts = {
        "prior": {"rate": kn.Finite([6, 9, 14], [0.2, 0.5, 0.3])},
        "likelihood": {"demand": lambda rate: family(rate)},
        "actions": {"order": kn.Interval(0, 30)},
        "utility": lambda order, demand: 5 * min(order, demand) - 2 * order,
    }
    once, ours = kn.solve(kn.Problem(**parts), *doubts), kn.Sequential(**parts, horizon=1)
    assert kn.solve(ours, *doubts).value == approx(once.value, abs=1e-5)
    assert kn.solve(ours, *doubts).decide() == approx(once.decide(), abs=0.01)


@pytest.mark.parametrize(
    ("variable", "sign", "doubt", "value"),
    [
        (stats.norm(), 1, kn.KL(xi=1 / 50), -25),
        (stats.gamma(3), -1, kn.KL(xi=1.2), -6.4503340892),
        (stats.poisson(3), -1, kn.KL(xi=0.5), -1.5 * (math.e**2 - 1)),
        (stats.beta(2, 5), 1, kn.Burg(xi=0.05), 0.1272866),
    ],
)
def test_a_worst_case_far_in_a_tail(variable, sign, doubt, value):
    problem = kn.Sequential(likelihood={"x": variable}, utility=lambda x: sign * x, discount=0.5)
    assert kn.solve(problem, None, doubt).value == approx(2 * value, rel=2e-6)


def test_an_action_with_a_ruinous_tail_gives_way_to_a_safe_one():
    problem = kn.Sequential(
        likelihood={"loss": stats.lognorm(0.2)},
        actions={"insure": kn.Choice([False, True])},
        utility=lambda insure, loss: -3 if insure else -loss,
        discount=0.9,
    )
    assert kn.solve(problem, None, kn.KL(xi=10)).value == approx(-30)
    with pytest.raises(kn.BreakdownError, match="upper tail of 'loss'"):
        kn.evaluate(problem, {"insure": False}, None, kn.KL(xi=10))


def test_learning_from_censored_sales_with_a_state_and_a_season():
    rates, demand = [0.3, 0.5, 0.8], np.arange(4)
    chances = stats.binom(3, np.array(rates)[:, None]).pmf(demand)

    @functools.cache
    def plain(period, stock, belief):
        if period == 3:
            return 0.5 * stock
        worth = []
        for level in range(stock, 4):
            sales, returns = np.minimum(level, demand), []
            for sold in sales:
                later = belief * chances[:, sales == sold].sum(-1)
                after = plain(period + 1, level - sold, tuple(later / later.sum()))
                returns.append((3 + period) * sold - 2 * (level - stock) + 0.9 * after)
            worth.append(entropic([entropic(returns, p, 5) for p in chances], belief, 2))
        return max(worth)

    problem = kn.Sequential(
        state={"stock": whole(3)},
        prior={"rate": kn.Finite(rates, [0.5, 0.3, 0.2])},
        likelihood={
            "demand": lambda rate: stats.binom(3, rate),
            "sales": lambda level, demand: min(level, demand),
        },
        observed=["sales"],
        actions={"level": whole(3)},
        constraints=kn.Always(lambda stock, level: level >= stock, low=True),
        utility=lambda period, sales, level, stock: (3 + period) * sales - 2 * (level - stock),
        transition=lambda level, sales: level - sales,
        terminal=lambda stock: 0.5 * stock,
        discount=0.9,
        horizon=3,
        start=0,
    )
    solution = kn.solve(problem, kn.KL(xi=2), kn.KL(xi=5))
    assert solution.value == approx(plain(0, 0, (0.5, 0.3, 0.2)), abs=1e-10)
    unreached = solution.value_at(stock=2, period=1, belief={0.3: 0.1, 0.8: 0.9})
    assert unreached == approx(plain(1, 2, (0.1, 0.0, 0.9)), abs=1e-10)


def test_learning_with_no_last_period():
    """The belief moves on a lattice, by the wins less the losses."""
    beliefs, values = special.expit(np.arange(-60, 61) * math.log(3)), np.zeros(121)
    for _ in range(700):
        up, down = np.r_[values[1:], values[-1]], np.r_[values[0], values[:-1]]
        each = np.exp(-np.c_[0.95 * down, 1 + 0.95 * up] / 2) @ [[0.75, 0.25], [0.25, 0.75]]
        risky = -0.5 * np.log((np.c_[1 - beliefs, beliefs] * each**4).sum(-1))
        values = np.maximum(risky, 0.42 + 0.95 * values)
    solution = kn.solve(cases.bandit().replace(horizon=None), kn.KL(xi=0.5), kn.KL(xi=2))
    assert_within_error(solution, values[60], 1e-5)
    assert solution.value_at(belief=[0.1, 0.9]) == approx(values[62], abs=1e-5)


def test_learning_from_a_continuous_signal():
    """One look at a normal signal, and then a guess at the sign of its mean."""
    problem = kn.Sequential(
        prior={"mean": kn.Finite([-0.5, 0.5], [0.3, 0.7])},
        likelihood={"signal": lambda mean: stats.norm(mean, 1)},
        observed=["signal"],
        actions={"guess": kn.Choice([-0.5, 0.5])},
        utility=lambda guess, mean, period: period * (guess == mean),
        horizon=2,
    )
    cut = math.log(0.3 / 0.7)
    truth = 0.3 * stats.norm.cdf(cut + 0.5) + 0.7 * stats.norm.sf(cut - 0.5)
    assert_within_error(kn.solve(problem), truth, 1e-5)


def cake(**changes):
    return kn.Sequential(
        state={"cake": kn.Interval(0, 10)},
        actions={"bite": kn.Interval(0, 1e9)},
        constraints=[kn.Always(lambda cake, bite: cake - bite, low=0)],
        utility=lambda bite: math.log(bite),
        transition=lambda cake, bite: cake - bite,
        discount=0.9,
        start=1,
    ).replace(**changes)


def test_an_empty_plate_is_ruin_but_a_cake_is_not():
    solution = kn.solve(cake())
    assert_within_error(solution, 10 * math.log(0.1) + 90 * math.log(0.9), 1e-4)
    assert solution.decide(cake=[1, 7])["bite"] == approx([0.1, 0.7], rel=1e-4)
    assert solution.value_at(cake=0) == -math.inf
    shares = 0.9 ** np.arange(5)
    assert_within_error(kn.solve(cake(horizon=5)), shares @ np.log(shares / shares.sum()), 1e-5)


def test_a_continuous_order_up_to_its_base_stock():
    demand = stats.gamma(4, scale=5)
    level = demand.ppf(3 / (5 - 2 * 0.95 + 0.5))
    left = integrate.quad(demand.cdf, 0, level)[0]
    problem = kn.Sequential(
        state={"s": kn.Interval(0, 60)},
        likelihood={"d": demand},
        actions={"q": kn.Interval(0, np.inf)},
        constraints=[kn.Always(lambda s, q: s + q, high=60)],
        utility=lambda s, q, d: 5 * min(s + q, d) - 2 * q - 0.5 * max(s + q - d, 0),
        transition=lambda s, q, d: max(s + q - d, 0),
        discount=0.95,
        start=0,
    )
    solution = kn.solve(problem)
    assert_within_error(solution, (3 * level - (5.5 - 1.9) * left) / 0.05, 1e-3)
    assert solution.decide(s=[4, 40])["q"] == approx([level - 4, 0], abs=1e-3)


def test_two_continuous_states():
    a, b = np.array([[0.9, 0.3], [0, 0.8]]), np.array([0, 1.0])
    p = linalg.solve_discrete_are(0.95**0.5 * a, 0.95**0.5 * b[:, None], np.eye(2), np.eye(1))
    problem = kn.Sequential(
        state={"x": kn.Interval([-15, -15], [15, 15])},
        likelihood={"w": stats.multivariate_normal([0, 0], 0.25 * np.eye(2))},
        actions={"push": kn.Interval(-20, 20)},
        utility=lambda x, push: -x @ x - push**2,
        transition=lambda x, push, w: np.clip(a @ x + b * push + w, -15, 15),
        discount=0.95,
        start={"x": [1, 0]},
    )
    assert_within_error(kn.solve(problem), -p[0, 0] - 19 * 0.25 * np.trace(p), 5e-3)


def test_two_actions_along_a_shared_budget_and_three_shares():
    problem = kn.Sequential(
        state={"budget": kn.Choice([1.0, 4.0])},
        actions={"a": kn.Interval(0, 1e9), "b": kn.Interval(0, 1e9)},
        constraints=[kn.Always(lambda budget, a, b: a + 2 * b - budget, high=0)],
        utility=lambda a, b: min(a, 3 * b),
        transition=lambda: {},
        discount=0.5,
        start=4,
    )
    assert kn.solve(problem).decide(budget=4) == approx({"a": 2.4, "b": 0.8}, abs=1e-6)
    shares = kn.Sequential(
        actions={"w": kn.Simplex(3)}, utility=lambda w: np.log(w) @ [1, 2, 5], horizon=2
    )
    assert kn.solve(shares).decide()["w"] == approx(np.array([1, 2, 5]) / 8, abs=1e-5)


def test_a_constraint_holds_for_every_shock():
    problem = kn.Sequential(
        state={"cash": whole(20)},
        likelihood={"bill": kn.Finite([0, 3, 9], [0.9, 0.1, 0])},
        actions={"spend": kn.Interval(0, 1e9, integer=True)},
        constraints=[kn.Always(lambda cash, spend, bill: cash + 3 - spend - bill, low=0)],
        utility=lambda spend: spend,
        transition=lambda cash, spend, bill: min(cash + 3 - spend - bill, 20),
        discount=0.9,
        start=5,
    )
    solution = kn.solve(problem)
    assert solution.decide(cash=range(21))["spend"].tolist() == list(range(21))
    assert solution.value == approx(5 + 9 * 2.7)


@pytest.mark.parametrize("size", [4, 5000])
def test_ruin_later_rules_out_an_action_now(size):
    """A dash pays more, but may lead to a slope that ends at a cliff."""
    problem = kn.Sequential(
        state={"place": whole(size)},
        likelihood={"slip": kn.Finite([0, 1], [0.999, 0.001])},
        actions={"dash": kn.Choice([0, 1])},
        utility=lambda place, dash: -math.inf if place == size else 1 + dash,
        transition=lambda place, dash, slip: (
            min(place + 1, size) if place > size - 3 else (size - 2) * dash * slip
        ),
        discount=0.9,
        start=0,
    )
    for doubt in (None, kn.KL(xi=1)):
        solution = kn.solve(problem, None, doubt)
        assert solution.value_at(place=[0, size - 2]) == approx([10, -math.inf])
    assert kn.solve(problem.replace(horizon=3, discount=1)).value == approx(6)
    with pytest.raises(kn.BreakdownError, match="every policy risks"):
        kn.solve(problem.replace(start=size - 2))


@pytest.mark.parametrize("spelling", ["tuples", "two states", "loop"])
def test_a_walk_across_a_grid(spelling):
    steps = {"north": (0, 1), "east": (1, 0)}

    def step(x, y, go, moves):
        return min(x + steps[go][0] * moves, 4), min(y + steps[go][1] * moves, 4)

    cells = {
        "state": {"cell": kn.Choice(list(itertools.product(range(5), repeat=2)))},
        "utility": lambda cell: cell == (4, 4),
        "transition": lambda cell, go, moves: {"cell": step(*cell, go, moves)},
        "start": {"cell": (0, 0)},
    }
    spelt = {
        "tuples": cells,
        "loop": cells
        | {"transition": lambda cell, go, moves: [int(str(i)) for i in step(*cell, go, moves)]},
        "two states": {
            "state": {"x": whole(4), "y": kn.Choice(range(5))},
            "utility": lambda x, y: x + y == 8,
            "transition": step,
            "start": {"x": 0, "y": 0},
        },
    }
    problem = kn.Sequential(
        likelihood={"moves": stats.bernoulli(0.8)},
        actions={"go": kn.Choice(list(steps))},
        discount=0.95,
        **spelt[spelling],
    )
    assert kn.solve(problem).value == approx(20 * (0.76 / 0.81) ** 8)


@pytest.mark.parametrize("jump", [0, 1])
def test_a_slow_chain_of_many_states(jump):
    """A march of 20,000 steps to a prize. A jump back spoils the matrix's band."""
    problem = kn.Sequential(
        state={"n": whole(20_000)},
        utility=lambda n: n == 20_000,
        transition=lambda n: n + 1 if n < 20_000 else n * (1 - jump),
        discount=0.9999,
        start=0,
    )
    again = 0.9999 ** (20_001 if jump else 1)
    assert kn.solve(problem).value == approx(0.9999**20_000 / (1 - again), rel=1e-9)


def test_a_continuous_state_that_moves_in_steps_onto_its_jumps():
    problem = kn.Sequential(
        state={"x": kn.Interval(0, 2.35)},
        likelihood={"step": kn.Finite([0.5, -0.5], [0.6, 0.4])},
        utility=lambda x: x >= 2.35,
        transition=lambda x, step: min(max(x + step, 0), 2.35) if 0 < x < 2.35 else x,
        discount=0.9,
        start=0.5,
    )
    moves = np.diag([0, 0.6, 0.6, 0.6, 0.6], 1) + np.diag([0.4, 0.4, 0.4, 0.4, 0], -1)
    moves[5, 5] = 1
    truth = np.linalg.solve(np.eye(6) - 0.9 * moves, np.eye(6)[5])[1]
    assert_within_error(kn.solve(problem), truth, 1e-6)


def test_the_example(tmp_path, monkeypatch, capsys):
    """Its reservation wages, from the one number that waiting is worth."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/job_search.py"))
    plt.close("all")
    offers, p, beta = names["OFFERS"], names["CHANCES"]["weak"], names["DISCOUNT"]
    for solution, xi in ((names["robust"], names["XI"][1]), (names["robust"].bayes, math.inf)):

        def excess(waiting, xi=xi):
            later = np.maximum(offers / (1 - beta), waiting)
            return entropic(names["BENEFIT"] + beta * later, p, xi) - waiting

        sure = solution.value_at(offer=offers[0], employed=False, belief={"weak": 1})
        assert sure == approx(optimize.brentq(excess, 0, 1e4), rel=1e-6)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Decision: ")
    assert plt.imread("job_search.png").std() > 0.05
