"""Payoff tables: a frontier, growth with the rows, and the whole command."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import knightian as kn
from benchmarks.measure import Row, fresh, knightian, once, python, timed, versus


def payoffs(rows, actions=10, seed=0):
    """Actions whose mean rises with their spread, so that the best one depends on ξ."""
    spread = np.linspace(0.2, 2, actions)
    values = spread * (0.5 + np.random.default_rng(seed).normal(size=(rows, actions)))
    return pd.DataFrame(values, columns=[f"plan_{i}" for i in range(actions)])


def best(values, xi):
    return -xi * (logsumexp(values / -xi, axis=0).min() - np.log(len(values)))


def frontier(small):
    table, xis = payoffs(10_000 if small else 1_000_000), np.geomspace(100, 0.5, 100)
    values = table.to_numpy()

    def trace():
        problem = kn.Problem.from_table(table, actions=list(table))
        return kn.frontier(problem, ambiguity=[kn.KL(xi=xi) for xi in xis]).to_frame()["value"]

    ours, theirs = timed(trace), timed(lambda: [best(values, xi) for xi in xis])
    work = f"frontier of 100 ξ, {len(table):,} rows × 10 actions"
    row = Row(work, "a loop over logsumexp", ours.seconds, theirs.seconds, at_least=5)
    yield row.checked(np.abs(np.sort(ours.value) - np.sort(theirs.value)).max(), 0)


def solve_file(path, actions):
    def solve():
        problem = kn.Problem.from_table(path, actions=actions)
        return kn.solve(problem, ambiguity=kn.KL(xi=2)).value

    return once(solve)


def growth(small):
    rows, runs = 10_000 if small else 1_000_000, []
    with tempfile.TemporaryDirectory() as folder:
        for size in (10 * rows, rows):
            table, path = payoffs(size, actions=4).round(4), Path(folder, f"{size}.csv")
            table.to_csv(path, index=False)
            runs.append((fresh(solve_file, str(path), list(table)), best(table.to_numpy(), 2)))
    (large, large_truth), (base, base_truth) = runs
    work, against = f"a CSV of {10 * rows:,} rows", f"{rows:,} rows"
    row = Row(f"{work}, time", against, large.seconds, base.seconds, at_most=12)
    yield row.checked(large.value, large_truth)
    row = Row(f"{work}, memory", against, large.megabytes, base.megabytes, at_most=12, unit="MB")
    yield row.checked(base.value, base_truth)


def command(small):
    table = payoffs(10_000).round(4)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "payoffs.csv")
        table.to_csv(path, index=False)
        ours = timed(lambda: knightian("solve", path, "--xi1", 2), warm=True)
        answer = json.loads(knightian("solve", path, "--xi1", 2, "--json"))
    theirs = timed(lambda: python("-c", "import pandas"), warm=True)
    yield versus(
        "`knightian solve`, 10,000 rows, whole process",
        "importing pandas",
        ours._replace(value=answer["value"]),
        theirs._replace(value=best(table.to_numpy(), 2)),
        at_most=2,
    )
