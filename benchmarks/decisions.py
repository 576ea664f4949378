"""Everyday decisions, each as a user would type it, beside the code that an expert would write.

Each takes its sizes and a seed. `k` multiplies the size of the doubts, so that a second solve is
not a repeat of the first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

import knightian as kn
from benchmarks.peers import tilt


class Work(NamedTuple):
    """`worth(a, k)` is the expert's formula for the value. `spread` is roughly the utility's."""

    problem: kn.Problem
    doubts: Callable
    expert: Callable
    worth: Callable
    spread: float
    bounds: tuple = (0, np.inf)
    budget: float | None = None

    def solve(self, k):
        return kn.solve(self.problem, **self.doubts(k))

    def shortfall(self, solution, best):
        """How far our decision falls below the expert's at k = 1, in spreads."""
        ours, (low, high) = np.asarray(solution.decide()["a"], float), self.bounds
        overspent = self.budget is not None and abs(ours.sum() / self.budget - 1) > 1e-8
        if overspent or ours.min() < low - 1e-9 or ours.max() > high + 1e-9:
            raise ValueError("the decision is not feasible")
        return float(self.worth(best, 1) - self.worth(ours, 1)) / self.spread


def maximise(both, start, unit=1.0, **settings):
    """`both` returns a value and its slope."""

    def loss(a):
        value, slope = both(a)
        return value / -unit, slope / -unit

    return optimize.minimize(loss, start, jac=True, **settings).x


def spend(both, start, unit, budget):
    size = len(start)
    row = {
        "type": "eq",
        "fun": lambda a: (a.sum() - budget) / budget,
        "jac": lambda a: np.full(size, 1 / budget),
    }
    settings = {"bounds": [(0, None)] * size, "options": {"ftol": 1e-10, "maxiter": 300}}
    return maximise(both, start, unit, method="SLSQP", constraints=[row], **settings)


def climb(both, start, unit=1.0, bounds=None):
    options = {"ftol": 1e-10, "gtol": 1e-8}
    return maximise(both, start, unit, method="L-BFGS-B", bounds=bounds, options=options)


def under_kl(problem, xi, both, search, spread, **limits):
    """`both(a, xi)` is the value and its slope, and `search` maximises a function like that."""
    return Work(
        problem,
        lambda k: {"misspecification": kn.KL(xi=xi * k)},
        lambda k: search(lambda a: both(a, xi * k)),
        lambda a, k: both(a, xi * k)[0],
        spread,
        **limits,
    )


def on_draws(action, utility, **draws):
    likelihood = {name: kn.Draws(values) for name, values in draws.items()}
    return kn.Problem(likelihood=likelihood, actions={"a": action}, utility=utility)


def box(size, low, high, **options):
    return kn.Interval(np.full(size, low), np.full(size, high), **options)


def gross_returns(models, scenarios, assets, seed):
    rng = np.random.default_rng(seed)
    drift = rng.uniform(0.004, 0.012, assets) + 0.004 * rng.normal(size=(models, 1, assets))
    factors, loadings = (
        rng.normal(size=(models, scenarios, 3)),
        0.025 * rng.normal(size=(3, assets)),
    )
    own = rng.uniform(0.01, 0.05, assets) * rng.normal(size=(models, scenarios, assets))
    return np.exp(drift + factors @ loadings + own)


def _portfolio(utility, curve, shape, seed, fee=0.0):
    """`curve` is the utility of a gross return, with its slope. `fee` is paid on what is traded."""
    (models, _, assets), gross = shape, gross_returns(*shape, seed)
    rows, held = gross.reshape(-1, assets), np.full(assets, 1 / assets)

    def both(a, k):
        u, slope = curve((rows @ a).reshape(models, -1))
        risks, inner = tilt(u, 0.1 * k)
        value, outer = tilt(risks, 0.002 * k)
        gradient = (outer[:, None] * inner * slope).ravel() @ rows
        return value - fee * np.abs(a - held).sum(), gradient - fee * np.sign(a - held)

    problem = kn.Problem(
        prior={"model": kn.Finite(np.arange(models))},
        likelihood={"r": lambda model: kn.Finite(gross[model])},
        actions={"a": kn.Simplex(assets)},
        utility=utility,
    )
    return Work(
        problem,
        lambda k: {"ambiguity": kn.KL(xi=0.002 * k), "misspecification": kn.KL(xi=0.1 * k)},
        lambda k: spend(lambda a: both(a, k), held, 0.01, 1),
        lambda a, k: both(a, k)[0],
        0.02,
        budget=1,
    )


def _logarithm(x):
    return np.log(x), 1 / x


def log_wealth(*shape, seed=0):
    return _portfolio(lambda a, r: np.log(r @ a), _logarithm, shape, seed)


def power_utility(*shape, seed=0):
    def curve(x):
        reciprocal = 1 / x
        squared = reciprocal * reciprocal
        return (1 - squared) / 2, squared * reciprocal

    return _portfolio(lambda a, r: ((r @ a) ** -2 - 1) / -2, curve, shape, seed)


def loss_aversion(*shape, seed=0):
    def curve(x):
        steepness = np.where(x > 1, 1.0, 2.25)
        return steepness * (x - 1), steepness

    return _portfolio(lambda a, r: np.minimum(r @ a - 1, 2.25 * (r @ a - 1)), curve, shape, seed)


def trading_costs(*shape, seed=0):
    held = np.full(shape[2], 1 / shape[2])

    def utility(a, r):
        return np.log(r @ a) - 0.001 * np.abs(a - held).sum()

    return _portfolio(utility, _logarithm, shape, seed, fee=0.001)


def many_products(rows, products, seed=0):
    rng = np.random.default_rng(seed)
    usual, price = rng.uniform(20, 60, products), rng.uniform(2, 4, products)
    shocks = 0.2 * rng.normal(size=(rows, 1)) + 0.3 * rng.normal(size=(rows, products))
    demand, room = usual * np.exp(shocks), 0.8 * usual.sum()

    def both(a, xi):
        value, weights = tilt(np.minimum(a, demand) @ price - a.sum(), xi)
        return value, price * (weights @ (demand > a)) - 1

    full = optimize.LinearConstraint(np.ones(products), room, room)
    orders = box(products, 0.0, 200.0, constraints=full)
    problem = on_draws(orders, lambda a, d: price @ np.minimum(a, d) - a.sum(), d=demand)
    return under_kl(
        problem,
        15.0 * products,
        both,
        lambda f: spend(f, 0.8 * usual, 10.0, room),
        7.0 * products,
        budget=room,
    )


def media_budget(rows, channels, seed=0):
    rng = np.random.default_rng(seed)
    top = rng.uniform(1, 3, channels) * rng.lognormal(0, 0.3, (rows, channels))
    half = rng.uniform(0.05, 0.3, channels) * rng.lognormal(0, 0.3, (rows, channels))

    def both(a, xi):
        rate = top / (a + half)
        value, weights = tilt(rate @ a, xi)
        return value, weights @ (rate * half / (a + half))

    curves, even = np.stack([top, half], axis=1), np.full(channels, 1 / channels)
    problem = on_draws(kn.Simplex(channels), lambda a, p: np.sum(p[0] * a / (a + p[1])), p=curves)
    return under_kl(problem, 1.0, both, lambda f: spend(f, even, 1.0, 1), 1.0, budget=1)


def classifier(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    plain = rng.normal(size=(rows, features))
    x = plain @ (np.eye(features) + 0.3 * rng.normal(size=(features, features)))
    positive = rng.random(rows) < special.expit(x @ rng.normal(0, 0.2, features))
    signed = np.where(positive[:, None], x, -x)

    def both(a, xi):
        chance = special.expit(signed @ a)
        value, weights = tilt(np.log(chance), xi)
        return value, (weights * (1 - chance)) @ signed

    anywhere, start = (-np.inf, np.inf), np.zeros(features)
    problem = on_draws(
        box(features, *anywhere), lambda a, x: np.log(special.expit(x @ a)), x=signed
    )
    return under_kl(problem, 2.0, both, lambda f: climb(f, start), 0.3, bounds=anywhere)


def shortfall(rows, assets, seed=0):
    net = gross_returns(1, rows, assets, seed)[0] - 1

    def expert(k):
        """The adversary's linear program has only a row an asset. Its prices are the weights."""
        result = optimize.linprog(
            np.append(np.zeros(rows), 1),
            A_ub=sparse.hstack([sparse.csr_array(net.T), np.full((assets, 1), -1.0)]),
            b_ub=np.zeros(assets),
            A_eq=[np.append(np.ones(rows), 0)],
            b_eq=[1],
            bounds=[(0, 1 / (0.05 * k * rows))] * rows + [(None, None)],
        )
        return -result.ineqlin.marginals

    return Work(
        on_draws(kn.Simplex(assets), lambda a, r: r @ a, r=net),
        lambda k: {"misspecification": kn.CVaR(tail=0.05 * k)},
        expert,
        lambda a, k: np.sort(net @ a)[: round(0.05 * k * rows)].mean(),
        0.01,
        budget=1,
    )


def price_list(rows, products, seed=0):
    """Prices for substitutes, under posterior draws of a logit model. It is not concave."""
    rng = np.random.default_rng(seed)
    cost = rng.uniform(2, 6, products)
    appeal = 0.8 * cost + rng.normal(0, 0.5, products) + rng.normal(0, 0.4, (rows, products))
    sensitivity = rng.lognormal(np.log(0.8), 0.15, rows)

    def utility(a, draw):
        pull = np.exp(draw[1:] - draw[0] * a)
        return (a - cost) @ pull / (1 + pull.sum())

    def both(a, xi):
        pull = np.exp(appeal - np.outer(sensitivity, a))
        crowd = 1 + pull.sum(axis=1)
        profit = pull @ (a - cost) / crowd
        value, weights = tilt(profit, xi)
        weights /= crowd
        lost = weights * sensitivity
        direct, diverted = np.stack([weights + lost * profit, lost]) @ pull
        return value, direct - (a - cost) * diverted

    bounds = (0.0, 30.0)
    problem = on_draws(box(products, *bounds), utility, draw=np.column_stack([sensitivity, appeal]))
    return under_kl(
        problem,
        0.5,
        both,
        lambda f: climb(f, cost + 2, bounds=[bounds] * products),
        0.5,
        bounds=bounds,
    )


def staffing(rows, hours, seed=0):
    """Staff for overlapping eight-hour shifts, where a queue costs its square, under χ²."""
    rng = np.random.default_rng(seed)
    hour, starts = np.arange(hours), np.arange(0, hours, 2)
    cover = ((hour[:, None] - starts) % hours < 8).astype(float)
    wage = (1 + 0.4 * (hour % 24 < 6)) @ cover
    shocks = 0.1 * rng.normal(size=(rows, 1)) + 0.15 * rng.normal(size=(rows, hours))
    calls = (20 - 12 * np.cos(2 * np.pi * hour / 24)) * np.exp(shocks)
    spread, bounds = 2.0 * hours, (0.0, 100.0)

    def utility(a, calls):
        return -wage @ a - 0.5 * np.sum(np.maximum(calls - cover @ a, 0) ** 2)

    def both(a, k):
        xi, queue = 2 * spread * k, np.maximum(calls - cover @ a, 0)
        u = -0.5 * np.einsum("ij,ij->i", queue, queue)
        # The ratio is (level − u)₊/ξ with a mean of 1, which a sort solves exactly.
        level = ((np.sort(u).cumsum() + xi * rows) / np.arange(1, rows + 1)).min()
        ratio = np.maximum(level - u, 0) / xi
        value = np.mean(ratio * u + xi * (ratio - 1) ** 2 / 2) - wage @ a
        return value, (ratio @ queue / rows) @ cover - wage

    start = calls.mean(axis=0) @ cover / 32
    return Work(
        on_draws(box(len(starts), *bounds), utility, calls=calls),
        lambda k: {"misspecification": kn.ChiSquare(xi=2 * spread * k)},
        lambda k: climb(lambda a: both(a, k), start, spread, [bounds] * len(starts)),
        lambda a, k: both(a, k)[0],
        spread,
        bounds,
    )


def glide_path(rows, years, seed=0):
    """A saver's share in stocks for each year, with a loop over the years in the utility."""
    excess = np.random.default_rng(seed).lognormal(0.045, 0.17, (rows, years)) - 1.02
    by_year = np.ascontiguousarray(excess.T)

    def utility(a, r):
        wealth = 0.0
        for year in range(years):
            wealth = (wealth + 1 / years) * (1.02 + a[year] * r[year])
        return -1 / wealth

    def both(a, xi):
        growth, invested, wealth = 1.02 + a[:, None] * by_year, np.empty_like(by_year), 0.0
        for year in range(years):
            invested[year] = wealth + 1 / years
            wealth = invested[year] * growth[year]
        value, weights = tilt(-1 / wealth, xi)
        carried, slope = weights / wealth**2, np.empty(years)
        for year in reversed(range(years)):
            slope[year] = (carried * invested[year]) @ by_year[year]
            carried *= growth[year]
        return value, slope

    bounds, start = (0.0, 1.0), np.full(years, 0.5)
    problem = on_draws(box(years, *bounds), utility, r=excess)
    return under_kl(
        problem, 0.5, both, lambda f: climb(f, start, 0.2, [bounds] * years), 0.2, bounds=bounds
    )
