"""Solutions as versioned JSON. docs/files.md defines the format, which names no class of ours."""

import json
import os
from collections.abc import Callable
from typing import Any

from knightian.errors import InputError
from knightian.model.rules import Rule
from knightian.readers.export import write_text
from knightian.readers.sources import read_bytes
from knightian.results import views
from knightian.results.solution import Solution
from knightian.sequential.solution import SequentialSolution
from knightian.storage.rules import FunctionError
from knightian.storage.sequential import read_sequential, write_sequential
from knightian.storage.solutions import read_solution, write_solution
from knightian.storage.versions import upgraded

FORMAT, VERSION = "knightian solution", 2


@views.save.register(Solution)
@views.save.register(SequentialSolution)
def save(solution: Solution | SequentialSolution, path: str | os.PathLike[str]) -> None:
    """Write the solution. If that fails, a file that was there before stays as it was."""
    document: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    if isinstance(solution, SequentialSolution):
        document |= {"kind": "sequential", **write_sequential(solution)}
    else:
        document |= write_solution(solution)
    lines = (
        f"{json.dumps(key)}: {json.dumps(value, allow_nan=False, separators=(',', ':'))}"
        for key, value in document.items()
    )
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def load(
    path: str | os.PathLike[str], rule: Callable[..., Any] | Rule | None = None
) -> Solution | SequentialSolution:
    """A solution that its `save` wrote. It decides as before, but holds no model.

    Args:
        rule: the function of a `kn.Rule`, which the file cannot hold because it holds no code.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load takes a path, not a {type(path).__name__}.")
    name, data = read_bytes(path)
    remedy = "Restore it from a copy, or solve and save again."
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name} is damaged, or is not a saved solution: it is not JSON ({error}). {remedy}"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f"{name} is not a saved solution. Write one with solution.save(path), or with "
            "knightian solve --save."
        )
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, from a newer release. This one reads up to "
            f"version {VERSION}, so upgrade knightian."
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError(f"its version is {version!r}")
        if document.get("kind") == "sequential":
            return read_sequential(document)
        return read_solution(upgraded(document), rule.function if isinstance(rule, Rule) else rule)
    except FunctionError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    except KeyError as error:
        raise InputError(f"{name} is damaged: {error} is missing or unknown. {remedy}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{name} is damaged: {str(error).rstrip('.')}. {remedy}") from None
    except RecursionError:
        raise InputError(f"{name} is damaged: it is nested too deeply. {remedy}") from None
