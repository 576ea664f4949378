"""How many points each sampled layer gets: at first, once the error is seen, and on a budget."""

import math
from dataclasses import replace

import numpy as np

from knightian.integration.recipe import Recipe
from knightian.integration.steps import REPLICATES
from knightian.objective.accuracy import Assessment

# The scenarios of a first look. Sobol points are cheap, so theirs may as well be a good one.
_FIRST, _FIRST_SIMULATED = 2**15, 2**11
# The fewest that each layer starts with. Where both are sampled, the cost is their product.
_OUTER, _INNER = 512, 64
# With three or more sampled levels, the layers' first ones start with only these draws.
_DEEP_START = 256, 32
# The prior's points are held whole, and so are a layer's levels, which limits how many are sampled.
_MOST_PRIOR_POINTS, _MOST_DEEP = 2**22, 2**23
# An error from few points is itself rough, so a layer grows by at most this factor at a time.
_MOST_GROWTH = 8
# The shares of what is allowed for the noise and for the bias of nested samples, if there is one.
_NOISE, _BIAS = 0.7, 0.3
# Points grow as this power of the error to be removed. It is 2 for random draws, and near 1 for
# Sobol points on a smooth function.
_SOBOL_RATE = 1.1
# Under a sampled prior the replicates are in θ, so each θ may have as few draws as this.
_FEWEST_INNER = 4
# The deeper levels are halved first while they exceed the layers' spare draws by this factor.
_DEEP_LEAD = 4


def first(recipe: Recipe) -> tuple[int, int]:
    if all(method == "sample" for method in recipe.methods):
        return _DEEP_START if recipe.deep else (_OUTER, _INNER)
    effort = _FIRST_SIMULATED if recipe.simulates else _FIRST
    lone = 1 << int(np.log2(max(effort / recipe.multiplicity, 1)))
    return max(lone, _OUTER), max(lone, _INNER)


def quadrupled(recipe: Recipe) -> Recipe:
    """With four times the points in the outermost sampled layer, to halve its noise."""
    outer, inner = recipe.draws
    draws = (4 * outer, inner) if recipe.methods[0] == "sample" else (outer, 4 * inner)
    return replace(recipe, draws=draws)


def grown(recipe: Recipe, found: Assessment, allowed: float) -> Recipe:
    """With about enough points to bring this error within what is allowed."""

    def factor(excess: float) -> int:
        return 1 if excess <= 1 else int(2 ** np.ceil(np.log2(min(excess, _MOST_GROWTH))))

    share = _NOISE if found.bias else 1.0
    rate = 2 if recipe.simulates else _SOBOL_RATE
    outer, inner = (factor((noise / (share * allowed)) ** rate) for noise in found.noise)
    if recipe.simulates and recipe.methods[0] == "sample":
        # A draw costs the same in either layer, and a new θ lessens both kinds of noise.
        outer, inner = factor((np.hypot(*found.noise) / (share * allowed)) ** 2), 1
    inner = max(inner, factor(found.bias / (_BIAS * allowed)))
    deeper = factor(found.deep_bias / (_BIAS * allowed))
    deeper = 1 << math.ceil(math.log2(deeper) / max(recipe.deep, 1))
    if outer == inner == deeper == 1:
        outer, inner = (2, 1) if found.noise[0] > found.noise[1] + found.bias else (1, 2)
    # New points at each size, so that stopping on a lucky estimate does not stay lucky.
    draws = min(recipe.draws[0] * outer, _MOST_PRIOR_POINTS), recipe.draws[1] * inner
    return replace(recipe, draws=draws, deeper=recipe.deeper * deeper, seed=(*recipe.seed, 1))


def within(recipe: Recipe, budget: int) -> Recipe:
    """Halve whichever layer has the most to spare, until the scenarios fit the budget."""
    budget = min(budget, _MOST_DEEP) if recipe.deep else budget
    least = [2 * REPLICATES, _FEWEST_INNER if recipe.methods[0] == "sample" else 2 * REPLICATES]
    while recipe.size(0) * recipe.size(1) > budget:
        spare = [
            n / m if how == "sample" else 0
            for n, m, how in zip(recipe.draws, least, recipe.methods, strict=True)
        ]
        if recipe.deep and recipe.deeper > _DEEP_LEAD * max(*spare, 1):
            recipe = replace(recipe, deeper=recipe.deeper // 2)
            continue
        if max(spare) < 2:
            break
        layer = int(spare[1] > spare[0])
        recipe = replace(recipe, draws=(recipe.draws[0] >> (1 - layer), recipe.draws[1] >> layer))
    return recipe
