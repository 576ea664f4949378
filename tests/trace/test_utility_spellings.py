"""Everyday ways to write a utility give what plain calls give, run batched, and are proved concave
if they are, and only then."""

import functools
import inspect
import math
import statistics
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats
from scipy.stats import norm

import knightian as kn

RNG = np.random.default_rng(0)
COUNT = 120
DATA = {
    "d": RNG.uniform(1, 3, COUNT),
    "r": RNG.normal(0.05, 0.2, COUNT),
    "k": RNG.integers(0, 3, COUNT),
    "v": RNG.uniform(0.5, 2, (COUNT, 3)),
    "cap": np.where(RNG.random(COUNT) < 0.3, np.inf, 1.5),
    "zeros": RNG.choice([0.0, 0.3, 1.0], COUNT),
    "region": RNG.choice(["north", "south"], COUNT),
}
ACTIONS = {"a": kn.Interval(0, 4), "q": kn.Interval(np.zeros(3), np.full(3, 2.0))}
BASE, MATRIX = np.array([1.0, 2.0, 3.0]), np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 1]])
SERIES = pd.Series(BASE, ["x", "y", "z"])
FRAME = pd.DataFrame({"price": BASE + 1, "cost": BASE / 4}, SERIES.index)
SETTINGS = {"costs": {"unit": BASE / 4}, "price": 3.0, "curve": math.sqrt}
SPACE, FROZEN = SimpleNamespace(prices=BASE, curve=math.log1p), stats.norm(2, 1)


@dataclass
class Firm:
    prices: np.ndarray
    aversion: float = 0.5

    @property
    def scale(self):
        return math.sqrt(self.aversion)

    def felicity(self, x):
        return -math.exp(-self.scale * x)

    def __call__(self, a, d, k):
        return self.felicity(self.prices[k] * min(a, d) - a / 2)


class Outcome(NamedTuple):
    sold: float
    bought: float

    def profit(self):
        return 3 * math.log1p(self.sold) - self.bought


FIRM = Firm(BASE)


@functools.lru_cache
def cached(x):
    return math.log(1 + x)


def crra(gamma):
    return lambda c: math.pow(c, 1 - gamma) / (1 - gamma)


def copied(a, v):
    x = BASE.copy()
    x[0] = a
    return np.log(1 + x @ v) - a / 9


def computed(a, v):
    x = np.linspace(1, 2, 3) * 2
    x[1] += a
    return np.sqrt(x @ v) - a / 9


def filled(q, v):
    out = np.zeros(3, dtype=float)
    for i in range(3):
        out[i] = min(q[i], v[i])
    return 2 * out.sum() - q.sum()


def masked(q, v):
    x = q - v
    return q.sum() - 2 * x[x > 0].sum()


def overwritten(q, v):
    x = v - q
    x[x < 0] *= 3
    return x.sum() + 2 * q.sum()


def guarded(a, d):
    if a < 0:
        raise ValueError(f"negative order {a:.2f}")
    assert d > 0, f"bad demand {d}"
    return 2 * min(a, d) - a


def ruined(a, r):
    wealth = 1 + a * r
    if wealth <= 0:
        return -np.inf
    return math.log(wealth)


def matched(a, d, region):
    match region:
        case "north":
            return 3 * min(a, d) - a
        case _:
            return math.sqrt(a) - a


def tangent(a, r):
    c = 1 + a * r
    return math.log(c) if c > 0.7 else math.log(0.7) + (c - 0.7) / 0.7


def huber(a, d):
    q = min(abs(a - d), 0.3)
    return -(q * q / 2 + 0.3 * (abs(a - d) - q))


def huber_of_data(q, v, d):
    e = np.abs(q - v)
    inner = np.minimum(e, d / 5)
    return -np.sum(inner**2 / 2 + d / 5 * (e - inner))


def averse(a, r, d):
    gain = a * r + d - 2
    return gain if gain > 0 else 2.5 * gain


def caught(a, r):
    try:
        return math.log(1 + a * r)
    except ValueError:
        return -math.inf


def never_caught(a, d):
    try:
        return a / (a + d) - a / 9
    except ZeroDivisionError:
        return 0.0


def rescued(a, d):
    try:
        return math.sqrt(a - d) - a / 2
    except ValueError:
        return 0.1


def prospect(a, d):
    gain = 0.3 * a + 1.1 - d / 1.7
    return (gain**0.88 if gain >= 0 else -2.25 * (-gain) ** 0.88) - a / 2


def guarded_power(a, r):
    wealth = 1 + a * r
    return -np.inf if wealth <= 1e-9 else wealth**-2 / -2


def any_ruin(q, v):
    left = v + 1 - q
    if np.any(left <= 0):
        return -np.inf
    return q.sum() - np.sum(1 / left)


def taxed(a, d):
    income, tax = a * d, 0
    for low, high, rate in [(0, 1, 0.1), (1, 2, 0.3), (2, np.inf, 0.5)]:
        if income > low:
            tax += rate * (min(income, high) - low)
    return math.log(1 + income - tax) - a * a / 9


def parabola_below(a, r):
    step = (1 + a * r - 0.7) / 0.7
    return math.log(1 + a * r) if step >= 0 else math.log(0.7) + step - step**2 / 2


CONCAVE = {
    "sales from a capped output": lambda a, d: 3 * (min(a, 2) - max(min(a, 2) - d, 0)) - a,
    "a cap and sales by if": lambda a, d: np.where((t := a if a < 2 else 2) < d, t, d) - a / 3,
    "Huber with a factor in front": lambda q, v, d: (
        -0.5 * (e := d - v @ q) * e if abs(d - v @ q) <= 1 else 0.5 - abs(d - v @ q)
    ),
    "a power of a power": lambda a, d: -1 / (a + d) ** 2 - a / 20,
    "the logarithm of a power": lambda a, d: np.log(2 * (a + d) ** 3) - a,
    "a power of -1": lambda a, d: 3 * a * (a + d) ** -1.0 - a / 2,
    "math.hypot of a vector": lambda q, v: -math.hypot(*q - v),
    "the first of a sort": lambda q, d: 4 * min(np.sort(q)[0], d) - q.sum(),
    "a squared shortfall": lambda q, v: -(np.maximum(v - MATRIX @ q, 0) ** 2).sum() - q.sum(),
    "brackets": lambda a, d: a * d - np.clip(a * d - BASE, 0, [1, 1, np.inf]) @ BASE / 3 - a * a,
    "complements": lambda q, v: (v @ (q + 0.1) ** -2.0) ** -0.5 - q @ q / 9,
    "divergence": lambda q, v: -np.sum((q + 0.1) * np.log((q + 0.1) / v)),
    "excess over no cap": lambda a, cap: a - a * a / 9 - 3 * (a - cap if a > cap else 0),
    "math": lambda a, d: math.log(1 + a, 2) - math.exp(a - d) - math.hypot(a, d),
    "float": lambda a, d: float(2 * min(a, d)) - np.float64(a),
    "special": lambda a, d: special.log_expit(a - d) - special.xlogy(a + 1, a + 1),
    "norm": lambda a, d: norm.logcdf(a, d) + stats.norm(d, 2).logpdf(a) + FROZEN.logsf(a),
    "Normal": lambda a, d: stats.Normal(mu=d, sigma=2).logpdf(a),
    "select": lambda a, d: np.select([a < d, a >= d], [2 * a, 2 * d]) - a,
    "piecewise": lambda a, d: np.piecewise(a - d, [a < d], [lambda x: x, lambda x: -2 * x]),
    "interp": lambda a, d: d * np.interp(a, [0, 1, 4], [0, 2, 3]) - a,
    "clip": lambda a, d: 2 * np.clip(a, 0, d) - a,
    "vectorize": lambda q, v: np.vectorize(lambda x: x if x < 0 else -x / 2)(q - v).sum(),
    "builtins": lambda q, v: 2 * sum(map(min, q, v)) - sum(abs(q)) - max(q),
    "statistics": lambda q, v: statistics.mean([math.log1p(x) for x in q * v]) - q.sum() / 9,
    "series": lambda q, v: (SERIES * np.minimum(q, v)).sum() - FRAME["cost"] @ q,
    "frame": lambda a, d, k: FRAME["price"].values[k] * min(a, d) - FRAME.loc["z", "cost"] * a,
    "table": lambda a, d, k: MATRIX[k, 2 - k] * min(a, d) - [0.1, 0.2, 0.3][k] * a,
    "label": lambda a, d, region: {"north": 2, "south": 3}[region] * min(a, d) - a,
    "settings": lambda a, k: SETTINGS["curve"](a) - SETTINGS["costs"]["unit"][k] * a,
    "namespace": lambda a, d: SPACE.curve(a * d) - SPACE.prices[0] * a,
    "method": lambda a, d: FIRM.felicity(min(a, d) - a / 2),
    "callable object": FIRM,
    "record": lambda a, d: Outcome(min(a, d), a).profit(),
    "cache": lambda a, d: d * cached(a) - a,
    "factory": lambda a, d: crra(3)(1 + a * d) - a / 9,
    "partial": functools.partial(lambda a, d, price: price * min(a, d) - a, price=2),
    "solve": lambda q, v: q @ v - q @ np.linalg.solve(MATRIX, q),
    "convolve": lambda q, v: np.log1p(np.convolve(q, [1, 0.5])[:3] * v).sum() - q.sum(),
    "running peak": lambda q, v: 2 * q.sum() - np.maximum.accumulate(q * v).sum(),
    "like": lambda q, v: np.minimum(q, np.full_like(q, v[0])).sum(dtype=float) - q @ q,
    "masked table": lambda q, v: BASE[v > 1] @ q[v > 1] - q @ q,
    "any": lambda a, v: (2 if any(x > 1.5 for x in v) else 1) * math.sqrt(a) - a,
    "saturation": lambda a, d: a * d / (1 + a * d) - a / 9,
    "saturation with zeros": lambda a, zeros: a / (1 + zeros * a) - a * a / 4,
    "powers of zero": lambda a, zeros: -(zeros ** (a + 1)) - a / 20,
    "no cap": lambda a, cap: 2 * (a if a < cap else cap) - a * a / 2,
    "satiation": lambda a, d: min(a, d) - min(a, d) ** 2 / (2 * d) - a / 9,
    "settled demand": lambda a, d: a * max(5 * d - d * a, 0),
    "sure sign": lambda a, d: -np.sign(a - d) * (a - d),
} | {
    f.__name__: f
    for f in (
        *(copied, computed, filled, masked, overwritten, guarded, ruined, matched),
        *(tangent, huber, huber_of_data, averse, caught, never_caught),
        *(guarded_power, any_ruin, taxed, parabola_below),
    )
}
NOT_CONCAVE = {
    "rounding": lambda a, d: round(a) * d - int(a) - divmod(a, 2)[1],
    "sorted": lambda q, v: sorted(q * v)[1] - q @ q,
    "percentile": lambda q, v: np.percentile(q * v, 40) - q @ q,
    "rescued": rescued,
    "prospect": prospect,
    "sign of nothing": lambda a, zeros: -np.sign((a - 1) * zeros) * (a - 1) * np.sin(a),
    "increasing returns": lambda q, v: (v @ (q + 0.1) ** -2.0) ** -1.0 - q.sum() / 9,
    "guard in some scenarios": lambda a, k: -((a - 2) ** 3) + (-np.inf if k and a < 1 else 0),
    "falling brackets": lambda a, d: a * d - np.clip(a * d - BASE, 0, 1) @ BASE[::-1] / 3 - a * a,
    "count": lambda q, v: len(q[q > v]) - q @ q,
    "demand that ends": lambda a, d: a * max(d - a, 0),
    "too flat a tangent": lambda a, d: math.log(a) if a > d else math.log(d) + (a - d) / (2 * d),
    "weights of both signs": lambda a, r: r * math.sqrt(a),
    "cube": lambda a, d: -((a - d) ** 3) - a * a,
    "fee": lambda a, d: 2 * min(a, d) - a - (1e-9 if a > d else 0),
    "small shift": lambda a, d: -a * a + (a > d) * (math.exp(1e-14 * d) - math.exp(2e-14 * d)),
    "floor under ruin": lambda a, d: max(np.log(a - d) if a > d else -np.inf, -1) - a / 2,
}


def plain_mean(utility, names, decision):
    rows = [{k: DATA[k][i].copy() for k in names if k in DATA} for i in range(COUNT)]
    return np.mean([utility(**row, **decision) for row in rows])


@pytest.mark.parametrize("name", CONCAVE | NOT_CONCAVE)
def test_a_spelling(name):
    utility = (CONCAVE | NOT_CONCAVE)[name]
    names = [p.name for p in inspect.signature(utility).parameters.values()]
    problem = kn.Problem(
        prior=kn.Draws({k: DATA[k] for k in names if k in DATA}),
        actions={k: ACTIONS[k] for k in names if k in ACTIONS},
        utility=utility,
    )
    solution = kn.solve(problem)
    (action,) = problem.actions
    assert "loop" not in solution.method
    assert solution.value == approx(plain_mean(utility, names, solution.decide()), 1e-9, 1e-12)
    if name in NOT_CONCAVE:
        assert solution.gap is None
        return
    assert solution.gap is not None
    for point in np.random.default_rng(1).uniform(0, 1, (8, 3)):
        other = {action: 4 * point[0] if action == "a" else 2 * point}
        assert plain_mean(utility, names, other) <= solution.value + solution.gap + 1e-12
