"""Bad input raises `InputError` with its cause, whether on building or on solving."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import LinearConstraint

import knightian as kn


def solve(doubts=None, **changes):
    arguments = {
        "prior": {"rate": kn.Finite([10, 20])},
        "likelihood": {"demand": lambda rate: kn.Finite([rate - 3, rate + 3])},
        "actions": {"order": kn.Interval(0, 30)},
        "utility": lambda order, demand: 3 * np.minimum(order, demand) - order,
    }
    return kn.solve(kn.Problem(**arguments | changes), **doubts or {"ambiguity": kn.KL(xi=10)})


def test_the_errors_share_a_base():
    for error in (kn.InputError, kn.BreakdownError, kn.ConvergenceError):
        assert issubclass(error, kn.KnightianError)
    assert issubclass(kn.InputError, ValueError)


@pytest.mark.parametrize(
    "change",
    [
        {"utility": lambda order, typo: order * typo},
        {"likelihood": {"demand": lambda typo: stats.poisson(typo)}},
        {"prize": lambda order, typo: order * typo, "utility": lambda prize: prize},
        {"observed": ["typo"]},
    ],
    ids=["utility", "likelihood", "prize", "observed"],
)
def test_an_unknown_name_lists_the_known_ones(change):
    with pytest.raises(kn.InputError, match=r"(?s)(?=.*typo)(?=.*rate)"):
        solve(**change)


def test_a_nan_utility_shows_its_scenario():
    with pytest.raises(kn.InputError, match=r"(?si)(?=.*nan)(?=.*demand)(?=.*17)"):
        solve(utility=lambda order, demand: np.where(demand == 17, np.nan, -order))


def test_a_nan_value_with_weight():
    with pytest.raises(kn.InputError, match=r"(?i)nan"):
        kn.KL(xi=1).tilt([0, np.nan])


@pytest.mark.parametrize("weights", [[1.5, -0.5], [0, 0], [np.nan, 1], [1, 1, 1]], ids=str)
@pytest.mark.parametrize(
    "use",
    [
        lambda weights: solve(prior={"rate": kn.Finite([10, 20], weights)}),
        lambda weights: solve(prior={"rate": kn.Draws([10, 20], weights)}),
        lambda weights: kn.KL(xi=1).tilt([10, 20], weights),
    ],
    ids=["Finite", "Draws", "tilt"],
)
def test_bad_weights(use, weights):
    with pytest.raises(kn.InputError, match=r"(?i)weight"):
        use(weights)


@pytest.mark.parametrize("family", ["KL", "ChiSquare", "Burg", "Hellinger", "TotalVariation"])
@pytest.mark.parametrize(
    "size", [{"xi": -1}, {"xi": np.nan}, {"radius": -1}, {}, {"xi": 1, "radius": 1}], ids=str
)
def test_a_doubt_takes_one_size_that_is_not_negative(family, size):
    with pytest.raises(kn.InputError, match=r"xi|ξ|radius"):
        getattr(kn, family)(**size)


@pytest.mark.parametrize("tail", [-0.1, 1.5, np.nan])
def test_a_tail_is_a_probability(tail):
    with pytest.raises(kn.InputError, match="tail"):
        kn.CVaR(tail=tail)


def test_a_number_is_not_a_doubt():
    with pytest.raises(kn.InputError, match="ambiguity"):
        solve({"ambiguity": 10})


@pytest.mark.parametrize(
    "action",
    [
        lambda: kn.Interval(1, 0),
        lambda: kn.Interval(0.2, 0.8, integer=True),
        lambda: kn.Interval([0, 0], [1, 1], constraints=LinearConstraint([[1, 1]], 3, np.inf)),
        lambda: kn.Simplex(3, high=0.3),
        lambda: kn.Simplex(2, constraints=LinearConstraint([[1, 1]], -np.inf, 0.5)),
        lambda: kn.Choice([]),
    ],
    ids=["reversed", "no integer", "box", "caps", "simplex", "no options"],
)
def test_no_action_is_feasible(action):
    with pytest.raises(kn.InputError):
        solve(actions={"order": action()}, utility=lambda order, demand: demand * np.sum(order))


def test_a_label_never_seen():
    solution = solve(
        likelihood={"sky": kn.Finite(["sun", "rain"]), "demand": lambda rate: rate},
        observed=["sky"],
    )
    with pytest.raises(kn.InputError, match="snow"):
        solution.decide(sky="snow")
    with pytest.raises(kn.InputError, match="sky"):
        solution.decide()


def test_a_rule_sees_only_observed_names():
    with pytest.raises(kn.InputError, match="demand"):
        solve(observed=["rate"], rule=kn.Rule(lambda params, demand: {"order": demand}, [1.0]))


def test_a_given_decision_sees_only_observed_names():
    problem = kn.Problem(
        prior={"demand": kn.Finite([10, 20])},
        actions={"order": kn.Interval(0, 30)},
        utility=lambda order, demand: -abs(order - demand),
    )
    with pytest.raises(kn.InputError, match="demand"):
        kn.evaluate(problem, lambda demand: {"order": demand})


@pytest.mark.parametrize("form", ["table", "joined draws"])
def test_f6_one_outcome_a_model_leaves_nothing_to_doubt(form):
    rows = pd.DataFrame({"draw": np.arange(50), "x": np.random.default_rng(0).normal(size=50)})
    if form == "table":
        problem = kn.Problem.from_table(rows.assign(safe=0.0), actions=["x", "safe"], model="draw")
    else:
        problem = kn.Problem(
            prior=rows[["draw"]],
            likelihood=rows,
            actions={"stake": kn.Choice([0, 1])},
            utility=lambda stake, x: stake * x,
        )
    with pytest.raises(kn.InputError, match=r"(?i)no effect"):
        kn.solve(problem, misspecification=kn.KL(xi=1))


def test_a_table_of_one_layer_takes_one_doubt():
    problem = kn.Problem.from_table(pd.DataFrame({"A": [0, 10], "B": [4, 4]}), actions=["A", "B"])
    with pytest.raises(kn.InputError):
        kn.solve(problem, ambiguity=kn.KL(xi=1), misspecification=kn.KL(xi=1))
