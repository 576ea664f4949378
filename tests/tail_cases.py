"""SciPy families under a KL penalty, with the true value from mpmath or the tail's closed form."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from mpmath import exp, log
from scipy import stats

import knightian as kn

INF = math.inf
VERDICTS = ["right", "right exception", "wide error", "ConvergenceError", "silently wrong"]


class Family(NamedTuple):
    """`log_density` is up to a constant. Each rate is the least t at which a mean is infinite."""

    law: object
    log_density: Callable
    right: float = INF  # of exp(t·x)
    left: float = INF  # of exp(−t·x)
    square: float = 0  # of exp(t·x²)


def bounded(law, log_density):
    return Family(law, log_density, square=INF)


def log_factorial(k):
    return mp.loggamma(k + 1)


FAMILIES = {
    "norm": Family(stats.norm(1, 2), lambda x: -((x - 1) ** 2) / 8, square=1 / 8),
    "truncnorm": Family(stats.truncnorm(-1, INF), lambda x: -(x**2) / 2, square=0.5),
    "halfnorm": Family(stats.halfnorm(), lambda x: -(x**2) / 2, square=0.5),
    "skewnorm": Family(stats.skewnorm(3), lambda x: log(mp.ncdf(3 * x)) - x**2 / 2, square=0.5),
    "rayleigh": Family(stats.rayleigh(), lambda x: log(x) - x**2 / 2, square=0.5),
    "maxwell": Family(stats.maxwell(), lambda x: 2 * log(x) - x**2 / 2, square=0.5),
    "gennorm": Family(stats.gennorm(4), lambda x: -(x**4), square=INF),
    "weibull 3": Family(stats.weibull_min(3), lambda x: 2 * log(x) - x**3, square=INF),
    "weibull 1.5": Family(stats.weibull_min(1.5), lambda x: log(x) / 2 - x**1.5),
    "weibull 0.75": Family(stats.weibull_min(0.75), lambda x: -log(x) / 4 - x**0.75, right=0),
    "expon": Family(stats.expon(scale=2), lambda x: -x / 2, right=0.5),
    "gamma": Family(stats.gamma(3), lambda x: 2 * log(x) - x, right=1),
    "chi2": Family(stats.chi2(1), lambda x: -log(x) / 2 - x / 2, right=0.5),
    "invgauss": Family(stats.invgauss(1), lambda x: -1.5 * log(x) - (x + 1 / x) / 2, right=0.5),
    "laplace": Family(stats.laplace(), lambda x: -abs(x), right=1, left=1),
    "logistic": Family(stats.logistic(), lambda x: -2 * log(mp.cosh(x / 2)), right=1, left=1),
    "hypsecant": Family(stats.hypsecant(), lambda x: -log(mp.cosh(x)), right=1, left=1),
    # The cap keeps mpmath from building exp(exp(1e20)) where the density is long past zero.
    "gumbel_r": Family(stats.gumbel_r(), lambda x: -x - exp(min(-x, 99)), right=1),
    "lognorm": Family(stats.lognorm(0.5), lambda x: -log(x) - 2 * log(x) ** 2, right=0),
    "invgamma": Family(stats.invgamma(6), lambda x: -7 * log(x) - 1 / x, right=0),
    "pareto": Family(stats.pareto(5), lambda x: -6 * log(x), right=0),
    "fisk": Family(stats.fisk(6), lambda x: 5 * log(x) - 2 * log(1 + x**6), right=0),
    "f": Family(stats.f(4, 12), lambda x: log(x) - 8 * log(3 + x), right=0),
    "t": Family(stats.t(5), lambda x: -3 * log(5 + x**2), right=0, left=0),
    "cauchy": Family(stats.cauchy(), lambda x: -log(1 + x**2), right=0, left=0),
    "uniform": bounded(stats.uniform(-1, 3), lambda x: 0),
    "beta": bounded(stats.beta(2, 5), lambda x: log(x) + 4 * log(1 - x)),
    "arcsine": bounded(stats.arcsine(), lambda x: -log(x * (1 - x)) / 2),
    "triang": bounded(stats.triang(0.5), lambda x: log(min(x, 1 - x))),
    "poisson": Family(stats.poisson(3), lambda k: k * log(3) - log_factorial(k)),
    "geom": Family(stats.geom(0.25), lambda k: k * log(0.75), right=-math.log(0.75)),
    "nbinom": Family(
        stats.nbinom(5, 0.5), lambda k: log(mp.binomial(k + 4, 4)) - k * log(2), right=math.log(2)
    ),
    "zipf": Family(stats.zipf(2.5), lambda k: -2.5 * log(k), right=0),
    "binom": bounded(
        stats.binom(40, 0.25), lambda k: -k * log(3) - log_factorial(k) - log_factorial(40 - k)
    ),
}

# Each utility of x and a threshold, and the least 1/ξ at which it breaks down.
UTILITIES = {
    "loss": (lambda x, at: -x, lambda f: f.right),
    "gain": (lambda x, at: x, lambda f: f.left),
    "quadratic": (lambda x, at: -(x**2), lambda f: f.square),
    "kinked": (lambda x, at: -abs(x - at), lambda f: min(f.left, f.right)),
    "jumping": (lambda x, at: -1.0 * (x >= at), lambda f: INF),
}
# ξ in units of the utility's spread. Uneven, so that none lands on a point of breakdown.
SEVERITIES = {"gentle": 7.3, "firm": 0.83, "severe": 0.11}


class Case(NamedTuple):
    family: str
    utility: str
    severity: str

    def __str__(self):
        return ", ".join(self)

    @property
    def law(self):
        return FAMILIES[self.family].law

    @property
    def threshold(self):
        return float(self.law.ppf(0.85))

    def function(self):
        shape, at = UTILITIES[self.utility][0], self.threshold
        return lambda x: shape(x, at)

    def typical(self):
        return self.function()(self.law.ppf(np.linspace(0.05, 0.95, 91)))

    @property
    def xi(self):
        return SEVERITIES[self.severity] * float(np.ptp(self.typical())) / 2


CASES = [Case(*c) for c in itertools.product(FAMILIES, UTILITIES, SEVERITIES)]
# One case of every family, stepping through the utilities and severities.
QUICK = [
    Case(*c)
    for c in zip(FAMILIES, itertools.cycle(UTILITIES), itertools.cycle(SEVERITIES), strict=False)
]


def _log_integral(law, exponent, at):
    """log ∫ exp(exponent), split around its peak and wherever it may not be smooth."""
    low, high = law.support()
    if hasattr(law, "pmf"):
        return _log_sum(exponent, int(low), high)
    steps = np.geomspace(1e-3, 1e6, 400)
    grid = [x for x in law.median() + np.concatenate([steps, -steps]) if low < x < high]
    peak = max(grid, key=lambda x: exponent(mp.mpf(x)))
    top = exponent(mp.mpf(peak))
    around = [peak + sign * 4.0**j for sign in (-1, 1) for j in range(-2, 5)]
    cuts = sorted({x for x in [*around, peak, at, law.median()] if low < x < high})

    def integrand(x):
        return exp(max(exponent(x) - top, -1000)) if low < x < high else 0

    total, error = mp.quad(integrand, [low, *cuts, high], error=True)
    assert error < 1e-11 * total
    return top + log(total)


def _log_sum(exponent, k, last):
    total, start = mp.mpf(0), k
    while k <= last:
        term = exp(exponent(mp.mpf(k)))
        total, k = total + term, k + 1
        if k > start + 50 and term < 1e-25 * total:
            break
        if k > start + 3000:  # Only a power law falls this slowly, and it is smooth by now.
            return log(total + mp.sumem(lambda x: exp(exponent(x)), [k, last]))
    return log(total)


@functools.cache
@mp.workdps(25)
def _log_constant(name):
    family = FAMILIES[name]
    return _log_integral(family.law, family.log_density, family.law.median())


@mp.workdps(25)
def truth(case):
    family, xi, u = FAMILIES[case.family], case.xi, case.function()
    if 1 / xi > UTILITIES[case.utility][1](family):
        return -INF
    tilted = _log_integral(family.law, lambda x: family.log_density(x) - u(x) / xi, case.threshold)
    return float(-xi * (tilted - _log_constant(case.family)))


def verdict(case):
    """One of `VERDICTS`, with details."""
    true = truth(case)
    problem = kn.Problem(prior={"x": case.law}, utility=case.function())
    try:
        solution = kn.evaluate(problem, {}, ambiguity=kn.KL(xi=case.xi))
    except kn.BreakdownError:
        return "right exception" if true == -INF else "silently wrong", f"breakdown for {true}"
    except kn.ConvergenceError as error:
        return "ConvergenceError", f"{error} The truth is {true}."
    details = f"{solution.value} ± {solution.error} for {true}"
    if true == -INF:
        return "silently wrong", details
    # The spread stands in for a standard deviation, which not every family has.
    scale = np.ptp(case.typical()) + abs(case.typical().mean() - true)
    if not abs(solution.value - true) <= solution.error + 1e-10 * scale:
        return "silently wrong", details
    return "right" if solution.error <= 1e-5 * scale else "wide error", details
