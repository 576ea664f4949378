"""From a seed to a problem: draw a twin, then spell it and move it to the user's units."""

import functools
import inspect
import linecache
from dataclasses import dataclass

import numpy as np

import knightian as kn
from tests import oracles
from tests.oracles import MAXMIN, TRUST, Doubt

from .actions import split
from .families import FAMILIES, one_of
from .optima import ORACLES
from .spellings import IMPORTS, Speller, definition
from .twin import Twin

DIVERGENCES = ["KL", "KL", "KL", "ChiSquare", "Burg", "Hellinger", "TotalVariation"]


@dataclass
class Case:
    """The user's utility is `offset + gain·u`, where u is the twin's at the actions over `unit`."""

    description: str
    source: str
    twin: Twin
    actions: dict
    data: dict
    layer: str
    sampled: bool
    unit: float
    gain: float
    offset: float
    usual_spread: float

    @property
    def concave(self):
        recipe = self.twin.recipe
        whole = self.twin.coordinates("whole").any()
        return bool((recipe.concave or recipe.oracle == "cone") and not whole)

    @property
    def signals(self):
        return int(self.twin.signal.max()) + 1

    @functools.cached_property
    def functions(self):
        names = IMPORTS | self.twin.recipe.constants
        # As in a file or a notebook, the source can be looked up.
        place = f"<generated {hash(self.source)}>"
        linecache.cache[place] = len(self.source), None, self.source.splitlines(True), place
        exec(compile(self.source, place, "exec"), names)
        return {name: names[name] for name in ("prize", "utility") if name in names}

    @property
    def layers(self):
        return [
            d._replace(xi=d.xi and d.xi * self.gain) for d in (self.twin.outer, self.twin.inner)
        ]

    @property
    def doubts(self):
        """The keywords for `solve`."""
        outer, inner = (None if doubt == TRUST else doubt.build() for doubt in self.layers)
        if self.layer == "prior":
            return {"ambiguity": inner}
        return {"ambiguity": outer, "misspecification": inner}

    @functools.cached_property
    def problem(self):
        twin, count = self.twin, self.signals
        weights = twin.likelihood.reshape(len(twin.prior), count, -1)
        rows = np.arange(weights.size).reshape(weights.shape)
        names = tuple(self.data)

        def outcomes(model, s):
            table = {name: values[rows[model, s]] for name, values in self.data.items()}
            values = table if len(names) > 1 else table[names[0]]
            chances = weights[model, s] / weights[model, s].sum()
            return kn.Draws(values) if self.sampled else kn.Finite(values, chances)

        def signal(model):
            return kn.Finite(np.arange(count), weights[model].sum(1))

        key = names if len(names) > 1 else names[0]
        if len(twin.prior) == 1:
            seen = {"s": signal(0), key: lambda s: outcomes(0, s)}
            layers = {self.layer: seen if count > 1 else {key: outcomes(0, 0)}}
        else:
            seen = {"s": signal, key: outcomes}
            layers = {
                "prior": {"model": kn.Finite(np.arange(len(twin.prior)), twin.prior)},
                "likelihood": seen if count > 1 else {key: lambda model: outcomes(model, 0)},
            }
        actions = {name: action.build() for name, action in self.actions.items()}
        return kn.Problem(**layers, observed=["s"] * (count > 1), actions=actions, **self.functions)

    def utilities(self, decision):
        """The user's functions, called once for each scenario."""
        rule = [{k: a.typed(x) for k, a, x in split(self.actions, row)} for row in decision]
        takes = {name: inspect.signature(f).parameters for name, f in self.functions.items()}
        utilities = []
        for row, signal in enumerate(self.twin.signal):
            names = rule[signal] | {name: values[row] for name, values in self.data.items()}
            for name, function in self.functions.items():
                with np.errstate(all="ignore"):
                    names[name] = function(
                        **{argument: names[argument] for argument in takes[name]}
                    )
            utilities.append(float(names["utility"]))
        return np.reshape(utilities, self.twin.likelihood.shape)

    def worth(self, decision):
        twin, utilities = self.twin, self.utilities(decision) - self.offset
        return self.offset + oracles.nested(utilities, twin.prior, twin.likelihood, *self.layers)

    @functools.cached_property
    def decision(self):
        """The oracle's, over the signals and the coordinates."""
        found = ORACLES[self.twin.recipe.oracle](self.twin)
        # The optimum may be on the edge of a jump, where a change of units could round it off.
        near = self.unit * self.twin.repaired(np.multiply.outer([1, 1 + 1e-13, 1 - 1e-13], found))
        utilities = (np.array([self.utilities(x) for x in near]) - self.offset) / self.gain
        return near[self.twin.doubted(utilities).argmax()]

    @functools.cached_property
    def best(self):
        """What a feasible decision is worth, so an oracle's error can only make it too low."""
        return self.worth(self.decision)

    @functools.cached_property
    def spread(self):
        """The utility's at the optimum, with a floor, since the best decision may be riskless."""
        return max(self.utilities(self.decision).std(), 0.1 * self.usual_spread)


def _doubt(rng, spread):
    family = one_of(rng, *DIVERGENCES)
    penalty = Doubt(family, xi=spread * 10 ** rng.uniform(-0.4, 1))
    ball = Doubt(family, radius=10 ** rng.uniform(-2, -0.4))
    tail = Doubt("CVaR", tail=rng.uniform(0.1, 0.7))
    return one_of(rng, *[TRUST] * 2, *[penalty] * 4, *[ball] * 3, tail, one_of(rng, tail, MAXMIN))


def _scenarios(rng, family):
    models = one_of(rng, 1, 1, 1, 2, 3)
    outcomes = 2 * int(rng.integers(6, 19) if models == 1 else rng.integers(4, 7))
    recipe = family(rng, models * outcomes)
    # A signal doubles the coordinates, which only the cone solver or a grid on a line can afford.
    sets = recipe.actions.values()
    small = sum(action.size for action in sets) == 1
    convex = recipe.oracle == "cone" and not any(action.whole.any() for action in sets)
    signals = 2 if (small or convex) and not recipe.blind and rng.random() < 0.2 else 1
    # Sorting the scenarios, roughly, makes the models differ and the signal informative.
    first = next(iter(recipe.data.values())).reshape(models * outcomes, -1)[:, 0]
    order = np.argsort(first + first.std() * rng.normal(size=len(first)))
    recipe = recipe._replace(data={name: values[order] for name, values in recipe.data.items()})
    even = rng.random() < 0.5
    likelihood = rng.dirichlet(np.full(outcomes, 4), models)
    if even:
        likelihood[:] = 1 / outcomes
    signal = np.tile(np.arange(outcomes) * signals // outcomes, models)
    return Twin(recipe, rng.dirichlet(np.full(models, 4)), likelihood, signal), even


def _source(rng, twin, sample, divisor, scale, offset, with_prize):
    recipe, arguments = twin.recipe, [*twin.actions, *twin.recipe.data]

    def body(formula):
        speller = Speller(rng, sample)
        result = speller.spell(formula)
        return speller.lines, result

    def rescaled(*formulas):
        used = compile("; ".join(formulas), "<formula>", "exec").co_names
        return [f"{k} = {k} / {divisor!r}" for k in twin.actions if divisor != 1 and k in used]

    lines, result = body(recipe.formula)
    result = result if scale == 1 else f"{scale!r} * ({result})"
    lines.append(f"return {offset!r} + ({result})" if offset else f"return {result}")
    if not recipe.inner:
        return definition("utility", arguments, rescaled(recipe.formula) + lines)
    first, inner = body(recipe.inner)
    if not with_prize:
        start = rescaled(recipe.inner, recipe.formula)
        return definition("utility", arguments, [*start, *first, f"z = {inner}", *lines])
    prize = definition("prize", arguments, [*rescaled(recipe.inner), *first, f"return {inner}"])
    lines = [*rescaled(recipe.formula), "z = prize", *lines]
    return prize + "\n" + definition("utility", ["prize", *arguments], lines)


def case(seed):
    rng = np.random.default_rng(seed)
    # Neighbouring seeds take distant families, so that any short run meets most of them.
    family = FAMILIES[seed * 17 % len(FAMILIES)]
    twin, even = _scenarios(rng, family)
    recipe, two_layers = twin.recipe, len(twin.prior) > 1

    low, high = twin.coordinates("low"), twin.coordinates("high")
    usual = twin.repaired(low + (high - low) * rng.uniform(0.25, 0.6, (16, *low.shape)))
    utilities = twin.utilities(usual)
    spread = float(max(np.median(utilities.std(-1)), 0.1 * utilities.std(), 0.01))
    if not recipe.trusting:
        outer = _doubt(rng, spread) if two_layers else TRUST
        twin = twin._replace(outer=outer, inner=_doubt(rng, spread))

    has_units = all(action.has_units for action in twin.actions.values())
    unit = one_of(rng, 1.0, 10.0 ** int(rng.integers(-6, 7))) if has_units else 1.0
    scale = one_of(rng, 1.0, 10.0 ** int(rng.integers(-6, 7)))
    gain = scale * unit if recipe.units else scale
    spreads = one_of(rng, 0, 0, 0, 10, -1e3, 1e6, -1e6)
    offset = float(f"{spreads * spread * gain:.2g}")
    bound = one_of(rng, None, None, 1e9, np.inf)
    if not any(action.loose for action in twin.actions.values()):
        bound = None
    twin = twin._replace(widened=bound is not None)
    actions = {name: action.scaled(unit) for name, action in twin.actions.items()}
    actions = {name: a.widened(bound) if bound else a for name, a in actions.items()}
    data = {name: x * unit if name in recipe.units else x for name, x in recipe.data.items()}

    layer = "likelihood" if two_layers else one_of(rng, "prior", "likelihood")
    with_prize = layer == "likelihood" and rng.random() < 0.4
    divisor = 1 if recipe.units else unit
    source = _source(rng, twin, twin.names(usual[:1]), divisor, scale, offset, with_prize)
    sampled = even and not two_layers and len(low) == 1 and rng.random() < 0.5
    doubts = [twin.outer, twin.inner] if two_layers else [twin.inner]
    details = [
        f"{family.__name__} in {low.shape[1]}",
        " over ".join("trust" if doubt == TRUST else str(doubt) for doubt in doubts),
        *["a signal"] * (len(low) > 1),
        *[f"unit {unit:g}"] * (unit != 1),
        *[f"scale {scale:g}"] * (scale != 1),
        *[f"offset {spreads:g} spreads"] * (spreads != 0),
        *([f"bound {bound:g}"] if bound else []),
    ]
    return Case(
        ", ".join(details),
        source,
        twin,
        actions,
        data,
        layer,
        sampled,
        unit,
        gain,
        offset,
        spread * gain,
    )
