"""Sums over a sort, against CVXPY's sum_largest and sum_smallest."""

import cvxpy as cp
import numpy as np
import pytest

import knightian as kn
from knightian.backend import force


def returns(seed, *shape):
    count = shape[-1]
    means, spreads = np.linspace(0.01, 0.1, count), np.linspace(0.05, 0.25, count)
    return np.random.default_rng(seed).normal(means, spreads, shape)


def portfolio(draws, utility=lambda w, r: w @ r, constraints=()):
    actions = {"w": kn.Simplex(draws.shape[-1])}
    return kn.Problem(
        likelihood={"r": draws}, actions=actions, utility=utility, constraints=constraints
    )


def best(count, utility, limits=lambda w: []):
    w = cp.Variable(count, nonneg=True)
    return cp.Problem(cp.Maximize(utility(w)), [cp.sum(w) == 1, *limits(w)]).solve(cp.CLARABEL)


def assert_proved(solution, expected):
    assert solution.value == pytest.approx(expected, abs=1e-7)
    assert solution.gap is not None
    assert expected - solution.value - 2e-8 <= solution.gap < 1e-6


TWO_LARGEST = {
    "a slice": lambda w: np.sort(w)[-2:].sum(),
    "reversed": lambda w: np.sort(w)[::-1][:2].sum(),
    "negated": lambda w: -np.sort(-w)[:2].sum(),
    "negated first": lambda w: (-np.sort(-w))[:2].sum(),
    "a partition": lambda w: np.partition(w, -2)[-2:].sum(),
    "Python's own": lambda w: sum(sorted(w, reverse=True)[:2]),
    "all but the rest": lambda w: w.sum() - np.sort(w)[:-2].sum(),
    "a running sum": lambda w: np.cumsum(np.sort(w)[::-1])[1],
}


@pytest.mark.parametrize("name", TWO_LARGEST)
def test_a_limit_on_the_two_largest_holdings(name):
    draws = returns(1, 100, 6)
    solution = kn.solve(portfolio(draws, constraints=[kn.Always(TWO_LARGEST[name], high=0.55)]))
    expected = best(6, lambda w: draws.mean(0) @ w, lambda w: [cp.sum_largest(w, 2) <= 0.55])
    assert_proved(solution, expected)


@pytest.mark.parametrize(("count", "top", "most"), [(50, 5, 0.25), (100, 10, 0.3)])
def test_a_limit_at_which_many_holdings_tie(count, top, most):
    draws = returns(count, 200, count)
    limit = kn.Always(lambda w: np.sort(w)[-top:].sum(), high=most)
    expected = best(count, lambda w: draws.mean(0) @ w, lambda w: [cp.sum_largest(w, top) <= most])
    assert_proved(kn.solve(portfolio(draws, constraints=[limit])), expected)


WEIGHTS = np.arange(12, 0, -1) / 78
YEARS = {
    "the worst three months": (
        lambda w, r: np.sort(r @ w)[:3].mean(),
        lambda x: cp.sum_smallest(x, 3) / 3,
    ),
    "of logarithms": (
        lambda w, r: np.partition(np.log(2 + r @ w), 3)[:3].sum(),
        lambda x: cp.sum_smallest(cp.log(2 + x), 3),
    ),
    "falling weights": (
        lambda w, r: WEIGHTS @ np.sort(r @ w),
        lambda x: sum(cp.sum_smallest(x, k) for k in range(1, 13)) / 78,
    ),
    "term by term": (
        lambda w, r: 0.7 * np.sort(r @ w)[0] + 0.3 * np.sort(r @ w)[1],
        lambda x: 0.4 * cp.min(x) + 0.3 * cp.sum_smallest(x, 2),
    ),
    "in each half year": (
        lambda w, r: np.sort((r @ w).reshape(2, 6), axis=1)[:, :2].sum(1).min(),
        lambda x: cp.minimum(cp.sum_smallest(x[:6], 2), cp.sum_smallest(x[6:], 2)),
    ),
    "in both half years": (
        lambda w, r: np.sort((r @ w).reshape(2, 6), axis=1)[:, :2].sum(),
        lambda x: cp.sum_smallest(x[:6], 2) + cp.sum_smallest(x[6:], 2),
    ),
    "the two worst losses, squared": (
        lambda w, r: (r @ w).mean() - np.sort(np.maximum(-r @ w, 0))[-2:].sum() ** 2,
        lambda x: cp.sum(x) / 12 - cp.square(cp.pos(cp.sum_largest(cp.pos(-x), 2))),
    ),
}


@pytest.mark.parametrize("name", YEARS)
def test_a_utility_of_ranked_months(name):
    (utility, peer), draws = YEARS[name], returns(2, 15, 12, 4)
    expected = best(4, lambda w: sum(peer(year @ w) for year in draws) / len(draws))
    assert_proved(kn.solve(portfolio(draws, utility)), expected)


@pytest.mark.parametrize("path", ["numpy", "compiled"])
def test_ranked_months_under_doubt(path):
    (utility, peer), draws = YEARS["the worst three months"], returns(3, 15, 12, 4)

    def robust(w):
        years = cp.hstack([peer(year @ w) for year in draws])
        return -0.1 * (cp.log_sum_exp(-years / 0.1) - np.log(len(draws)))

    with force(path):
        solution = kn.solve(portfolio(draws, utility), misspecification=kn.KL(xi=0.1))
    assert_proved(solution, best(4, robust))


@pytest.mark.parametrize("ranks", [slice(-2, None), slice(1, 3)], ids=["the best", "the middle"])
def test_other_ranks_are_not_taken_for_concave(ranks):
    draws = returns(4, 15, 4, 2)
    solution = kn.solve(portfolio(draws, lambda w, r: np.sort(r @ w)[ranks].mean()))
    shares = np.linspace(0, 1, 2001)
    values = np.sort(draws @ [shares, 1 - shares], axis=1)[:, ranks].mean((0, 1))
    assert values.max() - 1e-9 <= solution.value <= values.max() + 1e-4
