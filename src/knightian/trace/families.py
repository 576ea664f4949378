"""SciPy's distributions and NumPy's generator, as traced code meets them."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from knightian.trace.arrays import Draw
from knightian.trace.graph import Input, Node, common_shape, make
from knightian.trace.operations import Call, curve
from knightian.trace.symbol import PATH, Symbol, is_symbolic, node_of, plain

_POINTWISE = {"cdf", "sf", "pdf", "pmf", "ppf", "isf", "logcdf", "logsf", "logpdf", "logpmf"}
_POINT_NAMES = "x", "q", "k"
_MOMENTS = {"mean", "std", "var"}
_RENAMED = {"ccdf": "sf", "logccdf": "logsf", "icdf": "ppf", "iccdf": "isf", "variance": "var"}


def _curve(name: str, x: Any) -> Symbol:
    return Symbol(curve(name, node_of(x)))


def _log_normal_density(z: Any) -> Any:
    return -(z**2) / 2 - math.log(2 * math.pi) / 2


# The standard forms that have derivatives here. Every other is one call of SciPy on whole arrays.
_STANDARD: dict[tuple[str, str], Callable[..., Any]] = {
    ("norm", "cdf"): lambda z: _curve("ndtr", z),
    ("norm", "sf"): lambda z: _curve("ndtr", -z),
    ("norm", "logcdf"): lambda z: _curve("log_ndtr", z),
    ("norm", "logsf"): lambda z: _curve("log_ndtr", -z),
    ("norm", "pdf"): lambda z: np.exp(_log_normal_density(z)),
    ("norm", "logpdf"): _log_normal_density,
    ("norm", "ppf"): lambda chance: _curve("ndtri", chance),
    ("norm", "isf"): lambda chance: -_curve("ndtri", chance),
    ("logistic", "cdf"): lambda z: _curve("expit", z),
    ("logistic", "sf"): lambda z: _curve("expit", -z),
    ("logistic", "logcdf"): lambda z: _curve("log_expit", z),
    ("logistic", "logsf"): lambda z: _curve("log_expit", -z),
    ("expon", "cdf"): lambda z: -np.expm1(-np.maximum(z, 0)),
    ("expon", "sf"): lambda z: np.exp(-np.maximum(z, 0)),
    ("uniform", "cdf"): lambda z: np.clip(z, 0, 1),
    ("uniform", "sf"): lambda z: 1 - np.clip(z, 0, 1),
    ("lognorm", "cdf"): lambda z, s: _curve("ndtr", np.log(np.maximum(z, 0)) / s),
    ("lognorm", "sf"): lambda z, s: _curve("ndtr", -np.log(np.maximum(z, 0)) / s),
}


# The ends of the standard supports that move with a shape. A count's lie between whole numbers.
_ENDS: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(("truncnorm", "loguniform", "reciprocal"), lambda a, b, **_: [a, b]),
    **dict.fromkeys(("binom", "betabinom"), lambda n, **_: [-0.5, n + 0.5]),
    **dict.fromkeys(("genpareto", "genextreme"), lambda c, **_: [0.0, 1 / abs(c), -1 / abs(c)]),
    "randint": lambda low, high, **_: [low - 0.5, high - 0.5],
    "truncexpon": lambda b, **_: [0.0, b],
    "truncpareto": lambda c, **_: [1.0, c],
}


def shape_names(family: Any) -> list[str]:
    return [name.strip() for name in (family.shapes or "").split(",") if name.strip()]


@dataclass(frozen=True)
class Frozen:
    """A SciPy family with its parameters by name. SciPy's own takes half a millisecond to make."""

    dist: Any
    kwds: dict[str, Any]

    @classmethod
    def of(cls, family: Any, *args: Any, **keywords: Any) -> "Frozen":
        names = _JOINT.get(type(family).__name__) or [*shape_names(family), "loc", "scale"]
        if len(args) > len(names) or not keywords.keys() <= set(names[len(args) :]):
            raise TypeError(f"the parameters are {', '.join(names)}")
        given = dict(zip(names, args, strict=False)) | keywords
        return cls(family, {name: given[name] for name in names if name in given})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dist", "kwds", "arguments"):
            raise AttributeError(name)
        return lambda *args, **keywords: self._method(_RENAMED.get(name, name), *args, **keywords)

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        if not isinstance(random_state, Generator) or not hasattr(self.dist, "shapes"):
            return self._method("rvs", size=size, random_state=random_state)
        shape = common_shape(*map(np.shape, self.kwds.values())) if size is None else size
        draws = self.ppf(random_state.random(shape))
        return draws.astype(int) if hasattr(self.dist, "pmf") else draws

    def support_tests(self, point: Any) -> list[Node]:
        """Comparisons of a point with the ends of the support, where the parameters move those."""
        if not hasattr(self.dist, "shapes") or np.asarray(point).dtype.kind not in "biuf":
            return []
        own = {k: Symbol(x if isinstance(x, Node) else node_of(x)) for k, x in self.kwds.items()}
        ends = [end for end in (self.dist.a, self.dist.b) if np.isfinite(end)]
        if self.dist.name in _ENDS:
            ends = _ENDS[self.dist.name](**own)
        places = (own.get("loc", 0.0) + own.get("scale", 1.0) * end for end in ends)
        seen = Symbol(node_of(np.asarray(point, float)))
        return [test for place in places if (test := node_of(seen > place)).inputs]

    def _method(self, name: str, *points: Any, **keywords: Any) -> Any:
        family, given = self.dist, dict(self.kwds)
        if not is_symbolic(own := plain((points, given, keywords))):
            return getattr(family, name)(*own[0], **own[1], **own[2])
        if keywords or name not in _POINTWISE | _MOMENTS or not hasattr(family, "shapes"):
            PATH.get().refuse(f"it calls a distribution's {name}")
        shapes = [Symbol(node_of(given[key])) for key in shape_names(family)]
        loc, scale = given.get("loc", 0.0), given.get("scale", 1.0)
        if standard := _STANDARD.get((family.name, name)):
            x = Symbol(node_of(points[0]))
            if name in ("ppf", "isf"):
                return loc + scale * standard(x, *shapes)
            y = standard((x - loc) / scale, *shapes)
            return y / scale if name == "pdf" else y - np.log(scale) if name == "logpdf" else y
        arguments = [*points, *shapes, loc, *[scale] * ("scale" in given)]
        return Symbol(make(Call(getattr(family, name)), *map(node_of, arguments)))


# The families of several dimensions whose parameters are commonly variables.
_JOINT = {
    "multivariate_normal_gen": ["mean", "cov", "allow_singular"],
    "multinomial_gen": ["n", "p"],
}


@dataclass(frozen=True)
class Family:
    """Stands in for one of SciPy's families, such as `stats.norm`."""

    family: Any

    def __call__(self, *args: Any, **keywords: Any) -> Frozen:
        frozen = Frozen.of(self.family, *args, **keywords)
        if is_symbolic(plain(frozen.kwds.get("cov"))):
            PATH.get().refuse("it makes a covariance that varies")
        if not hasattr(self.family, "shapes") and is_symbolic(plain(frozen.kwds.get("p"))):
            frozen.kwds["p"] = Symbol(node_of(frozen.kwds["p"]))  # SciPy makes an array of a list.
        return frozen

    def __getattr__(self, name: str) -> Any:
        if name not in {*_POINTWISE, *_MOMENTS, "rvs"}:
            return getattr(self.family, name)

        def method(*args: Any, **keywords: Any) -> Any:
            points = [keywords.pop(key) for key in _POINT_NAMES if key in keywords]
            if name in _POINTWISE and not points:
                points, args = [args[0]], args[1:]
            own = {key: keywords.pop(key) for key in ("size", "random_state") if key in keywords}
            return getattr(self(*args, **keywords), name)(*points, **own)

        return method


def _classic(name: str, **parameters: Any) -> Frozen:
    from scipy import stats

    return Frozen.of(getattr(stats, name), **parameters)


# SciPy's newer classes, each as the classic family.
NEWER_FAMILIES: dict[str, Callable[..., Frozen]] = {
    "Normal": lambda *, mu=0.0, sigma=1.0: _classic("norm", loc=mu, scale=sigma),
    "Uniform": lambda *, a, b: _classic("uniform", loc=a, scale=b - a),
    "Binomial": lambda *, n, p: _classic("binom", n=n, p=p),
}


def classic_form(value: Any) -> Frozen | None:
    """A multinomial, or an instance of one of the `NEWER_FAMILIES`, as a `Frozen`, or `None`."""
    kind = type(value)
    if kind.__name__ == "multinomial_frozen":
        return _classic("multinomial", n=value.n[()], p=value.p)
    family = NEWER_FAMILIES.get(kind.__name__.removeprefix("Standard"))
    if family is None or not kind.__module__.startswith("scipy."):
        return None
    return family(**{name: getattr(value, name) for name in inspect.signature(family).parameters})


GENERATOR = make(Input("rng", (), "O"))


class Generator:
    """Stands in for a simulator's `rng`. Each call is a node that draws once for each scenario."""

    # fmt: off
    _METHODS = frozenset([
        "beta", "binomial", "chisquare", "exponential", "gamma", "geometric", "gumbel", "integers",
        "laplace", "logistic", "lognormal", "negative_binomial", "normal", "pareto", "poisson",
        "random", "rayleigh", "standard_exponential", "standard_gamma", "standard_normal",
        "standard_t", "triangular", "uniform", "wald", "weibull",
    ])
    # fmt: on

    def choice(self, a: Any, size: Any = None, p: Any = None) -> Any:
        options = Symbol(node_of(np.arange(a) if isinstance(a, int) else a))
        if options.node.kind == "O":
            PATH.get().refuse("it draws a label")
        if p is None:
            return options[self.integers(len(options), size=size)]
        ends = np.cumsum(Symbol(node_of(p)))[:-1]
        return options[(self.random(size)[..., None] >= ends).sum(-1)]

    def multivariate_normal(self, mean: Any, cov: Any) -> Any:
        variances, axes = np.linalg.eigh(np.asarray(cov, float))
        root = axes * np.sqrt(np.maximum(variances, 0))
        return Symbol(node_of(mean)) + root @ self.standard_normal(len(root))

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        path = PATH.get()
        if name not in self._METHODS:
            path.refuse(f"it calls rng.{name}")

        def draw(*args: Any, **keywords: Any) -> Symbol:
            signature = inspect.signature(getattr(np.random.Generator, name))
            given = dict(list(signature.bind(None, *args, **keywords).arguments.items())[1:])
            size = given.pop("size", None)
            shape = () if size is None else tuple(map(int, np.atleast_1d(size)))
            path.draws += 1
            op = Draw(name, tuple(given), shape, path.draws)
            return Symbol(make(op, GENERATOR, *map(node_of, given.values())))

        return draw
