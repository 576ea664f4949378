"""EVPPI of one parameter, on the 10,000 draws of SAVI's model."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import make_lsq_spline

import knightian as kn
from benchmarks.measure import Row, timed, versus

DATA = Path(__file__).parents[1] / "examples/data"
# No peer does this, so the target is set against release 0.1.0 on two cores.
FIRST_RELEASE_SECONDS = 14


def regression(x, benefits, folds=5):
    """Each strategy's net benefit regressed on a spline, scored on held-out draws."""
    order = np.argsort(x)
    x, benefits, fold = x[order], benefits[order], order % folds
    knots = np.r_[[x[0]] * 3, np.quantile(x, np.linspace(0, 1, 5)), [x[-1]] * 3]
    total = 0.0
    for held in (fold == n for n in range(folds)):
        fitted = make_lsq_spline(x[~held], benefits[~held], knots)
        total += benefits[held, fitted(x[held]).argmax(1)].sum()
    return total / len(x) - benefits.mean(0).max()


def evppi(small):
    rows = 1000 if small else 10_000
    cost, effect, parameters = (
        pd.read_csv(DATA / f"savi_{part}.csv", nrows=rows) for part in ("cost", "effect", "params")
    )
    problem = kn.Problem.from_psa(cost, effect, 10_000, parameters)
    benefits = 10_000 * effect.to_numpy() - cost.to_numpy()
    ours = timed(lambda: kn.value_of_information(problem, "theta6"), warm=True)
    theirs = timed(lambda: regression(parameters["theta6"].to_numpy(), benefits), warm=True)
    work, found = f"EVPPI of one parameter, {rows:,} draws", ours.value
    ours = ours._replace(value=found.value)
    yield Row(work, "release 0.1.0", ours.seconds, FIRST_RELEASE_SECONDS, at_least=10)
    yield versus(work, "a spline regression, with no error", ours, theirs, found.error, cost=True)
