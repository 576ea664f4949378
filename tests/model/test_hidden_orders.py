"""Labels that a function makes, or closes over, in another order than those that they meet."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import knightian as kn

MEANS = pd.Series({"gold": 1.0, "oil": 3.0})
CROSSED = ["oil", "gold"]
MAKERS = {
    "parameters": lambda k: stats.norm(MEANS, k),
    "series": lambda k: MEANS + 0 * k,
    "frame": lambda k: kn.Finite(pd.DataFrame([MEANS - k, MEANS + k])),
    "simulator": lambda rng: MEANS + 0 * rng.random(),
}


def portfolio(returns, names, utility=lambda w, r: w @ r):
    return kn.Problem(
        prior={"k": kn.Finite([1.0, 2.0])},
        likelihood={"r": returns},
        actions={"w": kn.Simplex(names)},
        utility=utility,
    )


@pytest.mark.parametrize("maker", MAKERS)
def test_labels_made_inside_a_function(maker):
    with pytest.raises(kn.InputError, match=r"pair wrongly.*Give 'w' the names"):
        kn.solve(portfolio(MAKERS[maker], CROSSED))
    problem = portfolio(MAKERS[maker], list(MEANS.index))
    assert kn.evaluate(problem, {"w": {"oil": 1, "gold": 0}}, max_draws=64).value == approx(3)


def test_rival_models_with_orders_of_their_own():
    problem = portfolio(lambda k: MEANS if k == 1 else MEANS[CROSSED], 2)
    with pytest.raises(kn.InputError, match="pair wrongly"):
        kn.solve(problem)


def helper(w):
    return w @ MEANS


@pytest.mark.parametrize(
    "utility",
    [lambda w: w @ MEANS, lambda w: (w * MEANS.to_numpy()).sum(), lambda w: np.log(helper(w))],
)
def test_a_series_that_the_utility_closes_over(utility):
    with pytest.raises(kn.InputError, match=r"pair wrongly.*Select the Series"):
        kn.solve(portfolio(0.0, CROSSED, utility))
    assert kn.solve(portfolio(0.0, ["gold", "oil"], utility)).decide()["w"]["oil"] == approx(1)


@pytest.mark.parametrize(
    "utility",
    [lambda w: w @ MEANS[CROSSED].to_numpy(), lambda w: w[0] * MEANS["oil"] + w[1] * MEANS["gold"]],
)
def test_a_series_that_is_read_by_label_is_harmless(utility):
    assert kn.solve(portfolio(0.0, CROSSED, utility)).decide()["w"]["oil"] == approx(1)


def test_a_series_that_a_variables_function_closes_over():
    problem = kn.Problem(
        prior={"held": kn.Finite(pd.DataFrame({"oil": [1.0, 2], "gold": [5.0, 7]}))},
        likelihood={"worth": lambda held: stats.norm(held @ MEANS)},
        utility=lambda worth: worth,
    )
    with pytest.raises(kn.InputError, match="pair wrongly"):
        kn.evaluate(problem)
