"""Decision rules: the known answers, and a linear rule in many signals."""

import numpy as np
import pandas as pd

import knightian as kn
from benchmarks import peers
from benchmarks.measure import Row, timed, versus
from tests.rule_cases import CASES, preorders

SIGNALS, XI = 50, 100


def known(small):
    for name, case in CASES.items():
        try:
            run = timed(lambda case=case: kn.solve(case.problem(), **case.doubts()).value)
        except kn.KnightianError as error:
            yield Row.failure(name, error)
        else:
            row = Row(f"known answer {name}", "the time allowed", run.seconds, 5, at_most=1)
            yield row.checked(run.value, case.value, case.tolerance)


def readme(small):
    run = timed(lambda: kn.solve(preorders(), kn.KL(xi=50), kn.KL(xi=100)).value)
    yield Row("the README's example", "the time allowed", run.seconds, 2, at_most=1)


def history(rows):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(rows, SIGNALS))
    return signals, 100 + signals @ rng.normal(size=SIGNALS) + 10 * rng.normal(size=rows)


def ours(signals, demand):
    names = [f"signal_{i}" for i in range(SIGNALS)]
    table = pd.DataFrame(signals, columns=names).assign(demand=demand)
    problem = kn.Problem(
        likelihood={tuple(table): kn.Draws(table)},
        observed=names,
        actions={"order": kn.Interval(0, 1000)},
        utility=lambda order, demand: 5 * np.minimum(order, demand) - 3 * order,
        rule=kn.Linear(),
    )
    return kn.solve(problem, misspecification=kn.KL(xi=XI)).value


def with_cvxpy(signals, demand):
    import cvxpy as cp

    # The orders are variables of their own, so that the dense signals enter the matrix once.
    order = cp.Variable(len(demand))
    rule = order == 100 + cp.Variable() + signals @ cp.Variable(SIGNALS)
    profit = 5 * cp.minimum(order, demand) - 3 * order - 180
    peers.clarabel(-cp.log_sum_exp(-profit / XI), [rule])
    return float(peers.tilt(5 * np.minimum(order.value, demand) - 3 * order.value, XI)[0])


def linear(small):
    """Each size until CVXPY fails. The last that it finishes is the one that counts."""
    import cvxpy as cp

    finishes = True
    for rows in [1000] if small else [3000, 10_000, 30_000, 100_000]:
        data, work = history(rows), f"linear rule, {SIGNALS} signals, {rows:,} rows"
        run = timed(lambda data=data: ours(*data))
        try:
            theirs = timed(lambda data=data: with_cvxpy(*data)) if finishes else None
        except cp.SolverError:
            finishes = False
        if finishes:
            # The default tolerance: 1e-6 of a standard deviation of about 30.
            yield versus(work, "CVXPY + Clarabel", run, theirs, 4e-5, at_least=10)
        else:
            yield Row(
                work,
                "CVXPY + Clarabel",
                run.seconds,
                note=f"CVXPY fails or takes over {peers.PATIENCE} s",
            )
