"""The best mean return over a KL ball: the one problem that several libraries also solve."""

import functools
import warnings

import numpy as np
from scipy.optimize import minimize_scalar

import knightian as kn
from benchmarks import peers
from benchmarks.measure import Row, timed, versus

RADIUS, KNOWN = 0.1, 0.0079275334


def worst_mean(u):
    """The ball's value for a peer that returns only its weights."""

    def loss(log_xi):
        return np.exp(log_xi) * RADIUS - peers.tilt(u, np.exp(log_xi))[0]

    return -minimize_scalar(loss, bounds=(-12, 3), options={"xatol": 1e-8}).fun


def with_numpy(returns):
    def value_and_slope(x):
        u, xi = returns @ x[:-1], x[-1]
        value, weights = peers.tilt(u, xi)
        return value - xi * RADIUS, np.append(
            weights @ returns, (value - weights @ u) / xi - RADIUS
        )

    return peers.slsqp(value_and_slope, returns.shape[1], extra=[0.05])


def with_cvxpy(returns):
    import cvxpy as cp

    size, assets = returns.shape
    weights, xi = cp.Variable(assets, nonneg=True), cp.Variable(nonneg=True)
    level, mass = cp.Variable(), cp.Variable(size)
    # In percent: Clarabel fails on the returns as they are.
    cones = cp.ExpCone(level - 100 * returns @ weights, xi * np.ones(size), mass)
    constraints = [cones, cp.sum(mass) / size <= xi, cp.sum(weights) == 1]
    peers.clarabel(level - xi * RADIUS, constraints)
    return worst_mean(returns @ weights.value)


def with_skfolio(returns):
    from skfolio import RiskMeasure
    from skfolio.optimization import MeanRisk

    model = MeanRisk(risk_measure=RiskMeasure.EVAR, evar_beta=1 - np.exp(-RADIUS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return worst_mean(returns @ model.fit(returns).weights_)


def with_optora(returns):
    import torch
    from optora import GradientDescent, KLAmbiguitySet

    size, assets = returns.shape
    losses = torch.from_numpy(-100 * returns)  # In percent, where the dual's steps are near 1.
    ball = KLAmbiguitySet(
        nominal=torch.full((size,), 1 / size, dtype=torch.float64),
        radius=RADIUS,
        dual_solver=GradientDescent(step_size=2.0, max_iter=200, tol=1e-7),
    )
    # Squares reach the simplex's faces in finitely many steps, which a softmax does not.
    roots = torch.ones(assets, dtype=torch.float64, requires_grad=True)
    search = torch.optim.LBFGS(
        [roots], max_iter=500, tolerance_change=1e-10, line_search_fn="strong_wolfe"
    )

    def closure():
        search.zero_grad()
        loss = ball.worst_case_expectation(losses @ (roots**2 / (roots @ roots)))
        loss.backward()
        return loss

    search.step(closure)
    return worst_mean(returns @ (roots**2 / (roots @ roots)).detach().numpy())


LIBRARIES = {"Optora": with_optora, "skfolio": with_skfolio, "CVXPY + Clarabel": with_cvxpy}


def pooled_returns():
    return peers.gross_returns(50, 100, 20).reshape(-1, 20) - 1


def run(small):
    returns, work = pooled_returns(), "KL ball, warm"
    problem = kn.Problem(
        prior={"returns": kn.Finite(returns)},
        actions={"weights": kn.Simplex(20)},
        utility=lambda weights, returns: returns @ weights,
    )
    kn.solve(problem, ambiguity=kn.KL(radius=2 * RADIUS))
    ours = timed(lambda: kn.solve(problem, ambiguity=kn.KL(radius=RADIUS)).value)
    yield Row(work, "its known value", ours.seconds).checked(ours.value, KNOWN)
    yield versus(work, "NumPy gradient + SLSQP", ours, timed(lambda: with_numpy(returns)))
    for name, solve in LIBRARIES.items():
        try:
            theirs = timed(functools.partial(solve, returns), warm=True)
        except ModuleNotFoundError as error:
            yield Row(work, name, note=f"missing: {error.name} is not installed")
        else:
            yield versus(work, name, ours, theirs, at_least=20)
