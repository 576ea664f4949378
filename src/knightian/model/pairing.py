"""Predictions go with the draws that they were made from."""

from dataclasses import replace
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.finite import Finite

# The hidden column that both tables are joined on.
DRAW = "_draw"
# The counters that can identify a draw, the surest first. R's `.draw` runs on across chains.
_KEYS = (("chain", "iteration"), ("chain", "draw"), ("draw",), ("iteration",))
_INDEPENDENT = "If the two are independent, give the likelihood as {'name': kn.Draws(...)}."


def paired(prior: Finite | None, likelihood: Finite | None) -> tuple[Any, Any]:
    """The two layers' samples, with a column `DRAW` in both if one was predicted from the other."""
    if prior is None or likelihood is None:
        return prior and prior.sample, likelihood and likelihood.sample
    draws, predicted = prior.sample, likelihood.sample
    roles = next(
        (k for k in _KEYS if all(r in draws.counters and r in predicted.counters for r in k)), ()
    )
    sampled = any(sample.posterior or sample.chains > 1 for sample in (draws, predicted))
    numbered = draws.numbered and predicted.numbered
    # A plain column called "draw" in both tables joins them as any shared column does.
    shared = all("draw" in sample.columns for sample in (draws, predicted))
    if roles and not shared and (numbered or sampled or "chain" in roles):
        return _by_counters(draws, predicted, roles)
    if sampled and len(draws) == len(predicted):
        # Predictions that are as many as a posterior's draws were made from them, one each.
        ours, theirs = (
            np.arange(len(draws)) if t.places is None else t.places for t in (prior, likelihood)
        )
        return _joined(draws, predicted, np.argsort(ours)[theirs])
    return draws, predicted


def _by_counters(draws: Any, predicted: Any, roles: tuple[str, ...]) -> tuple[Any, Any]:
    ours, theirs = draws.index(roles), predicted.index(roles)
    if not (draws.numbered and predicted.numbered):
        if ours.levshape != theirs.levshape or len(ours) != len(theirs):
            raise InputError(
                f"The prior has {len(ours):,} draws and the likelihood {len(theirs):,}, with no "
                f"coordinates to pair them by. Give both their chain and draw. {_INDEPENDENT}"
            )
        return _joined(draws, predicted, np.arange(len(ours)))
    if not ours.is_unique:
        raise InputError(
            f"The prior has {_place(ours, ours.duplicated().argmax())} more than once, so its "
            "predictions cannot be paired with it. Give each draw its own chain and draw, in both."
        )
    rows = ours.get_indexer(theirs)
    if (rows < 0).any():
        # A thinned posterior leaves predictions over. Any other mismatch is another numbering.
        if not ours.isin(theirs).all():
            raise InputError(
                f"The likelihood has {_place(theirs, rows.argmin())}, which the prior lacks. Give "
                f"predictions that were made from these draws. {_INDEPENDENT}"
            )
        predicted = _kept(predicted, np.flatnonzero(rows >= 0), "predictions that have a draw")
    return _joined(draws, predicted, rows[rows >= 0])


def _joined(draws: Any, predicted: Any, rows: Array) -> tuple[Any, Any]:
    """`rows` has each prediction's row among the draws."""
    used, places = np.unique(rows, return_inverse=True)
    if len(used) < len(draws):
        draws = _kept(draws, used, "draws that have a prediction")
    if predicted.logw is not None:
        totals = np.full(len(used), -np.inf)
        np.logaddexp.at(totals, places, predicted.logw)
        # A draw's weight is on its predictions too, and must count once.
        draws = draws if draws.logw is not None else replace(draws, logw=totals)
        within = np.where(totals[places] > -np.inf, predicted.logw - totals[places], 0.0)
        predicted = replace(predicted, logw=within)
    return (
        replace(draws, columns=draws.columns | {DRAW: np.arange(len(used))}),
        replace(predicted, columns=predicted.columns | {DRAW: places}),
    )


def _kept(sample: Any, rows: Array, what: str) -> Any:
    note = f"Of {len(sample):,}, only the {len(rows):,} {what} were used."
    return replace(sample.take(rows), notes=(*sample.notes, note))


def _place(index: Any, row: int) -> str:
    return ", ".join(f"{role} {n}" for role, n in zip(index.names, index[row], strict=True))
