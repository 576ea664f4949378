"""Each option's total in each cell, for the doubts under which those add up."""

import numpy as np

from knightian.backend import Array
from knightian.integration.plan import Block
from knightian.objective.designs import ByCell
from knightian.objective.forms import Form
from knightian.objective.passes import utilities


def _cells(block: Block, form: Form) -> Array:
    design = form.design(block)
    return np.broadcast_to(design.cell if isinstance(design, ByCell) else 0, block.shape)


def cell_of_row(block: Block, form: Form) -> Array:
    """The one cell that each θ's scenarios fall in, or −1 if there are several."""
    cells = _cells(block, form)
    return np.where((cells == cells[:, :1]).all(-1), cells[:, 0], -1)


def cell_totals(u: Array, logp: Array, cell: Array, count: int, xi: float) -> Array:
    """For each cell, −ξ·log Σ p·exp(−u/ξ), or Σ p·u if ξ is infinite."""
    if xi == np.inf:
        return np.bincount(cell, np.where(logp > -np.inf, np.exp(logp) * u, 0), count)
    logits, peak = np.where(logp > -np.inf, logp - u / xi, -np.inf), np.full(count, -1e300)
    np.maximum.at(peak, cell, logits)
    return -xi * (peak + np.log(np.bincount(cell, np.exp(logits - peak[cell]), count)))


def option_totals(block: Block, form: Form, candidates: Array, xi: float) -> Array:
    """`cell_totals` for each candidate, θ and cell."""
    rows, logp = block.shape[0], np.broadcast_to(block.points.logp, block.shape).ravel()
    place = (np.arange(rows)[:, None] * form.count + _cells(block, form)).ravel()
    totals = [
        cell_totals(np.broadcast_to(u, block.shape).ravel(), logp, place, rows * form.count, xi)
        for _, several in utilities(block, form, candidates)
        for u in several
    ]
    return np.reshape(totals, (len(candidates), rows, form.count))
