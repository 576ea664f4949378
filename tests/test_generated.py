"""Generated problems against their oracles, and the oracles against each other.

`python -m benchmarks.generated SEED 1` shows one seed's utility and both answers.
"""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

import knightian as kn
from tests import oracles
from tests.generated import case, check, optima
from tests.generated.twin import operator

DOUBTS = [*oracles.every_doubt(xi=0.7, radius=0.2), oracles.TRUST, oracles.MAXMIN]


RARE_KINDS = {
    120300: "a rounded threshold",
    130454: "generous bounds under a budget",
    140158: "a bound beside 0",
    220338: "peaks in the millions",
    220368: "a curvature that overflows",
    507769: "a peak beside a cusp",
    510268: "a small peak at each scenario's cusp",
    707493: "such peaks along a ridge",
    801769: "a lower one on a face",
}


@pytest.mark.parametrize("seed", [*range(60), *RARE_KINDS])
def test_the_answer_is_right(seed):
    one = case(seed)
    verdict = check(one, kn.solve(one.problem, **one.doubts))
    assert not verdict.faults, f"{verdict}\n{one.description}\n{one.source}"


@pytest.mark.parametrize("seed", range(200))
def test_a_spelling_means_its_formula(seed):
    one = case(seed)
    low, high = one.twin.coordinates("low"), one.twin.coordinates("high")
    points = one.twin.repaired(np.random.default_rng(seed).uniform(low, high, (3, *low.shape)))
    typed = [(one.utilities(one.unit * x).ravel() - one.offset) / one.gain for x in points]
    assert np.array(typed) == approx(one.twin.utilities(points), rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("doubt", [d for d in DOUBTS if "power" not in d.family], ids=str)
def test_the_three_operators_agree(doubt):
    (u,), _, (p,) = oracles.random_model(0, models=1, outcomes=9)
    right = oracles.exact(u, p, doubt).value
    assert operator(u[None], p, doubt) == approx([right], abs=1e-9)
    assert oracles.best_concave([u], [], np.ones(1), [p], oracles.TRUST, doubt) == approx(
        right, abs=1e-7
    )


def first(count, family, wanted):
    cases = (one for one in map(case, range(1000)) if one.description.startswith(family))
    return list(itertools.islice(filter(wanted, cases), count))


@pytest.mark.parametrize(
    ("family", "other"),
    [
        ("newsvendor", "grid"),
        ("machine", "grid"),
        ("some_whole", "grid"),
        ("s_curves in 3", "programme"),
    ],
)
def test_two_oracles_agree(family, other):
    for one in first(2, family, lambda one: one.signals == 1):
        decision = one.unit * optima.ORACLES[other](one.twin)
        assert one.worth(decision) == approx(one.best, abs=1e-7 * one.spread)


def test_the_checker_sees_each_fault():
    (one,) = first(1, "newsvendor", lambda one: one.signals == 1)

    def faults(decision, value, gap=None):
        solution = SimpleNamespace(decide=lambda: {"a": decision.item()}, value=value, gap=gap)
        return set(check(one, solution).faults)

    poor = one.decision / 2
    assert faults(one.decision, one.best, gap=0) == set()
    assert faults(-one.decision, one.best) == {"infeasible"}
    assert faults(one.decision, one.best + 1e-5 * one.spread) == {"misvalued"}
    assert faults(poor, one.worth(poor)) == {"short"}
    assert faults(poor, one.worth(poor), gap=0) == {"short", "false gap"}
