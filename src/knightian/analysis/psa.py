"""A probabilistic sensitivity analysis in a health economist's own terms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from knightian.analysis.path import Doubts, Path
from knightian.backend import Array
from knightian.engine.job import Job
from knightian.model.tables import Origin
from knightian.results.decisions import actions

# The same draws in another order sum to within this share of one mean.
_ROUNDING = 1e-12


def _benefits(origin: Origin) -> Array:
    psa = origin.psa
    return np.array([origin.wtp * psa.effects[name] - cost for name, cost in psa.costs.items()])


def strategies(origin: Origin) -> pd.DataFrame:
    """Each strategy's means, cheapest first, with its increments and ICER against the last one
    that is not dominated. `status` says if it is dominated, outright or by a blend of two others,
    or is another's twin."""
    psa, benefits = origin.psa, _benefits(origin)
    winners = benefits == benefits.max(0)
    frame = pd.DataFrame(
        {
            "cost": [cost.mean() for cost in psa.costs.values()],
            "effect": [psa.effects[name].mean() for name in psa.costs],
            "net_benefit": benefits.mean(-1),
            "chance_best": (winners / winners.sum(0)).mean(-1),
        },
        pd.Index(list(psa.costs), name="strategy"),
    )
    cost, effect = (_merged(frame[name].to_numpy()) for name in ("cost", "effect"))
    order = np.lexsort([-effect, cost])
    frame, cost, effect = frame.iloc[order], cost[order], effect[order]
    status, efficient = [""] * len(frame), [0]
    twins = {
        i for i in range(1, len(frame)) if (cost[i], effect[i]) == (cost[i - 1], effect[i - 1])
    }

    def ratio(new: int, old: int) -> float:
        return float((cost[new] - cost[old]) / (effect[new] - effect[old]))

    for i in sorted(set(range(1, len(frame))) - twins):
        if effect[i] <= effect[efficient[-1]]:
            status[i] = "dominated"
            continue
        while len(efficient) > 1 and ratio(i, efficient[-1]) < ratio(*efficient[:-3:-1]):
            status[efficient.pop()] = "extendedly dominated"
        efficient.append(i)
    steps = np.full((len(frame), 3), np.nan)
    for i in range(1, len(frame)):
        if i in twins:
            steps[i], status[i] = steps[i - 1], status[i - 1] or f"same as {frame.index[i - 1]}"
            continue
        last = max(j for j in efficient if j < i)
        steps[i] = (
            cost[i] - cost[last],
            effect[i] - effect[last],
            np.nan if status[i] else ratio(i, last),
        )
    names = ["incremental_cost", "incremental_effect", "icer"]
    return frame.assign(**dict(zip(names, steps.T, strict=True)), status=status)


def _merged(means: Array) -> Array:
    """The means, with those that differ only by rounding made equal."""
    alike = np.isclose(means[:, None], means, rtol=_ROUNDING, atol=0)
    return means[alike.argmax(-1)]


def perfect_information(origin: Origin) -> float:
    """EVPI at full trust."""
    benefits = _benefits(origin)
    return float(benefits.max(0).mean() - benefits.mean(-1).max())


def wtp_range(origin: Origin, count: int) -> Array:
    """Those that the user listed. Otherwise up to twice the willingness to pay or, if that is 0,
    twice the largest ICER."""
    if origin.wtps:
        return np.unique(origin.wtps)
    middle = origin.wtp or np.nanmax([1.0, *strategies(origin)["icer"]])
    return middle * np.arange(1, count + 1) * 2 / count


def best_strategies(job: Job, wtps: Sequence[float], doubts: Sequence[Doubts]) -> list[list[str]]:
    """The best strategy under each doubt (rows) at each willingness to pay (columns)."""
    columns = []
    for wtp in wtps:
        path = Path(replace(job, problem=job.problem.at_wtp(wtp)))
        columns.append([actions(path.best(own).policy, {})["action"][0] for own in doubts])
    return [list(row) for row in zip(*columns, strict=True)]
