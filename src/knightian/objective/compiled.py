"""The pass of `sweep`, lowered to JAX for a GPU. One compilation serves every action and ξ."""

import importlib.util
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from knightian.backend import Array, arithmetic, forced
from knightian.doubts import Operator
from knightian.doubts.operator import Kernel
from knightian.extras import require
from knightian.objective.passes import tilt
from knightian.objective.sweep import Request, Sample, Strip, Summary
from knightian.trace.derivatives import Tape
from knightian.trace.graph import Node
from knightian.trace.utility import Utility

# Importing JAX and compiling take about two seconds, which a GPU wins back from about this many
# scenarios times coordinates of the action.
_WORTH_COMPILING = 1e8
# The sample has one size for every pass, since another would be compiled for again.
_SAMPLES = 4096


@cache
def _has_gpu() -> bool:
    """JAX is slow to import, so it is asked only if one of its accelerator plugins is installed."""
    plugins = importlib.util.find_spec("jax_plugins") is not None
    return plugins and bool(require("jax", "gpu").default_backend() == "gpu")


def is_wanted(numbers: float) -> bool:
    return forced() == "compiled" or (
        forced() is None and numbers > _WORTH_COMPILING and _has_gpu()
    )


@lru_cache(16)
def _program(output: Node, size: int, kernel: Kernel, count: int) -> Callable[..., Any]:
    jax = require("jax", "gpu")
    jnp, utility = jax.numpy, Utility(output, size)

    def run(
        action: Array,
        leaves: Any,
        logp: Array,
        widths: Any,
        level: Array,
        floor: Array,
        prior: Array,
    ) -> Any:
        operator, rounded = (
            Operator(kernel, level, floor),
            dict(zip(utility.kinks, widths, strict=True)),
        )

        def utilities(actions: Array) -> Array:
            u = Tape(utility, actions[:, None], leaves, rounded, jnp).u
            return jnp.broadcast_to(u, (count, logp.shape[1]))

        # Each row gets its own copy of the action, so that the slopes come back apart.
        u, pull_back = jax.vjp(utilities, jnp.broadcast_to(action, (count, size)))
        rows = tilt(operator, u, logp)
        (slopes,) = pull_back(rows.weights)
        diagonal, corrections = operator.curvature(rows, u, logp)
        moments = (
            []
            if operator.is_exponential
            else [(c, e.sum(-1), *pull_back(e)) for c, e in corrections]
        )
        scores = rows.weights + diagonal / (diagonal.sum(-1, keepdims=True) + 1e-300)
        running = jnp.cumsum(scores := (prior[:, None] * scores).ravel())
        chosen = jnp.searchsorted(running, (jnp.arange(_SAMPLES) + 0.5) / _SAMPLES * running[-1])
        factor = running[-1] / _SAMPLES / scores[chosen]
        sample = chosen, rows.weights.ravel()[chosen] * factor, diagonal.ravel()[chosen] * factor
        return rows.value[:, 0], rows.xi[:, 0], slopes, moments, sample

    compiled: Callable[..., Any] = jax.jit(run)
    return compiled


def sweep(strip: Strip, request: Request, importance: Array) -> Summary:
    """For a strip of one tile. Its data stay on the device for the next pass."""
    jax = require("jax", "gpu")
    utility, operator, ((_, leaves),) = request.utility, request.operator, strip.tiles
    with arithmetic():
        if not strip.resident:
            strip.resident.extend(jax.device_put((leaves, np.ascontiguousarray(strip.logp))))
        program = _program(utility.output, utility.size, operator.kernel, len(importance))
        widths = [(request.widths or {})[node] for node in utility.kinks]
        level, floor = float(operator.level), float(operator.floor)
        found = program(request.action, *strip.resident, widths, level, floor, importance + 1e-300)
        risks, xi, slopes, moments, (chosen, weights, curvature) = jax.device_get(found)
    row, place = np.divmod(chosen, strip.logp.shape[1])
    kept = [a[row % len(a), place % a.shape[1]] for a in leaves]
    centres = moments[0][2] if moments else slopes
    corrections = tuple((c[:, 0], v - total[:, None] * centres) for c, total, v in moments[1:])
    sample = Sample(strip.rows.start + row, weights, curvature, kept)
    return Summary(risks, xi, slopes, None, centres, corrections, (sample,))
