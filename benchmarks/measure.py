"""Timing, peak memory in a fresh process, and one row of the results."""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

REPEATS, PATIENCE = 3, 120
HEADER = "| work | against | ours | theirs | ratio | target | answers |\n" + "|---" * 7 + "|"


class Run(NamedTuple):
    seconds: float
    value: object = None
    megabytes: float | None = None


class Row(NamedTuple):
    """`at_least` is a target for theirs/ours, and `at_most` one for ours/theirs."""

    work: str
    against: str = ""
    ours: float | None = None
    theirs: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "s"
    note: str = ""
    failed: bool = False
    cost: bool = False  # Show ours/theirs though there is no target.

    @classmethod
    def failure(cls, work, error):
        return cls(work, note=f"**failed**: {error!r:.200}", failed=True)

    def checked(self, ours, theirs, tolerance=1e-9):
        difference = abs(ours - theirs)
        if difference <= tolerance:
            return self._replace(note=f"agree to {difference:.0e}")
        return self._replace(note=f"**differ**: {ours:.10g} and {theirs:.10g}", failed=True)

    def markdown(self, judge):
        amounts = ["" if x is None else f"{x:.4g} {self.unit}" for x in (self.ours, self.theirs)]
        ratio = target = ""
        if self.ours is not None and self.theirs is not None:
            cost = self.ours / self.theirs
            ratio = (
                f"{cost:.3g}× as much" if self.at_most or self.cost else f"{1 / cost:.3g}× faster"
            )
            if judge and (self.at_most or self.at_least):
                target = f"{self.at_most}× at most" if self.at_most else f"{self.at_least}×"
                target += ", met" if cost <= (self.at_most or 1 / self.at_least) else ", **missed**"
        return (
            "| " + " | ".join([self.work, self.against, *amounts, ratio, target, self.note]) + " |"
        )


def versus(work, against, ours, theirs, tolerance=1e-9, **target):
    """Two runs' times, with a check that their values agree."""
    row = Row(work, against, ours.seconds, theirs.seconds, **target)
    return row.checked(ours.value, theirs.value, tolerance)


def once(function):
    start = time.perf_counter()
    value = function()
    return Run(time.perf_counter() - start, value)


def _median(runs):
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def timed(function, warm=False, repeats=REPEATS):
    if warm:
        function()
    return _median([once(function) for _ in range(repeats)])


def python(*arguments, env=None, stdin=None, timeout=None):
    """What a new interpreter prints."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        input=stdin,
        timeout=timeout,
        env=os.environ | (env or {}),
        cwd=Path(__file__).parents[1],
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout


def knightian(*arguments, stdin=None):
    """What the command prints, started as its console script starts it."""
    script = "import sys; from knightian.cli import main; sys.exit(main())"
    return python("-c", script, *arguments, stdin=stdin)


def fresh(function, *arguments, env=None, repeats=REPEATS, timeout=None):
    """The `Run` that `function` returns in a new process, with that process's peak memory."""
    call = json.dumps([function.__module__, function.__name__, arguments])
    outputs = [python("-m", __name__, call, env=env, timeout=timeout) for _ in range(repeats)]
    runs = [Run(*json.loads(output.splitlines()[-1])) for output in outputs]
    return _median(runs)._replace(megabytes=statistics.median(run.megabytes for run in runs))


def apart(function, *arguments):
    """One `fresh` run, which fails if it takes too long to be worth waiting for."""
    try:
        return fresh(function, *arguments, repeats=1, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"no answer in {PATIENCE} s") from None


def _peak_megabytes():
    if sys.platform == "linux":  # There, ru_maxrss starts from the parent's peak.
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    module, name, arguments = json.loads(sys.argv[1])
    run = getattr(importlib.import_module(module), name)(*arguments)
    print(json.dumps([run.seconds, run.value, _peak_megabytes()]))
