"""Run workloads beside their peers, and print a Markdown table of ratios and targets.

The exit status is 1 if a workload fails or two answers differ. A missed target is only marked.
"""

import argparse
import functools
import os
import platform
import sys
import traceback

from benchmarks import (
    ball,
    breadth,
    constraints,
    everyday,
    growth,
    information,
    integrals,
    levels,
    portfolio,
    rules,
    sequential,
    spellings,
    tables,
)
from benchmarks.measure import HEADER, Row

WORKLOADS = {
    "everyday": everyday.run,
    "spellings": spellings.run,
    "growth": growth.run,
    "portfolio": portfolio.usual,
    "portfolio-wide": portfolio.wide,
    "portfolio-large": portfolio.large,
    "portfolio-cvxpy": portfolio.against_cvxpy,
    "portfolio-frontier": portfolio.frontier,
    "constraints": constraints.portfolio,
    "stages": constraints.stages,
    "divergences": portfolio.divergences,
    "gpu": portfolio.gpu,
    "ball": ball.run,
    "table-frontier": tables.frontier,
    "table-growth": tables.growth,
    "command": tables.command,
    "evppi": information.evppi,
    "levels": levels.run,
    "nested": integrals.nested,
    "generated": integrals.generated,
    "dask": integrals.dask,
    "sequential": sequential.run,
    "rules": rules.known,
    "readme": rules.readme,
    "linear-rule": rules.linear,
    **{
        f"breadth-{group.replace(' ', '-')}": functools.partial(breadth.measure, group)
        for group in breadth.GROUPS
    },
}
# These run only when they are named, since the workloads above already hold them.
PARTS = {
    f"{whole}-{name.replace('_', '-')}": functools.partial(WORKLOADS[whole], names=[name])
    for whole, names in [
        ("everyday", everyday.WORKLOADS),
        ("spellings", spellings.FUNCTIONS),
        ("growth", growth.KINDS),
    ]
    for name in names
}
KNOWN = WORKLOADS | PARTS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"breadth, or any of {', '.join(KNOWN)}")
    parser.add_argument(
        "--small", action="store_true", help="shrink the work to check that it runs: no targets"
    )
    options = parser.parse_args()
    groups = {"breadth": [name for name in WORKLOADS if name.startswith("breadth")]}
    names = [one for name in options.names or WORKLOADS for one in groups.get(name, [name])]
    if unknown := [name for name in names if name not in KNOWN]:
        parser.error(f"no workload {unknown[0]!r}; choose from {', '.join(KNOWN)}")

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print(HEADER, flush=True)
    failed = False
    for name in names:
        for row in rows(name, options.small):
            print(row.markdown(judge=not options.small), flush=True)
            failed |= row.failed
    return int(failed)


def rows(name, small):
    try:
        yield from KNOWN[name](small)
    except Exception as error:
        traceback.print_exc()
        yield Row.failure(name, error)


if __name__ == "__main__":
    sys.exit(main())
