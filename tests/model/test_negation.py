"""`~` means "not", as it does on a frame's columns."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn

ROWS = pd.DataFrame(
    {
        "ok": [True, False, True, True],
        "k": [1, 2, 3, 4],
        "x": [0.5, 1.5, 2.5, 3.5],
        "side": [*"nsne"],
    }
)


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize(
    "utility",
    [
        lambda ok, k, x, side: np.where(~ok, -2, x),
        lambda ok, k, x, side: x * ~(k > 2),
        lambda ok, k, x, side: x * ~(ok & (x > 1)),
        lambda ok, k, x, side: k * ~(side == "n"),
        lambda ok, k, x, side: k * (~ok | ~(side != "e")),
    ],
)
def test_a_tilde_negates_flags_and_comparisons(utility, copies):
    problem = kn.Problem(prior=pd.concat([ROWS] * copies), utility=utility)
    assert kn.evaluate(problem).value == approx(np.mean(utility(**ROWS)))


def test_a_flag_is_still_true_itself_beside_a_tilde():
    problem = kn.Problem(prior=ROWS, utility=lambda ok, x: x * ~(x > 3) if ok is True else 0)
    assert kn.evaluate(problem).value == approx(3 / 4)
