"""The portfolio's data, and its solution as an expert would write it without this package.

Each solver imports its own library, so that a first solve pays for just that one.
"""

import warnings

import numpy as np

XI1, XI2 = 0.002, 0.1
PATIENCE = 120  # Seconds, after which CVXPY counts as not finishing.
BLOCK = 50_000  # Scenarios at a time: few enough to stay in cache.


def gross_returns(models, scenarios, assets):
    rng = np.random.default_rng(0)
    loadings = 0.025 * rng.normal(size=(assets, 3))
    volatilities = rng.uniform(0.01, 0.05, assets)
    means = rng.uniform(0.004, 0.012, assets)
    means = means + 0.004 * rng.normal(size=(models, assets))
    factors = rng.normal(size=(models, scenarios, 3))
    # A model at a time, so that making the data does not set the peak memory.
    returns = np.empty((models, scenarios, assets))
    for i in range(models):
        shocks = rng.normal(size=(scenarios, assets))
        returns[i] = np.exp(means[i] + factors[i] @ loadings.T + shocks * volatilities)
    return returns


def tilt(u, xi):
    """The KL value and worst-case weights of equally likely points on the last axis."""
    low = u.min(axis=-1, keepdims=True)
    weights = np.exp((low - u) / xi)
    total = weights.sum(axis=-1, keepdims=True)
    return (low - xi * np.log(total / u.shape[-1]))[..., 0], weights / total


def slsqp(value_and_slope, assets, extra=()):
    """Maximise over the simplex, and over positive `extra` variables that start where given."""
    from scipy.optimize import minimize

    def loss(x):
        value, slope = value_and_slope(x)
        # SLSQP starts from a unit Hessian: in percent it needs far fewer steps.
        return -100 * float(value), -100 * np.asarray(slope)

    budget = np.concatenate([np.ones(assets), np.zeros(len(extra))])
    result = minimize(
        loss,
        np.concatenate([np.full(assets, 1 / assets), extra]),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * assets + [(1e-6, None)] * len(extra),
        constraints={"type": "eq", "fun": lambda x: budget @ x - 1, "jac": lambda x: budget},
        options={"ftol": 1e-9, "maxiter": 1000},
    )
    return -result.fun / 100


def numpy_portfolio(returns):
    models, scenarios, assets = returns.shape

    def value_and_slope(weights):
        wealth = (returns.reshape(-1, assets) @ weights).reshape(models, scenarios)
        risk, inner = tilt(np.log(wealth), XI2)
        value, outer = tilt(risk, XI1)
        return value, (outer[:, None] * inner / wealth).ravel() @ returns.reshape(-1, assets)

    return slsqp(value_and_slope, assets)


def jax_portfolio(returns):
    """A solver that keeps its compiled pass and its copy of the data between calls."""
    import jax
    import jax.numpy as jnp

    _, scenarios, assets = returns.shape

    def soft_minimum(u, xi):
        return -xi * (jax.nn.logsumexp(-u / xi) - jnp.log(u.size))

    @jax.jit
    def value_and_slope(weights, data):
        risk = jax.value_and_grad(lambda w, r: soft_minimum(jnp.log(r @ w), XI2))
        batch = max(1, BLOCK // scenarios)
        risks, slopes = jax.lax.map(lambda r: risk(weights, r), data, batch_size=batch)
        return soft_minimum(risks, XI1), jax.nn.softmax(-risks / XI1) @ slopes

    with jax.enable_x64(True):
        data = jnp.asarray(returns)

    def solve():
        with jax.enable_x64(True):
            return slsqp(lambda weights: value_and_slope(weights, data), assets)

    return solve


def clarabel(objective, constraints=()):
    import cvxpy as cp

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem = cp.Problem(cp.Maximize(objective), list(constraints))
        problem.solve(solver=cp.CLARABEL, time_limit=PATIENCE)
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise cp.SolverError(problem.status)
    return problem.value


def cvxpy_portfolio(returns):
    import cvxpy as cp

    models, scenarios, assets = returns.shape
    weights = cp.Variable(assets, nonneg=True)
    u = cp.reshape(cp.log(returns.reshape(-1, assets) @ weights), (models, scenarios), order="C")
    risk = -XI2 * (cp.log_sum_exp(-u / XI2, axis=1) - np.log(scenarios))
    value = -XI1 * (cp.log_sum_exp(-risk / XI1) - np.log(models))
    return clarabel(value, [cp.sum(weights) == 1])
