"""Generated integrals against their closed forms: `python -m benchmarks.generated_integrals 0 500`.

It prints each case that is not right or is slow, and then the totals. Times are CPU time.
With a count of 1 it also
shows the utility, and lets an exception through.
"""

import argparse
import collections
import sys
import time
import warnings

import knightian as kn
from benchmarks.generated import Hang, alarm
from tests.generated.integrals import integral, verdict


def attempt(one, limit, show):
    """What to count for one case, and what to say of it."""
    try:
        with alarm(limit), warnings.catch_warnings(action="error"):
            solution = kn.evaluate(one.problem, **one.doubts)
            text = f"{solution.value:.7g} ± {solution.error:.1e} for {one.value:.7g}"
    except (Exception, Hang) as error:
        if show:
            raise
        return "too slow" if isinstance(error, Hang) else "raised", f"{error!r:.110}"
    return verdict(one, solution), text


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.generated_integrals", description=__doc__
    )
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--limit", type=float, default=20, help="CPU seconds that are too slow")
    parser.add_argument("--slow", type=float, default=3, help="seconds that are worth a line")
    options = parser.parse_args()

    counts, times, show = collections.Counter(), [], options.count == 1
    for seed in range(options.first, options.first + options.count):
        one, start = integral(seed), time.process_time()
        if show:
            print(one.description)
        kind, text = attempt(one, options.limit, show)
        counts[kind] += 1
        times.append(time.process_time() - start)
        if show or kind != "right" or times[-1] > options.slow:
            title = one.description.partition("\n")[0]
            print(f"{seed} {kind} ({title}): {text}, {times[-1]:.1f} s", flush=True)
    kinds = ["right", "wrong", "unsure", "raised", "too slow"]
    print(", ".join(f"{kind} {counts[kind]}" for kind in kinds))
    print(f"median {sorted(times)[len(times) // 2]:.2f} s, total {sum(times):.0f} s")
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
