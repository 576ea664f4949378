"""Two nested doubts, and the best continuous action under them."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.optimize import LinearConstraint

import knightian as kn
from tests import oracles
from tests.oracles import (
    MAXMIN,
    POWERS,
    TRUST,
    Doubt,
    by_point,
    finite_problem,
    layers,
    random_model,
)

B1 = np.array([[0.0, 4], [1, 2]]), np.full(2, 0.5), np.full((2, 2), 0.5)
DOUBTS = oracles.every_doubt(xi=0.8, radius=0.15)
# Each doubt appears once in each layer.
PAIRS = list(zip(DOUBTS, DOUBTS[5:] + DOUBTS[:5], strict=True))
CORNERS = [
    Doubt("TotalVariation", xi=0.5),
    Doubt("TotalVariation", radius=0.2),
    Doubt("CVaR", tail=0.3),
    MAXMIN,
]
each_seed = pytest.mark.parametrize("seed", range(4))


def kls(xi1, xi2):
    return {"ambiguity": kn.KL(xi=xi1), "misspecification": kn.KL(xi=xi2)}


def evaluate(utility, prior, likelihood, doubts):
    problem = finite_problem(prior, likelihood, utility=lambda theta, x: utility[theta, x])
    return kn.evaluate(problem, {}, **doubts)


def portfolio(returns, prior, likelihood, utility=lambda shares, returns: returns @ shares):
    return kn.Problem(
        prior={"theta": kn.Finite(np.arange(len(prior)), prior)},
        likelihood={"returns": lambda theta: kn.Finite(returns[theta], likelihood[theta])},
        actions={"shares": kn.Simplex(returns.shape[2])},
        utility=utility,
    )


def investor(mu, tau, sigma, c):
    return kn.Problem(
        prior={"theta": stats.norm(mu, tau)},
        likelihood={"w": lambda theta: stats.norm(theta, sigma)},
        actions={"a": kn.Interval(-10, 10)},
        utility=lambda a, w: a * w - c * a**2 / 2,
    )


@pytest.mark.parametrize(
    ("xi1", "xi2", "value"), [(1, 1, 0.9665777148), (1, 2, 1.2736528538), (2, 1, 0.9965465672)]
)
def test_b1_nested_penalties(xi1, xi2, value):
    solution = evaluate(*B1, kls(xi1, xi2))
    assert solution.value == approx(value, abs=1e-10)
    assert solution.error == 0
    assert solution.bayes.value == approx(1.75, abs=1e-14)


def test_b1_worst_prior_and_risk():
    solution = evaluate(*B1, kls(1, 2))
    assert by_point(solution.worst_case.prior, "theta", 2) == approx([0.575836, 0.424164], abs=1e-6)
    assert [solution.risk(theta=i) for i in (0, 1)] == approx(oracles.kl(B1[0], 0.5, 2), abs=1e-12)


def test_b2_unlike_doubts():
    doubts = {"ambiguity": kn.ChiSquare(xi=1), "misspecification": kn.Hellinger(radius=0.1)}
    assert evaluate(*B1, doubts).value == approx(1.2055650567, abs=1e-10)


@pytest.mark.parametrize(("xi1", "xi2"), [(2, 5), (0.05, 0.3), (np.inf, 1), (1, np.inf)])
def test_b3_scalar(xi1, xi2):
    mu, tau, sigma, c = 1.5, 0.5, 1.2, 0.8
    k = c + sigma**2 / xi2 + tau**2 / xi1
    a = mu / k
    solution = kn.solve(investor(mu, tau, sigma, c), **kls(xi1, xi2))
    assert solution.value == approx(mu**2 / (2 * k), abs=2e-6 * a)
    assert solution.decide()["a"] == approx(a, rel=1e-4)
    worst_theta = mu - a * tau**2 / xi1
    assert solution.worst_case.mean("theta") == approx(worst_theta, abs=2e-4)
    assert solution.worst_case.mean("w") == approx(worst_theta - a * sigma**2 / xi2, abs=2e-4)
    assert solution.bayes.decide()["a"] == approx(mu / c, rel=1e-4)


@pytest.mark.parametrize(("assets", "distance"), [(2, 1), (3, 2), (20, 5)])
def test_b3_matrices(assets, distance):
    rng = np.random.default_rng(assets)
    roots = rng.normal(size=(3, assets, 2 * assets))
    tau2, sigma2, c = roots @ roots.transpose(0, 2, 1) / (2 * assets)
    xi1, xi2 = 2.0, 1.0
    # Scale the optimum so that the worst case is `distance` standard deviations from the baseline.
    a = rng.normal(size=assets)
    a *= distance / np.sqrt(a @ (tau2 / xi1**2 + sigma2 / xi2**2) @ a)
    k = c + sigma2 / xi2 + tau2 / xi1
    mu = k @ a
    problem = kn.Problem(
        prior={"theta": stats.multivariate_normal(mu, tau2)},
        likelihood={"w": lambda theta: stats.multivariate_normal(theta, sigma2)},
        actions={"a": kn.Interval(np.full(assets, -10.0), np.full(assets, 10.0))},
        utility=lambda a, w: a @ w - a @ c @ a / 2,
    )
    solution = kn.solve(problem, **kls(xi1, xi2))
    best, found = mu @ a / 2, np.asarray(solution.decide()["a"])
    assert solution.value == approx(best, rel=1e-3)
    assert mu @ found - found @ k @ found / 2 == approx(best, rel=1e-3)
    # A value within 1e-3 pins the action, and so the worst case, to about its square root.
    worst_theta = mu - tau2 @ found / xi1
    assert np.asarray(solution.worst_case.mean("theta")) == approx(worst_theta, abs=0.03 * distance)


@pytest.mark.parametrize(("xi1", "ratio"), [(np.inf, 6.173), (1 / 3, 5.208), (1 / 6, 4.505)])
def test_b4_hansen_and_miao(xi1, ratio):
    solution = kn.solve(investor(0.06, 0.1, 0.18, 5 * 0.18**2), ambiguity=kn.KL(xi=xi1))
    assert solution.decide()["a"] / 0.06 == approx(ratio, abs=1e-3)


@pytest.mark.parametrize("scale", [1, 1e-8, 1e8])
def test_b5_the_units_of_utility_do_not_matter(scale):
    problem = kn.Problem(
        prior={"gain": kn.Finite([0.2, -0.1])},
        actions={"a": kn.Interval(0, 1)},
        utility=lambda a, gain: scale * a * gain,
    )
    solution = kn.solve(problem, ambiguity=kn.KL(xi=0.1 * scale))
    assert solution.decide()["a"] == approx(0.2310490602, abs=1e-5)
    assert solution.value / scale == approx(0.0056633012, abs=1e-9)


@pytest.mark.parametrize("xi", [0, 1e-9, 1e-6, 1, np.inf])
def test_b6_a_large_budget_and_a_tiny_utility(xi):
    budget = LinearConstraint(np.ones((1, 2)), 1e6, 1e6)
    problem = kn.Problem(
        prior={"theta": kn.Finite([1, 3])},
        actions={"a": kn.Interval(np.zeros(2), np.full(2, np.inf), constraints=budget)},
        utility=lambda a, theta: 1e-9 * theta * (2 * np.sqrt(a[0]) + np.sqrt(a[1])),
    )
    found = kn.solve(problem, ambiguity=kn.KL(xi=xi)).decide()["a"]
    assert np.asarray(found) == approx([800_000, 200_000], rel=1e-4)


def test_b7_unbounded():
    problem = kn.Problem(
        prior={"gain": kn.Finite([0.2, 0.1])},
        actions={"a": kn.Interval(0, np.inf)},
        utility=lambda a, gain: a * gain,
    )
    with pytest.raises(kn.ConvergenceError, match=r"(?i)unbounded|without (bound|limit)"):
        kn.solve(problem, ambiguity=kn.KL(xi=1))


@each_seed
def test_value_is_the_primal_minimum_over_n_and_m(seed):
    model = random_model(seed)
    xi1, xi2 = np.random.default_rng(seed).uniform(0.2, 3, 2)
    truth = oracles.joint_primal(*model, xi1, xi2)
    assert evaluate(*model, kls(xi1, xi2)).value == approx(truth, abs=1e-7)


@pytest.mark.parametrize(("outer", "inner"), PAIRS, ids=str)
def test_any_two_doubts_nest(outer, inner):
    model = random_model(10)
    truth = oracles.nested(*model, outer, inner)
    assert evaluate(*model, layers(outer, inner)).value == approx(truth, abs=1e-9)


@pytest.mark.parametrize(("outer", "inner"), PAIRS, ids=str)
def test_value_is_rebuilt_from_the_worst_case(outer, inner):
    utility, prior, likelihood = random_model(11)
    solution = evaluate(utility, prior, likelihood, layers(outer, inner))
    worst = solution.worst_case

    def penalty(q, p, doubt):
        return 0 if doubt.xi is None else doubt.xi * oracles.divergence(q, p, doubt.family)

    n = by_point(worst.prior, "theta", 3)
    total, mean_x = penalty(n, prior, outer), 0
    for i, theta in enumerate(np.asarray(worst.prior.points["theta"], int)):
        m = by_point(worst.likelihood(i), "x", 4)
        total += n[theta] * (m @ utility[theta] + penalty(m, likelihood[theta], inner))
        mean_x += n[theta] * (m @ np.arange(4))
    assert total == approx(solution.value, abs=1e-9)
    assert worst.mean("x") == approx(mean_x, abs=1e-9)


@each_seed
def test_value_rises_with_either_xi_from_max_min_to_bayes(seed):
    utility, prior, likelihood = model = random_model(seed)
    grid = [0, 1e-3, 0.5, 20, 1e12, np.inf]
    values = np.array([[evaluate(*model, kls(a, b)).value for b in grid] for a in grid])
    assert np.diff(values, axis=0).min() >= -1e-14
    assert np.diff(values, axis=1).min() >= -1e-14
    means, worsts = (utility * likelihood).sum(axis=1), utility.min(axis=1)
    corners = [values[0, 0], values[0, -1], values[-1, 0], values[-1, -1]]
    assert corners == approx([worsts.min(), means.min(), prior @ worsts, prior @ means], abs=1e-14)


@each_seed
def test_equal_xis_are_one_joint_tilt(seed):
    utility, prior, likelihood = model = random_model(seed)
    joint = oracles.kl(utility.ravel(), (prior[:, None] * likelihood).ravel(), 0.6)
    assert evaluate(*model, kls(0.6, 0.6)).value == approx(joint, abs=1e-12)


@each_seed
@pytest.mark.parametrize("change", ["none", "shift", "scale", "reorder", "split"])
def test_restating_a_table_changes_nothing_else(seed, change):
    payoffs, prior, likelihood = random_model(seed, actions=[3])
    values = oracles.kl(oracles.kl(payoffs.transpose(2, 0, 1), likelihood, 1.5), prior, 0.4)
    shift, scale = 1e4 * (change == "shift"), 1e-7 if change == "scale" else 1
    table = pd.DataFrame(scale * payoffs.reshape(12, 3) + shift, columns=list("ABC")).assign(
        model=np.repeat(list("pqr"), 4), weight=likelihood.ravel(), prior=np.repeat(prior, 4)
    )
    if change == "reorder":
        table = table.sample(frac=1, random_state=seed)
    if change == "split":
        table = table.iloc[[*range(12), 5]].reset_index(drop=True)
        table.loc[[5, 12], "weight"] *= [0.3, 0.7]
    problem = kn.Problem.from_table(
        table, actions=list("ABC"), model="model", weight="weight", prior="prior", exact=True
    )
    solution = kn.solve(problem, **kls(0.4 * scale, 1.5 * scale))
    assert (solution.value - shift) / scale == approx(values.max(), abs=1e-10)
    assert solution.decide()["action"] == "ABC"[values.argmax()]
    risk = oracles.kl(payoffs[..., values.argmax()], likelihood, 1.5)
    worst = oracles.exact(risk, prior, Doubt("KL", xi=0.4)).weights
    assert np.sort(solution.worst_case.prior.weights) == approx(np.sort(worst), abs=1e-9)


@pytest.mark.parametrize("family", POWERS)
def test_a_radius_and_its_implied_xi_give_one_decision(family):
    rng = np.random.default_rng(0)
    returns = np.exp(0.03 + 0.2 * rng.normal(size=(60, 3)))
    problem = kn.Problem(
        prior={"returns": kn.Finite(returns)},
        actions={"shares": kn.Simplex(3)},
        utility=lambda shares, returns: np.log(returns @ shares),
    )
    ball = kn.solve(problem, ambiguity=Doubt(family, radius=0.1).build())
    xi = float(ball.worst_case.prior.xi)
    penalty = kn.solve(problem, ambiguity=Doubt(family, xi=xi).build())
    assert penalty.decide()["shares"] == approx(ball.decide()["shares"], abs=1e-4)
    assert penalty.value - 0.1 * xi == approx(ball.value, abs=2e-7)


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        *((corner, other) for corner in CORNERS for other in (TRUST, Doubt("KL", xi=1))),
        *((Doubt("ChiSquare", xi=0.5), corner) for corner in CORNERS),
        *zip(CORNERS, CORNERS[1:] + CORNERS[:1], strict=True),
        (Doubt("KL", xi=0.3), Doubt("ChiSquare", xi=1)),
    ],
    ids=str,
)
@pytest.mark.parametrize("curved", [False, True], ids=["linear", "log"])
def test_the_best_portfolio_matches_cvxpy(outer, inner, curved):
    noise, prior, likelihood = random_model(20, models=5, outcomes=8, actions=[4])
    returns, shares = np.exp(0.5 * noise), cp.Variable(4, nonneg=True)
    utilities = [cp.log(r @ shares) if curved else r @ shares for r in returns]
    best = oracles.best_concave(utilities, [cp.sum(shares) == 1], prior, likelihood, outer, inner)
    shape = np.log if curved else np.positive
    problem = portfolio(returns, prior, likelihood, lambda shares, returns: shape(returns @ shares))
    solution = kn.solve(problem, **layers(outer, inner))
    found = np.asarray(solution.decide()["shares"])
    assert found.min() >= 0
    assert found.sum() == approx(1, abs=1e-9)
    assert solution.value == approx(best, abs=1e-6)
    own = oracles.nested(shape(returns @ found), prior, likelihood, outer, inner)
    assert solution.value == approx(own, abs=1e-9)
    assert best - 1e-7 <= solution.value + solution.gap < best + 1e-4


@each_seed
def test_max_min_returns_the_least_favourable_prior(seed):
    returns, prior, likelihood = random_model(seed, models=5, actions=[4])
    solution = kn.solve(portfolio(returns, prior, likelihood), ambiguity=kn.KL(xi=0))
    means = np.einsum("tx,txa->ta", likelihood, returns)
    n = by_point(solution.worst_case.prior, "theta", 5)
    # The two sides of a saddle point: no action beats V under n, and no θ pushes ours below V.
    assert n.sum() == approx(1, abs=1e-9)
    assert (n @ means).max() == approx(solution.value, abs=1e-6)
    assert (means @ np.asarray(solution.decide()["shares"])).min() == approx(
        solution.value, abs=1e-9
    )


def test_hundreds_of_independent_variables():
    """Their total is a standard normal, so the value is −1/(2ξ)."""
    problem = kn.Problem(
        likelihood={"x": stats.norm(np.zeros(200), 200**-0.5)}, utility=lambda x: x.sum()
    )
    solution = kn.evaluate(problem, misspecification=kn.KL(xi=2), tolerance=0.02)
    assert solution.value == pytest.approx(-0.25, abs=0.03)
