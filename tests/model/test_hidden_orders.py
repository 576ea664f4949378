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


RETURNS = pd.DataFrame({"bonds": [1.0, 3, 2], "stocks": [10.0, 30, 5]})
FUND = kn.Problem(
    prior={"r": kn.Finite(RETURNS)},
    actions={"w": kn.Simplex(list(RETURNS))},
    utility=lambda w, r: w @ r,
)
USES = {
    "Always": (
        lambda s: kn.solve(FUND.replace(constraints=[kn.Always(lambda w: s @ w, high=0.3)])).value,
        5.9,
    ),
    "Expected": (
        lambda s: (
            kn.solve(
                FUND.replace(constraints=[kn.Expected(lambda w, r: s @ (w * r), high=4.5)])
            ).value
        ),
        5.9,
    ),
    "expect": (lambda s: kn.solve(FUND).worst_case.expect(lambda r: s @ r).value, 15),
    "keep": (
        lambda s: kn.evaluate(FUND, {"w": [0, 1]}, kn.KL(xi=1, keep=lambda r: s @ r)).value,
        15,
    ),
}


@pytest.mark.parametrize(("use", "value"), USES.values(), ids=USES)
def test_every_kind_of_function_is_checked_for_a_series_in_another_order(use, value):
    stocks = pd.Series({"bonds": 0.0, "stocks": 1.0})
    assert use(stocks) == approx(value, abs=1e-5)
    with pytest.raises(kn.InputError, match="pair wrongly"):
        use(stocks[::-1])
