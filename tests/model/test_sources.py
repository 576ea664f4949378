"""Other libraries' draws and distributions, straight into `Problem`."""

from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpyro.infer import MCMC, NUTS, Predictive
from pytest import approx
from scipy import stats

import knightian as kn

DATA = Path(__file__).parents[1] / "data"
NETCDF = Path(__file__).parents[2] / "examples" / "data" / "non_centered_eight.nc"
DRAWS = np.random.default_rng(0).normal(1, 0.5, (2, 100))


def entropic(values, xi):
    return -xi * np.log(np.mean(np.exp(-np.asarray(values) / xi)))


def stan(name):
    return pd.read_csv(DATA / f"cmdstan_eight_schools_{name}.csv", comment="#")


def test_f3_warm_up_and_sampler_columns_are_left_out():
    problem = kn.Problem(
        prior=DATA / "cmdstan_eight_schools_with_warmup.csv", utility=lambda mu: mu
    )
    solution = kn.evaluate(problem, ambiguity=kn.KL(xi=5))
    assert solution.value == approx(entropic(stan("with_warmup")["mu"][500:], 5))
    points = solution.worst_case.prior.points
    assert points["theta"].shape == (100, 8)
    assert not [name for name in points if name.endswith("__")]


@pytest.mark.parametrize(
    "prior",
    [
        str(DATA / "cmdstan_eight_schools_[1-4].csv"),
        [DATA / f"cmdstan_eight_schools_{i}.csv" for i in range(1, 5)],
    ],
    ids=["glob", "list"],
)
def test_cmdstan_chains(prior):
    problem = kn.Problem(
        prior=prior,
        actions={"school": kn.Choice(range(8))},
        utility=lambda school, theta: theta[school],
    )
    draws = pd.concat(map(stan, range(1, 5)))
    values = [entropic(draws[f"theta.{i + 1}"], 10) for i in range(8)]
    solution = kn.solve(problem, kn.KL(xi=10))
    assert (solution.decide()["school"], solution.value) == (np.argmax(values), approx(max(values)))


@pytest.mark.parametrize("form", ["path", "tree", "group"])
def test_pymc_netcdf(form):
    path = NETCDF
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        prior = {"path": path, "tree": tree, "group": tree["posterior"]}[form]
        problem = kn.Problem(prior=prior, utility=lambda theta, mu: theta[2] - mu)
        draws = tree["posterior"]["theta"].isel(school=2) - tree["posterior"]["mu"]
        expected = entropic(draws, 20)
    assert kn.evaluate(problem, ambiguity=kn.KL(xi=20)).value == approx(expected)


@pytest.mark.parametrize(
    "prior",
    [
        pd.DataFrame({"mu": DRAWS.ravel()}),
        pl.DataFrame({"mu": DRAWS.ravel()}),
        pl.DataFrame({"mu": DRAWS.ravel()}).lazy(),
        xr.Dataset({"mu": (("chain", "draw"), DRAWS)}),
        xr.Dataset({"mu": (("draw", "chain"), DRAWS.T)}),
        xr.DataArray(DRAWS, dims=("chain", "draw"), name="mu"),
        {"mu": DRAWS.ravel()},
        {"mu": kn.Draws(pd.Series(DRAWS.ravel()))},
        {"mu": kn.Draws(pl.Series(DRAWS.ravel()))},
        {("mu", "other"): kn.Draws(pl.DataFrame({"other": 0.0, "mu": DRAWS.ravel()}))},
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_frames_and_arrays(prior):
    solution = kn.evaluate(kn.Problem(prior=prior, utility=lambda mu: mu), ambiguity=kn.KL(xi=2))
    assert solution.value == approx(entropic(DRAWS, 2))
    assert 0 < solution.error < 0.2


def test_a_likelihood_table_joins_the_prior_table():
    problem = kn.Problem(
        prior=pl.DataFrame({"m": ["a", "b"]}),
        likelihood=pd.DataFrame({"m": ["b", "a", "b", "a"], "x": [1, 0, 2, 4]}),
        utility=lambda x: x,
    )
    assert kn.evaluate(problem, {}, kn.KL(xi=1), kn.KL(xi=2)).value == approx(1.2736528538)


def test_a_posterior_pairs_with_its_predictive():
    predicted = DRAWS + np.random.default_rng(1).normal(size=DRAWS.shape)
    groups = {"posterior": ("mu", DRAWS), "posterior_predictive": ("y", predicted)}
    tree = xr.DataTree.from_dict(
        {key: xr.Dataset({name: (("chain", "draw"), a)}) for key, (name, a) in groups.items()}
    )
    problem = kn.Problem(
        prior=tree["posterior"],
        likelihood=tree["posterior_predictive"],
        utility=lambda mu, y: mu * y,
    )
    assert kn.evaluate(problem, {}, kn.KL(xi=3)).value == approx(entropic(DRAWS * predicted, 3))
    with pytest.raises(kn.InputError, match="no effect"):
        kn.evaluate(problem, {}, None, kn.KL(xi=3))


def test_a_model_sampled_with_numpyro():
    def model(y=None):
        mu = numpyro.sample("mu", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(mu, 1).expand([5]), obs=y)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.key(0), y=np.array([1.2, 0.3, 2.1, 0.9, 1.5]))
    # The posterior is N(1, 1/6), so the value is 1/(2k) with k = 1 + 1/ξ2 + (1/6)/ξ1.
    for prior in (mcmc, mcmc.get_samples()):
        problem = kn.Problem(
            prior=prior,
            likelihood={"w": lambda mu: dist.Normal(mu, 1)},
            actions={"a": kn.Interval(-5, 5)},
            utility=lambda a, w: a * w - a**2 / 2,
        )
        solution = kn.solve(problem, kn.KL(xi=1), kn.KL(xi=2))
        assert abs(solution.value - 0.3) < 2 * solution.error < 0.1
        mu, a = np.asarray(mcmc.get_samples()["mu"], float), solution.decide()["a"]
        assert solution.value == approx(entropic(a * mu, 1) - 0.75 * a**2, abs=1e-6)

    predicted = Predictive(model, mcmc.get_samples())(jax.random.key(1))
    problem = kn.Problem(prior=mcmc.get_samples() | predicted, utility=lambda mu, y: y[0] - mu)
    residuals = np.asarray(predicted["y"][:, 0], float) - mu
    assert kn.evaluate(problem, {}, kn.KL(xi=2)).value == approx(entropic(residuals, 2))


def normal(mean, variance):
    """Each of these gives log E[exp(t·x)]."""
    return lambda t: mean * t + variance * t**2 / 2


def gamma(shape, rate):
    return lambda t: -shape * np.log1p(-t / rate)


def poisson(rate):
    return lambda t: rate * np.expm1(t)


def binomial(n, p):
    return lambda t: n * np.log1p(p * np.expm1(t))


def half_normal(t):
    return t**2 / 2 + np.log(2 * stats.norm.cdf(t))


def mixture(t):
    return np.log(0.3 * np.exp(normal(0, 1)(t)) + 0.7 * np.exp(normal(3, 0.25)(t)))


Gamma = stats.make_distribution(stats.gamma)
# Each is a function of a number s, and is paired with its cumulant function at s = 1.
LAWS = {
    "numpyro normal": (lambda s: dist.Normal(s, 0.3), normal(1, 0.09)),
    "numpyro gamma": (lambda s: dist.Gamma(3 * s, 2.0), gamma(3, 2)),
    "numpyro exponential": (lambda s: dist.Exponential(2 * s), gamma(1, 2)),
    "numpyro half normal": (lambda s: dist.HalfNormal(s), half_normal),
    "numpyro poisson": (lambda s: dist.Poisson(3 * s), poisson(3)),
    "numpyro binomial": (lambda s: dist.Binomial(9, 0.3 * s), binomial(9, 0.3)),
    "numpyro bernoulli": (lambda s: dist.Bernoulli(0.3 * s), binomial(1, 0.3)),
    "scipy normal": (lambda s: stats.Normal(mu=s, sigma=0.3), normal(1, 0.09)),
    "scipy made": (lambda s: Gamma(a=3 * s), gamma(3, 1)),
    "scipy scaled": (lambda s: 2 * stats.Normal() + s, normal(1, 4)),
    "scipy truncated": (lambda s: stats.truncate(stats.Normal(mu=0, sigma=s), lb=0), half_normal),
    "scipy mixture": (
        lambda s: stats.Mixture(
            [stats.Normal(), stats.Normal(mu=3.0 * s, sigma=0.5)], weights=[0.3, 0.7]
        ),
        mixture,
    ),
}


@pytest.mark.parametrize("returned", [False, True], ids=["given", "returned"])
@pytest.mark.parametrize("law", LAWS)
def test_distributions(law, returned):
    make, cumulant = LAWS[law]
    # The second point has no weight, but makes the function see more than one value.
    problem = kn.Problem(
        prior={"s": kn.Finite([1.0, 1.5], [1, 1e-300])},
        likelihood={"x": make if returned else make(1.0)},
        utility=lambda x: x,
    )
    solution = kn.evaluate(problem, misspecification=kn.KL(xi=0.5))
    assert solution.value == approx(-0.5 * cumulant(-2), abs=1e-5)


@pytest.mark.parametrize(
    ("law", "variance"),
    [
        (lambda: dist.Normal(np.array([1.0, 2.0]), 1.0), 2),
        (lambda: dist.Normal(np.array([1.0, 2.0]), 1.0).to_event(1), 2),
        (lambda: dist.MultivariateNormal(np.array([1.0, 2]), np.array([[1, 0.5], [0.5, 1]])), 3),
        (lambda: stats.Normal(mu=[1, 2], sigma=1), 2),
    ],
)
def test_vector_distributions(law, variance):
    problem = kn.Problem(prior={"x": law()}, utility=lambda x: x[0] + x[1])
    assert kn.evaluate(problem, {}, kn.KL(xi=2)).value == approx(3 - variance / 4, abs=1e-5)
