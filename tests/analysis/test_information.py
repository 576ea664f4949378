"""The value of information, and a health economist's figures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knightian as kn
from knightian.analysis import psa

DATA = Path(__file__).parents[2] / "examples" / "data"
# E[max(x, 0)] for a standard normal.
HALF = 1 / np.sqrt(2 * np.pi)


def trial(rows, seed):
    """Treating gains known + hidden, two standard normals. `noise` plays no part."""
    known, hidden, noise = np.random.default_rng(seed).normal(size=(3, rows))
    costs = pd.DataFrame({"wait": np.zeros(rows), "treat": np.zeros(rows)})
    effects = pd.DataFrame({"wait": 5 * hidden, "treat": 6 * hidden + known})
    return kn.Problem.from_psa(costs, effects, 1, pd.DataFrame({"known": known, "noise": noise}))


@pytest.mark.parametrize("sign", [1, -1])
def test_e1_seeing_the_state(sign):
    table = sign * pd.DataFrame({"A": [0, 10], "B": [4, 4]})
    problem = kn.Problem.from_table(table, exact=True, minimize=sign < 0)
    found = kn.value_of_information(problem, ambiguity=kn.KL(xi=5))
    assert (found.value, found.error) == pytest.approx((2.1493235661, 0), abs=1e-9)
    assert kn.value_of_information(problem).value == pytest.approx(2)


def test_e3_the_savi_example():
    problem = kn.Problem.from_psa(DATA / "savi_cost.csv", DATA / "savi_effect.csv", 10000)
    benefits = psa.strategies(problem.origin)["net_benefit"]
    assert list(benefits) == pytest.approx([5054.9946, 5569.1928], abs=1e-4)
    found = kn.value_of_information(problem)
    assert found.value == pytest.approx(1064.39828, abs=1e-5)
    assert psa.perfect_information(problem.origin) == pytest.approx(1064.39828, abs=1e-5)
    cost, effect = (pd.read_csv(DATA / f"savi_{x}.csv").to_numpy() for x in ("cost", "effect"))
    gains = np.maximum(-np.diff(10000 * effect - cost)[:, 0], 0)
    assert found.error == pytest.approx(1.96 * stats.sem(gains), rel=0.1)


def test_icers_skip_dominated_strategies():
    costs = pd.DataFrame({"a": [0], "b": [300], "c": [400], "d": [500], "e": [1000]})
    effects = pd.DataFrame({"a": [1], "b": [2], "c": [5], "d": [4], "e": [7]})
    problem = kn.Problem.from_psa(costs, effects, 200)
    frame = psa.strategies(problem.origin)
    assert list(frame["status"]) == ["", "extendedly dominated", "", "dominated", ""]
    assert list(frame["icer"].dropna()) == [100, 300]
    assert list(kn.frontier(problem, [None]).by_wtp([99, 101, 299, 301]).iloc[0]) == list("acce")


def test_evppi_on_draws_finds_what_matters_and_not_what_does_not():
    problem = trial(4000, 0)
    known, noise = (kn.value_of_information(problem, [name]) for name in ("known", "noise"))
    assert abs(known.value - HALF) <= known.error < 0.08
    assert noise.value <= noise.error < 0.1
    assert "cross-validated" in str(known)


def test_many_models_with_few_rows_do_not_pass_noise_off_as_information():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"m": np.arange(1000) // 10, "A": rng.normal(size=1000), "B": 0.0})
    found = kn.value_of_information(kn.Problem.from_table(table, model="m"))
    # Taking each model's best mean would promise HALF/√10 = 0.13.
    assert found.value < 0.06
    assert found.value <= found.error
    with pytest.raises(kn.InputError, match="too few draws"):
        kn.value_of_information(kn.Problem.from_table(table.assign(m=table.index), model="m"))


def test_evpi_evppi_and_evsi_of_a_normal_model():
    problem = kn.Problem(
        prior={"theta": stats.norm()},
        likelihood={"study": lambda theta: stats.norm(theta, 1)},
        actions={"treat": kn.Choice([0, 1])},
        utility=lambda treat, theta: treat * theta,
    )
    assert kn.value_of_information(problem).value == pytest.approx(HALF, abs=1e-5)
    for own in (problem, problem.replace(observed=["study"])):
        assert kn.value_of_information(own, "study").value == pytest.approx(HALF / 2**0.5, 1e-4)
    # Against doing nothing, seeing θ gives −log E[exp(−max(θ, 0))].
    robust = -np.log(0.5 + np.exp(0.5) * stats.norm.sf(1))
    found = kn.value_of_information(problem, ambiguity=kn.KL(xi=1))
    assert found.value == pytest.approx(robust, abs=1e-5)


def test_evpi_of_a_continuous_action_on_draws_is_their_variance():
    draws = np.random.default_rng(0).normal(size=300)
    problem = kn.Problem(
        prior={"theta": kn.Draws(draws)},
        actions={"a": kn.Interval(-9, 9)},
        utility=lambda a, theta: -((a - theta) ** 2),
    )
    found = kn.value_of_information(problem)
    assert found.value == pytest.approx(draws.var(), rel=1e-6)
    assert found.error == pytest.approx(1.97 * stats.sem((draws - draws.mean()) ** 2), rel=0.02)


def test_an_unknown_name_is_refused():
    with pytest.raises(kn.InputError, match="known"):
        kn.value_of_information(trial(50, 0), ["knwon"])


def test_information_that_lies_in_a_product():
    x, y, other = np.random.default_rng(0).normal(size=(3, 2000))
    costs = pd.DataFrame({"old": 0 * x, "new": 0 * x})
    parameters = pd.DataFrame({"x": x, "y": y, "other": other})
    problem = kn.Problem.from_psa(costs, costs.assign(new=x * y), 1, parameters=parameters)
    found = kn.value_of_information(problem, ["x", "y"])
    assert abs(found.value - 1 / np.pi) <= found.error < 0.06
