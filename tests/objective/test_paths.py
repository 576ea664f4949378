"""NumPy, compiled and looped execution give the meaning that a utility has for one scenario."""

import functools
import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize_scalar

import knightian as kn
from knightian import backend
from knightian.objective import tiling
from tests import oracles
from tests.oracles import Doubt, layers

# Equal sizes on every axis, so that reducing over a wrong one still gives the right shape.
NOISE, PRIOR, LIKELIHOOD = oracles.random_model(0, models=3, outcomes=3, actions=[3])
RETURNS = np.exp(0.4 * NOISE)
SHARES = np.array([0.2, 0.5, 0.3])
OUTER, INNER = Doubt("KL", xi=0.3), Doubt("KL", xi=0.7)
each_path = pytest.mark.parametrize("path", ["numpy", "compiled", "loop"])


def branching(shares, returns):
    wealth = returns @ shares
    if wealth < 1:
        return 3 * (wealth - 1)
    return wealth - 1


UTILITIES = {
    "log": lambda shares, returns: np.log(returns @ shares),
    "np.sum": lambda shares, returns: np.sqrt(np.sum(shares * returns)),
    "np.max": lambda shares, returns: returns @ shares - np.max(returns) * np.sum(shares**2),
    "methods": lambda shares, returns: (shares * returns).sum() - returns.mean() * shares.max(),
    "indexing": lambda shares, returns: np.log(returns[0] * shares[-1] + returns[1:] @ shares[:2]),
    "np.where": lambda shares, returns: np.where(returns > 1, returns, returns**2) @ shares,
    "len": lambda shares, returns: np.dot(returns, shares) / len(returns),
    "builtins": lambda shares, returns: min(sum(shares * returns), 1.1),
    "math": lambda shares, returns: math.log(returns @ shares),
    "if": branching,
    "jax.numpy": lambda shares, returns: jnp.log(jnp.sum(returns * shares)) - jnp.max(returns),
}


def problem(utility, action):
    return kn.Problem(
        prior={"model": kn.Finite(np.arange(3), PRIOR)},
        likelihood={"returns": lambda model: kn.Finite(RETURNS[model], LIKELIHOOD[model])},
        actions={"shares": action},
        utility=utility,
    )


def one_at_a_time(utility, shares):
    with jax.enable_x64(True):
        return np.array([[float(utility(shares, r)) for r in model] for model in RETURNS])


def value(utility, shares):
    risk = oracles.kl(one_at_a_time(utility, shares), LIKELIHOOD, INNER.xi)
    return oracles.kl(risk, PRIOR, OUTER.xi)


@functools.cache
def best_value(name):
    """Nested line searches over the simplex: every utility above is concave."""

    def highest(function):
        options = {"xatol": 1e-10}
        inside = minimize_scalar(lambda t: -function(t), bounds=(0, 1), options=options)
        return max(-inside.fun, function(0), function(1))

    def at(s, t):
        return value(UTILITIES[name], np.array([s, (1 - s) * t, (1 - s) * (1 - t)]))

    return highest(lambda s: highest(lambda t: at(s, t)))


def modules_after(code):
    script = f"import sys\nimport knightian as kn\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


@each_path
@pytest.mark.parametrize("name", UTILITIES)
def test_evaluate_means_one_scenario_at_a_time(name, path):
    with backend.force(path):
        solution = kn.evaluate(
            problem(UTILITIES[name], kn.Simplex(3)), {"shares": SHARES}, **layers(OUTER, INNER)
        )
        assert solution.value == approx(value(UTILITIES[name], SHARES), abs=1e-12)


@each_path
@pytest.mark.parametrize("name", ["log", "np.sum", "np.max", "indexing", "if", "jax.numpy"])
def test_solve_finds_the_same_optimum(name, path):
    with backend.force(path):
        solution = kn.solve(problem(UTILITIES[name], kn.Simplex(3)), **layers(OUTER, INNER))
        shares = np.asarray(solution.decide()["shares"])
    assert solution.value == approx(best_value(name), abs=1e-6)
    assert solution.value == approx(value(UTILITIES[name], shares), abs=1e-12)


@pytest.fixture
def only_compiled(monkeypatch):
    """NumPy may still value a decision, but any slope that it is asked for fails the test."""
    sweep = tiling.sweep

    def values_only(strip, request, *rest):
        assert not request.samples, "the compiled pass did not run"
        return sweep(strip, request, *rest)

    monkeypatch.setattr(tiling, "sweep", values_only)
    with backend.force("compiled"):
        yield


@pytest.mark.parametrize("doubt", oracles.every_doubt(xi=0.2, radius=0.1), ids=str)
def test_every_doubt_compiles(doubt, only_compiled):
    utility = UTILITIES["log"]

    def worth(shares):
        return oracles.nested(one_at_a_time(utility, shares), PRIOR, LIKELIHOOD, doubt, doubt)

    solution = kn.solve(problem(utility, kn.Simplex(3)), **layers(doubt, doubt))
    shares = solution.decide()["shares"]
    assert solution.value == approx(worth(shares), abs=1e-9)
    # V is concave, so no better decision lies beyond these.
    assert all(worth(shares + 1e-3 * (end - shares)) <= solution.value + 1e-8 for end in np.eye(3))


@pytest.mark.parametrize("name", ["np.sum", "np.max", "indexing", "if"])
def test_the_compiled_pass_finds_the_optimum(name, only_compiled):
    solution = kn.solve(problem(UTILITIES[name], kn.Simplex(3)), **layers(OUTER, INNER))
    assert solution.value == approx(best_value(name), abs=1e-6)


@pytest.mark.parametrize("layer", ["prior", "likelihood"])
def test_a_single_layer_compiles(layer, only_compiled):
    demand = np.random.default_rng(0).gamma(5, 20, 300)
    shop = kn.Problem(
        **{layer: {"d": kn.Finite(demand)}},
        actions={"q": kn.Interval(0, 500)},
        utility=lambda q, d: 3 * min(q, d) - q,
    )
    best = max((3 * np.minimum(q, demand) - q).mean() for q in demand)
    assert kn.solve(shop).value == approx(best, rel=1e-9)


@each_path
def test_a_prize_reaches_the_utility(path):
    direct = problem(UTILITIES["log"], kn.Simplex(3))
    staged = direct.replace(
        prize=lambda shares, returns: returns @ shares, utility=lambda prize: np.log(prize)
    )
    with backend.force(path):
        solution = kn.evaluate(staged, {"shares": SHARES}, **layers(OUTER, INNER))
        assert solution.value == approx(value(UTILITIES["log"], SHARES), abs=1e-12)


@pytest.mark.parametrize("x64", [False, True])
def test_the_callers_jax_settings_are_unchanged(x64):
    with jax.enable_x64(x64):
        settings, dtype = dict(jax.config.values), jnp.ones(1).dtype
        with backend.force("compiled"):
            solution = kn.solve(problem(UTILITIES["log"], kn.Simplex(3)), **layers(OUTER, INNER))
            results = solution.decide()["shares"], solution.worst_case.likelihood(0).weights
        assert dict(jax.config.values) == settings
        assert jnp.ones(1).dtype == dtype
    for result in results:
        assert not isinstance(result, jax.Array)
        assert result.dtype == np.float64


def test_import_loads_neither_jax_nor_matplotlib():
    assert not {"jax", "matplotlib"} & modules_after("")


def test_a_small_solve_does_not_load_jax():
    code = """
import numpy as np
problem = kn.Problem(
    prior={"demand": kn.Finite([10, 20])},
    actions={"order": kn.Interval(0, 30)},
    utility=lambda order, demand: 3 * np.minimum(order, demand) - order,
)
str(kn.solve(problem, ambiguity=kn.KL(xi=10)))
"""
    assert not {"jax", "matplotlib"} & modules_after(code)
