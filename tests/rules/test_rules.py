"""Known answers for decision rules, with default settings."""

import numpy as np
import pytest
from pytest import approx

import knightian as kn
from tests.rule_cases import CASES, ellsberg, estimation, naming, newsvendor


def solve(name):
    case = CASES[name]
    solution = kn.solve(case.problem(), **case.doubts())
    assert solution.value == approx(case.value, abs=case.tolerance)
    return solution


def test_d1_preorders():
    solution = solve("D1")
    orders = solution.decide(preorders=np.array([5, 12, 20]))["order"]
    assert orders == approx([66, 88.2378, 113], abs=0.01)
    assert solution.decide(preorders=12)["order"] == orders[1]
    assert solution.worst_case.mean("rate") == approx(86.2524, abs=1e-3)


def test_d2_a_coin_hedges_ellsbergs_urn():
    pure = solve("D2")
    assert pure.lottery_gain == approx(0.5 - 0.3798854930, abs=1e-6)
    assert dict(solve("D2 mixed").decide()["bet"]) == approx({0: 0.5, 1: 0.5}, abs=1e-4)
    for bet in (0, 1):
        given = kn.evaluate(ellsberg(), {"bet": bet}, ambiguity=kn.KL(xi=1))
        assert given.value == approx(0.3798854930, abs=1e-10)


def test_d3_doubt_follows_a_signal_that_bayes_ignores():
    solution = solve("D3")
    assert [solution.decide(z=z)["guess"] for z in (0, 1)] == [0, 1]
    assert [solution.bayes.decide(z=z)["guess"] for z in (0, 1)] == [0, 0]
    assert solution.lottery_gain == approx(0.007382, abs=1e-6)
    solve("D3 mixed")


@pytest.mark.parametrize("z", [0, 1])
def test_d3_doubting_each_posterior_is_another_problem(z):
    assert kn.solve(naming().given(z=z), ambiguity=kn.KL(xi=1)).decide()["guess"] == 0


def test_d4_newsvendor():
    solution = solve("D4")
    assert solution.decide()["order"] == approx(12.3104906, abs=1e-3)
    assert solve("D4 integer").decide()["order"] == 12
    maxmin = kn.solve(newsvendor(), ambiguity=kn.KL(xi=0))
    for other, expected in [(solution.bayes, (20, 25)), (maxmin, (10, 20))]:
        assert (other.decide()["order"], other.value) == approx(expected, abs=2e-5)


def test_d5_a_jump_hides_the_slope():
    assert solve("D5").decide()["price"] == approx(0.5493061443, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "slope"), [("D6 (1, 4)", 0.590048), ("D6 (4, 4)", 0.5), ("D6 (4, 1.5)", 0.422938)]
)
def test_d6_the_best_of_all_estimators_is_linear(name, slope):
    z = np.array([-2, -0.7, 0, 0.4, 2])
    assert solve(name).decide(z=z)["a"] == approx(slope * z, abs=5e-3)


def test_d6_linear_finds_the_same_slope():
    case = CASES["D6 (1, 4)"]
    solution = kn.solve(estimation().replace(rule=kn.Linear()), **case.doubts())
    assert solution.value == approx(case.value, abs=2e-6)
    assert solution.decide(z=1.0)["a"] == approx(0.590048, abs=1e-3)


def test_d6_every_rule_breaks_down():
    with pytest.raises(kn.BreakdownError):
        kn.solve(estimation(), ambiguity=kn.KL(xi=0.9), misspecification=kn.KL(xi=0.9))


def test_d7_hodges_and_lehmann():
    z = np.arange(10)
    assert solve("D7").decide(z=z)["a"] == approx((z + 1.5) / 12, abs=5e-3)


def test_d8_casella_and_strawderman():
    z = np.linspace(-2, 2, 9)
    assert solve("D8").decide(z=z)["a"] == approx(np.tanh(z), abs=5e-3)


def test_d9_minimax_regret():
    treat = solve("D9").decide(z=np.array([-2, -0.5, -0.01, 0.01, 0.5, 2]))["treat"]
    assert list(treat) == [0, 0, 0, 1, 1, 1]


def test_d10_demand_depends_on_the_price():
    assert solve("D10").decide()["price"] == approx(2 * np.log(1.5), abs=2e-3)
