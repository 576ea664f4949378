"""The kinds of decision, each drawn at a scale near 1, where the oracles are accurate.

A family takes a generator and a number of scenarios. A `loose` bound must leave a finite optimum
when it goes. For any oracle but the cone solver, that optimum must also lie in the tight box.
"""

from typing import NamedTuple

import numpy as np

from .actions import CHOICE, Action, amounts, free, shares

FAMILIES = []


class Recipe(NamedTuple):
    formula: str
    actions: dict
    data: dict
    constants: dict
    oracle: str = "cone"
    inner: str | None = None  # The formula calls this `z`. It may become the prize.
    twin: str | None = None  # The same function, in a form that CVXPY accepts.
    units: tuple = ()  # The utility is proportional to a scale shared by these and the actions.
    concave: bool = False  # Though the cone solver cannot take it.
    trusting: bool = False  # The oracle is exact only with no doubt.
    blind: bool = False  # A signal could leave it with no optimum.


def family(weight):
    def register(function):
        FAMILIES.extend([function] * weight)
        return function

    return register


def one_of(rng, *options):
    return options[rng.integers(len(options))]


def number(rng, low, high):
    return round(rng.uniform(low, high), 2)


def around(rng, rows, low, high, *shape, noise=0.35):
    """Positive draws with a shock that the components share. They stay below 3·high."""
    shocks = rng.normal(size=(rows, *shape)) + 0.5 * rng.normal(size=(rows, *[1] * len(shape)))
    return rng.uniform(low, high, shape) * np.minimum(np.exp(noise * shocks), 3)


def returns(rng, rows, assets):
    return around(rng, rows, 1.0, 1.08, assets, noise=rng.uniform(0.05, 0.2, assets)) - 1


def budgeted(rng, size, budget):
    return amounts(budget, size, budget=budget, spend_all=bool(rng.integers(2)))


def _vendor(rng):
    sold = f"{number(rng, 1.5, 5)} * least(a, d)"
    return one_of(
        rng,
        f"{sold} - a",
        f"{sold} - a - {number(rng, 0.2, 2)} * pos(d - a)",
        f"-pos(a - d) - {number(rng, 0.5, 9)} * pos(d - a)",
        f"-most(a - d, {number(rng, 0.5, 9)} * (d - a))",
    )


@family(2)
def newsvendor(rng, rows):
    data = {"d": around(rng, rows, 1, 3)}
    return Recipe(_vendor(rng), {"a": amounts(9)}, data, {}, units=("d",))


@family(1)
def salvage(rng, rows):
    price, back = number(rng, 1.5, 4), number(rng, 0.1, 0.7)
    return Recipe(
        f"{price} * least(a, d) + {back} * pos(a - d) - a",
        {"a": amounts(9)},
        {"d": around(rng, rows, 1, 3)},
        {},
        twin=f"({price} - {back}) * least(a, d) - (1 - {back}) * a",
        units=("d",),
    )


@family(3)
def products(rng, rows):
    n = int(rng.integers(2, 13))
    formula = "dot(price, least(a, d)) - dot(cost, a)" + one_of(rng, "", " - total(pos(d - a))")
    action = one_of(rng, amounts(9, n), budgeted(rng, n, 1.4 * n))
    constants = {"price": rng.uniform(2, 4, n), "cost": rng.uniform(0.5, 1.5, n)}
    data = {"d": around(rng, rows, 1, 3, n)}
    return Recipe(formula, {"a": action}, data, constants, units=("d",))


@family(2)
def kit(rng, rows):
    n = int(rng.integers(2, 8))
    kits = one_of(rng, "lowest(a)", "lowest(a / needs)")
    formula = f"{number(rng, 3, 6) * n:g} * least({kits}, d) - total(a)"
    data, constants = {"d": around(rng, rows, 1, 3)}, {"needs": rng.integers(1, 4, n)}
    return Recipe(formula, {"a": amounts(30, n)}, data, constants, units=("d",))


@family(6)
def portfolio(rng, rows):
    n, k = int(rng.integers(2, 9)), one_of(rng, -1, -2, -4, 0.5)
    curve = one_of(
        rng,
        "log(1 + z)",
        f"(power(1 + z, {k}) - 1) / {k}",
        f"-exp(-{number(rng, 1, 6)} * z)",
        f"z - {number(rng, 1, 4)} * square(z)",
        "averse(z, 2.25)",
        f"z - {number(rng, 2, 10)} * square(pos(0.02 - z))",
    )
    cost = one_of(
        rng,
        "",
        "",
        f" - {number(rng, 0.01, 0.03)} * total(size(a - held))",
        " - 0.03 * norm(a - held)",
        " - 0.05 * total(square(a))",
        " + 0.02 * total(entropy(a))",
    )
    action = one_of(rng, shares(n), shares(n), shares(n, 0.6), amounts(1, n, budget=1))
    data, constants = {"r": returns(rng, rows, n)}, {"held": rng.dirichlet(np.full(n, 4))}
    return Recipe(curve + cost, {"a": action}, data, constants, inner="dot(r, a)")


@family(2)
def long_and_short(rng, rows):
    n = int(rng.integers(2, 5))
    r, root = returns(rng, rows, n), 0.1 * rng.normal(size=(n, n))
    # Each asset loses alone in one scenario and gains alone in another, so there is no arbitrage.
    r[: 2 * n] = 0.2 * np.vstack([np.eye(n), -np.eye(n)])
    formula = one_of(
        rng,
        "z - 2 * quadratic(a, cov)",
        "z - 2 * quadratic(a, cov) - 0.01 * total(size(a))",
        "-exp(-3 * z)",
    )
    constants = {"cov": root @ root.T + 0.01 * np.eye(n)}
    return Recipe(
        formula, {"a": free(1, n)}, {"r": r}, constants, inner="dot(r, a)", blind="exp" in formula
    )


@family(3)
def saturation(rng, rows):
    curve = one_of(rng, "saturate(a, k)", "1 - exp(-a / k)", "log(1 + a / k)", "sqrt(a)", "tanh(a)")
    cone = "tanh" not in curve
    n = int(rng.integers(2, 9 if cone else 4))
    formula, action = one_of(
        rng,
        (f"dot(top, {curve})", shares(n)),
        (f"dot(top, {curve})", budgeted(rng, n, 0.7 * n)),
        (f"dot(top, {curve}) - 0.8 * total(a)", amounts(3, n)),
    )
    data = {"top": around(rng, rows, 1, 3, n), "k": around(rng, rows, 0.3, 1, n)}
    return Recipe(formula, {"a": action}, data, {}, "cone" if cone else "grid", concave=True)


@family(4)
def regression(rng, rows):
    n = int(rng.integers(2, 6))
    x = rng.normal(size=(rows, n))
    data = {"x": x, "y": x @ rng.uniform(-1, 1, n) + 0.5 + 0.5 * rng.standard_t(4, rows)}
    loss = one_of(
        rng, "square(z)", "size(z)", f"pinball(z, {number(rng, 0.1, 0.9)})", "huber(z, 0.5)"
    )
    penalty = one_of(rng, "", "", " - 0.05 * total(size(a))", " - 0.1 * norm(a)")
    actions, inner = one_of(
        rng,
        ({"a": free(2, n)}, "y - dot(x, a)"),
        ({"a": free(2, n), "b": free(2)}, "y - dot(x, a) - b"),
    )
    units = ("y",) if loss.startswith(("size", "pinball")) else ()
    return Recipe(f"-{loss}{penalty}", actions, data, {}, inner=inner, units=units)


@family(2)
def classifier(rng, rows):
    n = int(rng.integers(2, 6))
    x = rng.normal(size=(rows, n))
    data = {"x": x, "y": np.sign(x @ rng.normal(size=n) + 0.5 * rng.normal(size=rows))}
    fit = one_of(rng, "log_sigmoid(z)", "log_sigmoid(z)", "-pos(1 - z)", "-square(pos(1 - z))")
    penalty = one_of(rng, "0.03 * total(square(a))", "0.03 * total(size(a))")
    return Recipe(f"{fit} - {penalty}", {"a": free(2, n)}, data, {}, inner="y * dot(x, a)")


@family(1)
def tiered_prices(rng, rows):
    bill = f"tiers(a, {number(rng, 1, 2.5)}, 1, {number(rng, 1.3, 2.5)})"
    n = int(rng.integers(2, 5))
    formula, shape = one_of(
        rng, (f"3 * least(a, d) - {bill}", ()), (f"total(3 * least(a, d) - {bill})", (n,))
    )
    return Recipe(formula, {"a": amounts(9, *shape)}, {"d": around(rng, rows, 1, 3, *shape)}, {})


@family(2)
def production(rng, rows):
    n = int(rng.integers(2, 5))
    parts = rng.integers(1, 4, n)
    output, twin = one_of(
        rng,
        ("product(power(a, share))", f"power(cp.geo_mean(a, {parts.tolist()}), 0.5)"),
        ("power(dot(share, sqrt(a)), 1.5)", "power(cp.pnorm(share**2 * a, 0.5), 0.75)"),
    )
    cost, action = one_of(rng, (" - dot(wage, a)", amounts(3, n)), ("", budgeted(rng, n, 2.0)))
    data = {"p": around(rng, rows, 3, 5), "wage": around(rng, rows, 0.6, 1, n, noise=0.1)}
    constants = {"share": 0.5 * parts / parts.sum()}
    return Recipe(f"p * {output}{cost}", {"a": action}, data, constants, twin=f"p * {twin}{cost}")


@family(1)
def linear_demand(rng, rows):
    n = int(rng.integers(2, 6))
    data = {"m": around(rng, rows, 3, 5, n), "k": around(rng, rows, 0.7, 1.3, n, noise=0.2)}
    twin = "total((m + 0.5 * k) * a - k * square(a) - 0.5 * m)"
    return Recipe("dot(a - 0.5, m - k * a)", {"a": amounts(4, n)}, data, {}, twin=twin)


@family(2)
def pricing(rng, rows):
    demand = one_of(
        rng, "exp(-a / k)", "pos(1 - a / k / 3)", "sigmoid(3 * (k - a))", "normal_cdf(k - a)"
    )
    sold = one_of(rng, f"m * {demand}", f"least(m * {demand}, 1.5)")
    data = {"m": around(rng, rows, 3, 5), "k": around(rng, rows, 1, 2, noise=0.2)}
    return Recipe(f"(a - 0.3) * {sold}", {"a": amounts(20)}, data, {}, "grid")


@family(3)
def s_curves(rng, rows):
    n = one_of(rng, 2, 3, 3, 5, 8, 12)
    curve = one_of(rng, "hill(a, k, steep)", "sigmoid(steep * (a / k - 1) * 2)")
    action = one_of(rng, shares(n), budgeted(rng, n, 1.0))
    data = {"top": around(rng, rows, 1, 3, n), "k": around(rng, rows, 1 / n, 2 / n, n, noise=0.15)}
    oracle = "grid" if n <= 3 else "programme"
    return Recipe(
        f"dot(top, {curve})", {"a": action}, data, {"steep": rng.uniform(2, 4, n)}, oracle
    )


@family(3)
def jumps(rng, rows):
    edge, sales = number(rng, 1.5, 4), "3 * least(a, d) - a"
    formula, shape = one_of(
        rng,
        (f"{sales} - when(a > 0, {number(rng, 0.5, 4)})", ()),
        (f"{sales} + when(a >= {edge}, 0.3 * a)", ()),
        (f"{sales} + when(a >= d, {number(rng, 0.3, 2)})", ()),
        (f"total({sales} - when(a > 0, {number(rng, 1, 4)}))", (2,)),
        (f"total({sales}) + when(total(a) >= {2 * edge}, 1.0)", (2,)),
    )
    data = {"d": around(rng, rows, 1, 3, *shape)}
    return Recipe(formula, {"a": amounts(9.5, *shape)}, data, {}, "grid")


@family(1)
def prospect_theory(rng, rows):
    n = int(rng.integers(2, 4))
    formula = f"prospect(z - {number(rng, 0, 0.05)}, 0.88, 2.25)"
    data = {"r": returns(rng, rows, n)}
    return Recipe(formula, {"a": shares(n)}, data, {}, "grid", inner="dot(r, a)")


@family(2)
def peaks(rng, rows):
    left, right = number(rng, -3, -1), number(rng, 1, 3)
    formula, shape = one_of(
        rng,
        (f"m[0] * bell(2 * (a - {left})) + m[1] * bell(4 * (a - {right}))", ()),
        (f"m[0] * sin({number(rng, 2, 5)} * a + m[1]) - square(a - {left / 2})", ()),
        (f"m[0] * product(bell(a - {left})) + m[1] * product(bell(2 * (a - {right})))", (2,)),
    )
    data = {"m": around(rng, rows, 1, 2, 2, noise=0.2)}
    return Recipe(formula, {"a": free(6, *shape)}, data, {}, "grid")


@family(2)
def whole_units(rng, rows):
    shape = one_of(rng, (), (2,), (3,))
    formula = f"total({_vendor(rng)})" if shape else _vendor(rng)
    budget = one_of(rng, None, 3 * shape[0]) if shape else None
    data = {"d": np.round(around(rng, rows, 2, 4, *shape))}
    return Recipe(
        formula, {"a": amounts(12, *shape, integer=True, budget=budget)}, data, {}, "grid"
    )


@family(1)
def many_whole_units(rng, rows):
    n = int(rng.integers(5, 16))
    formula = "dot(price, least(a, d)) - total(a)" + one_of(rng, "", " - total(when(a > 0, 3))")
    action = amounts(24, n, integer=True, budget=one_of(rng, None, 3 * n))
    data, constants = {"d": np.round(around(rng, rows, 2, 8, n))}, {"price": rng.uniform(2, 4, n)}
    return Recipe(formula, {"a": action}, data, constants, "programme", trusting=True)


@family(1)
def some_whole(rng, rows):
    formula = one_of(
        rng,
        "3 * least(1.3 * a[0] + a[1], d) - a[0] - 1.2 * a[1] - 0.2 * square(a[1])",
        "4 * least(least(1.7 * a[0], a[1]), d) - a[0] - a[1]",
    )
    action = Action(0, 4, (2,), integer=[True, False])
    return Recipe(formula, {"a": action}, {"d": around(rng, rows, 2, 4)}, {})


@family(2)
def shipping(rng, rows):
    plants, markets = int(rng.integers(2, 4)), int(rng.integers(2, 5))
    formula = "total(4 * least(columns(a), d)) - dot(cost, a) - " + one_of(
        rng, "2 * total(pos(rows(a) - 2))", "0.2 * total(square(rows(a)))"
    )
    data = {"d": around(rng, rows, 1, 3, markets)}
    constants = {"cost": rng.uniform(0.5, 2, (plants, markets))}
    return Recipe(formula, {"a": amounts(3, plants, markets)}, data, constants)


@family(1)
def invest_and_consume(rng, rows):
    n = int(rng.integers(2, 5))
    formula = "sqrt(b) + 2 * log(1 + dot(r, a)) + m * log(4 - b)"
    data = {"r": returns(rng, rows, n), "m": around(rng, rows, 0.5, 1.5, noise=0.1)}
    return Recipe(formula, {"a": shares(n), "b": Action(0, 3.5)}, data, {})


@family(2)
def machine(rng, rows):
    rents = ", ".join(str(number(rng, low, low + 0.5)) for low in (0, 0.6, 1.2))
    formula = (
        f"3 * least(least(a, pick(c, 1, 2, 4)), d) - pick(c, 1.2, 1, 0.8) * a - pick(c, {rents})"
    )
    return Recipe(formula, {"c": CHOICE, "a": amounts(9)}, {"d": around(rng, rows, 1, 3)}, {})
