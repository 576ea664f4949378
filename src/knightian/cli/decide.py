"""`knightian decide`: the user's rows, with a saved rule's decision beside each."""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial

import numpy as np

from knightian import storage
from knightian.backend import Array, arithmetic
from knightian.cli import sequential, terminal
from knightian.cli.files import check_paths, run_problem
from knightian.errors import InputError
from knightian.model.finite import as_array
from knightian.model.functions import Columns
from knightian.model.rules import Rule
from knightian.readers.export import csv_text, write_text
from knightian.readers.observations import observations
from knightian.readers.sources import load
from knightian.readers.table import Table
from knightian.results.decisions import scalars
from knightian.rules.policies import Additive, Carried, Lookup, Policy
from knightian.rules.sheltered import Sheltered
from knightian.rules.signals import Signal
from knightian.sequential.solution import SequentialSolution


def run(options: Namespace) -> None:
    check_paths([options.solution, options.file, options.rule], {"--output": options.output})
    with redirect_stdout(sys.stderr):
        solution = storage.load(options.solution, _rule(options.rule))
        wanted = (
            solution.states.names if isinstance(solution, SequentialSolution) else solution.observed
        )
        table = load(options.file, labels=None, wanted=list(wanted))
        for fault in table.faults.values():  # Every column is written back.
            raise InputError(fault)
        if isinstance(solution, SequentialSolution):
            space, (columns, actions) = solution.space, sequential.decider(solution, table)
        else:
            known, labels = _known(solution.policy), solution.details.labels
            columns = observations(table, solution.observed, known, labels)
            space = solution.policy.space
            actions = partial(solution.policy.actions, depth=1, strict=True)
        vectors = _decide(actions, table, columns)
    rows = table.frame.reset_index(drop=True)
    for name, values in scalars(space, vectors, first=1).items():
        while name in rows:
            name = f"decided_{name}"
        rows[name] = values
    unnamed = {name: "" for name in table.row_names if name.startswith("column ")}
    comma = table.marks == {","} and table.delimiter != ","
    text = csv_text(rows.rename(columns=unnamed), table.delimiter, "," if comma else ".")
    for note in table.notes:
        terminal.say(note, sys.stderr)
    if options.output is None:
        terminal.emit(text)
    else:
        write_text(options.output, text)


def _rule(path: str | None) -> Rule | None:
    if path is None:
        return None
    rule = getattr(run_problem(path), "rule", None)
    if not isinstance(rule, Rule):
        raise InputError(f"The problem in {path} has no kn.Rule. Leave out --rule.")
    return rule


def _known(policy: Policy) -> dict[tuple[str, int], Array]:
    """The values that the rule has seen of each signal. A continuous one lists none."""
    if isinstance(policy, Carried | Sheltered):
        return _known(policy.source)
    signals: tuple[Signal, ...] = ()
    if isinstance(policy, Lookup):
        signals = policy.cells.levels + policy.cells.axes
    elif isinstance(policy, Additive):
        signals = policy.basis.levels + policy.basis.trends
    return {(s.name, s.component): getattr(s, "values", np.empty(0)) for s in signals}


def _decide(actions: Callable[[Columns], Array], table: Table, columns: Columns) -> Array:
    """The action vector for each row."""

    def rows(start: int, stop: int) -> Array:
        own = {name: as_array(a[start:stop]) for name, a in columns.items()}
        with arithmetic():
            vectors = actions(own)
        return np.broadcast_to(vectors, (stop - start, vectors.shape[-1]))

    try:
        return rows(0, len(table))
    except InputError as error:
        fault = error
    # The rule knows what it cannot take but not where that is, so halve toward the first.
    start, stop = 0, len(table)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            rows(start, middle)
            start = middle
        except InputError:
            stop = middle
    try:
        rows(start, stop)
    except InputError as error:
        raise InputError(f"{table.name}, row {table.frame.index[start]}: {error}") from None
    raise fault
