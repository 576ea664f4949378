"""`tilt` along an axis of an array."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import logsumexp, rel_entr

import knightian as kn

U = np.random.default_rng(0).normal(size=(3, 4, 5))
P = np.random.default_rng(1).uniform(size=U.shape)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_kl_along_each_axis_is_its_closed_form(axis):
    p = P / P.sum(axis, keepdims=True)
    tilt = kn.KL(xi=0.5).tilt(U, P, axis=axis)
    assert tilt.value == approx(-0.5 * logsumexp(-2 * U, b=p, axis=axis))
    worst = p * np.exp(-2 * U)
    assert tilt.weights == approx(worst / worst.sum(axis, keepdims=True))
    assert tilt.divergence == approx(rel_entr(tilt.weights, p).sum(axis))
    line = np.arange(1.0, U.shape[axis] + 1)
    means = np.average(U, axis, line)
    assert kn.KL(xi=np.inf).tilt(U, line, axis).value == approx(means)


@pytest.mark.parametrize(
    ("doubt", "value"),
    [
        (kn.KL(radius=0.15), 0.5675426930),
        (kn.Burg(xi=2), 0.2365349773),
        (kn.TotalVariation(radius=0.15), 0.4),
        (kn.CVaR(0.4), 0.25),
    ],
)
def test_each_row_has_its_own_worst_case(doubt, value):
    u, p = np.array([-3, 0.5, 1, 2, 6]), [0.05, 0.2, 0.3, 0.35, 0.1]
    assert doubt.tilt([u, u + 7, 0 * u], p).value == approx([value, value + 7, 0], abs=1e-9)


def test_one_row_of_values_serves_many_rows_of_weights_and_ruin_stays_in_its_row():
    tilt = kn.KL(xi=1).tilt([0, 1, -np.inf], [[1, 1, 0], [1, 1, 1]])
    assert tilt.value == approx([0.3798854930, -np.inf])


def test_a_frame_takes_its_weights_by_label():
    frame = pd.DataFrame({"a": [0, 0], "b": [4, 8]})
    assert kn.KL(radius=0).tilt(frame, {"b": 1, "a": 3}).value == approx([1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((U, None, 3), "no axis 3"),
        ((U, np.ones((2, 2))), r"weights have shape \(2, 2\)"),
        ((U, np.ones(4)), "5 values"),
        ((U, -P), "not negative"),
        (([[0, np.nan], [1, 2]], None, 0), r"position \(0, 1\) is nan"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(kn.InputError, match=message):
        kn.KL(xi=1).tilt(*arguments)
