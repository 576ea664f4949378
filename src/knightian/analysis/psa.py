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


def _benefits(origin: Origin) -> Array:
    psa = origin.psa
    return np.array([origin.wtp * psa.effects[name] - cost for name, cost in psa.costs.items()])


def strategies(origin: Origin) -> pd.DataFrame:
    """Each strategy's means, cheapest first. Its ICER is against the last one that is not
    dominated, and `status` says if it is dominated, outright or by a blend of two others."""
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
    frame = frame.iloc[np.lexsort([-frame["effect"], frame["cost"]])]
    cost, effect = frame["cost"].to_numpy(), frame["effect"].to_numpy()
    icer, status, efficient = np.full(len(frame), np.nan), [""] * len(frame), [0]
    for i in range(1, len(frame)):
        if effect[i] <= effect[efficient[-1]]:
            status[i] = "dominated"
            continue
        while True:
            last = efficient[-1]
            icer[i] = (cost[i] - cost[last]) / (effect[i] - effect[last])
            if not icer[i] < icer[last]:
                break
            icer[last], status[efficient.pop()] = np.nan, "extendedly dominated"
        efficient.append(i)
    return frame.assign(icer=icer, status=status)


def perfect_information(origin: Origin) -> float:
    """EVPI at full trust."""
    benefits = _benefits(origin)
    return float(benefits.max(0).mean() - benefits.mean(-1).max())


def wtp_range(origin: Origin, count: int) -> Array:
    """Up to twice the willingness to pay or, if that is 0, twice the largest ICER."""
    middle = origin.wtp or np.nanmax([1.0, *strategies(origin)["icer"]])
    return middle * np.arange(1, count + 1) * 2 / count


def best_strategies(job: Job, wtps: Sequence[float], doubts: Sequence[Doubts]) -> list[list[str]]:
    """The best strategy under each doubt (rows) at each willingness to pay (columns)."""
    columns = []
    for wtp in wtps:
        path = Path(replace(job, problem=job.problem.at_wtp(wtp)))
        columns.append([actions(path.best(own).policy, {})["action"][0] for own in doubts])
    return [list(row) for row in zip(*columns, strict=True)]
