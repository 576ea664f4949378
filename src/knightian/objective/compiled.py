"""The pass over a large block, compiled by JAX once for every action and every ξ."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from knightian.backend import Array, aligned, arithmetic
from knightian.doubts import Operator
from knightian.doubts.operator import Kernel
from knightian.integration.plan import Block
from knightian.model.payoff import Payoff
from knightian.objective import passes
from knightian.objective.forms import Form

# Numbers in one step of the compiled loop: few enough to be read again from cache. A GPU has no
# such cache to keep, and is best given a whole block at once.
_STEP = 2**19


def _program(payoff: Payoff, kernel: Kernel, step: int) -> Callable[..., tuple[Array, Array]]:
    import jax
    from jax import numpy as jnp

    def run(
        action: Array, own: dict[str, Array], shared: dict[str, Array], level: Array, floor: Array
    ) -> tuple[Array, Array]:
        operator = Operator(kernel, level, floor)

        def rows(chunk: dict[str, Array]) -> tuple[Array, Array]:
            columns = chunk | shared
            logp = columns.pop("")
            shape = (step, logp.shape[1])

            def utility(inputs: Array) -> Array:
                return jnp.broadcast_to(payoff(inputs[None, :, None], columns)[0], shape)

            # Each θ gets its own copy of the action, so that the slopes come back separately.
            u, pull_back = jax.vjp(utility, jnp.broadcast_to(action, (step, len(action))))
            if shape[1] == 1:
                return u[:, 0], pull_back(jnp.ones(shape))[0]
            found = operator.rows(u, logp)
            return found.value[:, 0], pull_back(found.weights)[0]

        values, slopes = jax.lax.map(rows, own)
        return values.ravel(), slopes.reshape(-1, len(action))

    compiled: Callable[..., tuple[Array, Array]] = jax.jit(run)
    return compiled


@lru_cache(32)
def _programs(token: Any) -> dict[Any, Any]:
    """Compiled code for one utility. On a cluster each block has its own copy of the problem."""
    return {}


def _resident(block: Block) -> tuple[dict[str, Array], dict[str, Array], int]:
    """The block's arrays on JAX's device, with the rows cut into steps."""
    import jax

    count, width = block.shape
    arrays = {name: block.columns[name] for name in block.recipe.problem.payoff.names}
    each = width * sum(int(np.prod(array.shape[2:])) for array in arrays.values())
    step = (
        max(min(_STEP // (each + 4 * width), count), 1) if jax.default_backend() == "cpu" else count
    )
    # A step that divides the rows needs no padded copy of them.
    step = next((s for s in range(step, step // 16, -1) if count % s == 0), step)
    steps = -(-count // step)
    own, shared = {"_row": np.zeros((steps, 1))}, {}
    for name, array in (arrays | {"": block.points.logp}).items():
        if len(array) == 1:
            shared[name] = array
            continue
        if steps * step > count:
            padded = aligned((steps * step, *array.shape[1:]), array.dtype)
            padded[:count], padded[count:] = array, array[-1]
            array = padded
        own[name] = array.reshape(steps, step, *array.shape[1:])
    return jax.device_put(own), jax.device_put(shared), step


def risks_and_slopes(block: Block, operator: Operator, action: Array) -> tuple[Array, Array]:
    """v(θ) and its slope in the action."""
    import jax  # noqa: F401  (`arithmetic` turns on double precision only once JAX is loaded.)

    with arithmetic():
        if "resident" not in block.memo:
            block.memo["resident"] = _resident(block)
        own, shared, step = block.memo["resident"]
        payoff = block.recipe.problem.payoff
        programs, key = _programs(payoff.token), (operator.kernel, step)
        if key not in programs:
            programs[key] = _program(payoff, *key)
        values, slopes = programs[key](
            action, own, shared, float(operator.level), float(operator.floor)
        )
        return np.asarray(values)[: block.shape[0]], np.asarray(slopes)[: block.shape[0]]


def works(block: Block, form: Form, operator: Operator, params: Array) -> bool:
    """Whether the utility compiles, and then gives what NumPy does on a few rows."""
    try:
        values, _ = risks_and_slopes(block, operator, params[0])
    except Exception:  # Whatever JAX cannot trace runs in NumPy, which reports real faults.
        return False
    rows = np.unique([0, block.shape[0] // 2, block.shape[0] - 1])
    _, u, expected = passes.tilted(passes.part(block, rows), form, operator, params)
    size = np.abs(u[np.isfinite(u)]).max(initial=0)
    return bool(np.allclose(values[rows], expected.value[:, 0], rtol=1e-9, atol=1e-11 * size))


def joined(parts: list[Block]) -> Block:
    """Rows from several blocks of one width, as one block."""

    def stacked(arrays: list[Array]) -> Array:
        full = [
            np.broadcast_to(a, (p.shape[0], *a.shape[1:]))
            for a, p in zip(arrays, parts, strict=True)
        ]
        return np.concatenate(full)

    names = parts[0].recipe.problem.payoff.names
    columns = {name: stacked([part.columns[name] for part in parts]) for name in names}
    points = replace(parts[0].points, logp=stacked([part.points.logp for part in parts]))
    return replace(
        parts[0], rows=slice(0, len(points.logp)), points=points, columns=columns, memo={}
    )
