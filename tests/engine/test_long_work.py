"""The progress bar, and stopping."""

import io
import struct
import sys
import threading

import numpy as np
import pytest

import knightian as kn
from knightian.objective import workers


class Terminal(io.StringIO):
    def isatty(self):
        return True


def many_blocks(utility):
    points = kn.Finite(np.linspace(0, 1, 2000))
    return kn.Problem(prior={"t": points}, likelihood={"x": points}, utility=utility)


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_bar_is_shown_only_to_a_person(monkeypatch, stream, shown):
    monkeypatch.setattr(workers, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    assert kn.evaluate(many_blocks(lambda t, x: t * x)).value == pytest.approx(0.25)
    assert ("blocks" in sys.stderr.getvalue()) == shown


def test_an_interrupt_gets_out_and_leaves_the_workers_usable():
    calls, lock = [], threading.Lock()

    def interrupting(x):
        """It cannot be traced, so it is still being called when the blocks are shared out."""
        with lock:
            calls.append(struct.pack("d", x))
            if len(calls) >= 5000:
                raise KeyboardInterrupt
        return x

    def utility(t, x):
        return t * interrupting(x)

    with pytest.raises(KeyboardInterrupt):
        kn.evaluate(many_blocks(utility))
    assert kn.evaluate(many_blocks(lambda t, x: t + x)).value == pytest.approx(1)
