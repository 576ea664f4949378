"""The `knightian` command: arguments in, text out."""

import gc
import os
import signal
import sys
from collections.abc import Sequence

from knightian.cli import terminal
from knightian.cli.arguments import parse
from knightian.errors import InputError, KnightianError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if argv is None:
        # What has been imported lives as long as the process, so the collector can pass it over.
        gc.freeze()
    try:
        try:
            _run(argv)
        finally:
            sys.stdout.flush()
    except KnightianError as error:
        terminal.say(f"knightian: {error}", sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    except MemoryError:
        terminal.say("knightian: Out of memory. Use fewer rows, or set --max-draws.", sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Python flushes once more on its way out, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141  # What a shell reports for SIGPIPE, which Windows lacks.
        terminal.say(f"knightian: {error}.", sys.stderr)
        return 2
    return 0


def _run(argv: Sequence[str] | None) -> None:
    options = parse(argv)
    # Each command is imported when it is asked for, since the demo alone needs SciPy.
    if options.command == "demo":
        from knightian.cli import demo

        demo.run(options)
    elif options.command == "decide":
        from knightian.cli import decide

        decide.run(options)
    else:
        from knightian.cli import solve

        solve.run(options)
