"""Doubt on chosen variables with distributions, simulators and draws.

With U = a·(x + y) − a²/2 and normals, the best value is mean²/(2k), where k is 1 plus each doubted
part's variance over its ξ.
"""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

import knightian as kn

KL, normal = kn.KL, stats.norm


def problem(**layers):
    return kn.Problem(
        **layers,
        actions={"a": kn.Interval(-20, 20)},
        utility=lambda a, x, y: a * (x + y) - a**2 / 2,
    )


def check(solution, k, most=1e-6):
    assert solution.error < most
    assert solution.value == approx(1 / (2 * k), abs=max(2 * solution.error, most / 10))


@pytest.mark.parametrize(
    ("layer", "title"), [("likelihood", "misspecification"), ("prior", "ambiguity")]
)
@pytest.mark.parametrize(
    ("doubt", "k"),
    [({"x": KL(xi=1)}, 2), ({"y": KL(xi=0.1)}, 41), ({"y": KL(xi=2), "x": KL(xi=1)}, 4)],
    ids=str,
)
def test_two_normals(layer, title, doubt, k):
    solution = kn.solve(
        problem(**{layer: {"x": normal(1, 1), "y": normal(0, 2)}}), **{title: doubt}
    )
    check(solution, k)
    shift = -1 / k if "x" in doubt else 0
    assert solution.worst_case.mean("x") == approx(1 + shift, abs=1e-5)


def test_a_radius_and_a_tail_for_a_level():
    own = problem(prior={"x": normal(1, 1), "y": normal(0, 2)})
    found = kn.evaluate(own, 1, {"y": KL(radius=0.02), "x": kn.CVaR(0.1)})
    expected = 0.5 - 2 * np.sqrt(2 * 0.02) - normal.pdf(normal.ppf(0.1)) / 0.1
    assert found.value == approx(expected, abs=1e-5)


def test_a_level_in_the_likelihood_under_a_doubted_prior():
    own = problem(
        prior={"t": normal(1, 1)}, likelihood={"x": lambda t: normal(t, 1), "y": normal(0, 2)}
    )
    check(kn.solve(own, KL(xi=1), {"y": KL(xi=2)}), 4, 1e-3)


@pytest.mark.parametrize(
    ("doubt", "k"), [({"x": KL(xi=2)}, 1.5), ({"t": KL(xi=1), "x": KL(xi=0.5), "y": KL(xi=2)}, 6)]
)
def test_three_sampled_levels(doubt, k):
    own = problem(likelihood={"t": normal(1, 1), "x": lambda t: normal(t, 1), "y": normal(0, 2)})
    check(kn.solve(own, None, doubt), k, 2e-3)


def test_one_of_two_vectors():
    own = kn.Problem(
        prior={"x": normal(np.full(10, 0.1), 0.3), "y": normal(np.zeros(10), 0.5)},
        actions={"a": kn.Interval(0, 10)},
        utility=lambda a, x, y: a * (x.sum() + y.sum()) - a**2 / 2,
    )
    check(kn.solve(own, {"x": KL(xi=1)}), 1.9, 1e-3)


@pytest.mark.parametrize(("name", "k"), [("x", 1 + 1.5**2), ("y", 1 + 4.5**2 / 4)])
def test_one_coordinate_of_a_joint_normal(name, k):
    joint = stats.multivariate_normal([1, 0], [[1, 0.5], [0.5, 4]])
    check(kn.solve(problem(prior={("x", "y"): joint}), {name: KL(xi=1)}), k)


@pytest.mark.parametrize(
    "likelihood",
    [
        {("x", "y"): lambda rng: (rng.normal(1, 1), rng.normal(0, 2))},
        {"x": lambda rng: rng.normal(1, 1), "y": lambda rng: rng.normal(0, 2)},
    ],
)
def test_one_output_of_a_simulator(likelihood):
    check(kn.solve(problem(likelihood=likelihood), None, {"x": KL(xi=1)}), 2, 0.02)


def test_only_a_doubted_heavy_tail_breaks_down():
    own = problem(likelihood={"x": normal(1, 1), "y": stats.t(3)})
    check(kn.solve(own, None, {"x": KL(xi=1)}), 2, 1e-5)
    with pytest.raises(kn.BreakdownError, match="lower tail of 'y'"):
        kn.evaluate(own, 1, None, {"y": KL(xi=1)})


def test_a_level_that_names_an_action():
    own = problem(likelihood={"x": lambda a: normal(1 - a / 2, 1), "y": normal(0, 2)})
    check(kn.solve(own, None, {"x": KL(xi=1)}), 3)


def test_counts_that_name_an_action():
    own = kn.Problem(
        likelihood={"sold": lambda price: stats.poisson(20 * np.exp(-price)), "fee": normal(0, 3)},
        actions={"price": kn.Interval(0, 4)},
        utility=lambda price, sold, fee: price * sold + fee,
    )
    assert kn.solve(own, None, {"sold": KL(xi=2)}).value == approx(160 / 27, abs=1e-5)


@pytest.mark.parametrize(("name", "k"), [("x", 1.5), ("y", 2)])
def test_levels_of_a_posterior(name, k):
    own = problem(prior={"x": normal(), "y": normal()}, likelihood={"z": lambda x: normal(x, 1)})
    check(kn.solve(own.given(z=2), {name: KL(xi=1)}), k)


@pytest.mark.parametrize("rule", [None, kn.Linear()])
def test_a_rule_in_a_continuous_signal(rule):
    likelihood = {"z": normal(), "x": lambda z: normal(z, 1), "y": kn.Finite([-1, 1])}
    own = problem(likelihood=likelihood, observed=["z"], rule=rule)
    solution = kn.solve(own, None, {"x": KL(xi=1)})
    check(solution, 2, 1e-5)
    assert solution.decide(z=1.0)["a"] == approx(0.5, abs=1e-4)


def test_a_kept_mean_leaves_a_normal_only_its_spread():
    own = kn.Problem(likelihood={"x": normal(1, 1)}, utility=lambda x: -(x**2))
    found = kn.evaluate(own, {}, None, KL(xi=4, keep=lambda x: x))
    assert found.value == approx(-1 + 2 * np.log(0.5), abs=1e-6)
    assert found.worst_case.mean("x") == approx(1, abs=1e-7)


def test_a_mean_is_kept_for_each_model():
    own = kn.Problem(
        prior={"t": normal(1, 1)},
        likelihood={"x": lambda t: normal(t, 1)},
        utility=lambda x: -(x**2),
    )
    found = kn.evaluate(own, {}, None, KL(xi=4, keep=lambda x: x))
    assert found.value == approx(-2 + 2 * np.log(0.5), abs=1e-5)


def test_kept_means_of_many_sampled_normals():
    own = kn.Problem(
        prior={"x": normal(np.ones(5), 1)}, utility=lambda x: x.sum() - 0.2 * x[0] ** 2
    )
    found = kn.evaluate(own, {}, KL(xi=1, keep=lambda x: x))
    assert found.error < 5e-3
    assert found.value == approx(4.8 + np.log(0.6) / 2, abs=2 * found.error)


def newsvendor(demand):
    return kn.Problem(
        likelihood={"d": demand},
        actions={"q": kn.Interval(0, 60)},
        utility=lambda q, d: 5 * min(q, d) - 3 * q,
    )


def test_a_kept_mean_of_a_gamma():
    demand, q = stats.gamma(5, scale=4), 15

    def loss(price):
        def tilted(d):
            return np.exp(demand.logpdf(d) - (5 * min(q, d) - 3 * q + price * (d - 20)) / 20)

        return 20 * np.log(sum(integrate.quad(tilted, *own)[0] for own in ((0, q), (q, np.inf))))

    best = optimize.minimize_scalar(loss, bounds=(-4, 0), options={"xatol": 1e-8})
    found = kn.evaluate(newsvendor(demand), q, None, KL(xi=20, keep=lambda d: d))
    assert found.value == approx(-best.fun, abs=1e-6)


def test_a_mean_that_a_heavy_tail_does_not_let_be_kept():
    with pytest.raises(kn.InputError, match="cannot be kept under KL"):
        kn.solve(newsvendor(stats.lognorm(0.5, scale=20)), None, KL(xi=20, keep=lambda d: d))


@pytest.mark.parametrize("doubt", [KL, kn.ChiSquare])
def test_a_mean_that_does_not_exist_cannot_be_kept(doubt):
    with pytest.raises(kn.InputError, match="cannot be kept"):
        kn.evaluate(newsvendor(stats.halfcauchy(0, 20)), 15, None, doubt(xi=20, keep=lambda d: d))


def draws(seed, count=10_000):
    rng = np.random.default_rng(seed)
    columns = rng.normal([1, 0, 0], [1, 2, 1], (count, 3))
    return problem(prior=pd.DataFrame(columns, columns=["x", "y", "z"]))


@pytest.mark.parametrize(
    ("doubt", "k"),
    [
        ({"x": KL(xi=1)}, 2),
        ({"z": KL(xi=1)}, 1),
        ({("x", "z"): KL(xi=1)}, 2),
        ({("x", "y"): KL(xi=1)}, 6),
        ({"x": KL(xi=1), "y": KL(xi=2)}, 4),
        ({"x": None, "y": KL(xi=2)}, 3),
        ({"x": KL(xi=1, keep=lambda x: x)}, 1),
    ],
    ids=str,
)
def test_a_doubt_on_a_column_of_draws_is_not_a_doubt_on_all(doubt, k):
    check(kn.solve(draws(1, 40_000), doubt), k, 0.03)


def test_the_error_of_a_column_of_draws_covers_the_truth():
    found = [kn.evaluate(draws(seed, 1000), 0.5, {"x": KL(xi=1)}) for seed in range(60)]
    misses = np.array([abs(own.value - 0.25) for own in found])
    errors = np.array([own.error for own in found])
    assert (misses <= errors).mean() >= 0.9
    assert np.median(errors) < 5 * np.median(misses)


def test_a_curved_mean_given_a_column_of_draws():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-1, 1, 20_000), rng.normal(size=20_000)
    own = kn.Problem(prior={"x": x, "y": y}, utility=lambda x, y: np.sin(4 * x) + x * y)
    found = kn.evaluate(own, {}, {"x": KL(xi=0.5)})
    exact = -0.5 * np.log(integrate.quad(lambda x: np.exp(-2 * np.sin(4 * x)) / 2, -1, 1)[0])
    assert abs(found.value - exact) < found.error < 0.03
    assert found.worst_case.prior.weights.min() > 0


def test_a_vector_among_posterior_draws():
    rng = np.random.default_rng(0)
    beta, noise = rng.normal(0.1, 0.3, (20_000, 10)), rng.normal(0, 2, 20_000)
    own = kn.Problem(
        prior={"beta": beta, "noise": noise},
        actions={"w": kn.Interval(np.zeros(10), 5)},
        utility=lambda w, beta, noise: w @ beta + noise * w.sum() / 10 - w @ w / 2,
    )
    found = kn.solve(own, {"beta": KL(xi=0.09)})
    assert abs(found.value - 10 * 0.01 / 4) < found.error < 0.005


@pytest.mark.parametrize(
    ("names", "loss"),
    [
        ("x", lambda x: -10.0 * (abs(x - 0.3) < 0.05)),
        (("x", "y"), lambda x, y: -10.0 * ((x > 1) & (y > 1))),
        (("x", "y", "z"), lambda x, y, z: 2 * np.sign(x * y * z)),
    ],
)
def test_what_a_regression_misses_is_in_its_error(names, loss):
    columns = pd.DataFrame(np.random.default_rng(3).normal(size=(4000, 4)), columns=[*"xyzw"])
    own = kn.Problem(prior=columns, utility=lambda **v: loss(*(v[k] for k in names)) + v["w"] / 10)
    exact = -3 * np.log(np.mean(np.exp(-loss(*(columns[k] for k in names)) / 3)))
    found = kn.evaluate(own, {}, {names: KL(xi=3)})
    assert abs(found.value - exact) < found.error < 1.5


def history():
    rng = np.random.default_rng(4)
    dates = pd.date_range("2024-01-01", periods=2000)
    rows = {"date": dates, "receipt": [f"r{i}" for i in range(2000)], "day": np.arange(2000) % 7}
    rows["sales"] = np.linspace(-1, 1, 2000) + rng.normal(0, 1, 2000)
    return kn.Problem(
        prior=pd.DataFrame(rows).sample(frac=1, random_state=0), utility=lambda sales: sales
    )


def test_a_date_counts_as_a_number_and_an_identifier_as_nothing():
    found = kn.evaluate(history(), {}, {"date": KL(xi=1)})
    assert abs(found.value + np.log(np.sinh(1))) < found.error < 0.08
    frame = kn.evaluate(history(), {}, KL(xi=5)).attribution()
    assert list(frame.index) == ["date", "day", "sales"]
    assert list(frame.alone) == approx([1 / 30, 0, 4 / 30], abs=0.012)
    with pytest.raises(kn.InputError, match="'receipt' seldom repeat"):
        kn.evaluate(history(), {}, {"receipt": KL(xi=1)})


@pytest.mark.parametrize("x", [normal(2, 1), kn.Finite([0, 1, 2, 5], [0.2, 0.2, 0.3, 0.3])])
def test_a_kept_mean_that_settles_the_value(x):
    mean = 2 if hasattr(x, "mean") else 2.3
    own = kn.Problem(
        prior={"x": x}, actions={"go": kn.Choice([0, 1])}, utility=lambda go, x: go * (x - 1.5)
    )
    for size in ({"xi": 1}, {"radius": 0.1}, {"radius": 1e9}, {"xi": 0}):
        assert kn.solve(own, KL(**size, keep="x")).value == approx(mean - 1.5, abs=1e-7)
    assert kn.nearest_reversal(own, KL(xi=1, keep="x")) is None


def test_an_order_fitted_to_the_worst_draw_has_no_error():
    demand = np.random.default_rng(0).gamma(4, 5, 300)
    solution = kn.solve(newsvendor(kn.Draws(demand)), None, KL(xi=0))
    assert solution.value == approx(2 * demand.min())
    assert solution.error == np.inf


def test_a_mean_under_a_level_may_overflow_far_out():
    # The worst case of x is exponential with rate 1/2.
    layer = {"x": stats.expon(), "n": stats.poisson(3)}
    found = kn.evaluate(
        kn.Problem(likelihood=layer, utility=lambda x, n: -x - n), None, None, {"x": KL(xi=2)}
    )
    assert found.worst_case.expect(lambda x: np.exp(0.4 * x)).value == approx(5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "coarsened", [lambda a: a.round(1), lambda a: stats.poisson(30).ppf(normal.cdf(a))]
)
def test_rare_values_of_a_column_do_not_pass_on_the_noise_of_the_others(coarsened, seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 2000))
    draws = pd.DataFrame({"a": coarsened(a), "b": b - b.mean()})
    found = kn.evaluate(kn.Problem(prior=draws, utility=lambda b: 1 + 5 * b), None, {"a": KL(xi=1)})
    assert 0.7 < found.value <= 1
    assert 1 - found.value < found.error


@pytest.mark.parametrize("looked_up", [False, True])
def test_numbered_groups_of_uneven_size_keep_their_own_means(looked_up):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=60)
    site = np.repeat(np.arange(60), rng.integers(5, 120, 60))
    draws = pd.DataFrame({"site": site, "e": rng.normal(size=len(site))})
    draws["y"] = effects[site] + draws.e
    utility = (lambda site, e: effects[site] + e) if looked_up else (lambda y: y)
    found = kn.evaluate(kn.Problem(prior=draws, utility=utility), None, {"site": KL(xi=1)})
    assert found.value == approx(-np.log(np.exp(-effects[site]).mean()), abs=0.06)


@pytest.mark.parametrize(
    "loss",
    [
        lambda wall, a: 20.0 * (a > 2.3),
        lambda wall, a: 20 * np.clip(a - 2, 0, 1),
        lambda wall, a: 20.0 if a > wall else 0.0,
    ],
)
def test_a_threshold_in_a_doubted_column_is_not_smoothed_away(loss):
    draws = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 2)), columns=["a", "b"])
    problem = kn.Problem(
        prior=draws,
        actions={"wall": kn.Choice([1.5, 2.4])},
        utility=lambda wall, a, b: b - loss(wall, a),
    )
    value = -5 * np.log(np.exp([loss(2.4, a) / 5 for a in draws.a]).mean())
    assert kn.evaluate(problem, {"wall": 2.4}, {"a": KL(xi=5)}).value == approx(value, abs=0.15)
