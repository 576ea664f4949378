"""How an action's scenarios are cut into strips and tiles, and who sweeps each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST, Doubt, Nesting, normalise
from knightian.integration.plan import Block
from knightian.memo import Slot
from knightian.objective import compiled
from knightian.objective.objective import Objective
from knightian.objective.reading import fixed_values
from knightian.objective.sweep import (
    Request,
    Strip,
    Summary,
    cut,
    even_parts,
    strips,
    sweep,
    tile_size,
)
from knightian.objective.workers import shared_out
from knightian.trace.graph import Node
from knightian.trace.utility import Utility

_STRIPS = Slot[tuple[Node, bool], list[Strip]]()


class Tiling(NamedTuple):
    """Rows of scenarios, with the doubts across and along them. Without `strips`, the rows are the
    prior's points, and stay in their blocks."""

    logp: Array
    doubts: tuple[Doubt, Doubt]
    strips: list[Strip] | None = None


def tile(objective: Objective, utility: Utility, compiling: bool) -> Tiling:
    """A single layer is laid out as one long row."""
    plan = objective.plan
    if len(plan) > 1 and objective.scenarios > len(plan):
        return Tiling(plan.prior.logp, objective.doubts)
    blocks = objective.workers.over(plan, _leaves, utility)
    if len(plan) == 1:
        (leaves, logp), doubt = blocks[0], objective.doubts[1]
        doubt = doubt.on(objective.workers.over(plan, _nesting)[0])
        parts = [(leaves, logp)]
    else:
        doubt = objective.doubts[0]
        parts = [
            ([a.swapaxes(0, 1) for a in leaves], plan.prior.logp[None, plan.rows(i)])
            for i, (leaves, _) in enumerate(blocks)
        ]
    if compiling:
        logp = parts[0][1] if len(plan) == 1 else plan.prior.logp[None]
        columns = zip(
            *([np.broadcast_to(a, (1, p.shape[1], *a.shape[2:])) for a in own] for own, p in parts),
            strict=True,
        )
        whole = [np.concatenate(own, 1) for own in columns]
        return Tiling(np.zeros(1), (TRUST, doubt), strips(utility, whole, logp, 1, False))
    tiles = [
        (cut(logp, slice(None), own), [cut(a, slice(None), own) for a in leaves])
        for leaves, logp in parts
        for own in even_parts(logp.shape[1], tile_size(utility, leaves, 1))
    ]
    if len(tiles) > 1 and doubt.operator().is_exponential:
        # Such a tilt of the tiles' own tilts is the tilt of the whole, so each can stand alone.
        own = [(*normalise(logp), leaves) for logp, leaves in tiles if logp.max() > -np.inf]
        apart = [
            Strip(slice(i, i + 1), logp, [(slice(0, logp.shape[1]), leaves)], [])
            for i, (logp, _, leaves) in enumerate(own)
        ]
        return Tiling(np.concatenate([mass for _, mass, _ in own]), (doubt, doubt), apart)
    ends = np.cumsum([0, *(logp.shape[1] for logp, _ in tiles)]).tolist()
    places = [(slice(*ends[i : i + 2]), leaves) for i, (_, leaves) in enumerate(tiles)]
    logp = parts[0][1] if len(plan) == 1 else plan.prior.logp[None]
    return Tiling(np.zeros(1), (TRUST, doubt), [Strip(slice(0, 1), logp, places, [])])


def _leaves(block: Block, utility: Utility) -> tuple[list[Array], Array]:
    return fixed_values(block, utility.leaves, utility.elementwise), block.points.logp


def _nesting(block: Block) -> Nesting | None:
    return block.nesting


def sweep_block(block: Block, request: Request, alone: bool, importance: Array) -> list[Summary]:
    # The groups of a tilt with levels are those of the whole block.
    tiled = not request.compiled and block.nesting is None
    known, key = _STRIPS.table(block.memo), (request.utility.output, tiled)
    if key not in known:
        leaves, logp = _leaves(block, request.utility)
        known[key] = strips(request.utility, leaves, logp, block.shape[0], tiled)
    request = request._replace(operator=request.operator.on(block.nesting))
    return sweep_strips(known[key], request, importance, alone)


def sweep_strips(
    own: Sequence[Strip], request: Request, importance: Array, alone: bool
) -> list[Summary]:
    """Work that is `alone` on this machine shares its strips, or its one strip's tiles, among the
    cores."""
    mapper = shared_out if alone else map
    if request.compiled and request.samples and request.doubt is None:
        found = compiled.sweep(own[0], request, importance)
        # JAX's slope is NaN wherever a side that is not taken has none. NumPy's is not.
        if not np.isnan(found.slopes).any():
            return [found]
    if len(own) == 1:
        return [sweep(own[0], request, importance, mapper)]
    return list(mapper(lambda strip: sweep(strip, request, importance[strip.rows]), own))
