"""A call reads the problem as it is then, and a result never changes afterwards."""

import pickle
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import knightian as kn
from knightian.backend import force

DEMAND = np.random.default_rng(0).gamma(9, 10, 501)
# At a price of 5 and a cost of 1, the best order at full trust meets four fifths of the demands.
BEST = np.sort(DEMAND)[400]
DOUBT = kn.KL(xi=500)
COST = 1.0


def newsvendor(utility, demand=DEMAND):
    return kn.Problem(
        prior={"d": kn.Draws(demand)}, actions={"q": kn.Interval(0, 200)}, utility=utility
    )


VERBS = {
    "solve": lambda p: kn.solve(p, kn.KL(xi=2)).value,
    "evaluate": lambda p: kn.evaluate(p, 1, kn.KL(xi=2)).value,
    "frontier": lambda p: kn.frontier(p, [None, 2]).to_frame()["value"].tolist(),
    "information": lambda p: kn.value_of_information(p).value,
    "tipping": lambda p: str(kn.tipping_point(p)),
}


@pytest.mark.parametrize("changed", ["bonus", "values", "weights", "whole", "frame"])
@pytest.mark.parametrize("verb", VERBS)
def test_each_call_gives_what_a_new_problem_would(verb, changed):
    data = {
        "bonus": np.array([0.1]),
        "values": np.array([-2.0, 1, 3]),
        "weights": np.array([0.3, 0.3, 0.4]),
        "whole": np.array([0, 1], np.int32),
        "frame": pd.DataFrame({"k": [0, 1]}),
    }

    def build():
        return kn.Problem(
            prior={
                "r": kn.Finite(data["values"], data["weights"]),
                "n": kn.Finite(data["whole"]),
                "k": kn.Finite(data["frame"]),
            },
            actions={"a": kn.Choice([0, 1])},
            utility=lambda a, r, n, k: a * (r + n - k + data["bonus"][0]),
        )

    problem = build()
    before = VERBS[verb](problem)
    if changed == "frame":
        data["frame"].iloc[0, 0] = -1
    elif changed == "weights":
        data["weights"][:] = [0.2, 0.3, 0.5]
    else:
        data[changed][0] += 1
    assert VERBS[verb](problem) == VERBS[verb](build()) != before


def test_parameters_and_evidence_after_a_change_in_place():
    means = np.array([1, 2])
    problem = kn.Problem(
        prior={"x": stats.norm(means), "k": kn.Finite([1, 3])}, utility=lambda x, k: k * x.sum()
    ).given(k=3)
    doubled = problem.replace(utility=lambda x, k: 2 * k * x.sum())
    means[0] = 5
    assert [kn.evaluate(each).value for each in (problem, doubled)] == approx([21, 42])


def test_a_table_is_read_again_and_its_results_are_not():
    costs, effects = (
        pd.DataFrame({"A": [0.0, 0], "B": [9.0, 11]}),
        pd.DataFrame({"A": [0.0, 0], "B": [1.0, 1]}),
    )
    table, psa = kn.Problem.from_table(costs), kn.Problem.from_psa(costs, effects, 20)
    dearer, frontier = psa.at_wtp(50), kn.frontier(psa, [None])
    costs.iloc[:, 1] = [29.0, 31]
    assert [kn.solve(each).value for each in (table, psa, dearer)] == approx([30, 0, 20])
    assert frontier.by_wtp([5, 20]).iloc[0].tolist() == ["A", "B"]


@pytest.mark.parametrize("path", ["numpy", "loop"])
def test_a_solution_outlives_the_loop_that_made_it(path):
    with force(path):
        solutions = []
        for cost in (1.0, 4.0):
            problem = newsvendor(lambda q, d: 5 * np.minimum(q, d) - cost * q)  # noqa: B023
            solutions.append(kn.solve(problem, DOUBT))
        assert solutions[0].bayes.decide()["q"] == approx(BEST, abs=1e-3)


def test_globals_objects_helpers_and_data_stay_as_they_were(monkeypatch):
    shop, prices, demand = SimpleNamespace(fee=0.0), {"sale": np.array([5.0])}, DEMAND.copy()

    def takings(sold):
        return float(str(sold)) * prices["sale"][0]

    problem = newsvendor(lambda q, d: takings(min(q, d)) - (COST + shop.fee) * q, demand)
    solution, frontier = kn.solve(problem, DOUBT), kn.frontier(problem, [500])
    monkeypatch.setattr(sys.modules[__name__], "COST", 2.0)
    shop.fee, prices["sale"][0] = 1.0, 7.0
    demand *= 2
    best = (5 * np.minimum(BEST, DEMAND) - BEST).mean()
    assert solution.bayes.value == approx(best)
    assert solution.worst_case.prior.points["d"] == approx(DEMAND)
    assert frontier.tradeoff()[["baseline", "premium"]].sum(axis=1)[0] == approx(best)


def test_a_coded_rule_goes_on_deciding_as_it_did():
    knobs = {"share": 0.5}
    problem = newsvendor(lambda q, d: -((q - d) ** 2), np.arange(100.0)).replace(observed=["d"])
    given = kn.evaluate(problem, lambda d: knobs["share"] * d)
    rule = kn.Rule(lambda params, d: params[0] * knobs["share"] * d, [1.0])
    fitted = kn.solve(problem.replace(rule=rule), DOUBT)
    knobs["share"] = 0.0
    assert given.decide(d=10)["q"] == 5
    assert [own.decide(d=10)["q"] for own in (fitted, fitted.bayes)] == approx([10, 10])


def test_what_cannot_be_copied_is_noticed():
    class Prices:
        cost = 1.0

    solution = kn.solve(newsvendor(lambda q, d: 5 * min(q, d) - Prices.cost * q), DOUBT)
    Prices.cost = 4.0
    with pytest.raises(kn.InputError, match="since the problem was solved"):
        _ = solution.bayes


@pytest.mark.parametrize("rows", [slice(None), 12_345])
def test_large_data_are_not_copied_and_a_change_in_them_is_refused(rows):
    data = np.random.default_rng(0).normal(size=(50_000, 40))
    problem = kn.Problem(prior={"x": kn.Draws(data)}, utility=lambda x: x[0])
    tracemalloc.start()
    solution = kn.evaluate(problem, ambiguity=kn.KL(xi=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2
    data[rows] -= 5
    with pytest.raises(kn.InputError, match="changed in place"):
        _ = solution.bayes
    assert kn.evaluate(problem).value == approx(data[:, 0].mean())


def test_a_problem_from_a_table_still_pickles():
    problem = kn.Problem.from_table(pd.DataFrame({"A": [1.0, 3], "B": [0.0, 1]}))
    assert kn.solve(pickle.loads(pickle.dumps(problem))).value == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(300_000, np.float32),
        lambda: [0.0] * 5000,
        lambda: pd.DataFrame({"x": np.zeros(300_000, np.int32)}),
    ],
    ids=["single precision", "list", "frame"],
)
def test_one_cell_of_large_data_that_had_to_be_converted(make):
    data = make()
    problem = kn.Problem(prior={"x": kn.Finite(data)}, utility=lambda x: x)
    assert kn.evaluate(problem).value == 0
    if isinstance(data, pd.DataFrame):
        data.iloc[1234, 0] = len(data)
    else:
        data[1234] = float(len(data))
    assert kn.evaluate(problem).value == approx(1)


def test_a_cell_that_the_decision_does_not_feel():
    data = np.random.default_rng(0).normal([1, 0], size=(200_000, 2))
    problem = kn.Problem(
        prior={"x": kn.Draws(data)}, actions={"k": kn.Choice([0, 1])}, utility=lambda k, x: x[k]
    )
    solution = kn.solve(problem, kn.KL(xi=10))
    data[777, 1] = 1e6
    with pytest.raises(kn.InputError, match="changed in place"):
        _ = solution.bayes


def test_bounds_after_a_change_in_place():
    caps = np.array([1.0, 2.0])
    problem = kn.Problem(
        prior={"x": kn.Finite([1.0, 3.0])},
        actions={"a": kn.Interval(0, caps)},
        utility=lambda a, x: a.sum() * x,
    )
    solution = kn.solve(problem, DOUBT)
    caps[0] = 5
    assert (kn.solve(problem).value, solution.bayes.value) == approx((14, 6))


def test_an_option_that_has_changed_is_noticed():
    class Plant:
        def __init__(self, size):
            self.size = size

    plants = [Plant(size) for size in (1.0, 2.0, 3.0, 4.0)]
    problem = kn.Problem(
        prior={"x": kn.Finite([1.0, 3.0])},
        actions={"plant": kn.Choice(plants)},
        utility=lambda plant, x: plant.size * x,
    )
    solution = kn.solve(problem, DOUBT)
    plants[1].size = 9.0
    with pytest.raises(kn.InputError, match="since the problem was solved"):
        _ = solution.bayes
    assert kn.solve(problem).value == approx(18)
