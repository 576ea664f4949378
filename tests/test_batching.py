"""Common ways of writing a utility run on many scenarios at once, and mean what a loop means."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn

X = np.random.default_rng(0).normal(size=3000)
TABLE, PRICES = np.array([1.0, 2.0, 5.0]), {True: 3.0, False: -1.0}
UTILITIES = {
    "if": lambda x: x * x if x > 0 else -x,
    "min and max": lambda x: max(min(x, 1), -0.5),
    "a count of truths": lambda x: (x > 0) + (x > -1),
    "int": lambda x: int(x > 0.2),
    "a table": lambda x: TABLE[np.digitize(x, [0, 1])],
    "a dict": lambda x: PRICES[bool(x > 0)],
    "an array": lambda x: np.array([1, x, x * x]) @ TABLE,
    "not": lambda x: np.where(~(x > 0), 1.0, x),
}


@pytest.mark.parametrize("name", UTILITIES)
def test_a_utility_is_batched(name):
    calls = []

    def counted(x):
        calls.append(1)
        return UTILITIES[name](x)

    scalar = np.float64 if name == "not" else float
    expected = np.mean([UTILITIES[name](scalar(x)) for x in X])
    utility = UTILITIES[name] if name == "not" else counted
    problem = kn.Problem(prior={"x": kn.Finite(X)}, utility=utility)
    assert kn.evaluate(problem).value == approx(expected, rel=1e-12)
    assert len(calls) < 50


@pytest.mark.parametrize(
    "index",
    [pd.Index([1990, 1991, 1992], name="year"), pd.date_range("2020", periods=3, name="day")],
)
def test_a_frames_index_is_no_part_of_its_rows(index):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [0.0, 1, 1]}, index)
    solution = kn.evaluate(kn.Problem(prior={"r": kn.Finite(frame)}, utility=lambda r: r.sum()))
    assert solution.value == approx(8 / 3)
    assert "r[b]" in str(solution.worst_case.to_frame())
