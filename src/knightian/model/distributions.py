"""The only code that knows SciPy's and NumPyro's distributions: it turns them into laws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.laws import Counts, Dirichlet, Elliptical, FiniteLaw, Independent, Law, Sampler
from knightian.model.marginals import LOGITS, NORMAL
from knightian.model.scenarios import spread
from knightian.trace import is_symbolic
from knightian.trace.families import Frozen, classic_form, shape_names

# Each variance is raised by this share, a few dozen roundings, so that a singular matrix factors.
_NUDGE = 1e-14


def _ancestry(value: Any) -> frozenset[str]:
    return _lineage(value.__class__)


@lru_cache(256)
def _lineage(kind: Any) -> frozenset[str]:
    return frozenset(f"{each.__module__.split('.')[0]}.{each.__name__}" for each in kind.__mro__)


def is_distribution(value: Any) -> bool:
    known = {
        "scipy.gaussian_kde",
        "scipy.rv_frozen",
        "scipy.rv_generic",
        "scipy.multi_rv_frozen",
        "numpyro.Distribution",
    }
    return (
        isinstance(value, Frozen)
        or bool(_ancestry(value) & known)
        or (hasattr(value, "iccdf") and hasattr(value, "sample"))
    )


def to_law(value: Any) -> Law:
    """The law of a distribution, whose parameters may be batched along one axis."""
    ancestry = _ancestry(value)
    if "numpyro.Distribution" in ancestry:
        return _from_numpyro(value)
    if isinstance(value, Frozen) and not hasattr(value.dist, "shapes"):
        return (_multinomial if "p" in value.kwds else _normal)(**value.kwds)
    if isinstance(value, Frozen):
        return _classic(value.dist, **value.kwds)
    if "scipy.rv_frozen" in ancestry:
        return _classic(value.dist, *value.args, **value.kwds)
    if "scipy.rv_generic" in ancestry:
        return _classic(value)
    if "scipy.multivariate_normal_frozen" in ancestry:
        return _elliptical(value.mean, value.cov)
    if "scipy.multivariate_t_frozen" in ancestry:
        return _elliptical(value.loc, value.shape, float(value.df))
    if "scipy.dirichlet_frozen" in ancestry:
        return Dirichlet((np.asarray(value.alpha, float)[None],))
    for name, (family, key) in _COUNTS.items():
        weights = getattr(value, key) if f"scipy.{name}_frozen" in ancestry else 0
        if np.ndim(weights) == 1 and np.size(value.n) == 1:
            return _counts(family, weights, value.n, f"stats.{name}")
    if ancestry & {"scipy.multi_rv_frozen", "scipy.gaussian_kde"}:
        shape = _drawn(value, np.random.default_rng(0), 2).shape[1:]
        return Sampler((), lambda rng, n: _drawn(value, rng, n).reshape(n, *shape))
    return _from_new_scipy(value)


# For each joint count, the family of one count given those before it, and where its weights are.
_COUNTS = {
    "multinomial": ("binom", "p"),
    "multivariate_hypergeom": ("hypergeom", "m"),
    "dirichlet_multinomial": ("betabinom", "alpha"),
}
# Chances that sum to within this of 1 are taken as they are.
_ROUNDED = 1e-12


def _counts(family: str, weights: Any, total: Any, title: str) -> Counts:
    weights, total = np.asarray(weights, float), np.asarray(total, float).reshape(1)
    if (weights < 0).any() or total < 0 or (family == "hypergeom" and total > weights.sum()):
        raise InputError(f"{title} cannot deal a total of {total[0]:g} by {weights.tolist()}.")
    return Counts((weights[None], np.arange(len(weights))[None], total), family)


def _multinomial(n: Any, p: Any) -> Law:
    """One whose parameters may differ between rows. As in SciPy, the last chance is what the
    others leave, unless that differs from it only by rounding."""
    from scipy import stats

    if not is_symbolic((n, p)):
        return to_law(stats.multinomial(n, p))
    total, chances = spread(n, 1).astype(float), spread(p, 1).astype(float)
    if total.ndim != 1 or chances.ndim != 2:
        raise InputError("stats.multinomial takes one total and one vector of chances here.")
    excess = chances.sum(-1) - 1
    chances[:, -1] -= np.where(np.abs(excess) > _ROUNDED, excess, 0)
    chances[(chances < 0).any(-1)] = np.nan
    total = np.where(total < 0, np.nan, np.floor(total))
    return Counts((chances, np.arange(chances.shape[1])[None], total))


def _drawn(value: Any, rng: np.random.Generator, count: int) -> Array:
    """Draws along the first axis, which SciPy's joint distributions each give in their own way."""
    if "scipy.gaussian_kde" in _ancestry(value):
        draws = value.resample(count, rng).T
        return draws[:, 0] if value.d == 1 else draws
    if "scipy.dirichlet_multinomial_frozen" in _ancestry(value):
        raise InputError("stats.dirichlet_multinomial takes one vector of parameters here.")
    draws = value.rvs(size=count, random_state=rng)
    return np.stack(draws, -1) if isinstance(draws, tuple) else np.asarray(draws)


def _successes(chances: Array, loc: Array) -> FiniteLaw:
    """The count among trials that each have their own chance, with a row of those for each law."""
    if chances.ndim != 2 or loc.ndim != 1:
        raise InputError("stats.poisson_binom takes one vector of chances here.")
    if not ((chances >= 0) & (chances <= 1)).all():
        raise InputError("The chances of stats.poisson_binom must lie between 0 and 1.")
    logw = np.full((len(chances), chances.shape[1] + 1), -np.inf)
    logw[:, 0] = 0
    for chance in chances.T[..., None]:
        logw = np.logaddexp(logw + np.log1p(-chance), np.roll(logw, 1, -1) + np.log(chance))
    return FiniteLaw((logw, loc[:, None] + np.arange(logw.shape[1])))


def _classic(family: Any, *args: Any, **keywords: Any) -> Law:
    from scipy import stats

    if isinstance(family, str):
        family = getattr(stats, family)
    if family.name == "vonmises":  # SciPy repeats its density along the whole line.
        family = stats.vonmises_line
    names = shape_names(family)
    given = dict(zip([*names, "loc", "scale"], args, strict=False)) | keywords
    if missing := [name for name in names if name not in given]:
        raise InputError(f"stats.{family.name} needs its parameters: {', '.join(missing)}.")
    if hasattr(family, "xk"):
        return FiniteLaw((np.log(family.pk)[None], spread(family.xk + given.get("loc", 0), 1)))
    if family.name == "poisson_binom":  # Its one parameter is a vector, and not many laws.
        return _successes(spread(given["p"], 1), spread(given.get("loc", 0), 1))
    parameters = [given.get("loc", 0.0), given.get("scale", 1.0), *(given[n] for n in names)]
    arrays = [np.asarray(spread(parameter, 1), float) for parameter in parameters]
    inner = np.broadcast_shapes(*(a.shape[1:] for a in arrays))
    lined_up = [a.reshape(len(a), *(1,) * (1 + len(inner) - a.ndim), *a.shape[1:]) for a in arrays]
    form = getattr(family, "parameterization", None)
    if form == "S1":  # At α = 1 the scale of a stable law in this form also moves it.
        loc, scale, alpha, beta = lined_up
        lined_up[0] = loc + np.where(alpha == 1, 2 / np.pi * beta * scale * np.log(scale), 0)
    # Freezing copies the family. The shared one lets the laws of many calls be stacked.
    shared = getattr(stats, family.name, None)
    if type(shared) is type(family) and getattr(shared, "parameterization", None) == form:
        family = shared
    return Independent(
        tuple(np.broadcast_to(a, (len(a), *inner)) for a in lined_up),
        NORMAL if family is stats.norm else family,
        isinstance(family, stats.rv_discrete),
    )


def _normal(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Law:
    """A multivariate normal whose mean, but not its covariance, may differ between rows."""
    from scipy import stats

    centres = None if mean is None else spread(mean, 1).astype(float)
    first = None if centres is None else centres[0]
    law = to_law(stats.multivariate_normal(first, cov, allow_singular))
    if centres is None:
        return law
    return replace(law, arrays=(centres.reshape(len(centres), -1), *law.arrays[1:]))


def _elliptical(centre: Any, scatter: Any, freedom: float = np.inf) -> Law:
    centre = np.asarray(centre, float)
    roots = _roots(np.asarray(scatter, float).tobytes(), len(centre))
    return Elliptical((centre[None], *roots), freedom)


@lru_cache(16)
def _roots(scatter: bytes, size: int) -> tuple[Array, Array]:
    """Cached, because a function of θ usually returns the same covariance every time."""
    matrix = np.frombuffer(scatter).reshape(size, size)
    # The nudge lets a singular covariance through.
    root = np.linalg.cholesky(matrix + np.diag(_NUDGE * np.diag(matrix) + 1e-300))
    return root[None], np.linalg.inv(root)[None]


# The chances in each tail at which a part of a mixture is marked.
_MARKED = np.array([1e-15, 1e-6, 0.05])


@dataclass(frozen=True)
class _Adapter:
    """One of SciPy's newer distributions with the classic methods. Its one shape parameter says
    which component is meant."""

    source: Any
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return str(self.source)

    def _call(self, method: str, z: Array, component: Array) -> Array:
        full = getattr(self.source, method)(z[(..., *(None,) * len(self.shape))])
        return np.reshape(full, (*z.shape, -1))[..., int(component.flat[0])]

    def support(self, component: Array) -> list[Array]:
        return [np.ravel(end)[int(component.flat[0])] for end in self.source.support()]

    def landmarks(self) -> Array:
        """Quantiles across each part of a mixture, however little weight it has."""
        parts = getattr(self.source, "components", ())
        return np.ravel([[part.icdf(_MARKED), part.iccdf(_MARKED)] for part in parts])

    def __getattr__(self, name: str) -> Callable[[Array, Array], Array]:
        renamed = {"ppf": "icdf", "isf": "iccdf", "sf": "ccdf"}
        if name not in {"logpdf", "logpmf", "cdf", *renamed}:
            raise AttributeError(name)
        return lambda z, component: self._call(renamed.get(name, name), z, component)


def _from_new_scipy(value: Any) -> Law:
    if (classic := classic_form(value)) is not None:
        return to_law(classic)
    shape = np.shape(value.support()[0])
    zero = np.zeros((1, *shape))
    components = np.arange(zero.size).reshape(zero.shape)
    discrete = "scipy.DiscreteDistribution" in _ancestry(value)
    return Independent((zero, zero + 1, components), _Adapter(value, shape), discrete)


# NumPyro lacks most quantile functions and works in single precision, so SciPy stands in for it.
_NUMPYRO: dict[str, Callable[[Callable[[str], Array]], tuple[Any, ...]]] = {
    "Normal": lambda p: ("norm", p("loc"), p("scale")),
    "Cauchy": lambda p: ("cauchy", p("loc"), p("scale")),
    "Laplace": lambda p: ("laplace", p("loc"), p("scale")),
    "Logistic": lambda p: ("logistic", p("loc"), p("scale")),
    "Gumbel": lambda p: ("gumbel_r", p("loc"), p("scale")),
    "StudentT": lambda p: ("t", p("df"), p("loc"), p("scale")),
    "LogNormal": lambda p: ("lognorm", p("scale"), 0, np.exp(p("loc"))),
    "HalfNormal": lambda p: ("halfnorm", 0, p("scale")),
    "HalfCauchy": lambda p: ("halfcauchy", 0, p("scale")),
    "Exponential": lambda p: ("expon", 0, 1 / p("rate")),
    "Gamma": lambda p: ("gamma", p("concentration"), 0, 1 / p("rate")),
    "Chi2": lambda p: ("chi2", p("df")),
    "InverseGamma": lambda p: ("invgamma", p("concentration"), 0, p("rate")),
    "Weibull": lambda p: ("weibull_min", p("concentration"), 0, p("scale")),
    "Pareto": lambda p: ("pareto", p("alpha"), 0, p("scale")),
    "Beta": lambda p: ("beta", p("concentration1"), p("concentration0")),
    "Uniform": lambda p: ("uniform", p("low"), p("high") - p("low")),
    "Poisson": lambda p: ("poisson", p("rate")),
    "Bernoulli": lambda p: ("bernoulli", p("probs")),
    "Binomial": lambda p: ("binom", p("total_count"), p("probs")),
    "Geometric": lambda p: ("geom", p("probs"), -1),
    "BetaBinomial": lambda p: (
        "betabinom",
        *map(p, ("total_count", "concentration1", "concentration0")),
    ),
    "GammaPoisson": lambda p: ("nbinom", p("concentration"), p("rate") / (1 + p("rate"))),
}


# Above these log-odds, a chance of failure that is taken from that of success has lost its digits.
_NEAR_ONE = 15


def _from_numpyro(value: Any) -> Law:
    from scipy import special

    shape, inner = tuple(value.shape()), value
    while type(inner).__name__ in {"Independent", "ExpandedDistribution"}:
        inner = inner.base_dist
    by_logits = type(inner).__name__.endswith("Logits")
    name = type(inner).__name__.removesuffix("Probs").removesuffix("Logits")
    name = "GammaPoisson" if name.startswith("NegativeBinomial") else name

    def parameter(key: str) -> Array:
        # NumPyro would work out the chances in single precision.
        return (
            special.expit(parameter("logits"))
            if key == "probs" and by_logits
            else np.asarray(getattr(inner, key), float)
        )

    if by_logits and name in ("Bernoulli", "Categorical") and not shape:
        logits = np.r_[[0.0] * (name == "Bernoulli"), parameter("logits")]
        return FiniteLaw((special.log_softmax(logits)[None], np.arange(len(logits))[None]))
    if by_logits and name in ("Bernoulli", "Binomial") and parameter("logits").max() > _NEAR_ONE:
        count = parameter("total_count") if name == "Binomial" else 1.0
        arrays = 0.0, 1.0, count, parameter("logits")
        return Independent(tuple(np.broadcast_to(a, (1, *shape)) for a in arrays), LOGITS, True)
    if name in _NUMPYRO:
        return _classic(*_NUMPYRO[name](lambda key: np.broadcast_to(parameter(key), shape)))
    if name.endswith("TruncatedDistribution") and type(inner.base_dist).__name__ == "Normal":
        loc, scale = (np.asarray(x, float) for x in (inner.base_dist.loc, inner.base_dist.scale))
        low, high = getattr(inner, "low", -np.inf), getattr(inner, "high", np.inf)
        ends = ((np.asarray(end, float) - loc) / scale + np.zeros(shape) for end in (low, high))
        return _classic("truncnorm", *ends, loc, scale)
    if name == "Categorical" and not shape:
        chances = parameter("probs")
        return FiniteLaw((np.log(chances / chances.sum())[None], np.arange(len(chances))[None]))
    if name == "MultivariateNormal" and len(shape) == 1:
        return _elliptical(np.broadcast_to(parameter("loc"), shape), parameter("covariance_matrix"))
    if name == "Dirichlet" and len(shape) == 1:
        return Dirichlet((parameter("concentration")[None],))
    if name == "Multinomial" and len(shape) == 1:
        chances = special.softmax(parameter("logits")) if by_logits else parameter("probs")
        return _counts("binom", chances, parameter("total_count"), name)
    if name == "DirichletMultinomial" and len(shape) == 1:
        return _counts("betabinom", parameter("concentration"), parameter("total_count"), name)

    def draw(rng: np.random.Generator, count: int) -> Array:
        import jax

        return np.asarray(value.sample(jax.random.key(rng.integers(2**31)), (count,)))

    return Sampler((), draw)
