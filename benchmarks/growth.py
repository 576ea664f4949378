"""The time and memory of ten times the rows, a table's actions, variables or separable actions.

Memory is the most that Python and NumPy hold during a solve, data included. A process's peak
would be mostly its imports, which no growth would show against.
"""

import tracemalloc

import numpy as np
from scipy import stats

import knightian as kn
from benchmarks import decisions, tables
from benchmarks.measure import Row, Run, apart, timed

# Each kind returns a call that solves it, and a function that gives a solution's error in spreads.


def _against_expert(work):
    return lambda: work.solve(1), lambda solution: max(work.shortfall(solution, work.expert(1)), 0)


def rows(count):
    return _against_expert(decisions.media_budget(count, 12))


def table_actions(count):
    table = tables.payoffs(2000, count)
    return (
        lambda: kn.solve(kn.Problem.from_table(table, actions=list(table)), kn.KL(xi=2)),
        lambda solution: abs(solution.value - tables.best(table.to_numpy(), 2)),
    )


def variables(count):
    """The total is normal with a mean and a variance of 1, so the value is a − a²/(2ξ)."""
    shares = np.random.default_rng(0).dirichlet(np.full(count, 5))
    problem = kn.Problem(
        likelihood={"x": stats.norm(shares, np.sqrt(shares))},
        actions={"a": kn.Interval(0, 5)},
        utility=lambda a, x: a * x.sum(),
    )
    return (
        lambda: kn.solve(problem, misspecification=kn.KL(xi=1)),
        lambda solution: abs(solution.value - 0.5),
    )


def separable_actions(count):
    return _against_expert(decisions.many_products(2000, count))


# Each one's function, its usual size, its size for `--small`, and the error allowed.
KINDS = {
    "rows": (rows, 100_000, 200, 1e-6),
    "table_actions": (table_actions, 200, 5, 1e-9),
    "variables": (variables, 20, 4, 5e-3),
    "separable_actions": (separable_actions, 50, 2, 1e-6),
}


def measure(name, count):
    solve, error = KINDS[name][0](count)
    run = timed(solve, warm=True)
    # Tracing slows each allocation, so memory has a solve of its own.
    tracemalloc.start()
    solve, _ = KINDS[name][0](count)
    tracemalloc.reset_peak()
    solve()
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return Run(run.seconds, [megabytes, float(error(run.value))])


def run(small, names=KINDS):
    for name in names:
        _, *counts, tolerance = KINDS[name]
        count, label = counts[small], name.replace("_", " ")
        work, against = f"{10 * count:,} {label}", f"{count:,} {label}"
        try:
            base, large = apart(measure, name, count), apart(measure, name, 10 * count)
        except RuntimeError as error:
            yield Row.failure(work, error)
            continue
        (base_memory, base_error), (large_memory, large_error) = base.value, large.value
        row = Row(f"{work}, time", against, large.seconds, base.seconds, at_most=15)
        yield row.checked(large_error, 0, tolerance)
        row = Row(f"{work}, memory", against, large_memory, base_memory, at_most=12, unit="MB")
        yield row.checked(base_error, 0, tolerance)
