"""The exact best pure rule, where the doubts let the scenarios be summed once for each option.

Under a KL penalty exp(−T/ξ) is a sum over cells, and under full trust T itself is.
"""

import numpy as np

from knightian.backend import Array
from knightian.doubts import Doubt
from knightian.doubts.families import Entropy
from knightian.objective import totals
from knightian.objective.objective import Objective

_MOST_ENTRIES, _MOST_WORK = 1e7, 1e8
# A ξ of this many scales costs the utility six digits in the exponential.
_VAST = 1e6
# exp overflows just above this. The rules are valued in arrays of about so many entries.
_LARGEST_EXPONENT, _AT_ONCE = 700, 2e5


def _price(doubt: Doubt, unit: float) -> float | None:
    """ξ, if T is such a sum. A vast one would lose the utility's digits in the exponential."""
    if doubt.trusting:
        return np.inf
    summed = (
        isinstance(getattr(doubt, "family", None), Entropy) and 0 < (doubt.xi or 0) < _VAST * unit
    )
    return doubt.xi if summed else None


def best_options(objective: Objective, options: Array, unit: float) -> Array | None:
    """Each cell's option in the best pure rule, or `None` if this method does not apply."""
    plan, form, workers = objective.plan, objective.form, objective.workers
    outer, inner = (_price(doubt, unit) for doubt in objective.doubts)
    every = np.broadcast_to(options[:, None], (len(options), form.count, options.shape[-1]))
    logp, cell = plan.prior.logp, np.concatenate(workers.over(plan, totals.cell_of_row, form))
    alone = len(np.unique(cell)) == len(cell)
    if (cell >= 0).all() and (alone or outer is not None):
        # The rule can tell each θ's cell. T is monotone, so a θ on its own gets its best option.
        price, scores = np.inf if alone or outer is None else outer, []
        for rule in every:
            risks = objective.survey(rule).risks
            scores.append(
                totals.cell_totals(risks, 0 * logp if alone else logp, cell, form.count, price)
            )
        return np.argmax(scores, 0)
    if inner is None or len(plan) * form.count * len(options) > _MOST_ENTRIES:
        return None
    count, work = form.count, form.count * np.log(len(options)) + np.log(len(plan))
    if outer != inner and len(plan) > 1 and work > np.log(_MOST_WORK):
        return None
    table = np.concatenate(workers.over(plan, totals.option_totals, form, every, inner), 1)
    if outer == inner or len(plan) == 1:
        cells = np.tile(np.arange(count), len(plan))
        if inner == np.inf:
            return (np.exp(logp) @ table).argmax(0)
        return np.argmax(
            [totals.cell_totals(t.ravel(), logp.repeat(count), cells, count, inner) for t in table],
            0,
        )
    return _enumerate(objective, table, inner)


def _enumerate(objective: Objective, table: Array, xi: float) -> Array:
    """Try every rule, from each option's total for each θ and cell."""
    options, rows, count = table.shape
    shift = 0.0
    if xi < np.inf:
        # No rule can do better for a θ than its worst cell's best option allows.
        shift = table.max(0).min(-1)
        table = np.exp(np.minimum((shift[:, None] - table) / xi, _LARGEST_EXPONENT))

    def sums(cells: range) -> Array:
        total = np.zeros((1, rows))
        for cell in cells:
            total = (total[:, None] + table[:, :, cell]).reshape(-1, rows)
        return total

    cut = max(count - max(int(np.log(_AT_ONCE / rows) / np.log(options)), 1), 0)
    tail, best = sums(range(cut, count)), []
    for number, head in enumerate(sums(range(cut))):
        risks = head + tail if xi == np.inf else shift - xi * np.log(head + tail)
        values = objective.operators[0].rows(risks, objective.plan.prior.logp).value[:, 0]
        best.append((values.max(), -(number * len(tail) + values.argmax())))
    return np.array(np.unravel_index(-max(best)[1], (options,) * count))
