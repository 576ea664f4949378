"""Everyday decisions against an expert's own code, each in a process of its own.

A first solve is that of a new problem, after the imports and one unrelated solve, so it counts
tracing. Solving again is at other doubts. The expert gets the better of one BLAS
thread and all.
"""

import statistics

from threadpoolctl import threadpool_limits

from benchmarks import decisions
from benchmarks.measure import Row, Run, apart, once

# Each one's function, its sizes, and its sizes for `--small`.
WORKLOADS = {
    "log_wealth": (decisions.log_wealth, (1000, 1000, 20), (20, 100, 5)),
    "power_utility": (decisions.power_utility, (1000, 1000, 20), (20, 100, 5)),
    "loss_aversion": (decisions.loss_aversion, (500, 1000, 20), (20, 100, 5)),
    "trading_costs": (decisions.trading_costs, (500, 1000, 30), (20, 100, 5)),
    "many_assets": (decisions.log_wealth, (100, 500, 400), (10, 50, 40)),
    "many_products": (decisions.many_products, (10_000, 100), (500, 5)),
    "media_budget": (decisions.media_budget, (100_000, 12), (1000, 4)),
    "classifier": (decisions.classifier, (300_000, 30), (2000, 4)),
    "shortfall": (decisions.shortfall, (10_000, 50), (500, 5)),
    "price_list": (decisions.price_list, (400_000, 15), (1000, 3)),
    "staffing": (decisions.staffing, (20_000, 168), (200, 24)),
    "glide_path": (decisions.glide_path, (250_000, 30), (1000, 4)),
}
# The least speed against the expert: for each workload, and for their geometric mean.
TARGETS = {"first solve": (1, 3), "again": (2, 5)}
EXPERT, SHORTFALL = "an expert's code", 1e-6


def measure(name, small):
    build, *sizes = WORKLOADS[name]
    decisions.log_wealth(*(10, 100, 20) if small else (300, 1000, 20), seed=99).solve(1)
    work = build(*sizes[small])
    first, again = once(lambda: work.solve(2)), once(lambda: work.solve(1))
    expert = once(lambda: work.expert(1))
    with threadpool_limits(1):
        alone = once(lambda: work.expert(1))
    figures = {
        "first solve": first.seconds,
        "again": again.seconds,
        "expert": min(expert.seconds, alone.seconds),
        "short": work.shortfall(again.value, expert.value),
        "proved": again.value.gap is not None,
    }
    return Run(again.seconds, figures)


def run(small, names=WORKLOADS):
    results = {}
    for name in names:
        try:
            figures = results[name] = apart(measure, name, small).value
        except RuntimeError as error:
            yield Row.failure(name, error)
            continue
        failed = not figures["short"] <= SHORTFALL
        note = f"{'**short**' if failed else 'short'} by {figures['short']:.0e} spreads, "
        note += "proved" if figures["proved"] else "no gap"
        for kind, (target, _) in TARGETS.items():
            row = Row(f"{name}, {kind}", EXPERT, figures[kind], figures["expert"], at_least=target)
            yield row._replace(note=note, failed=failed) if kind == "again" else row
    # A mean without the workloads that failed would flatter us.
    if len(results) == len(WORKLOADS):
        yield from _summary(results)


def _summary(results):
    for kind, (least, usual) in TARGETS.items():
        times = {name: (figures[kind], figures["expert"]) for name, figures in results.items()}
        means = map(statistics.geometric_mean, zip(*times.values(), strict=True))
        yield Row(f"everyday, {kind}, geometric mean", EXPERT, *means, at_least=usual)
        worst = max(times, key=lambda name: times[name][0] / times[name][1])
        yield Row(f"everyday, {kind}, worst", EXPERT, *times[worst], at_least=least, note=worst)
