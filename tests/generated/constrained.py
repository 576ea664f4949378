"""Seeded convex problems with constraints, or in two stages, each beside its twin in CVXPY."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import knightian as kn


class Twins(NamedTuple):
    """`solved` gives CVXPY's value, after each of our rows' bounds has been eased by an amount."""

    problem: kn.Problem
    doubt: object
    solved: Callable
    rows: int
    scale: float


def _doubt(rng, scale):
    """A doubt, and its T of equally likely values in CVXPY."""
    kind, xi, tail = rng.integers(5), scale * rng.uniform(1, 5), rng.uniform(0.1, 0.5)
    if kind == 0:
        return None, cp.mean
    if kind == 1:
        return kn.KL(xi=xi), lambda u: -xi * (cp.log_sum_exp(-u / xi) - np.log(u.size))
    if kind == 2:
        return kn.KL(xi=0), cp.min

    def bounded(u):
        level = cp.Variable()
        if kind == 3:
            return level - cp.mean(cp.pos(level - u)) / tail
        return level - xi / 2 * (cp.mean(cp.square(cp.pos(1 + (level - u) / xi))) - 1)

    return (kn.CVaR(tail) if kind == 3 else kn.ChiSquare(xi=xi)), bounded


def _solver(objective, slacks, fixed):
    ease = cp.Parameter(sum(own.shape[0] for own in slacks))
    ends = np.cumsum([0, *(own.shape[0] for own in slacks)])
    limits = [
        own + ease[a:b][:, None] >= 0 for own, a, b in zip(slacks, ends, ends[1:], strict=False)
    ]
    problem = cp.Problem(cp.Maximize(objective), limits + fixed)

    def solved(amounts=0.0):
        ease.value = np.zeros(ease.size) + amounts
        try:
            return problem.solve(solver=cp.CLARABEL)
        except cp.SolverError:
            if (ease.value < 0).any():  # A tighter bound may leave nothing feasible.
                return -np.inf
            raise

    return solved, ease.size


def _table(expression):
    """With a row for each of our rows, and a column for each scenario."""
    return cp.reshape(expression, (1, expression.size), order="C")


def limited(seed):
    """Its bounds are set a little beyond what one action gives, so it is feasible and they bind."""
    rng = np.random.default_rng(seed)
    size, count = rng.integers(2, 7), rng.choice([12, 40, 150])
    unit, top = 10.0 ** rng.integers(-2, 4), rng.choice([3.0, 1e9, np.inf])
    gains, uses = rng.normal(1, 1.5, (count, size)), rng.uniform(0.2, 2, (count, size))
    inside, held = rng.uniform(0.2, 1, size), rng.uniform(0, 1, size)
    x = cp.Variable(size)
    utility, twin = [
        (lambda x, gain: gain @ x / unit, gains @ x),
        (
            lambda x, gain: gain @ x / unit - 0.2 * ((x / unit) ** 2).sum(),
            gains @ x - 0.2 * cp.sum_squares(x),
        ),
        (lambda x, use: np.log(1 + use @ x / unit), cp.log(1 + uses @ x)),
        (
            lambda x, use: np.minimum(x / unit, use).sum() - 0.3 * x.sum() / unit,
            sum(cp.minimum(x[j], uses[:, j]) for j in range(size)) - 0.3 * cp.sum(x),
        ),
    ][rng.integers(4)]
    doubt, mean = _doubt(rng, 1.0)
    risk, risky = _doubt(rng, 1.0)
    x.value, room = inside, 1 + rng.uniform(0.05, 0.3)
    loss = room * -(risk or kn.KL(xi=np.inf)).tilt(-uses @ inside).value
    turnover, length = room * np.abs(inside - held).sum(), room * np.linalg.norm(inside)
    most, caps = room * (uses @ inside).max(), room * np.cumsum(inside)
    bounding = [
        (
            kn.Always(lambda x: np.abs(x / unit - held).sum(), high=turnover),
            _table(turnover - cp.norm1(x - held)),
        ),
        (kn.Always(lambda x: np.linalg.norm(x / unit), high=length), _table(length - cp.norm(x))),
        (kn.Always(lambda x, use: use @ x / unit, high=most), _table(most - uses @ x)),
        (kn.Always(lambda x: np.cumsum(x) / unit, high=caps), (caps - cp.cumsum(x))[:, None]),
        (
            kn.Expected(lambda x, use: use @ x / unit, high=loss, misspecification=risk),
            _table(loss + risky(-uses @ x)),
        ),
    ]
    chosen = [bounding[i] for i in rng.permutation(len(bounding))[: rng.integers(1, 4)]]
    problem = kn.Problem(
        likelihood={("gain", "use"): kn.Finite({"gain": gains, "use": uses})},
        actions={"x": kn.Interval(np.zeros(size), top * unit)},
        utility=utility,
        constraints=[own for own, _ in chosen],
    )
    fixed = [x >= 0] + [x <= top] * bool(top < 1e9)
    return Twins(problem, doubt, *_solver(mean(twin), [own for _, own in chosen], fixed), 1.0)


def two_stages(seed):
    """Plants ship to markets, perhaps at a cost that grows, under a budget or a service level."""
    rng = np.random.default_rng(seed)
    plants, markets, count = rng.integers(1, 4), rng.integers(1, 4), rng.choice([8, 30, 60])
    demand = rng.gamma(4, 0.25, (count, markets)) * (rng.random((count, markets)) > 0.05)
    prices, costs = rng.uniform(3, 9, (plants, markets)), rng.uniform(1, 3, plants)
    unit, bend = 10.0 ** rng.integers(-1, 4), rng.choice([0, 0.8])
    capacity = cp.Variable(plants, nonneg=True)
    ships = [cp.Variable((count, markets), nonneg=True) for _ in range(plants)]
    profit = sum(
        s @ own - bend * cp.sum(s**2, axis=1) for s, own in zip(ships, prices, strict=True)
    )
    limits = [
        (
            kn.Always(lambda capacity, ship: (capacity - ship.sum(1)) / unit, low=0),
            cp.vstack([capacity[i] - cp.sum(s, axis=1) for i, s in enumerate(ships)]),
        ),
        (
            kn.Always(lambda demand, ship: (ship.sum(0) - demand) / unit, high=0),
            (demand - sum(ships)).T,
        ),
    ]
    served, budget = 0.9 * demand.sum(1).mean(), 0.6 * markets
    limits += [
        [],
        [
            (
                kn.Always(lambda capacity: capacity.sum() / unit, high=budget),
                _table(budget - cp.sum(capacity)),
            )
        ],
        [
            (
                kn.Expected(lambda ship: ship.sum() / unit, low=served),
                _table(cp.sum(sum(ships)) / count - served),
            )
        ],
    ][rng.integers(3)]
    top = rng.choice([1e9, np.inf])
    problem = kn.Problem(
        likelihood={"demand": kn.Finite(unit * demand)},
        actions={
            "capacity": kn.Interval(np.zeros(plants), top),
            "ship": kn.Interval(np.zeros((plants, markets)), top),
        },
        observed={"ship": ["demand"]},
        utility=lambda capacity, ship: (
            ((prices * ship - bend * ship**2 / unit).sum() - costs @ capacity) / unit
        ),
        constraints=[own for own, _ in limits],
    )
    doubt, mean = _doubt(rng, 2.0)
    value = mean(profit - costs @ capacity)
    return Twins(problem, doubt, *_solver(value, [own for _, own in limits], []), 5.0)


def faults(twins):
    """How our solution differs from CVXPY's. Where the value has a corner in a bound, any price
    between its two slopes is right, so the price is held between CVXPY's two differences."""
    solution = kn.solve(twins.problem, misspecification=twins.doubt)
    best, frame, step = twins.solved(), solution.constraints, 1e-3
    allowed = 2e-6 * twins.scale
    found = [f"the value is {solution.value}, not {best}"] * bool(
        abs(solution.value - best) > allowed
    )
    found += [f"it breaks {frame.violation.idxmax()}"] * bool(frame.violation.any())
    if solution.gap is None or solution.gap > 10 * allowed:
        found.append(f"the gap is {solution.gap}")
    for row, price in enumerate(frame.shadow_price):
        ease = step * (np.arange(twins.rows) == row)
        least, most = (twins.solved(ease) - best) / step, (best - twins.solved(-ease)) / step
        if not least - allowed / step <= price <= most + allowed / step:
            found.append(f"price {row} is {price}, not between {least} and {most}")
    return found
