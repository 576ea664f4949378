"""Limits on risk, and two stages, against CVXPY with Clarabel."""

from contextlib import suppress

import numpy as np

import knightian as kn
from benchmarks.measure import Row, apart, once, timed, versus

CLARABEL = "CVXPY + Clarabel"
TURNOVER, TAIL, FLOOR = 0.6, 0.05, -0.062
COSTS, PRICES, XI = np.array([3, 3.5]), np.array([[9, 6, 4], [3, 7, 8]]), 200


def _returns(scenarios, assets):
    """A market factor, and noise of each asset's own."""
    rng = np.random.default_rng(0)
    betas, noise = rng.uniform(0.5, 1.5, assets), rng.uniform(0.02, 0.08, assets)
    means = 0.008 * betas + rng.normal(0, 0.002, assets)
    market = 0.04 * rng.normal(size=(scenarios, 1))
    return means + market * betas + noise * rng.normal(size=(scenarios, assets))


def _cvxpy_portfolio(returns, held):
    import cvxpy as cp

    weights, threshold = cp.Variable(len(held), nonneg=True), cp.Variable()
    tail = threshold - cp.mean(cp.pos(threshold - returns @ weights)) / TAIL
    limits = [cp.sum(weights) == 1, cp.norm1(weights - held) <= TURNOVER, tail >= FLOOR]
    return cp.Problem(cp.Maximize(returns.mean(0) @ weights), limits).solve(solver=cp.CLARABEL)


def portfolio(small):
    scenarios, assets = (500, 50) if small else (10_000, 50)
    returns, held = _returns(scenarios, assets), np.full(assets, 1 / assets)

    def ours():
        problem = kn.Problem(
            likelihood={"returns": kn.Draws(returns)},
            actions={"weights": kn.Simplex(assets)},
            utility=lambda weights, returns: returns @ weights,
            constraints=[
                kn.Always(lambda weights: np.abs(weights - held).sum(), high=TURNOVER),
                kn.Expected(
                    lambda weights, returns: returns @ weights,
                    low=FLOOR,
                    misspecification=kn.CVaR(TAIL),
                ),
            ],
        )
        return kn.solve(problem).value

    theirs = timed(lambda: _cvxpy_portfolio(returns, held), warm=True)
    work = f"turnover limit and CVaR floor, {scenarios:,} × {assets}"
    yield versus(work, CLARABEL, timed(ours, warm=True), theirs, 1e-7, at_least=10)


def _demand(scenarios):
    return np.random.default_rng(0).gamma(9, [10, 6, 8], (scenarios, 3))


def _two_stages(demand):
    problem = kn.Problem(
        likelihood={"demand": kn.Draws(demand)},
        actions={
            "capacity": kn.Interval(np.zeros(2), np.inf),
            "ship": kn.Interval(np.zeros((2, 3)), np.inf),
        },
        observed={"ship": ["demand"]},
        utility=lambda capacity, ship: (PRICES * ship).sum() - COSTS @ capacity,
        constraints=[
            kn.Always(lambda capacity, ship: capacity - ship.sum(1), low=0),
            kn.Always(lambda demand, ship: demand - ship.sum(0), low=0),
        ],
    )
    return kn.solve(problem, misspecification=kn.KL(xi=XI)).value


def _extensive_form(demand):
    """`None` if Clarabel does not finish."""
    import cvxpy as cp

    capacity = cp.Variable(2, nonneg=True)
    ships = [cp.Variable(demand.shape, nonneg=True) for _ in PRICES]
    profit = sum(ship @ own for ship, own in zip(ships, PRICES, strict=True)) - COSTS @ capacity
    limits = [cp.sum(ship, axis=1) <= capacity[i] for i, ship in enumerate(ships)]
    value = -XI * (cp.log_sum_exp(-profit / XI) - np.log(len(demand)))
    problem = cp.Problem(cp.Maximize(value), [*limits, sum(ships) <= demand])
    try:
        problem.solve(solver=cp.CLARABEL)
    except cp.SolverError:
        return None
    return problem.value if problem.status == cp.OPTIMAL else None


def _timed_extensive_form(scenarios):
    _extensive_form(_demand(10))
    return once(lambda: _extensive_form(_demand(scenarios)))


def stages(small):
    """At 10,000 scenarios, and if CVXPY fails there, also at the largest size that it finishes. It
    has a process of its own, since it can run out of time or memory."""
    for scenarios in (200,) if small else (10_000, 7000, 5000, 3000, 2000, 1000):
        demand, work = _demand(scenarios), f"two stages under KL, {scenarios:,} scenarios"
        ours, theirs = timed(lambda demand=demand: _two_stages(demand), warm=True), None
        with suppress(RuntimeError):
            theirs = apart(_timed_extensive_form, scenarios)
        if theirs is not None and theirs.value is not None:
            yield versus(work, "CVXPY's extensive form", ours, theirs, 1e-3, at_least=10)
            return
        yield Row(work, "CVXPY's extensive form", ours.seconds, note="CVXPY did not finish")
