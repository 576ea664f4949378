"""A frontier's decisions as one figure for each cell, to be shown in colour."""

from typing import NamedTuple

import numpy as np

from knightian.analysis.grid import Frontier
from knightian.backend import Array
from knightian.report import phrases
from knightian.report.text import label
from knightian.results import decisions

_MOST_NAMES = 8


class DecisionMap(NamedTuple):
    """`values` has the frontier's shape, and NaN where there is no decision. They are keys of
    `names` if the decisions are few, and otherwise the amounts of `title`."""

    values: Array
    title: str
    names: dict[int, str] | None


def decision_map(frontier: Frontier) -> DecisionMap:
    cells, columns = [c for c in frontier.cells if c in frontier.points], frontier.situations
    policies = [frontier.points[cell].policy for cell in cells]
    vectors = np.array([decisions.coordinates(policy, columns) for policy in policies])
    space, values = policies[0].space, np.full(frontier.shape, np.nan)
    where = tuple(np.transpose(cells))
    distinct = dict.fromkeys(vector.tobytes() for vector in vectors)
    few = len(distinct) <= _MOST_NAMES and not columns
    if space.unordered.all() or (space.integer.all() and few):
        # A lone choice's options keep their own numbers, so each has one colour in every picture.
        lone = space.size == 1 and space.unordered.all() and space.high[0] < _MOST_NAMES
        order = list(distinct)
        codes = [
            int(v[0, 0]) if lone and not columns else order.index(v.tobytes()) for v in vectors
        ]
        values[where] = codes
        names = {
            code: ", ".join(row[1][0] for row in phrases.rule_rows([policy], columns))
            if columns
            else phrases.decision_phrase(policy)
            for code, policy in dict(zip(codes, policies, strict=True)).items()
        }
        return DecisionMap(values, "decision", names)
    means = vectors.mean(1)
    part = int(np.where(space.unordered, -1, np.ptp(means, axis=0) / space.width).argmax())
    values[where] = means[:, part]
    title = label(list(decisions.actions(policies[0], columns))[part])
    return DecisionMap(values, f"mean {title}" if columns else title, None)
