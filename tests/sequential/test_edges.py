"""Sequential problems whose value has an edge of ruin, a pole or a jump, and NaN in their data."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import knightian as kn
from knightian.cli import main
from tests import sequential_cases as cases

BETA = 0.95


def saver(gross=1.04, income=1.0, low=-40.0, high=20.0, **changes):
    """The bounds are looser than the natural limit on debt, −income/(gross − 1)."""
    return kn.Sequential(
        state={"a": kn.Interval(low, high)},
        actions={"later": kn.Interval(low, high)},
        utility=lambda a, later: np.log(gross * a + income - later),
        transition=lambda later: later,
        discount=BETA,
        start=0,
    ).replace(**changes)


def log_value(a, gross=1.04, income=1.0):
    spent = (1 - BETA) * gross * (np.asarray(a) + income / (gross - 1))
    return np.log(spent) / (1 - BETA) + BETA * math.log(BETA * gross) / (1 - BETA) ** 2


def assert_covered(solution, truth, share=1e-6):
    assert abs(solution.value - truth) <= solution.error + 1e-12 * abs(truth)
    assert solution.error <= share * abs(truth)


@pytest.mark.parametrize(
    ("gross", "income", "low", "high"),
    [
        (1.04, 1, -30, 20),
        (1.04, 1, -1e9, 1e9),
        (1.0137, 0.77, -500, 20),
        (1.003, 0.77, -500, 20),
        (1 / BETA, -1, 0, 50),
    ],
)
def test_a_natural_limit_inside_the_states(gross, income, low, high):
    edge = -income / (gross - 1)
    solution = kn.solve(saver(gross, income, low, high, start=edge + 1))
    assert_covered(solution, log_value(edge + 1, gross, income))
    a = edge + np.array([0.01, 0.5, 3, 20])
    assert solution.value_at(a=a) == approx(log_value(a, gross, income), abs=1e-4)
    assert solution.decide(a=a)["later"] == approx(edge + BETA * gross * (a - edge), abs=1e-4)
    assert solution.value_at(a=edge - 1e-4) == -math.inf


@pytest.mark.parametrize("gamma", [0.5, 2, 3, 4.5])
def test_crra_toward_a_natural_limit(gamma):
    """At a whole γ the formula has numbers for negative consumption, and they are ruin too."""
    problem = saver(utility=lambda a, later: (1.04 * a + 1 - later) ** (1 - gamma) / (1 - gamma))
    share = 1 - (BETA * 1.04 ** (1 - gamma)) ** (1 / gamma)
    truth = share**-gamma * (1.04 * 3) ** (1 - gamma) / (1 - gamma)
    assert_covered(kn.solve(problem.replace(start=-22)), truth)


def test_an_edge_that_moves_with_the_period():
    problem = saver(horizon=12, terminal=lambda a: 0 if a >= 0 else -math.inf, start=-9)
    t = np.arange(12)
    wealth = -9 * 1.04 + (1.04**-t).sum()
    spent = wealth / (BETA**t).sum() * (BETA * 1.04) ** t
    assert_covered(kn.solve(problem), BETA**t @ np.log(spent))


def test_each_income_has_its_own_edge():
    """Against Carroll's endogenous grid."""
    incomes, moves = np.array([0.5, 1.5]), np.array([[0.8, 0.2], [0.3, 0.7]])
    later = np.r_[0, np.geomspace(1e-6, 200, 1500)] - 12.5
    assets, spent = [later] * 2, [0.1 * (later + 12.5)] * 2
    for _ in range(400):
        following = [np.interp(later, *own) for own in zip(assets, spent, strict=True)]
        spent = 1 / (BETA * 1.04 * moves @ (1 / np.maximum(following, 1e-300)))
        assets = (spent + later - incomes[:, None]) / 1.04
    problem = saver(
        high=60,
        state={"a": kn.Interval(-40, 60), "job": kn.Choice([0, 1])},
        likelihood={"next_job": lambda job: kn.Finite([0, 1], moves[job])},
        utility=lambda a, job, later: np.log(1.04 * a + incomes[job] - later),
        transition=lambda later, next_job: (later, next_job),
        start={"a": -12, "job": 0},
    )
    solution = kn.solve(problem)
    for job, a in ((0, [-12.4, -5]), (1, [-13.4, -5])):
        truth = np.interp(a, assets[job], later)
        assert solution.decide(a=a, job=job)["later"] == approx(truth, abs=2e-4)
    assert solution.value_at(a=[-12.51, -13.47], job=[0, 1]).tolist() == [-math.inf] * 2


@pytest.mark.parametrize("gamma", [4, 5])
def test_a_cake_for_the_very_cautious(gamma, tmp_path):
    problem = kn.Sequential(
        state={"x": kn.Interval(0, 2.5)},
        actions={"c": kn.Interval(0, 2.5)},
        constraints=[kn.Always(lambda x, c: x - c, low=0)],
        utility=lambda c: c ** (1 - gamma) / (1 - gamma),
        transition=lambda x, c: x - c,
        discount=0.96,
        start=2.5,
    )
    solution, share, x = kn.solve(problem), 1 - 0.96 ** (1 / gamma), np.array([2.5, 0.01, 1.3])
    values = share**-gamma * x ** (1 - gamma) / (1 - gamma)
    assert_covered(solution, values[0])
    solution.save(tmp_path / "cake.json")
    loaded = kn.load(tmp_path / "cake.json")
    assert loaded.value_at(x=x) == approx(values, rel=1e-5)
    assert loaded.decide(x=x)["c"] == approx(share * x, rel=1e-3)


def test_there_is_no_action_where_nothing_avoids_ruin(tmp_path, capsys):
    solution = kn.solve(saver())
    with pytest.raises(kn.BreakdownError, match="a=-30 is −∞"):
        solution.decide(a=-30)
    assert solution.decide(a=[-30, 0])["later"] == approx([math.nan, -0.3], abs=1e-5, nan_ok=True)
    frame = solution.to_frame()
    assert frame["later"].isna().tolist() == (frame["a"] <= -25).tolist()
    assert ["-40", "–", "-∞"] in [line.split() for line in str(solution).splitlines()]
    solution.save(tmp_path / "saver.json")
    (tmp_path / "rows.csv").write_text("a\n0\n-30\n")
    assert main(["decide", str(tmp_path / "saver.json"), str(tmp_path / "rows.csv")]) != 0
    assert "a=-30" in capsys.readouterr().err
    doomed = cases.machine().replace(
        utility=lambda condition: -math.inf if condition == "broken" else 1,
        transition=lambda condition: condition,
    )
    solution = kn.solve(doomed)
    assert solution.decide(condition=["good", "broken"])["action"].tolist() == ["run", None]
    assert solution.plot("policy").axes


def bold(share, plays):
    """Dubins and Savage's chance of the goal."""
    if share >= 1 - 1e-12 or not plays:
        return float(share >= 1 - 1e-12)
    if share < 0.5 - 1e-12:
        return 0.4 * bold(2 * share, plays - 1)
    return 0.4 + 0.6 * bold(2 * share - 1, plays - 1)


@pytest.mark.parametrize(
    ("goal", "top", "start", "plays"),
    [
        (1, 1, 0.76, 2),
        (1, 1, 0.75, 2),
        (1, 1, 0.75, 4),
        (1, 1, 0.3, 5),
        (0.9, 1.3, 0.675, 3),
        (100, 1e9, 76, 4),
        (math.pi, 5, 2.2, 4),
    ],
)
def test_a_gambler_with_a_goal(goal, top, start, plays):
    problem = kn.Sequential(
        state={"w": kn.Interval(0, top)},
        likelihood={"win": stats.bernoulli(0.4)},
        actions={"stake": kn.Interval(0, top)},
        constraints=[kn.Always(lambda w, stake: w - stake, low=0)],
        utility=lambda: 0,
        terminal=lambda w: float(w >= goal),
        transition=lambda w, stake, win: min(w + stake, top) if win else w - stake,
        horizon=plays,
        start=start,
    )
    solution, truth = kn.solve(problem), bold(start / goal, plays)
    assert_covered(solution, truth)
    assert solution.simulate(paths=1000)["utility"].sum() / 1000 == approx(truth, abs=0.06)
    assert "not proved" in str(solution)


def test_lot_sizes_against_wagner_and_whitin():
    demand, costs = [20.3, 50, 10.1, 47.7, 50, 10], [0.0] * 7
    for t in reversed(range(6)):
        costs[t] = min(
            100 + sum((k - t) * demand[k] for k in range(t, j)) + costs[j] for j in range(t + 1, 7)
        )
    problem = kn.Sequential(
        state={"x": kn.Interval(0, 200)},
        actions={"q": kn.Interval(0, 200)},
        constraints=[kn.Always(lambda x, q, period: x + q - demand[period], low=0, high=200)],
        utility=lambda x, q, period: -100 * (q > 0) - (x + q - demand[period]),
        transition=lambda x, q, period: x + q - demand[period],
        horizon=6,
        start=0,
    )
    solution = kn.solve(problem)
    assert_covered(solution, -costs[0])
    assert solution.simulate(paths=1)["utility"].sum() == approx(-costs[0])


@pytest.mark.parametrize(
    ("changes", "truth"),
    [
        ({"utility": lambda x, a: max(0, 1 - 300 * abs(a - 0.37 * x - 1)) - a / 100}, 0.9789),
        ({"terminal": lambda x: float(4.101 < x < 4.102), "horizon": 2}, 1 - 0.04101),
        (
            {
                "utility": lambda x, a: (4.101 <= x <= 4.102) - a / 100,
                "horizon": None,
                "discount": 0.9,
            },
            9 - 0.4101,
        ),
        (
            {
                "utility": lambda x, a: -((a - x) ** 2),
                "terminal": lambda x: 0 if 4.101 <= x <= 4.102 else -math.inf,
                "horizon": 3,
            },
            -(1.101**2) / 3,
        ),
    ],
)
def test_a_narrow_target(changes, truth):
    problem = kn.Sequential(
        state={"x": kn.Interval(0, 10)},
        actions={"a": kn.Interval(0, 10)},
        utility=lambda a: -a / 100,
        transition=lambda a: a,
        horizon=1,
        start=3,
    )
    assert_covered(kn.solve(problem.replace(**changes)), truth)


def test_kelly_shares_of_three_assets():
    returns = np.array(
        [[1.02, 1.25, 1.1], [1.02, 0.85, 1.12], [1.02, 1.15, 0.9], [1.02, 0.8, 0.97]]
    )
    best = optimize.minimize(
        lambda w: -np.log(returns @ w).mean(),
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-14,
    )
    problem = kn.Sequential(
        likelihood={"gross": kn.Finite(returns)},
        actions={"shares": kn.Simplex(3)},
        utility=lambda shares, gross: np.log(shares @ gross),
        discount=0.5,
    )
    solution = kn.solve(problem)
    assert solution.value == approx(-2 * best.fun, abs=1e-9)
    assert solution.decide()["shares"] == approx(best.x, abs=1e-3)


COSTS, BY_LABEL = np.array([0, math.nan, 3]), {"x": 0, "y": math.nan}


def flipping(**changes):
    return kn.Sequential(
        state={"s": kn.Choice([0, 1])},
        actions={"a": kn.Choice([0, 1, 2])},
        utility=lambda a: a,
        transition=lambda s: 1 - s,
        horizon=3,
        start=0,
    ).replace(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"utility": lambda a: 2 * a - COSTS[a]}, "utility is NaN at a=1: a number"),
        ({"utility": lambda a: np.log(2 - COSTS[a])}, "utility is NaN at a=1: a number"),
        ({"utility": lambda a: COSTS[int(str(a))]}, "utility is NaN at a=1: a number"),
        (
            {"actions": {"a": kn.Choice(["x", "y"])}, "utility": lambda a: BY_LABEL[a]},
            "utility is NaN at a='y'",
        ),
        ({"terminal": lambda s: COSTS[s]}, "terminal value is NaN at s=1"),
        ({"constraints": [kn.Always(lambda a: COSTS[a], high=5)]}, "Constraint 1 is NaN at a=1"),
        (
            {"actions": {"a": kn.Interval(0, 2)}, "state": {"s": kn.Interval(0, 9)}}
            | {"transition": lambda a, period: a + COSTS[period]},
            "transition is NaN at a=.*period=1",
        ),
        (
            {"likelihood": {"d": stats.poisson(3)}, "utility": lambda a, d: min(a, d) / d},
            "d=0: it divides 0 by 0",
        ),
        ({"terminal": np.zeros(2)}, "lambda s: table"),
        ({"horizon": None, "discount": 0.9, "utility": lambda period: period}, "horizon="),
    ],
)
def test_missing_numbers_are_refused(changes, message):
    with pytest.raises(kn.InputError, match=message):
        kn.solve(flipping(**changes))


@pytest.mark.parametrize(
    ("changes", "truth"),
    [
        ({"utility": lambda a: np.log(1.5 - a) + 2 * a}, 3 * (2 + math.log(0.5))),
        ({"utility": lambda a: math.sqrt(1 - a) + 2 * a}, 6),
        (
            {
                "utility": lambda a: 2 * a - COSTS[a],
                "constraints": [kn.Always(lambda a: a != 1, low=1)],
            },
            3,
        ),
        ({"terminal": 0}, 6),
        ({"terminal": 2.5}, 8.5),
    ],
)
def test_what_is_not_missing(changes, truth):
    solution = kn.solve(flipping(**changes))
    assert solution.value == approx(truth)
    assert solution.simulate(2, start=1, paths=1)["s"].tolist() == [1, 0]


def test_advice_fits_the_fault():
    with pytest.raises(kn.BreakdownError, match="has a mean") as caught:
        kn.solve(flipping(likelihood={"d": stats.pareto(0.9)}, utility=lambda d: -d))
    assert "ξ" not in str(caught.value)
    with pytest.raises(kn.InputError, match=r"that of 0.25 is belief\[0\]"):
        kn.evaluate(cases.bandit(), lambda belief: "safe" if belief[0.25] > 0.5 else "risky")


def test_the_users_own_words(tmp_path):
    described = {"level": "stock after ordering", "demand": "sales asked for"}
    shop = cases.shop().replace(utility_name="profit", unit="€", descriptions=described)
    solution = kn.solve(shop, None, kn.KL(xi=3))
    solution.report(tmp_path / "page.html")
    for text in (str(solution), (tmp_path / "page.html").read_text("utf-8")):
        assert all(own in text for own in ("otal profit", "€50.49", *described.values()))
    with pytest.raises(kn.InputError, match="Did you mean 'level'"):
        shop.replace(descriptions={"levle": "stock"})


def test_an_edge_that_does_not_settle_is_reported():
    """Below 60 the state slides into ruin, and each step of the search shows one more unit."""
    problem = kn.Sequential(
        state={"x": kn.Interval(0, 100)},
        actions={"a": kn.Interval(0, 1)},
        utility=lambda x, a: np.log(x) - (a - 0.5) ** 2,
        transition=lambda x: np.where(x < 60, np.maximum(x - 1, 0), x),
        discount=BETA,
        start=80,
    )
    solution = kn.solve(problem)
    assert_covered(solution, math.log(80) / (1 - BETA))
    assert "stopped early, because the edges did not settle" in solution.method


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_search_for_edges_that_runs_out_of_time_is_reported(horizon):
    problem = saver(horizon=horizon)
    assert "stopped early, because the time limit" in kn.solve(problem, time_limit=1e-9).method
    assert "stopped early" not in kn.solve(problem).method


def test_too_many_jumps_are_reported():
    """Each period shifts the later ones' jumps, and adds 29 of its own."""
    problem = kn.Sequential(
        state={"x": kn.Interval(0, 30)},
        actions={"a": kn.Interval(0, 1)},
        utility=lambda x, a: sum(x >= k for k in range(1, 30)) - (a - 0.5) ** 2,
        transition=lambda x: np.minimum(x + 0.137, 30),
        discount=BETA,
        horizon=20,
        start=2.5,
    )
    solution = kn.solve(problem)
    t = np.arange(20)
    assert solution.value == approx(BETA**t @ np.floor(2.5 + 0.137 * t))
    assert "stopped early, because there are too many" in solution.method
