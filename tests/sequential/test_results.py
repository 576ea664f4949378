"""What is done with a sequential solution, and what a `Sequential` refuses."""

import json
import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import knightian as kn
from knightian.cli import main
from tests import sequential_cases as cases

DOUBT = kn.KL(xi=10)


@pytest.fixture(scope="module")
def solved():
    return {
        "machine": kn.solve(cases.machine(), None, DOUBT),
        "search": kn.solve(cases.job_search(), None, DOUBT),
        "bandit": kn.solve(cases.bandit(), kn.KL(xi=0.5), kn.KL(xi=2)),
        "endless": kn.solve(cases.bandit().replace(horizon=None), kn.KL(xi=0.5)),
        "regulator": kn.solve(cases.regulator().replace(horizon=3), None, DOUBT),
    }


def mean_return(frame):
    returns = frame.groupby("path")["discounted"].sum()
    return returns.mean(), 4 * returns.sem()


@pytest.mark.parametrize("name", ["machine", "search", "bandit", "endless", "regulator"])
def test_simulated_returns_average_to_the_value_at_full_trust(solved, name):
    bayes = solved[name].bayes
    mean, margin = mean_return(bayes.simulate(150, paths=500))
    assert mean == approx(bayes.value, abs=margin)
    assert margin < 0.2 * abs(bayes.value)


def test_in_the_worst_world_of_a_radius_they_average_to_the_robust_value():
    solution = kn.solve(cases.machine(), None, kn.KL(radius=0.05))
    mean, margin = mean_return(solution.simulate(120, "worst", paths=1000))
    assert mean == approx(57.36709308, abs=margin)
    assert margin < 2


def test_a_path_keeps_its_model_and_updates_its_belief(solved):
    frame = solved["bandit"].simulate(seed=3)
    assert frame.equals(solved["bandit"].simulate(seed=3))
    assert (frame.groupby("path")["theta"].nunique() == 1).all()
    wins = frame.query("period == 0")["win"].to_numpy()
    assert frame.query("period == 1")["belief[0.75]"].to_numpy() == approx(0.25 + 0.5 * wins)


def test_the_worst_case_in_one_state(solved):
    frame = solved["machine"].worst_case_at(condition="good")
    tilted = [0.7, 0.25, 0.05] * np.exp(-0.09 * np.array([61.13415035, 53.49598525, 42.07799531]))
    assert frame["after"].tolist() == cases.CONDITIONS
    assert frame["worst"].to_numpy() == approx(tilted / tilted.sum())


def test_a_given_policy(solved):
    moves = np.array([cases.WEAR[own] for own in cases.CONDITIONS])
    running = np.linalg.solve(np.eye(3) - 0.9 * moves, [10, 7, 0])
    assert kn.evaluate(cases.machine(), {"action": "run"}).value == approx(running[0])
    rule = kn.evaluate(
        cases.machine(), lambda condition: "repair" if condition == "broken" else "run", None, DOUBT
    )
    assert rule.value == approx(61.13415035)
    reordered = cases.machine().replace(
        state={"condition": kn.Choice(cases.CONDITIONS[::-1])},
        actions={"action": kn.Choice(["repair", "run"])},
    )
    assert kn.evaluate(reordered, solved["machine"], None, DOUBT).value == approx(61.13415035)
    picky = kn.evaluate(cases.job_search(), lambda wage: wage > 5)
    assert picky.value == approx((2 + 0.95 * 75) / (1 - 0.95 / 2), abs=1e-4)
    hopeful = kn.evaluate(
        cases.bandit().replace(horizon=2), lambda belief: "risky" if belief[1] >= 0.5 else "safe"
    )
    assert hopeful.value == approx(0.5 + 0.95 * (0.625 + 0.42) / 2)


def test_a_given_policy_need_be_feasible_only_where_it_goes():
    demand = stats.binom(8, 0.5)
    sold = demand.expect(lambda d: np.minimum(d, 6))
    each = 5 * sold - 0.5 * (6 - sold)
    value = each - 16 + 9 * (each - 2 * sold - 4 * demand.sf(0))
    assert kn.evaluate(cases.shop(), {"level": 6}).value == approx(value)
    with pytest.raises(kn.InputError, match="not feasible"):
        kn.evaluate(cases.shop().replace(start=9), {"level": 6})


def test_the_frontier():
    frontier = kn.frontier(cases.machine(), misspecification=[None, 10, kn.KL(radius=0.05)])
    frame = frontier.tradeoff()
    assert frame["value"].to_numpy() == approx([71.01313559, 61.13415035, 57.36709308])
    assert frame["action at condition=worn"].tolist() == ["repair", "run", "run"]
    moves = np.array([cases.WEAR["good"], cases.WEAR["worn"], cases.WEAR["good"]])
    moves[2] = 0.9, 0.1, 0
    baseline = np.linalg.solve(np.eye(3) - 0.9 * moves, [10, 7, -12])[0]
    assert frame["premium"].to_numpy() == approx([0, *[71.01313559 - baseline] * 2], abs=1e-7)
    assert frontier[0, 1].decide(condition="worn") == {"action": "run"}
    assert "protection" in str(frontier)
    both = kn.frontier(cases.bandit())
    values = both.to_frame()["value"].to_numpy().reshape(both.shape)
    assert (np.diff(values, axis=0) <= 1e-12).all()
    assert values[0, 0] > values[-1, -1] == approx(0.42 * (1 + 0.95 + 0.95**2 + 0.95**3))
    plt.switch_backend("agg")
    assert len(frontier.plot().axes) == len(both.plot().axes) == 3
    plt.close("all")


def test_the_summary_and_the_plot(solved):
    rows = [line.split() for line in str(solved["machine"]).splitlines()]
    assert ["worn", "run", "repair", "53.496"] in rows
    assert ["robust", "61.1342"] in rows
    plt.switch_backend("agg")
    for solution in solved.values():
        assert "Worst case" in solution._repr_html_()
        titles = [axes.get_title("left") for axes in solution.plot().axes]
        assert titles == ["Policy", "Value", "Worst case"]
    robust, bayes = solved["search"].plot("value").axes[0].lines
    assert (robust.get_ydata()[0], bayes.get_ydata()[0]) == approx((122.12635, 151.54137))
    plt.close("all")


STATES = {
    "machine": {"condition": cases.CONDITIONS},
    "search": {"wage": [1, 6.1062, 6.1064, 9], "employed": False},
    "bandit": {"period": 1, "belief": [[0.25, 0.75], [0.75, 0.25]]},
    "endless": {"belief": np.c_[np.arange(11), np.arange(11)[::-1]]},
    "regulator": {"x": [-2.2, 0.3], "period": [0, 2]},
}


@pytest.mark.parametrize("name", STATES)
def test_a_loaded_solution_decides_as_before(solved, name, tmp_path):
    solution, state = solved[name], STATES[name]
    solution.save(tmp_path / "first.json")
    kn.load(tmp_path / "first.json").save(tmp_path / "second.json")
    loaded = kn.load(tmp_path / "second.json")
    assert (loaded.value, loaded.error, str(loaded)) == (
        solution.value,
        solution.error,
        str(solution),
    )
    assert loaded.bayes.value == solution.bayes.value
    for action, values in solution.decide(**state).items():
        assert loaded.decide(**state)[action].tolist() == approx(values.tolist(), abs=1e-4)
    assert loaded.value_at(**state) == approx(solution.value_at(**state), abs=1e-4)
    again = kn.evaluate(solution.problem, loaded, solution.ambiguity, solution.misspecification)
    assert again.value == approx(solution.value, abs=1e-4)
    with pytest.raises(kn.InputError, match="not its model"):
        loaded.simulate(3)


def test_a_damaged_file(solved, tmp_path):
    solved["machine"].save(path := tmp_path / "policy.json")
    document = json.loads(path.read_text())
    document["periods"][0]["actions"]["values"][0] = 7.0
    path.write_text(json.dumps(document))
    with pytest.raises(kn.InputError, match="damaged"):
        kn.load(path)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = "from tests import sequential_cases\nproblem = sequential_cases.{}()\n"
    (tmp_path / "machine.py").write_text(script.format("machine"))
    assert main(["solve", "machine.py", "--xi2", "10", "--json", "--save", "policy.json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["value"], printed["bayes"]["value"]) == approx((61.13415035, 71.01313559))
    (tmp_path / "rows.csv").write_text("id,condition\n1,broken\n2,worn\n")
    assert main(["decide", "policy.json", "rows.csv", "--output", "out.csv"]) == 0
    assert pd.read_csv("out.csv")["action"].tolist() == ["repair", "run"]
    assert main(["solve", "machine.py", "--report", "page.html"]) == 0
    assert "at good, start with run, and then" in (tmp_path / "page.html").read_text("utf-8")
    (tmp_path / "bandit.py").write_text(script.format("bandit"))
    assert main(["solve", "bandit.py", "--save", "policy.json"]) == 0
    (tmp_path / "rows.csv").write_text("period,belief[0.25],belief[0.75]\n1,.25,.75\n3,.9,.1\n")
    assert main(["decide", "policy.json", "rows.csv", "--output", "out.csv"]) == 0
    assert pd.read_csv("out.csv")["arm"].tolist() == ["risky", "safe"]


def test_later_work_uses_the_numbers_of_the_solve():
    prices = {"sale": 1.0}
    problem = kn.Sequential(
        likelihood={"x": kn.Finite([0, 2])}, utility=lambda x: prices["sale"] * x, discount=0.5
    )
    solution = kn.solve(problem, None, DOUBT)
    prices["sale"] = 3.0
    assert (solution.bayes.value, kn.solve(problem).value) == approx((2, 6))


def test_a_time_limit_gives_a_value_that_its_error_covers():
    solution = kn.solve(cases.job_search(), time_limit=1e-9)
    assert "time limit" in str(solution)
    assert 0 < abs(solution.value - 151.5413654) <= solution.error


def stock(high, **options):
    return {"stock": kn.Interval(0, high, **options)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"discount": 1}, "discount of 1 and no horizon"),
        ({"discount": 1.1}, "from 0 to 1"),
        ({"horizon": 0}, "whole number of periods"),
        ({"terminal": lambda stock: 0}, "needs a last period"),
        ({"start": None}, "start needs a value for 'stock'"),
        ({"start": 13}, "stock=13, but it must be a whole number from 0 to 12"),
        ({"state": stock(math.inf)}, "finite bounds"),
        ({"transition": None}, "both state= and transition="),
        ({"utility": lambda period: 0}, "takes 'period'"),
        ({"utility": lambda stock: math.inf * (stock + 1)}, r"\+∞ at stock=0"),
        ({"constraints": [lambda stock: stock]}, "must be a kn.Always"),
        (
            {"constraints": [kn.Always(lambda stock, level: level - stock, low=1)]},
            "No action is allowed at stock=12",
        ),
        (
            {"transition": lambda level, demand: level - demand},
            "at stock=0, level=0, demand=4 it returns -4",
        ),
        ({"transition": lambda level: level / 2}, "returns 0.5"),
        ({"transition": lambda level: {"stok": level}}, "Did you mean 'stock'"),
        ({"transition": lambda: None}, "return` missing"),
        ({"transition": lambda: kn.Finite([0, 1])}, "Name that in the likelihood"),
        ({"likelihood": {"demand": lambda rng: rng.poisson(3)}}, "simulator"),
        (
            {"likelihood": {"demand": lambda level: stats.poisson(level - 1)}},
            "not valid at level=0",
        ),
        ({"prior": {"rate": stats.gamma(2)}}, "finite set of models"),
        ({"state": stock(1e9, integer=True)}, "too large for memory"),
        ({"state": stock(1e7, integer=True)}, "too large for memory"),
    ],
)
def test_bad_problems_are_refused(changes, message):
    with pytest.raises(kn.InputError, match=message):
        kn.solve(cases.shop().replace(**changes))


def test_bad_calls_are_refused(solved):
    with pytest.raises(kn.InputError, match="returns 'scrapped'"):
        kn.solve(cases.machine().replace(transition=lambda: "scrapped"))
    with pytest.raises(kn.InputError, match="no prior"):
        kn.solve(cases.machine(), DOUBT)
    with pytest.raises(kn.InputError, match="one doubt about the whole likelihood"):
        kn.solve(cases.machine(), None, {"after": DOUBT})
    with pytest.raises(kn.InputError, match="one doubt about the whole likelihood"):
        kn.frontier(cases.shop(), None, [{"demand": DOUBT}])
    with pytest.raises(kn.InputError, match="with no keep="):
        kn.solve(cases.shop(), None, kn.KL(xi=1, keep="demand"))
    with pytest.raises(kn.InputError, match="condition='new', but it must be one of 'good'"):
        solved["machine"].decide(condition=["good", "new"])
    with pytest.raises(kn.InputError, match="from 0 to 3"):
        solved["bandit"].decide(period=4)
    with pytest.raises(kn.InputError, match="a chance for each of the 2 models"):
        solved["bandit"].decide(belief=0.5)
    with pytest.raises(kn.ConvergenceError, match="unbounded"):
        kn.solve(
            kn.Sequential(actions={"a": kn.Interval(0, np.inf)}, utility=lambda a: a, horizon=1)
        )
