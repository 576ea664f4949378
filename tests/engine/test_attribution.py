"""The cost of doubt by variable, and means under the worst case."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import knightian as kn

KL, normal = kn.KL, stats.norm
CHANNELS = {
    "c": kn.Finite([1, 2, 4], [0.3, 0.5, 0.2]),
    "d": kn.Finite([1, 3], [0.7, 0.3]),
    "e": kn.Finite([0.5, 1], [0.4, 0.6]),
}


def climate(**more):
    return kn.Problem(
        prior=CHANNELS | more,
        actions={"a": kn.Interval(0, 1)},
        utility=lambda a, c, d, e: -c * d * (1 - a * e) - 4 * a**2,
    )


def test_g3_three_channels():
    solution = kn.solve(climate(idle=kn.Finite([0, 1])), KL(xi=4))
    assert (solution.decide()["a"], solution.value) == approx((0.476439, -3.52351359), abs=1e-6)
    frame = solution.attribution()
    assert list(frame.index) == ["c", "d", "e", "idle"]
    assert list(frame.alone) == approx([0.142885, 0.190599, 0.019447, 0], abs=1e-6)
    assert list(frame.share) == approx([0.222482, 0.272198, 0.041524, 0], abs=1e-6)
    assert frame.share.sum() == approx(0.536205, abs=1e-6)
    assert not frame.error.any()


def test_groups_share_a_row_and_the_rest_get_one():
    solution = kn.solve(climate(), KL(xi=4))
    frame = solution.attribution({"warming": ["c"]})
    assert list(frame.index) == ["warming", "the rest"]
    assert frame.alone["warming"] == approx(0.142885, abs=1e-6)
    both = frame.alone["the rest"]
    assert frame.share["warming"] == approx((0.142885 + 0.536205 - both) / 2, abs=1e-6)
    with pytest.raises(kn.InputError, match="'cc', which is not a known name"):
        solution.attribution({"warming": ["cc"]})
    with pytest.raises(kn.InputError, match="'c' twice"):
        solution.attribution({"one": ["c"], "other": ["c", "d"]})


@pytest.mark.parametrize("seed", range(6))
def test_shares_sum_to_the_cost_and_an_idle_column_has_none(seed):
    rng = np.random.default_rng(seed)
    p = np.multiply.outer(rng.dirichlet(np.ones(9)).reshape(3, 3), [0.3, 0.7])
    table = kn.Finite(np.argwhere(p > 0), p.ravel())
    payoffs = rng.normal(size=(3, 3))
    problem = kn.Problem(
        prior={("x", "y", "idle"): table},
        likelihood={
            "b": lambda x: stats.bernoulli(0.2 + x / 4),
            "c": lambda b: stats.bernoulli(0.3 + b / 3),
            "d": lambda c: stats.binom(2, 0.3 + c / 3),
        },
        actions={"a": kn.Interval(0, 5)},
        utility=lambda a, x, y, d: a * (1 + payoffs[x, y] + d) - a * a,
    )
    second = [KL(xi=1), kn.ChiSquare(radius=0.1), {"b": KL(xi=2), "d": kn.CVaR(0.7)}][seed % 3]
    solution = kn.solve(problem, [KL(xi=1), kn.Hellinger(radius=0.1)][seed % 2], second)
    frame = solution.attribution()
    assert frame.share.sum() == approx(kn.evaluate(problem, solution).value - solution.value)
    assert frame.loc["idle"].tolist() == approx([0, 0, 0], abs=1e-9)
    assert frame.alone["y"] == approx(
        kn.evaluate(problem, solution).value
        - kn.evaluate(problem, solution, {"y": solution.ambiguity}).value
    )


def test_normals_each_cost_their_variance():
    problem = kn.Problem(
        prior={"t": normal(1, 1)},
        likelihood={"x": lambda t: normal(t, 2), "twice": lambda x: 2 * x},
        utility=lambda twice: twice / 2,
    )
    frame = kn.evaluate(problem, {}, KL(xi=2), KL(xi=1)).attribution()
    assert frame.share.to_dict() == approx({"t": 0.25, "x": 2}, abs=1e-6)


def test_many_players_are_sampled():
    sizes = np.linspace(0.2, 1, 12)
    problem = kn.Problem(
        prior={f"x{i}": kn.Finite([-size, size]) for i, size in enumerate(sizes)},
        utility=lambda **x: min(sum(x.values()), 2),
    )
    solution = kn.evaluate(problem, {}, KL(xi=3))
    frame = solution.attribution()
    assert frame.share.sum() == approx(solution.bayes.value - solution.value)
    assert (frame.error > 0).all()
    assert (frame.error < 0.02 * frame.share).all()
    assert frame.share.is_monotonic_increasing


def test_columns_of_draws():
    columns = np.random.default_rng(0).normal(0, [1, 0.5, 1], (20_000, 3))
    problem = kn.Problem(prior=pd.DataFrame(columns, columns=[*"xyz"]), utility=lambda x, y: x + y)
    frame = kn.evaluate(problem, {}, KL(xi=2)).attribution()
    assert list(frame.share) == approx([0.25, 0.0625, 0], abs=0.005)


def test_the_parameters_of_a_sensitivity_analysis():
    rng = np.random.default_rng(0)
    parameters = pd.DataFrame(rng.normal(size=(5000, 2)), columns=["efficacy", "price"])
    hidden = rng.normal(size=5000)
    costs = pd.DataFrame({"old": 0.0, "new": 100 * parameters.price + 50 * hidden})
    effects = pd.DataFrame({"old": 0.0, "new": 1 + 0.2 * parameters.efficacy})
    solution = kn.solve(kn.Problem.from_psa(costs, effects, 1000, parameters), KL(xi=500))
    expected = {"efficacy": 40, "price": 10, "the rest": 2.5}
    assert solution.attribution().share.to_dict() == approx(expected, rel=0.1, abs=0.5)


def shifted(xi=0.5, size=None):
    x = normal() if size is None else normal(np.zeros(size))
    problem = kn.Problem(
        likelihood={"x": x},
        actions={"a": kn.Interval(0, 1)},
        utility=lambda a, x: a * np.ravel(x)[0],
    )
    return kn.evaluate(problem, 1, None, KL(xi=xi)).worst_case


@pytest.mark.parametrize(
    ("function", "value", "baseline"),
    [
        (lambda x: x**2, 5, 1),
        (lambda a, x: a + x, -1, 1),
        (lambda x: x > 5, normal.sf(7), normal.sf(5)),
        (lambda x: np.exp(5 * x), np.exp(2.5), np.exp(12.5)),
        (lambda x: max(x - 1, 0), normal.pdf(3) - 3 * normal.sf(3), normal.pdf(1) - normal.sf(1)),
        (lambda x: [x, x**3], [-2, -14], [0, 0]),
    ],
)
def test_a_function_of_a_shifted_normal(function, value, baseline):
    found = shifted().expect(function)
    assert found.value == approx(value, rel=1e-5, abs=0)
    assert found.baseline == approx(baseline, rel=1e-5, abs=1e-9)
    assert np.all(found.error < 1e-4 * np.abs(value))


@pytest.mark.parametrize("xi", [0.5, np.inf])
def test_a_rare_event_among_sampled_normals(xi):
    found = shifted(xi, 5).expect(lambda x: x[1] + x[2] > 7)
    assert abs(found.value - normal.sf(7 / np.sqrt(2))) < 2 * found.error < 0.1 * found.value


def test_a_function_under_levels_and_a_rule():
    problem = kn.Problem(
        likelihood={"z": kn.Finite([1, 3]), "x": lambda z: normal(z, 1), "y": normal()},
        observed=["z"],
        actions={"a": kn.Interval(0, 9)},
        utility=lambda a, x, y: a * (x + y) - a * a / 2,
    )
    found = kn.solve(problem, None, {"x": KL(xi=1)}).worst_case.expect(lambda a, x, y: a * (x + y))
    assert (found.value, found.baseline) == approx((5 / 4, 5 / 2), abs=1e-5)


def test_a_function_of_draws_has_their_error():
    x = np.random.default_rng(0).normal(size=4000)
    found = kn.evaluate(kn.Problem(prior={"x": x}, utility=lambda x: x), {}, KL(xi=2))
    own = found.worst_case.expect(lambda x: x * x)
    assert own.value == approx(np.average(x * x, weights=np.exp(-x / 2)), abs=1e-12)
    assert abs(own.value - 1.25) < own.error < 0.2


def test_a_function_at_a_corner_has_the_least_favourable_prior():
    problem = kn.Problem(
        prior={"x": kn.Finite([0, 1], [0.9, 0.1])},
        actions={"a": kn.Interval(0, 1)},
        utility=lambda a, x: -((a - x) ** 2) * (1 + 3 * x),
    )
    found = kn.solve(problem, KL(xi=0)).worst_case.expect(lambda x: x)
    assert found.value == approx(1 / 3, abs=1e-4)


def test_a_bad_function_names_its_cause():
    with pytest.raises(kn.InputError, match="'xx', which is not a known name"):
        shifted().expect(lambda xx: xx)
    with pytest.raises(kn.InputError, match="NaN"):
        shifted().expect(lambda x: np.log(x))
