"""One safeguarded Newton iteration for many increasing functions at once."""

from collections.abc import Callable
from typing import Any

from knightian.backend import Array, loop

_MOST_STEPS = 200


def find_root(
    xp: Any,
    probe: Callable[[Array, Any], tuple[Array, Array, Any]],
    bracket: tuple[Array, Array],
    start: Array,
    tolerance: float,
    notes: Any = (),
) -> tuple[Array, Any]:
    """Where each residual crosses zero, or the end of the bracket if it does not.

    `probe(x, notes)` returns the residual, a proposal for the next x, and notes for its next call.
    """

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, low, high, low_seen, high_seen, stride, done, count, notes = state
        residual, proposal, notes = probe(x, notes)
        below = residual < 0
        low, high = xp.where(below, x, low), xp.where(below, high, x)
        low_seen, high_seen = low_seen | below, high_seen | ~below
        closed = high - low <= 4e-16 * xp.maximum(xp.abs(low), xp.abs(high))
        done = done | closed | (xp.abs(residual) <= tolerance)
        # A bracket can span hundreds of decades, so it is halved in the logarithm where it can be.
        geometric = xp.sign(low) * xp.sqrt(xp.abs(low)) * xp.sqrt(xp.abs(high))
        middle = xp.where(xp.sign(low) * xp.sign(high) > 0, geometric, (low + high) / 2)
        middle = xp.where((middle > low) & (middle < high), middle, (low + high) / 2)
        middle = xp.where((proposal <= low) & ~low_seen, low, middle)
        middle = xp.where((proposal >= high) & ~high_seen, high, middle)
        hastening = (count < 4) | (xp.abs(proposal - x) < stride / 2)
        following = xp.where((proposal > low) & (proposal < high) & hastening, proposal, middle)
        following = xp.where(done, x, following)
        stride = xp.abs(following - x)
        return following, low, high, low_seen, high_seen, stride, done, count + 1, notes

    start = xp.clip(start, *bracket)
    low, high = (xp.broadcast_to(end, start.shape) for end in bracket)
    no = xp.zeros(start.shape, dtype=bool)
    state: tuple[Any, ...] = (start, low, high, no, no, high - low, no, xp.asarray(0), notes)
    state = loop(xp, lambda s: ~s[6].all() & (s[7] < _MOST_STEPS), step, state)
    return state[0], state[-1]
