"""`knightian solve`."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import knightian as kn
from knightian.cli import output, sequential, terminal
from knightian.cli.doubts import doubt
from knightian.cli.files import check_paths, run_problem
from knightian.cli.margins import margins_of
from knightian.doubts import Nested
from knightian.errors import InputError
from knightian.extras import require

_TABLE = ("actions", "model", "signal", "weight", "prior", "minimize", "mixed", "exact")
_PSA = ("costs", "effects", "wtp", "parameters")
_SETTINGS = ("tolerance", "max_draws", "seed")
_CONNECT_SECONDS = 10


def run(options: Namespace) -> None:
    doubts = doubt(options, 1), doubt(options, 2)
    inputs = options.file, options.costs, options.effects, options.parameters
    check_paths(inputs, {"--save": options.save, "--report": options.report})
    # Whatever the user's own code prints must not get into the JSON.
    with redirect_stdout(sys.stderr):
        problem = _problem(options, doubts)
        if isinstance(problem, kn.Sequential):
            text = sequential.solve(problem, doubts, options)
        else:
            text = _solve(problem, doubts, options)
    terminal.say(text)


def _solve(problem: kn.Problem, doubts: tuple[Any, Any], options: Namespace) -> str:
    with _cluster(options.scheduler) as client:
        settings = _given(options, _SETTINGS) | {"client": client}
        solution = kn.solve(problem, *doubts, **settings)
        margins = None
        if doubts == (None, None):
            margins = margins_of(problem, solution, settings, not _is_code(options))
        if options.json:
            wtps = problem.origin.wtps
            others = [kn.solve(problem.at_wtp(wtp), *doubts, **settings) for wtp in wtps[1:]]
            text = output.as_json(solution, margins, others)
        else:
            text = output.as_text(solution, margins)
        output.write_files(solution, options)
    return text


def _given(options: Namespace, names: Iterable[str]) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in names}
    return {name: v for name, v in values.items() if v is not None and v is not False}


def _refuse(options: Namespace, names: Iterable[str], where: str) -> None:
    for name in _given(options, names):
        raise InputError(f"--{name.replace('_', '-')} does not apply to {where}. Leave it out.")


def _is_code(options: Namespace) -> bool:
    return options.file is not None and options.file.lower().endswith(".py")


def _problem(options: Namespace, doubts: tuple[Any, Any]) -> kn.Problem | kn.Sequential:
    if _is_code(options):
        _refuse(options, [*_TABLE, *_PSA, "relative_to"], "a .py file, which defines its problem")
        return run_problem(options.file)
    _refuse(options, ["max_draws"], "a table, whose rows are all used")
    if options.file is not None:
        if options.wtp is None:
            _refuse(options, _PSA, "a table of payoffs")
            levels = [level for own in doubts if isinstance(own, Nested) for level in own.levels]
            named = [name for level in levels for name in level.names]
            named += [*(options.keep1 or ()), *(options.keep2 or ())]
            given = _given(options, [*_TABLE, "relative_to"])
            return kn.Problem.from_table(options.file, parameters=named, **given)
        _refuse(options, ["costs", "effects"], "a FILE that holds both costs and effects")
        tables = options.file, None
    else:
        given = _given(options, _PSA)
        if not given:
            raise InputError("Give a FILE to solve, or --costs, --effects and --wtp.")
        if missing := [f"--{name}" for name in _PSA[:3] if name not in given]:
            raise InputError(f"A sensitivity analysis also needs {' and '.join(missing)}.")
        tables = options.costs, options.effects
    _refuse(options, _TABLE, "a sensitivity analysis")
    wtps = [wtp for part in options.wtp for wtp in part]
    return kn.Problem.from_psa(*tables, wtps, options.parameters, options.relative_to)


@contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    distributed = require("distributed", "dask")
    try:
        if not address:  # Dask would start a cluster of its own.
            raise ValueError("the address is empty")
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({error}). Give the address that it "
            "prints when it starts, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The scheduler at {address} has no workers. Start one: dask worker {address}"
            ) from None
        yield client
