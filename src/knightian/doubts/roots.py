"""One safeguarded Newton iteration for many increasing functions at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knightian.backend import Array, loop

# Well over what bisection alone takes to close any bracket that it can halve in the logarithm.
_MOST_STEPS = 200
# A bracket is closed when its ends are within about two roundings of each other.
_CLOSED = 4e-16
# After this many steps, Newton's must halve each time or give way to bisection. The first few may
# grow as they leave a poor start.
_FREE_STEPS = 4


def find_root(
    xp: Any,
    probe: Callable[[Array, Any], tuple[Array, Array, Any]],
    bracket: tuple[Array, Array],
    start: Array,
    tolerance: float,
    notes: Any = (),
    smooth: bool = False,
) -> tuple[Array, Any]:
    """Where each residual crosses zero, or the end of the bracket if it does not.

    `probe(x, notes)` returns the residual, a proposal for the next x, and notes for its next call.
    If the functions are `smooth`, a last proposal is taken on trust, which saves a call.
    """

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, low, high, low_seen, high_seen, stride, done, count, notes = state
        residual, proposal, notes = probe(x, notes)
        below = residual < 0
        low, high = xp.where(below, x, low), xp.where(below, high, x)
        low_seen, high_seen = low_seen | below, high_seen | ~below
        closed = high - low <= _CLOSED * xp.maximum(xp.abs(low), xp.abs(high))
        inside = (proposal > low) & (proposal < high)
        last = ~done & inside & (xp.abs(residual) <= (tolerance**0.5 if smooth else 0))
        done = done | closed | last | (xp.abs(residual) <= tolerance)
        if xp is np and done.all():
            return np.where(last, proposal, x), *state[1:6], done, count, notes
        # A bracket can span hundreds of decades, so it is halved in the logarithm where it can be.
        geometric = xp.sign(low) * xp.sqrt(xp.abs(low)) * xp.sqrt(xp.abs(high))
        middle = xp.where(xp.sign(low) * xp.sign(high) > 0, geometric, (low + high) / 2)
        middle = xp.where((middle > low) & (middle < high), middle, (low + high) / 2)
        middle = xp.where((proposal <= low) & ~low_seen, low, middle)
        middle = xp.where((proposal >= high) & ~high_seen, high, middle)
        hastening = (count < _FREE_STEPS) | (xp.abs(proposal - x) < stride / 2)
        following = xp.where(inside & hastening, proposal, middle)
        following = xp.where(last, proposal, xp.where(done, x, following))
        stride = xp.abs(following - x)
        return following, low, high, low_seen, high_seen, stride, done, count + 1, notes

    start = xp.clip(start, *bracket)
    low, high = (xp.broadcast_to(end, start.shape) for end in bracket)
    no = xp.zeros(start.shape, dtype=bool)
    state: tuple[Any, ...] = (start, low, high, no, no, high - low, no, xp.asarray(0), notes)

    def goes_on(state: tuple[Any, ...]) -> Any:
        *_, done, count, _ = state
        return ~done.all() & (count < _MOST_STEPS)

    state = loop(xp, goes_on, step, state)
    return state[0], state[-1]
