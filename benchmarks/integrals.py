"""Scenarios that are generated: by quadrature, by the billion, and by a slow simulator."""

import functools

import numpy as np
from scipy import optimize, special, stats

import knightian as kn
from benchmarks.measure import Row, fresh, once, timed, versus
from benchmarks.peers import tilt


def doubts(xi1, xi2):
    return {"ambiguity": kn.KL(xi=xi1), "misspecification": kn.KL(xi=xi2)}


def nested_sampling(outer, inner):
    rng = np.random.default_rng(0)
    theta = rng.normal(size=outer)
    blocks = np.array_split(theta, max(1, outer // 50))
    risk = [block + tilt(2 * rng.normal(size=(len(block), inner)), 0.5)[0] for block in blocks]
    return float(tilt(np.concatenate(risk), 2)[0])


def nested(small):
    def evaluate():
        problem = kn.Problem(
            prior={"theta": stats.norm()},
            likelihood={"x": lambda theta: stats.norm(theta, 2)},
            utility=lambda x: x,
        )
        return kn.evaluate(problem, {}, **doubts(2, 0.5)).value

    ours = timed(evaluate, warm=True)
    theirs = timed(lambda: nested_sampling(100 if small else 1000, 10_000))
    against = f"nested sampling, {abs(theirs.value / -4.25 - 1):.0%} off"
    row = Row("two normal layers to 1e-6", against, ours.seconds, theirs.seconds, at_least=10)
    yield row.checked(ours.value, -4.25, 1e-6)
    yield from normal_assets(small)


def sampled_portfolio(mean, doubt, risk, outer, inner):
    """The value of the best holdings on fixed draws of both layers, with exact gradients."""
    rng, size = np.random.default_rng(0), len(mean)
    theta = rng.multivariate_normal(mean, doubt, outer)
    noise = rng.multivariate_normal(np.zeros(size), risk, inner)

    def loss(a):
        # The noise is the same under every θ, so the two layers part.
        parts = [
            (special.softmax(-x @ a / xi) @ x, x, xi) for x, xi in ((theta, 0.2), (noise, 0.5))
        ]
        value = sum(-xi * (special.logsumexp(-x @ a / xi) - np.log(len(x))) for _, x, xi in parts)
        return 0.05 * a @ a - value, 0.1 * a - sum(slope for slope, _, _ in parts)

    return -optimize.minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B").fun


def normal_assets(small):
    rng, size = np.random.default_rng(0), 20
    loadings, mean = rng.normal(size=(size, size)) / size**0.5, rng.uniform(0.02, 0.1, size)
    risk = 0.02 * (loadings @ loadings.T + np.eye(size))
    doubt = 0.1 * risk + 0.002 * np.eye(size)
    truth = mean @ np.linalg.solve(0.1 * np.eye(size) + risk / 0.5 + doubt / 0.2, mean) / 2

    def solve():
        problem = kn.Problem(
            prior={"m": stats.multivariate_normal(mean, doubt)},
            likelihood={"w": lambda m: stats.multivariate_normal(m, risk)},
            actions={"a": kn.Interval(np.full(size, -10), 10)},
            utility=lambda a, w: a @ w - 0.05 * a @ a,
        )
        return kn.solve(problem, **doubts(0.2, 0.5)).value

    ours, draws = timed(solve, warm=True), 10_000 if small else 1_000_000
    theirs = timed(lambda: sampled_portfolio(mean, doubt, risk, draws, draws))
    against = f"fixed draws and L-BFGS, {abs(theirs.value / truth - 1):.1%} off"
    row = Row(
        "20 normal assets under both doubts", against, ours.seconds, theirs.seconds, at_least=1
    )
    yield row.checked(ours.value, truth, 1e-3)


def product_model(models):
    """The time for `models` × 10,000 scenarios, and the value less its closed form."""
    growth, shock = np.linspace(0.5, 2, models), np.linspace(0.2, 3, 10_000)
    problem = kn.Problem(
        prior={"growth": kn.Finite(growth)},
        likelihood={"shock": kn.Finite(shock)},
        utility=lambda growth, shock: np.log(growth * shock),
    )
    truth = tilt(np.log(growth), 1)[0] + tilt(np.log(shock), 2)[0]
    return once(lambda: float(kn.evaluate(problem, {}, **doubts(1, 2)).value - truth))


def generated(small):
    models = 10 if small else 1000
    large, base = fresh(product_model, 100 * models), fresh(product_model, models)
    work, against = f"evaluating {1e6 * models:.0e} scenarios", f"{1e4 * models:.0e}"
    row = Row(f"{work}, memory", against, large.megabytes, base.megabytes, at_most=1.5, unit="MB")
    yield row.checked(large.value, 0)
    row = Row(f"{work}, time", against, large.seconds, base.seconds, cost=True)
    yield row.checked(base.value, 0)


def mean_wait(load, rng):
    """A queue of 3,000 customers in plain Python: about a millisecond."""
    wait = total = 0.0
    for step in rng.exponential(load, 3000) - rng.exponential(1, 3000):
        wait = max(wait + step, 0.0)
        total += wait
    return total / 3000


def dask(small):
    from distributed import Client, LocalCluster

    problem = kn.Problem(
        prior={"load": kn.Finite(np.linspace(0.3, 0.7, 64))},
        likelihood={"wait": mean_wait},
        utility=lambda wait: -wait,
    )

    def evaluate(client):
        draws = 1024 if small else 16_384
        return kn.evaluate(
            problem, {}, **doubts(1, 1), tolerance=1e-6, max_draws=draws, client=client
        ).value

    def on(workers):
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with (
            LocalCluster(n_workers=workers, processes=True, **options) as cluster,
            Client(cluster) as client,
        ):
            return timed(functools.partial(evaluate, client), warm=True)

    two, work = on(2), "a slow simulator on Dask, 2 workers"
    yield versus(work, "1 worker", two, on(1), at_least=1.8)
    yield versus(work, "no client", two, timed(lambda: evaluate(None)))
