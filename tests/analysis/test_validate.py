"""`frontier.validate`, against the same cross-validation written out by hand."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, signal, special, stats

import knightian as kn

COLUMNS = ["mean", "standard_error", "tail"]


class Forward:
    """A splitter with the interface and the folds of scikit-learn's `TimeSeriesSplit(3)`."""

    def split(self, X, y=None, groups=None):
        size = len(X) // 4
        for start in range(len(X) - 3 * size, len(X), size):
            yield np.arange(start), np.arange(start, start + size)


def figures(u, w=None):
    w = np.full(len(u), 1 / len(u)) if w is None else w / w.sum()
    tail = max(t - w @ np.maximum(t - u, 0) / 0.05 for t in u)
    error = np.sqrt(((w * (u - w @ u)) ** 2).sum() * len(u) / (len(u) - 1))
    return np.array([w @ u, error, tail])


def certainty(u, w, xi):
    w = w / w.sum()
    return w @ u if xi == np.inf else -xi * special.logsumexp(-u.T / xi, b=w, axis=-1)


def payoffs(rows=80):
    rng, spread = np.random.default_rng(1), np.array([0.1, 1, 3])
    table = pd.DataFrame(spread * (0.4 + rng.normal(size=(rows, 3))), columns=list("abc"))
    return table, table.to_numpy(), rng.uniform(0.2, 2, rows)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_weighted_table_in_time_order(sign):
    (table, u, w), xis = payoffs(), [np.inf, 3, 0.3]
    problem = kn.Problem.from_table((sign * table).assign(w=w), weight="w", minimize=sign < 0)
    frame = kn.frontier(problem, xis).validate(Forward())
    assert list(frame["xi1"]) == xis
    for xi, row in zip(xis, frame[COLUMNS].to_numpy(), strict=True):
        held = [u[b, certainty(u[a], w[a], xi).argmax()] for a, b in Forward().split(u)]
        assert row == approx(figures(np.hstack(held), w[20:]) * [sign, 1, sign])


def test_as_many_folds_as_rows_leaves_one_out():
    x = np.random.default_rng(2).normal(size=20)
    problem = kn.Problem(
        likelihood={"x": kn.Draws(x)},
        actions={"guess": kn.Interval(-1e9, 1e9)},
        utility=lambda guess, x: -((guess - x) ** 2),
    )
    frame = kn.frontier(problem, misspecification=[None, 0]).validate(20)
    rests = np.array([np.delete(x, i) for i in range(20)])
    guesses = rests.mean(1), (rests.min(1) + rests.max(1)) / 2
    for row, guess in zip(frame[COLUMNS].to_numpy(), guesses, strict=True):
        assert row == approx(figures(-((guess - x) ** 2)), rel=1e-5)


def test_a_radius_is_kept_in_each_fold_and_other_variables_are_averaged():
    x = np.random.default_rng(3).normal(0.5, 1, 60)
    problem = kn.Problem(
        prior={"bias": stats.norm(0.1, 1)},
        likelihood={"x": kn.Draws(x)},
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, x, bias: a * (x + bias) - a**2 / 2,
    )
    frame = kn.frontier(problem, misspecification=[kn.ChiSquare(radius=0.01)]).validate(Forward())
    held = []
    for fitted, scored in Forward().split(x):
        a = x[fitted].mean() + 0.1 - np.sqrt(0.02) * x[fitted].std()
        held += list(a * (x[scored] + 0.1) - a**2 / 2)
    assert frame[COLUMNS].to_numpy()[0] == approx(figures(np.array(held)), rel=1e-3)


def test_a_rule_is_fitted_again_for_each_signal():
    table, u, _ = payoffs(120)
    day = np.arange(120) % 3
    problem = kn.Problem.from_table(table.assign(day=np.array(list("xyz"))[day]), signal="day")
    frame, held = kn.frontier(problem, [1.5]).validate(Forward()), []
    for a, b in Forward().split(u):
        seen = [u[a][day[a] == d] for d in range(3)]
        rule = np.array([certainty(own, np.ones(len(own)), 1.5).argmax() for own in seen])
        held += list(u[b, rule[day[b]]])
    assert frame[COLUMNS].to_numpy()[0] == approx(figures(np.array(held)))


def test_rows_are_held_out_within_each_model():
    table, u, _ = payoffs()
    model = np.arange(80) % 4 == 0
    table = table.assign(m=np.where(model, "rare", "usual"), p=np.where(model, 0.6, 0.4))
    grid = kn.frontier(kn.Problem.from_table(table, model="m", prior="p"), [1], [2])
    held = []
    for a, b in Forward().split(u):
        rows = u[a][model[a]], u[a][~model[a]]
        risks = np.array([certainty(own, np.ones(len(own)), 2) for own in rows])
        held += list(u[b, certainty(risks, np.array([0.6, 0.4]), 1).argmax()])
    held, rare = np.array(held), model[20:]
    mean, _, tail = figures(held, np.where(rare, 0.6 / 15, 0.4 / 45))
    error = np.hypot(0.6 * stats.sem(held[rare]), 0.4 * stats.sem(held[~rare]))
    found = grid.validate(Forward()).iloc[0]
    assert (found["mean"], found["tail"]) == approx((mean, tail))
    assert found["standard_error"] == approx(error, rel=0.03)
    with pytest.raises(kn.InputError, match="model rare"):
        grid.validate([(np.flatnonzero(~model), np.flatnonzero(model))])


def test_every_row_is_scored_once_however_often_it_is_held_out():
    table, u, _ = payoffs()
    grid = kn.frontier(kn.Problem.from_table(table[["c"]]), [None])
    halves = np.arange(40), np.arange(40, 80)
    for folds in 5, [halves, halves[::-1], halves]:
        assert grid.validate(folds)[COLUMNS].to_numpy()[0] == approx(figures(u[:, 2]))


def test_chains_that_mix_slowly_widen_the_error():
    noise = np.random.default_rng(4).normal(size=(4, 2000))
    draws = pd.DataFrame(
        {"x": signal.lfilter([1], [1, -0.8], noise).ravel()},
        pd.MultiIndex.from_product([range(4), range(2000)], names=["chain", "draw"]),
    )
    problem = kn.Problem(prior=draws, actions={"a": kn.Choice([0, 1])}, utility=lambda a, x: x + a)
    found = kn.frontier(problem, [None]).validate().iloc[0]
    assert found["mean"] == approx(1 + draws["x"].mean())
    assert found["standard_error"] == approx(1 / (0.2 * np.sqrt(8000)), rel=0.2)


def test_ruin_on_an_unseen_row_is_scored_and_not_foreseen():
    r = np.r_[np.tile([0.3, -0.1], 10), -0.6, 0.2]
    problem = kn.Problem(
        likelihood={"r": kn.Draws(r)},
        actions={"a": kn.Interval(0, 5)},
        utility=lambda a, r: np.log(1 + a * r),
    )
    grid = kn.frontier(problem, misspecification=[None, 0.05])
    frame = grid.validate([(range(20), [20, 21])])
    a = optimize.brentq(lambda a: 3 * (1 + 0.3 * a) ** -21 - (1 - 0.1 * a) ** -21, 0, 1)
    assert list(frame["mean"]) == approx([-np.inf, np.log1p(a * r[20:]).mean()], rel=1e-4)


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "from 2 to the 80"),
        (81, "from 2 to the 80"),
        (2.5, "whole number"),
        ("five", "whole number"),
        ([], "no splits"),
        ([1, 2], "a pair"),
        ([([0, 1], [80])], "a pair"),
        ([([0, 1], [1, 2])], "both fits on and scores"),
    ],
)
def test_bad_folds_are_refused(folds, message):
    with pytest.raises(kn.InputError, match=message):
        kn.frontier(kn.Problem.from_table(payoffs()[0]), [None]).validate(folds)


def test_the_draws_to_hold_out_must_be_plain():
    table, u, _ = payoffs()
    with pytest.raises(kn.InputError, match="has none"):
        kn.frontier(kn.Problem.from_table(table, exact=True), [None]).validate()
    two = kn.Problem(
        prior={"x": kn.Draws(u[:, 0]), "y": kn.Draws(u[:, 1])}, utility=lambda x, y: x + y
    )
    with pytest.raises(kn.InputError, match="name='x'"):
        kn.frontier(two, [None]).validate()
    found = kn.frontier(two, [None]).validate(name="y")
    assert found[COLUMNS].to_numpy()[0] == approx(figures(u[:, 1] + u[:, 0].mean()))


def test_folds_count_the_rows_as_they_were_given():
    draws = pd.DataFrame({"chain": [0, 1] * 20, "draw": np.repeat(range(20), 2), "x": range(40)})
    for prior in (draws, {"x": kn.Draws(draws)}):
        problem = kn.Problem(
            prior=prior, actions={"a": kn.Choice([0, 1])}, utility=lambda a, x: a * x
        )
        scores = kn.frontier(problem, [None]).validate([(np.arange(30), np.arange(30, 40))])
        assert scores["mean"][0] == approx(34.5)


@pytest.mark.filterwarnings("error")
def test_rows_of_no_weight_raise_no_warning():
    table = pd.DataFrame({"m": ["u", "v"] * 20, "w": [0, 0] + [1] * 38, "A": range(40), "B": -1})
    problem = kn.Problem.from_table(table, model="m", weight="w")
    scores = kn.frontier(problem, [None]).validate([(np.arange(30), np.arange(30, 40))])
    assert scores["mean"][0] == approx(34.5)
