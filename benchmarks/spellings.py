"""One function in each of its usual spellings, against its fastest spelling."""

import math

import numpy as np
from scipy import special, stats

import knightian as kn
from benchmarks import decisions
from benchmarks.measure import Row, apart, once, timed, versus

ROWS, SMALL_ROWS, WIDTH = 200_000, 200, 8
# The row is the worst of 24 short times, so a median of three would mostly measure the machine.
REPEATS = 15
PRICES = np.linspace(2, 4, WIDTH)


def _branches(a, x):
    if x >= a:
        return 2 * a
    return 3 * x - a


def _filled(a, x):
    sold = np.zeros(WIDTH)
    for i in range(WIDTH):
        sold[i] = min(a[i], x[i])
    return PRICES @ sold - a.sum()


def _demand(rng, *shape):
    return rng.gamma(5, 20, shape)


def _returns(rng, rows):
    return decisions.gross_returns(1, rows, WIDTH, rng)[0]


def _features(rng, rows):
    return rng.normal(0.2, 1, (rows, WIDTH))


WEIGHTS = decisions.box(WIDTH, -2.0, 2.0)
# Each one's action, its draws, a ξ near the utility's spread, and its spellings.
FUNCTIONS = {
    "newsvendor": (
        kn.Interval(0, 500),
        _demand,
        100,
        {
            "np.minimum": lambda a, x: 3 * np.minimum(a, x) - a,
            "min": lambda a, x: 3 * min(a, x) - a,
            "np.where": lambda a, x: 3 * np.where(x < a, x, a) - a,
            "np.clip": lambda a, x: 3 * np.clip(x, 0, a) - a,
            "np.select": lambda a, x: np.select([x < a], [3 * x - a], 2 * a),
            "if": _branches,
            "a truth value": lambda a, x: 2 * a - 3 * (a - x) * (a > x),
            "abs": lambda a, x: 1.5 * (a + x - abs(a - x)) - a,
        },
    ),
    "products": (
        decisions.box(WIDTH, 0.0, 500.0),
        lambda rng, rows: _demand(rng, rows // 10, WIDTH),
        500,
        {
            "@": lambda a, x: PRICES @ np.minimum(a, x) - a.sum(),
            "np.where": lambda a, x: np.sum(PRICES * np.where(x < a, x, a) - a),
            "np.einsum": lambda a, x: np.einsum("i,i", PRICES, np.minimum(a, x)) - a.sum(),
            "a generator": lambda a, x: sum(
                PRICES[i] * min(a[i], x[i]) - a[i] for i in range(WIDTH)
            ),
            "out[i] =": _filled,
        },
    ),
    "power": (
        kn.Simplex(WIDTH),
        _returns,
        0.1,
        {
            "** -2": lambda a, x: -((x @ a) ** -2),
            "1 / ** 2": lambda a, x: -1 / np.dot(x, a) ** 2,
            "exp of log": lambda a, x: -np.exp(-2 * np.log(x @ a)),
            "np.power": lambda a, x: -np.power((x * a).sum(), -2.0),
            "math.pow": lambda a, x: -math.pow(float(x @ a), -2),
        },
    ),
    "logistic": (
        WEIGHTS,
        _features,
        2,
        {
            "log of expit": lambda a, x: np.log(special.expit(x @ a)),
            "log_expit": lambda a, x: special.log_expit(x @ a),
            "np.logaddexp": lambda a, x: -np.logaddexp(0, -x @ a),
            "np.log1p": lambda a, x: -np.log1p(np.exp(-(x @ a))),
            "math": lambda a, x: -math.log(1 + math.exp(-(x @ a))),
            "scipy.stats": lambda a, x: stats.logistic.logcdf(x @ a),
        },
    ),
}


def measure(name, spelling, small):
    action, draw, xi, spellings = FUNCTIONS[name]
    draws = draw(np.random.default_rng(0), SMALL_ROWS if small else ROWS)

    def solve():
        problem = decisions.on_draws(action, spellings[spelling], x=draws)
        return kn.solve(problem, misspecification=kn.KL(xi=xi)).value

    return once(solve) if small else timed(solve, warm=True, repeats=REPEATS)


def run(small, names=FUNCTIONS):
    for name in names:
        *_, xi, spellings = FUNCTIONS[name]
        runs = {}
        for spelling in spellings:
            try:
                runs[spelling] = apart(measure, name, spelling, small)
            except RuntimeError as error:
                yield Row.failure(f"{name} with `{spelling}`", error)
        fastest = min(runs, key=lambda spelling: runs[spelling].seconds, default=None)
        for spelling, one in runs.items():
            work, against = f"{name} with `{spelling}`", f"`{fastest}`"
            yield versus(work, against, one, runs[fastest], 1e-6 * xi, at_most=1.5)
