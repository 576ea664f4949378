"""Generated problems against their oracles: `python -m benchmarks.generated FIRST_SEED COUNT`.

It prints each failure and each slow case, and then the totals. With a count of 1 it also shows the
problem and both answers, and lets an exception through.
"""

import argparse
import collections
import contextlib
import signal
import sys
import time
import warnings

import knightian as kn
from tests.generated import case, check
from tests.generated.check import decision_of


class Hang(BaseException):
    """Not an `Exception`, so that no handler in the library can swallow it."""


@contextlib.contextmanager
def alarm(seconds):
    """A limit on CPU time, which other work on the machine does not use up."""

    def ring(*_):
        raise Hang(f"no answer in {seconds:g} s of CPU time")

    signal.signal(signal.SIGPROF, ring)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def attempt(one, limit, show):
    """What to count for one case, what to say of it, and the seconds that `solve` took."""
    start = time.perf_counter()
    try:
        # A warning that reaches the user fails here as it does in the tests.
        with alarm(limit), warnings.catch_warnings(action="error"):
            solution = kn.solve(one.problem, **one.doubts)
    except (Exception, Hang) as error:
        if show:
            raise
        return ["raised"], f"{error!r:.150}", time.perf_counter() - start
    seconds, verdict = time.perf_counter() - start, check(one, solution)
    if show:
        print(f"ours:   {solution.value!r} at {decision_of(one, solution)}, gap {solution.gap}")
    counted = ["wrong" if verdict.faults else "right"]
    counted += ["false gaps"] * ("false gap" in verdict.faults)
    counted += ["beat the oracle"] * bool(verdict.short < -1e-6)
    proved = solution.gap is not None
    counted += ["proved"] * (one.concave and proved)
    return counted, f"{verdict}{'' if proved else ', no gap'}", seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generated", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--limit", type=float, default=10, help="seconds that count as a hang")
    parser.add_argument("--slow", type=float, default=2, help="seconds that count as slow")
    parser.add_argument("--gaps", action="store_true", help="also print concave ones with no gap")
    parser.add_argument("--only", default="", help="keep those whose description has this text")
    options = parser.parse_args()

    counts, times, show = collections.Counter(), {}, options.count == 1
    for seed in range(options.first, options.first + options.count):
        one = case(seed)
        if options.only not in one.description:
            continue
        if show:
            print(one.description, one.source, one.actions, one.doubts, sep="\n\n")
            print(f"oracle: {one.best!r} at {one.decision}, spread {one.spread:.3g}", flush=True)
        counted, text, times[seed] = attempt(one, options.limit, show)
        counts.update(counted + ["concave"] * one.concave)
        unproved = options.gaps and one.concave and "proved" not in counted
        if "right" not in counted or times[seed] > options.slow or unproved:
            print(f"{seed} ({one.description}): {text}, {times[seed]:.1f} s", flush=True)

    kinds = ["right", "wrong", "raised", "false gaps", "beat the oracle"]
    print(", ".join(f"{kind} {counts[kind]}" for kind in kinds))
    share = counts["proved"] / max(counts["concave"], 1)
    print(f"a gap on {counts['proved']} of {counts['concave']} concave ones ({share:.0%})")
    slowest = sorted(times, key=times.get, reverse=True)[:3]
    print("slowest:", ", ".join(f"seed {seed} in {times[seed]:.2f} s" for seed in slowest))
    return int(counts["wrong"] + counts["raised"] > 0)


if __name__ == "__main__":
    sys.exit(main())
