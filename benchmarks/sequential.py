"""10,000 states, 10 actions and 20 outcomes, with no last period: a store, whose formulas have a
post-decision state, and random tables, which have no structure at all."""

import functools

import numpy as np
from scipy import stats

import knightian as kn
from benchmarks.measure import Row, timed, versus

ACTIONS, OUTCOMES, DISCOUNT, ACCURACY = 10, 20, 0.95, 1e-6
XI, RADIUS = 20.0, 0.1
# The sweeps of one policy between improvements, of which a peer gets the best.
SWEEPS = (5, 10, 20, 40)


class Store:
    """Each function serves one scenario and whole arrays alike."""

    def __init__(self, states):
        self.top, self.lot = states - 1, max(states // 40, 1)
        self.demands = (np.arange(OUTCOMES) * (states / 97)).astype(int)
        self.chances = stats.betabinom(OUTCOMES - 1, 3, 4).pmf(np.arange(OUTCOMES))

    def profit(self, stock, order, demand):
        sold = np.minimum(stock + self.lot * order, demand)
        return (5 * sold - 0.2 * stock) / self.lot - 2 * order - 4 * (order > 0)

    def following(self, stock, order, demand):
        return np.clip(stock + self.lot * order - demand, 0, self.top)

    def arrays(self):
        stock, order = np.arange(self.top + 1)[:, None, None], np.arange(ACTIONS)[:, None]
        return self.profit(stock, order, self.demands), self.following(stock, order, self.demands)


class Tables(Store):
    def __init__(self, states):
        super().__init__(states)
        rng, self.demands = np.random.default_rng(0), np.arange(OUTCOMES)
        rewards = self.rewards = 10 * rng.normal(size=(states, ACTIONS))
        successors = self.successors = rng.integers(states, size=(states, ACTIONS, OUTCOMES))
        self.profit = lambda stock, order, demand: rewards[stock, order] + 0.5 * demand
        self.following = lambda stock, order, demand: successors[stock, order, demand]

    def arrays(self):
        return self.rewards[..., None] + 0.5 * self.demands, self.successors


def with_knightian(store, doubt):
    problem = kn.Sequential(
        state={"stock": kn.Interval(0, store.top, integer=True)},
        likelihood={"demand": kn.Finite(store.demands, store.chances)},
        actions={"order": kn.Interval(0, ACTIONS - 1, integer=True)},
        utility=store.profit,
        transition=store.following,
        discount=DISCOUNT,
        start={"stock": 0},
    )
    solution = kn.solve(problem, misspecification=doubt, tolerance=ACCURACY / 100)
    assert solution.error <= ACCURACY
    return solution.value


def with_quantecon(store, sweeps):
    from quantecon.markov import DiscreteDP
    from scipy import sparse

    u, following = store.arrays()
    states, pairs = store.top + 1, (store.top + 1) * ACTIONS
    starts = np.arange(pairs + 1) * OUTCOMES
    moves = sparse.csr_matrix(
        (np.tile(store.chances, pairs), following.ravel(), starts), (pairs, states)
    )
    indices = np.arange(states).repeat(ACTIONS), np.tile(np.arange(ACTIONS), states)
    problem = DiscreteDP((u @ store.chances).ravel(), moves, DISCOUNT, *indices)
    return problem.solve("modified_policy_iteration", epsilon=2 * ACCURACY, k=sweeps).v[0]


def entropic(x, p):
    least = x.min(-1, keepdims=True)
    return least[..., 0] - XI * np.log(np.exp((least - x) / XI) @ p)


def trimmed(x, p):
    """The best share of the mass moves to the worst outcome."""
    order = x.argsort(-1)
    x, p = np.take_along_axis(x, order, -1), p[order]
    kept = np.clip(1 - RADIUS - (p.cumsum(-1) - p), 0, p)
    return np.einsum("...x,...x->...", kept, x) + RADIUS * x[..., 0]


def with_numpy(store, worst, sweeps):
    """Modified policy iteration, which stops on MacQueen's bounds."""
    u, following = store.arrays()
    values, rows, factor = np.zeros(len(u)), np.arange(len(u)), DISCOUNT / (1 - DISCOUNT)
    while True:
        worth = worst(u + (DISCOUNT * values)[following], store.chances)
        best = worth.argmax(-1)
        change, values = worth[rows, best] - values, worth[rows, best]
        if factor * np.ptp(change) < 2 * ACCURACY:
            return values[0] + factor * (change.min() + change.max()) / 2
        own, reached = u[rows, best], following[rows, best]
        for _ in range(sweeps):
            values = worst(own + (DISCOUNT * values)[reached], store.chances)


def fastest(peer, small):
    runs = [timed(functools.partial(peer, k), warm=True) for k in SWEEPS[: 1 if small else None]]
    return min(runs, key=lambda run: run.seconds)


def run(small):
    for kind in (Store, Tables):
        yield from rows(kind(400 if small else 10_000), small)


def rows(store, small):
    cases = {
        "no doubt": (None, "QuantEcon", functools.partial(with_quantecon, store)),
        "KL": (kn.KL(xi=XI), "NumPy", functools.partial(with_numpy, store, entropic)),
        "total variation": (
            kn.TotalVariation(radius=RADIUS),
            "NumPy",
            functools.partial(with_numpy, store, trimmed),
        ),
    }
    for name, (doubt, library, peer) in cases.items():
        size = f"{store.top + 1:,} states × {ACTIONS} × {OUTCOMES}"
        work = f"{type(store).__name__.lower()}, {size}, {name}"
        against = f"modified policy iteration in {library}"
        ours = timed(functools.partial(with_knightian, store, doubt), warm=True)
        try:
            yield versus(work, against, ours, fastest(peer, small), 2 * ACCURACY, at_least=2)
        except ModuleNotFoundError as error:
            yield Row(work, against, note=f"missing: {error.name} is not installed")
