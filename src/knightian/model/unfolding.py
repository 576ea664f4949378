"""A traced simulator as its generator's calls, each a variable, and a plain function of them.

The adversary tilts by the utility, which sees the draws only through what the simulator returns.
So doubting the draws is the same as doubting that.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.model.functions import Function
from knightian.model.problem import Problem
from knightian.model.variables import Variable, law_of
from knightian.trace.arrays import Draw, broadcast
from knightian.trace.calls import as_node
from knightian.trace.families import Frozen
from knightian.trace.graph import Input, Node, constant, kind_of, make, ordered, substituted
from knightian.trace.operations import ONE, ZERO, add, curve, divide, subtract
from knightian.trace.paths import is_numeric, leaves, mapped, trace
from knightian.trace.symbol import Symbol, Unfollowable, node_of

_Family = tuple[str, dict[str, Node]]
_DRAW = "_draw "


def is_draw(name: str) -> bool:
    """Whether a variable stands for a call of a simulator's generator."""
    return name.startswith(_DRAW)


def _placed(name: str) -> Callable[..., _Family]:
    return lambda loc=ZERO, scale=ONE: (name, {"loc": loc, "scale": scale})


def _uniform(low: Node = ZERO, high: Node = ONE) -> _Family:
    return "uniform", {"loc": low, "scale": subtract(high, low)}


def _integers(low: Node, high: Node | None = None, endpoint: Node = ZERO) -> _Family:
    low, high = (ZERO, low) if high is None else (low, high)
    return "randint", {"low": low, "high": add(high, endpoint)}


def _triangular(left: Node, mode: Node, right: Node) -> _Family:
    width = subtract(right, left)
    return "triang", {"c": divide(subtract(mode, left), width), "loc": left, "scale": width}


# From each of NumPy's methods to SciPy's family and its parameters.
_FAMILIES: dict[str, Callable[..., _Family]] = {
    **dict.fromkeys(("normal", "standard_normal"), _placed("norm")),
    **dict.fromkeys(("exponential", "standard_exponential"), _placed("expon")),
    **dict.fromkeys(("uniform", "random"), _uniform),
    **dict.fromkeys(
        ("gamma", "standard_gamma"),
        lambda shape, scale=ONE: ("gamma", {"a": shape, "scale": scale}),
    ),
    **{name: _placed(name) for name in ("laplace", "logistic", "rayleigh")},
    "gumbel": _placed("gumbel_r"),
    "integers": _integers,
    "triangular": _triangular,
    "beta": lambda a, b: ("beta", {"a": a, "b": b}),
    "binomial": lambda n, p: ("binom", {"n": n, "p": p}),
    "chisquare": lambda df: ("chi2", {"df": df}),
    "geometric": lambda p: ("geom", {"p": p}),
    "lognormal": lambda mean=ZERO, sigma=ONE: (
        "lognorm",
        {"s": sigma, "scale": curve("exp", mean)},
    ),
    "negative_binomial": lambda n, p: ("nbinom", {"n": n, "p": p}),
    "pareto": lambda a: ("lomax", {"c": a}),
    "poisson": lambda lam=ONE: ("poisson", {"mu": lam}),
    "standard_t": lambda df: ("t", {"df": df}),
    "wald": lambda mean, scale: ("invgauss", {"mu": divide(mean, scale), "scale": scale}),
    "weibull": lambda a: ("weibull_min", {"c": a}),
}


class Replay:
    """A result with nodes for its numbers, as a function of their inputs."""

    def __init__(self, result: Any) -> None:
        self.result = result
        nodes = ordered(x for x in leaves(result) if isinstance(x, Node))
        self.inputs = {node.op.name: node for node in nodes if isinstance(node.op, Input)}

    def __call__(self, **values: Any) -> Any:
        given = {self.inputs[name]: node_of(value) for name, value in values.items()}

        def computed(x: Any) -> Any:
            if not isinstance(x, Node):
                return x
            node = substituted(x, given)
            return Symbol(node) if node.value is None else node.value[()]

        return mapped(self.result, computed)


def _variable(names: tuple[str, ...], result: Any, role: str) -> Variable:
    replay = Replay(result)
    if not replay.inputs:
        return Variable(names, law_of(replay(), names))
    return Variable(names, Function(replay, list(replay.inputs), role))


def _unfolded(variable: Variable, example: Mapping[str, Array]) -> list[Variable]:
    from scipy import stats

    source = variable.source
    if not variable.simulated or not isinstance(source, Function):
        return [variable]
    first = {name: example[name][:1] for name in variable.parents}
    if any(kind_of(values) not in "if" for values in first.values()):
        return [variable]
    try:
        result = trace(source.call, first | {"rng": np.array([np.random.default_rng(0)])}, {})
    except Unfollowable:
        return [variable]
    if not all(map(is_numeric, leaves(result))):
        return [variable]
    found: list[Variable] = []
    inputs: dict[Node, Node] = {}
    for node in ordered(map(as_node, leaves(result))):
        if not isinstance(node.op, Draw):
            continue
        given = {
            k: substituted(x, inputs) for k, x in zip(node.op.keywords, node.args[1:], strict=True)
        }
        if node.op.method not in _FAMILIES or given.keys() & {"dtype", "method", "out"}:
            return [variable]
        family, parameters = _FAMILIES[node.op.method](**given)
        parameters["loc"] = broadcast(parameters.get("loc", constant(0)), node.shape)
        name = f"{_DRAW}{len(found) + 1} of {variable.names[0]}"
        found.append(
            _variable((name,), Frozen.of(getattr(stats, family), **parameters), source.role)
        )
        inputs[node] = make(Input(name, node.shape, node.kind))
    plain = mapped(result, lambda x: substituted(x, inputs) if isinstance(x, Node) else x)
    return [*found, _variable(variable.names, plain, source.role)]


def unfolded(problem: Problem, example: Mapping[str, Array]) -> Problem | None:
    """The problem with its simulators unfolded, if any can be. `example` holds a few scenarios."""
    layers = problem.layers
    prior, likelihood = (
        tuple(own for variable in layer for own in _unfolded(variable, example))
        for layer in layers.both
    )
    if (prior, likelihood) == layers.both:
        return None
    acted: set[str] = set()
    for variable in likelihood:
        if not acted.union(problem.actions).isdisjoint(variable.parents):
            acted.update(variable.names)
    return problem.with_layers(
        replace(layers, prior=prior, likelihood=likelihood, acted=frozenset(acted))
    )
