"""Log-densities at vast parameters, against their definitions in 60 digits."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import knightian as kn
from knightian.model.saddle_points import sharpened

C, B, G = mp.binomial, mp.beta, mp.gamma
DEFINITIONS = {
    "poisson": lambda k, m: m**k * mp.exp(-m) / G(k + 1),
    "binom": lambda k, n, p: C(n, k) * p**k * (1 - p) ** (n - k),
    "nbinom": lambda k, n, p: C(k + n - 1, k) * p**n * (1 - p) ** k,
    "betabinom": lambda k, n, a, b: C(n, k) * B(k + a, n - k + b) / B(a, b),
    "betanbinom": lambda k, n, a, b: C(n + k - 1, k) * B(a + n, b + k) / B(a, b),
    "hypergeom": lambda k, m, n, d: C(n, k) * C(m - n, d - k) / C(m, d),
    "nhypergeom": lambda k, m, n, r: C(k + r - 1, k) * C(m - r - k, n - k) / C(m, n),
    "gamma": lambda z, a: z ** (a - 1) * mp.exp(-z) / G(a),
    "chi2": lambda z, df: (z / 2) ** (df / 2 - 1) * mp.exp(-z / 2) / G(df / 2) / 2,
    "invgamma": lambda z, a: z ** (-a - 1) * mp.exp(-1 / z) / G(a),
    "beta": lambda z, a, b: z ** (a - 1) * (1 - z) ** (b - 1) / B(a, b),
}


@pytest.mark.parametrize(
    ("name", "shapes", "points"),
    [
        ("poisson", [1e9], [0, 3, 60, 1e9, 1e9 + 1e5, 5e9]),
        ("binom", [1e12, 1e-11], [0, 1, 10, 49, 50, 300, 1e12]),
        ("binom", [1e9, 0.3], [3e8, 3e8 - 5e4]),
        ("nbinom", [1e9, 0.4], [0, 1.5e9, 1.5e9 + 2e5]),
        ("betabinom", [1e9, 0.5, 3], [0, 7, 1e8, 1e9]),
        ("betabinom", [20, 1e10, 3e10], [0, 5, 20]),
        ("betanbinom", [1e8, 5, 2], [0, 1e7, 1e9]),
        ("hypergeom", [3e9, 1e9, 1000], [0, 333, 1000]),
        ("nhypergeom", [3e9, 1e9, 10], [0, 5, 80]),
        ("gamma", [1e12], [1e-200, 1e12, 1e12 + 3e6]),
        ("chi2", [1e10], [1e10, 1e10 - 4e5]),
        ("invgamma", [1e9], [1e-9, 1.0001e-9]),
        ("beta", [1e10, 3e10], [0.25, 0.250005]),
        ("beta", [0.5, 1e10], [1e-280, 1e-10, 0.5]),
    ],
)
def test_a_log_density_keeps_its_digits(name, shapes, points):
    family, z = getattr(stats, name), np.array(points, float)
    plain = (family.logpmf if hasattr(family, "logpmf") else family.logpdf)(z, *shapes)
    with mp.workdps(60):
        true = [float(mp.log(DEFINITIONS[name](*map(mp.mpf, [own, *shapes])))) for own in z]
    # Moving z by one float changes the logarithm by up to 4e-10 here.
    assert sharpened(plain, family, z, *shapes) == pytest.approx(true, rel=1e-12, abs=4e-10)


@pytest.mark.parametrize(("n", "p"), [(10**6, 0.5), (10**9, 1e-7), (10**12, 1e-11), (10**12, 0.5)])
def test_the_worst_mean_of_many_trials(n, p):
    xi = (n * p) ** 0.5
    problem = kn.Problem(prior={"k": stats.binom(n, p)}, utility=lambda k: k)
    found = kn.evaluate(problem, ambiguity=kn.KL(xi=xi))
    assert abs(found.value + xi * n * np.log1p(p * np.expm1(-1 / xi))) <= found.error < 1e-6 * xi
