"""The best rule for any action set and utility, against enumeration, CVXPY and fine grids."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import LinearConstraint

import knightian as kn
from tests import oracles
from tests.oracles import MAXMIN, TRUST, Doubt, layers, random_model

SIGNAL = np.array([0, 0, 1, 1, 2, 2])
# The doubts whose duals CVXPY can maximise.
PAIRS = [
    (Doubt("KL", xi=0.3), Doubt("KL", xi=2)),
    (Doubt("KL", xi=2), Doubt("KL", xi=0.3)),
    (MAXMIN, TRUST),
    (Doubt("ChiSquare", xi=0.2), Doubt("CVaR", tail=0.5)),
    (Doubt("TotalVariation", radius=0.3), Doubt("ChiSquare", xi=1)),
]
BALLS = [(Doubt("Burg", radius=0.3), Doubt("Hellinger", radius=0.1))]
each_seed = pytest.mark.parametrize("seed", range(3))


def signalled(payoffs, prior, likelihood, signal=SIGNAL, mixed=False):
    options = range(payoffs.shape[2])
    return kn.Problem(
        prior={"theta": kn.Finite(np.arange(len(prior)), prior)},
        likelihood={
            "x": lambda theta: kn.Finite(np.arange(len(signal)), likelihood[theta]),
            "z": lambda x: signal[x],
        },
        observed=["z"],
        actions={"pick": kn.Choice(list(options), mixed=mixed)},
        utility=lambda pick, theta, x: payoffs[theta, x, pick],
    )


def one_layer(draws, actions, utility):
    problem = kn.Problem(prior={"x": kn.Finite(draws)}, actions=actions, utility=utility)
    return kn.solve(problem, ambiguity=kn.KL(xi=1))


def tilt(utilities):
    """The value that `one_layer` maximises, with scenarios on the last axis."""
    return oracles.kl(utilities, 1 / utilities.shape[-1], 1)


def best_convex(utilities, constraints):
    p = np.full(utilities.size, 1 / utilities.size)
    value = oracles.concave(utilities, p, Doubt("KL", xi=1))
    return oracles.optimum(cp.Maximize(value), constraints)


@each_seed
@pytest.mark.parametrize(("outer", "inner"), PAIRS + BALLS, ids=str)
def test_the_pure_rule_matches_enumeration(seed, outer, inner):
    payoffs, prior, likelihood = random_model(seed, outcomes=6, actions=[2])
    values = oracles.pure_rules(payoffs, SIGNAL, prior, likelihood, outer, inner)
    solution = kn.solve(signalled(payoffs, prior, likelihood), **layers(outer, inner))
    rule = tuple(solution.decide(z=z)["pick"] for z in range(3))
    assert solution.value == approx(max(values.values()), abs=1e-9)
    assert solution.value == approx(values[rule], abs=1e-9)
    assert 0 <= solution.gap <= 2e-6


@each_seed
def test_the_pure_rule_is_best_among_many(seed):
    payoffs, prior, likelihood = random_model(seed, models=6, outcomes=9, actions=[3])
    rules = np.array(list(itertools.product(range(3), repeat=9)))
    utilities = payoffs[:, np.arange(9), rules].transpose(1, 0, 2)
    best = oracles.kl(oracles.kl(utilities, likelihood, 3), prior, 0.05).max()
    problem = signalled(payoffs, prior, likelihood, np.arange(9))
    solution = kn.solve(problem, ambiguity=kn.KL(xi=0.05), misspecification=kn.KL(xi=3))
    assert solution.value == approx(best, abs=2e-6)


@each_seed
@pytest.mark.parametrize(("outer", "inner"), PAIRS, ids=str)
def test_the_lottery_matches_cvxpy(seed, outer, inner):
    payoffs, prior, likelihood = model = random_model(seed, outcomes=6, actions=[3])
    best = oracles.best_lottery(payoffs, SIGNAL, prior, likelihood, outer, inner)
    mixed = kn.solve(signalled(*model, mixed=True), **layers(outer, inner))
    assert mixed.value == approx(best, abs=2e-6)
    assert mixed.value + mixed.gap >= best - 1e-8
    odds = np.array([[mixed.decide(z=z)["pick"].get(a, 0) for a in range(3)] for z in SIGNAL])
    own = oracles.nested((payoffs * odds).sum(axis=2), prior, likelihood, outer, inner)
    assert mixed.value == approx(own, abs=1e-9)
    pure = kn.solve(signalled(*model), **layers(outer, inner))
    assert (pure.lottery_gain or 0) == approx(best - pure.value, abs=4e-6)


@each_seed
@pytest.mark.parametrize(("outer", "inner"), PAIRS[:3], ids=str)
def test_seeing_more_never_hurts(seed, outer, inner):
    problem = signalled(*random_model(seed, models=2, outcomes=6, actions=[2]))
    values = [
        kn.solve(problem.replace(observed=seen), **layers(outer, inner)).value
        for seen in ([], ["z"], ["x"], ["x", "theta"])
    ]
    assert np.diff(values).min() >= -1e-9


@pytest.mark.parametrize(("outer", "inner"), PAIRS + BALLS, ids=str)
def test_pure_noise_adds_nothing_to_a_concave_problem(outer, inner):
    outcomes, prior, likelihood = random_model(5)
    blind = kn.Problem(
        prior={"theta": kn.Finite(np.arange(3), prior)},
        likelihood={
            "x": lambda theta: kn.Finite(outcomes[theta], likelihood[theta]),
            "noise": kn.Finite([0, 1, 2], [0.2, 0.3, 0.5]),
        },
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, x: -((a - x) ** 2),
    )
    seeing = kn.solve(blind.replace(observed=["noise"]), **layers(outer, inner))
    a = cp.Variable()
    if outer.radius is None or outer.family == "TotalVariation":
        best = oracles.best_concave(
            [-cp.square(a - x) for x in outcomes], [], prior, likelihood, outer, inner
        )
    else:
        best = kn.solve(blind, **layers(outer, inner)).value
    assert seeing.value == approx(best, abs=3e-6)


def rugged(a, x):
    return np.sin(5 * a + x) - 0.1 * (a - x) ** 2 + 0.8 * (a <= x)


def rugged_plane(a, b, x):
    return rugged(a, x) + np.cos(4 * b - a) - 0.2 * (b + x) ** 2 + 0.5 * (b >= x)


@pytest.mark.parametrize("seed", range(6))
def test_jumps_and_peaks_on_a_line(seed):
    x = np.random.default_rng(seed).normal(size=7)
    grid = np.concatenate([np.linspace(-3, 3, 60_001), x[np.abs(x) <= 3]])
    solution = one_layer(x, {"a": kn.Interval(-3, 3)}, rugged)
    assert solution.value == approx(tilt(rugged(grid[:, None], x)).max(), abs=2e-6)
    assert solution.value == approx(tilt(rugged(solution.decide()["a"], x)), abs=1e-12)


@each_seed
def test_jumps_and_peaks_on_a_plane(seed):
    x = np.random.default_rng(seed).normal(size=4)
    grid = np.concatenate([np.linspace(-2, 2, 801), x[np.abs(x) <= 2]])
    best = tilt(rugged_plane(grid[:, None, None], grid[:, None], x)).max()
    solution = one_layer(x, dict.fromkeys("ab", kn.Interval(-2, 2)), rugged_plane)
    # The grid's own step can cost it 2e-4.
    assert best - 2e-6 <= solution.value <= best + 2e-4
    assert solution.value == approx(tilt(rugged_plane(x=x, **solution.decide())), abs=1e-12)


@each_seed
def test_named_weights_with_caps_and_constraints(seed):
    names = ["bonds", "gold", "oil", "stocks"]
    x = np.random.default_rng(seed).normal([0, 0.2, 0.8, 1], size=(40, 4))
    risky = LinearConstraint([[0, 0, 1, 1]], -np.inf, 0.6)
    action = kn.Simplex(names, high=0.35, constraints=risky)
    solution = one_layer(x, {"w": action}, lambda w, x: x @ w)
    w = cp.Variable(4, nonneg=True)
    best = best_convex(x @ w, [cp.sum(w) == 1, w <= 0.35, w[2] + w[3] <= 0.6])
    found = solution.decide()["w"]
    assert isinstance(found, pd.Series)
    assert list(found.index) == names
    assert found.sum() == approx(1, abs=1e-9)
    assert found.max() <= 0.35 + 1e-9
    assert found["oil"] + found["stocks"] <= 0.6 + 1e-9
    assert solution.value == approx(best, abs=1e-6)
    assert solution.value == approx(tilt(x @ found.to_numpy()), abs=1e-12)


def stocking(stock, x):
    return np.sum(3 * np.minimum(stock, x) - stock, axis=-1)


@each_seed
@pytest.mark.parametrize("integer", [False, True])
def test_kinks_in_a_box_with_a_shared_shelf(seed, integer):
    x = np.random.default_rng(seed).gamma(4, 1.2, size=(12, 3))
    shelf = LinearConstraint([[1, 2, 1]], -np.inf, 11)
    action = kn.Interval([0] * 3, [8] * 3, integer=integer, names=list("abc"), constraints=shelf)
    solution = one_layer(x, {"stock": action}, stocking)
    if integer:
        stocks = np.array(list(itertools.product(range(9), repeat=3)))
        best = tilt(stocking(stocks[stocks @ [1, 2, 1] <= 11, None], x)).max()
    else:
        stock = cp.Variable(3, bounds=[0, 8])
        profits = cp.hstack([cp.sum(3 * cp.minimum(stock, row) - stock) for row in x])
        best = best_convex(profits, [stock @ np.array([1, 2, 1]) <= 11])
    found = solution.decide()["stock"][list("abc")].to_numpy()
    assert found @ [1, 2, 1] <= 11 + 1e-9
    assert solution.value == approx(best, abs=6e-6)
    assert solution.value == approx(tilt(stocking(found, x)), abs=1e-11)


@each_seed
def test_a_label_an_integer_and_a_real_number_at_once(seed):
    x = np.random.default_rng(seed).normal(2, size=9)
    prices = {"local": (1.0, 0.0), "remote": (0.5, 0.7)}

    def utility(supplier, crates, effort, x):
        unit, fixed = prices[supplier]
        return 2 * np.sqrt(crates + 1) * effort * x - effort**2 * 4 - unit * crates - fixed

    actions = {
        "supplier": kn.Choice(list(prices)),
        "crates": kn.Interval(0, 6, integer=True),
        "effort": kn.Interval(0, 2),
    }
    efforts = np.linspace(0, 2, 20_001)[:, None]
    best = max(tilt(utility(s, c, efforts, x)).max() for s in prices for c in range(7))
    solution = one_layer(x, actions, utility)
    assert solution.value == approx(best, abs=3e-6)
    assert solution.value == approx(tilt(utility(x=x, **solution.decide())), abs=1e-12)


@pytest.mark.parametrize(("xi1", "xi2"), [(0.3, 1), (1, 0.3), (0.5, 0.5), (0, 1), (0.3, np.inf)])
@pytest.mark.parametrize("seed", range(3))
def test_rules_from_totals_match_every_rule_valued_in_full(seed, xi1, xi2):
    rng = np.random.default_rng(seed)
    payoffs, signal = rng.normal(size=(4, 12, 3)), rng.integers(5, size=(4, 12))
    table = pd.DataFrame(payoffs.reshape(-1, 3), columns=list("abc"))
    table = table.assign(model=np.arange(4).repeat(12), signal=signal.ravel())

    def tilt(u, xi):
        if xi in {0, np.inf}:
            return u.min(-1) if xi == 0 else u.mean(-1)
        return -xi * np.log(np.exp(-u / xi).mean(-1))

    rules = np.indices([3] * 5).reshape(5, -1).T
    chosen = np.take_along_axis(payoffs[None], rules[:, signal, None], -1)[..., 0]
    problem = kn.Problem.from_table(table, model="model", signal="signal", exact=True)
    solution = kn.solve(problem, kn.KL(xi=xi1), kn.KL(xi=xi2))
    assert solution.value == approx(tilt(tilt(chosen, xi2), xi1).max(), abs=1e-12)
    assert solution.gap <= 1e-12
