"""The paths that a command is given, and the problem in a Python file."""

import os
import runpy
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path

from knightian.errors import InputError, KnightianError
from knightian.model.problem import Problem
from knightian.readers.export import writable
from knightian.readers.sources import read_bytes
from knightian.sequential.problem import Sequential


def check_paths(inputs: Iterable[str | None], outputs: Mapping[str, str | None]) -> None:
    """Refuse, before any work, outputs that cannot be written or that would destroy something."""
    given = [path for path in inputs if path is not None]
    if given.count("-") > 1:
        raise InputError("Standard input can be read only once. Give - for one file at most.")
    taken: list[Path] = []
    for flag, path in outputs.items():
        if path is None:
            continue
        if path == "-":
            raise InputError(f"{flag} needs a file's name, not -.")
        target = writable(path)
        if any(_is_file(source, target) for source in given):
            raise InputError(f"{flag} would overwrite the input {path}. Give another name.")
        if target in taken:
            raise InputError(f"{flag} names the same file as another output. Give each its own.")
        taken.append(target)


def _is_file(source: str, target: Path) -> bool:
    """By identity, which sees through links, letter case and a redirected standard input."""
    try:
        read = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
        return os.path.samestat(read, target.stat())
    except (OSError, AttributeError):
        return False


def run_problem(path: str) -> Problem | Sequential:
    """Run a Python file, and take its `problem`."""
    read_bytes(path)
    script = str(Path(path).expanduser().resolve())
    # As under `python FILE`, it may import its neighbours.
    sys.path.insert(0, str(Path(script).parent))
    try:
        # Under a name that cannot be imported, its functions travel to Dask's workers by value.
        problem = runpy.run_path(script, run_name="__problem__").get("problem")
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == script]
        place = f"{path}, line {lines[-1]}" if lines else path
        if isinstance(error, KnightianError):
            raise type(error)(f"{place}: {error}") from error
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    if not isinstance(problem, Problem | Sequential):
        found = "no `problem`" if problem is None else f"`problem` as a {type(problem).__name__}"
        raise InputError(
            f"{path} defines {found}. Write problem = kn.Problem(...) at its top level, or "
            "problem = kn.Sequential(...)."
        )
    return problem
