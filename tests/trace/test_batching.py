"""Common ways of writing a function run on many scenarios at once, and mean what a loop means."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import interpolate, special, stats

import knightian as kn

RNG = np.random.default_rng(0)
X, V = RNG.normal(size=300), RNG.normal(size=(300, 4))
TABLE, PRICES = np.array([1.0, 2.0, 5.0]), {True: 3.0, False: -1.0}
SERIES = pd.Series([1.0, 2, 3, 4], list("abcd"))
FRAME = pd.DataFrame({"price": SERIES, "cost": SERIES / 3})
SPLINE, POLYNOMIAL = interpolate.CubicSpline([-5, 0, 5], [1, 2, 0]), np.poly1d([1, 2, 3])
BANDS = [(-1, 0.0), (0, 0.2), (1, 0.4)]


def by_label(v):
    sales = SERIES * v
    return sales["b"] - sales.sum()


def taxed(x):
    for edge, rate in reversed(BANDS):
        if x > edge:
            return rate * (x - edge)
    return 0


def assigned(v):
    frame = FRAME.copy()
    frame["sold"] = np.abs(v)
    return (frame["sold"] * frame["price"]).sum()


def best_marked(v):
    marks = np.zeros(4)
    marks[np.argmax(v)] = 1
    return marks @ SERIES.to_numpy()


UTILITIES = {
    "if": lambda x: x * x if x > 0 else -x,
    "min and max": lambda x: max(min(x, 1), -0.5),
    "a count of truths": lambda x: (x > 0) + (x > -1),
    "int": lambda x: int(x > 0.2) + int(3 * x) + math.trunc(x) + round(x, 1),
    "a table": lambda x: TABLE[np.digitize(x, [0, 1])],
    "a list": lambda x: [3, 1, 4][int(np.clip(x + 1, 0, 2))],
    "a dict": lambda x: PRICES[bool(x > 0)],
    "an array": lambda x: np.array([1, x, x * x]) @ TABLE,
    "not": lambda x: 1.0 if not x > 0 else x,
    "inverted": lambda v: np.where(~(v > 0), 1.0, v).sum() + ~(v[0] > 0),
    "chained": lambda x: x if -1 < x < 1 or x > 2 else 0,
    "remainders": lambda x: x // 0.3 + x % 0.7 + math.ceil(x),
    "large whole numbers": lambda x: (int(x) + 10) ** 20,
    "special": lambda x: special.gamma(abs(x) + 1) + special.i0(x) + math.erf(x),
    "families": lambda x: stats.t.cdf(x, 3) + stats.poisson(abs(x)).pmf(2) + stats.expon.sf(x),
    "keywords": lambda x: stats.norm.pdf(x=x, loc=1, scale=2) + stats.beta.mean(abs(x), 2),
    "spline": lambda x: float(SPLINE(x)) + POLYNOMIAL(x),
    "heaviside": lambda x: np.heaviside(x, 0.5) + np.isclose(x, 0, atol=0.1),
    "interp with ends": lambda x: np.interp(x, [0, 1], [1, 3], left=0),
    "a safe quotient": lambda v: np.divide(1, v, out=np.zeros_like(v), where=v > 0).sum(),
    "nan_to_num": lambda v: np.nan_to_num(v, nan=1.0).sum(),
    "quantiles": lambda v: np.quantile(v, [0.1, 0.5]).sum() + np.median(v) + np.sort(v)[-2],
    "the best by a key": lambda v: max(range(4), key=lambda i: v[i]),
    "a masked mean": lambda v: v[v < v.max()].mean() + np.sum(v[v > 0] ** 2),
    "a sum where": lambda v: np.sum(v, where=v > 0),
    "a drawdown": lambda v: (np.maximum.accumulate(np.cumprod(1 + v / 9)) - v).max(),
    "joined": lambda v: np.r_[1, v] @ np.append(v, 2) + np.diff(v, prepend=0).sum(),
    "a trapezoid": lambda v: np.trapezoid(v * v, dx=0.5),
    "a frame": lambda v: FRAME["price"].dot(v) + (FRAME.T @ v).sum() + v @ FRAME["cost"],
    "a series": lambda v: pd.Series(v, SERIES.index).mul(SERIES).sum(),
    "a dict of arrays": lambda v: sum(dict(zip("abcd", v, strict=True))[k] for k in "ac"),
} | {f.__name__: f for f in (by_label, taxed, assigned, best_marked)}


def batched(solution):
    assert "loop" not in solution.method
    assert "was traced" in solution.method
    return solution.value


@pytest.mark.parametrize("name", UTILITIES)
def test_a_utility_is_batched(name):
    utility = UTILITIES[name]
    (variable,) = utility.__code__.co_varnames[:1]
    points = X if variable == "x" else V
    plain = points.tolist() if variable == "x" else points
    problem = kn.Problem(prior={variable: kn.Finite(points)}, utility=utility)
    expected = np.mean([float(utility(x)) for x in plain])
    assert batched(kn.evaluate(problem)) == approx(expected, rel=1e-12)


def test_jax_numpy_is_batched_in_double_precision():
    jnp = pytest.importorskip("jax.numpy")
    problem = kn.Problem(
        prior={"v": kn.Finite(V)}, utility=lambda v: jnp.sum(jnp.where(v > 0, jnp.exp(v), v))
    )
    assert batched(kn.evaluate(problem)) == approx(np.where(V > 0, np.exp(V), V).sum(1).mean())


def test_a_prize_is_traced_with_its_utility():
    problem = kn.Problem(
        prior={"x": kn.Finite(np.exp(X))},
        actions={"a": kn.Interval(0, 3)},
        prize=lambda a, x: {"sales": 2 * min(a, x), "cost": float(a)},
        utility=lambda prize: math.log(5 + prize["sales"] - prize["cost"]),
    )
    solution = kn.solve(problem)
    a = solution.decide()["a"]
    assert batched(solution) == approx(np.log(5 + 2 * np.minimum(a, np.exp(X)) - a).mean())
    assert solution.gap is not None


def test_a_rule_is_traced():
    def rule(params, x):
        low, slope = params
        return {"a": math.exp(low) if x < 0 else slope * x}

    problem = kn.Problem(
        prior={"x": kn.Finite(X)},
        observed=["x"],
        actions={"a": kn.Interval(0, 10)},
        utility=lambda a, x: -((a - (2 * x if x >= 0 else 3)) ** 2),
        rule=kn.Rule(rule, [0.0, 1.0]),
    )
    assert batched(kn.solve(problem)) == approx(0, abs=1e-6)


# Each has the mean exp(x/4).
LAWS = {
    "classic": lambda x: stats.norm(math.exp(x / 4), 1),
    "newer": lambda x: stats.Normal(mu=np.exp(x / 4), sigma=max(x, 1)),
    "counts": lambda x: stats.poisson(mu=math.exp(x / 4)),
    "two families": lambda x: (stats.expon if x > 0 else stats.gamma)(
        *[1] * (not x > 0), scale=np.exp(x / 4)
    ),
    "points": lambda x: kn.Finite([0, 4 * math.exp(x / 4)], [0.75, 0.25]),
    "a number": lambda x: math.exp(x / 4),
}
SIMULATORS = {
    "normal": lambda x, rng: math.exp(x / 4) + rng.normal(0, 0.2, size=3).mean(),
    "branch": lambda x, rng: np.exp(x / 4) + (0.1 if rng.random() < 0.5 else -0.1),
    "choice": lambda x, rng: np.exp(x / 4) + rng.choice([-0.3, 0.1], p=[0.25, 0.75]),
    "joint": lambda x, rng: rng.multivariate_normal([np.exp(x / 4), 0], np.eye(2) / 99).sum(),
    "rvs": lambda x, rng: stats.norm.rvs(np.exp(x / 4), 0.1, random_state=rng),
}


@pytest.mark.parametrize("name", LAWS | SIMULATORS)
def test_a_likelihood_is_batched(name):
    likelihood = {"y": (LAWS | SIMULATORS)[name]}
    problem = kn.Problem(prior={"x": kn.Finite(X)}, likelihood=likelihood, utility=lambda y: y)
    tolerance = 1e-6 if name in LAWS else 5e-3
    assert batched(kn.evaluate(problem)) == approx(np.exp(X / 4).mean(), abs=tolerance)


def test_a_table_of_columns_that_depend_on_a_variable():
    def table(x):
        return kn.Finite({"z": np.array([1, 3]), "y": np.array([x, x * x])}, [0.25, 0.75])

    problem = kn.Problem(
        prior={"x": kn.Finite(X)},
        likelihood={("y", "z"): table},
        utility=lambda y, z: y * z,
    )
    assert batched(kn.evaluate(problem)) == approx(np.mean(X / 4 + 9 * X * X / 4))


def test_dates_and_durations():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 5, 300), "D")
    frame = pd.DataFrame({"day": days, "wait": days - days.min(), "x": X})

    def utility(day, wait, x):
        return x * (day > pd.Timestamp("2024-01-02")) + wait / np.timedelta64(1, "D")

    expected = np.mean([utility(*row) for row in frame.itertuples(index=False)])
    problem = kn.Problem(prior=kn.Draws(frame), utility=utility)
    assert batched(kn.evaluate(problem)) == approx(expected)


def test_changed_settings_are_read_again_and_threads_do_not_mix():
    def value(scale):
        settings = {"table": TABLE.copy()}
        problem = kn.Problem(
            prior={"x": kn.Finite(X)}, utility=lambda x: settings["table"][0] * x if x > 0 else 0
        )
        kn.evaluate(problem)
        settings["table"] *= scale
        return batched(kn.evaluate(problem))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(value, range(8))) == approx(np.arange(8) * np.maximum(X, 0).mean())


@pytest.mark.parametrize(
    "index",
    [pd.Index([1990, 1991, 1992], name="year"), pd.date_range("2020", periods=3, name="day")],
)
def test_a_frames_index_is_no_part_of_its_rows(index):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [0.0, 1, 1]}, index)
    solution = kn.evaluate(kn.Problem(prior={"r": kn.Finite(frame)}, utility=lambda r: r.sum()))
    assert solution.value == approx(8 / 3)
    assert "r[b]" in str(solution.worst_case.to_frame())
