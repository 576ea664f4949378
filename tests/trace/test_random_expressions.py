"""Graphs, derivatives, ranges and proofs of random expressions, against plain calls."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from knightian.trace.graph import ordered
from knightian.trace.terms import moves
from knightian.trace.utility import Utility
from tests.trace.expressions import COUNT, SIZE, Case

SEEDS = range(300)
WIDTH, STEP = 0.3, 1e-5
# Beside a pole, differences and sums in another order lose their digits.
TAME = 1e3
case_of = cache(Case)


def same_values(case):
    plain = case.plain(case.points)
    tame = np.abs(plain) < TAME
    for node in (case.graph, *case.forms):
        ours = case.values(node, case.points)
        assert_allclose(ours[tame], plain[tame], rtol=1e-7, atol=1e-9)
        assert not (ours[plain == -np.inf] > -TAME).any()


def within_ranges(case):
    for node in ordered(case.forms, moves):
        values, (low, high) = 1.0 * case.tape(node, case.points).u, case.ranges(node)
        margin = 1e-9 * (1 + np.abs(values))
        assert not ((values < low - margin) | (values > high + margin)).any()


def chords(case):
    x, y = np.split(case.points, 2)
    left, right, middle = map(case.plain, (x, y, 0.3 * x + 0.7 * y))
    excess = middle - 0.3 * left - 0.7 * right
    ends, margin = np.isfinite(left + right), 1e-9 * (1 + np.abs(left) + np.abs(right))
    for shape in map(case.shape, case.forms):
        assert not shape.concave or (excess >= -margin)[ends].all()
        assert not shape.convex or (excess <= margin)[ends].all()


def _differentiable(case):
    return [node for node in case.forms if moves(node) and Utility(node, SIZE).differentiable]


def derivatives(case):
    weights, point = np.linspace(0.5, 1.5, COUNT)[None], case.points[:1]
    for node in _differentiable(case):
        tape = case.tape(node, point, WIDTH)
        sides = [point + side * STEP * np.eye(SIZE) for side in (1, -1)]
        above, below = (case.values(node, own, WIDTH) for own in sides)
        slopes = ((above - below) / (2 * STEP) * weights).T
        if not (np.abs([above, below, slopes.T]) < TAME / 10).all():
            continue
        assert_allclose(tape.slopes(weights, True)[0], slopes, rtol=1e-4, atol=1e-6)
        assert_allclose(tape.slopes(weights)[0], slopes.sum(0), rtol=1e-4, atol=1e-5)
        above, below = (
            case.tape(node, own, WIDTH).slopes(weights.repeat(SIZE, 0), True) for own in sides
        )
        each = np.moveaxis(above - below, 0, 1) / (2 * STEP)
        apart = np.broadcast_to(tape.hessian(weights, True)[0], each.shape)
        assert_allclose(apart, each, rtol=1e-3, atol=1e-5)
        assert_allclose(tape.hessian(weights), each.sum(0), rtol=1e-3, atol=1e-4)
        kept = np.eye(SIZE, dtype=bool) | np.outer([1, 0, 1], [1, 0, 1]).astype(bool)
        among = tape.hessian(weights, among=np.array([0, 2]))
        assert_allclose(among[kept], each.sum(0)[kept], rtol=1e-3, atol=1e-4)
        rest = tape.hessian(weights, whole=False) + np.diag(tape.slopes_and_diagonal(weights)[1, 0])
        assert_allclose(rest, each.sum(0), rtol=1e-3, atol=1e-4)


def bounding_planes(case):
    weights, true = np.ones((1, COUNT)), case.plain(case.points).sum(1)
    for node in _differentiable(case):
        for point in case.points[:4] if case.shape(node).concave else ():
            tape = case.tape(node, point[None], WIDTH)
            top = case.values(node, point[None], WIDTH).sum()
            if np.isfinite(top):
                plane = top + tape.slack(weights) + (case.points - point) @ tape.slopes(weights)[0]
                assert not (true > plane + 1e-9 * (1 + np.abs(plane))).any()


CHECKS = same_values, within_ranges, chords, derivatives, bounding_planes


@pytest.mark.parametrize("check", CHECKS)
def test_random_expressions(check):
    with np.errstate(all="ignore"):
        for case in map(case_of, SEEDS):
            try:
                check(case)
            except AssertionError as error:
                raise AssertionError(case.text) from error


def test_many_of_the_expressions_are_proved():
    with np.errstate(all="ignore"):
        shapes = [case.shape(case.forms[-1]) for case in map(case_of, SEEDS)]
    assert sum(bool(own.concave and not own.convex) for own in shapes) > len(SEEDS) / 10
