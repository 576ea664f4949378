"""Every SciPy family, utility and ξ against its true value: `python -m benchmarks.sweep`."""

import argparse
import collections
import sys

from tests.tail_cases import CASES, FAMILIES, VERDICTS, verdict


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"default: all of {', '.join(FAMILIES)}")
    families = parser.parse_args().families or FAMILIES
    if unknown := set(families) - set(FAMILIES):
        parser.error(f"no family {unknown.pop()!r}")

    counts = collections.defaultdict(collections.Counter)
    for case in (case for case in CASES if case.family in families):
        outcome, details = verdict(case)
        counts[case.utility][outcome] += 1
        if not outcome.startswith("right"):
            print(f"{case} (ξ = {case.xi:.4g}): {outcome}: {details}", file=sys.stderr)
    counts["all"] = sum(counts.values(), collections.Counter())
    print(f"| utility, {len(families)} families | {' | '.join(VERDICTS)} |\n" + "|---" * 6 + "|")
    for utility, count in counts.items():
        print(f"| {utility} | {' | '.join(str(count[name]) for name in VERDICTS)} |")
    return int(counts["all"]["silently wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
