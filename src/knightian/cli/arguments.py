"""The commands, their options and their help."""

import argparse
import csv
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from knightian.errors import InputError

_EXAMPLES = """\
examples:
  knightian demo
  knightian solve payoffs.csv                  the Bayes decision, and the doubt that changes it
  knightian solve payoffs.csv --radius1 0.1    the best decision under that doubt
  knightian solve days.csv --signal weekday --xi1 50 --save rule.json
  knightian decide rule.json next_week.csv

exit status: 0 done, 2 bad input, 3 breakdown or no convergence"""

_SOLVE_EXAMPLES = """\
A table has a row for each scenario and a column of payoffs for each action:

  scenario,expand,hold
  boom,10,4
  slump,0,4

examples:
  knightian solve payoffs.csv --exact
  knightian solve losses.xlsx --minimize --phi1 cvar:0.05
  knightian solve runs.csv --model climate --xi1 5 --radius2 0.1 --phi2 chi2 --json
  knightian solve --costs costs.csv --effects qalys.csv --wtp 20000 --report psa.html
  knightian solve psa.csv --wtp 20000 30000 50000 --radius1 0.05
  knightian solve model.py --xi1 50 --xi2 100 --save rule.json"""

_DECIDE_EXAMPLES = """\
examples:
  knightian decide rule.json next_week.csv
  knightian decide rule.json next_week.xlsx --output plan.csv"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break scripts when an option is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


class _Once(argparse.Action):
    def __call__(self, parser: Any, options: Any, value: Any, flag: Any = None) -> None:
        if flag and getattr(options, self.dest) is not None:
            parser.error(f"{flag} is given twice")
        setattr(options, self.dest, value)


class _Version(argparse.Action):
    def __call__(self, parser: Any, options: Any, value: Any, flag: Any = None) -> None:
        from importlib.metadata import version

        print("knightian", version("knightian"))
        parser.exit()


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="knightian",
        description="Decide when you trust neither your prior nor your likelihood.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, does: str, **settings: str) -> argparse.ArgumentParser:
        described = f"{does[0].upper()}{does[1:]}."
        return commands.add_parser(name, help=does, description=described, **settings)  # type: ignore[arg-type]

    _add_outputs(command("demo", "plan a restaurant's steaks, from its own history"))
    _add_solve(
        command(
            "solve",
            "find the decision that does best under doubt",
            epilog=_SOLVE_EXAMPLES,
            usage="knightian solve FILE [options]\n"
            "       knightian solve FILE --wtp K [options]\n"
            "       knightian solve --costs FILE --effects FILE --wtp K [options]",
        )
    )
    add = command("decide", "apply a saved rule to new rows", epilog=_DECIDE_EXAMPLES).add_argument
    add("solution", metavar="SOLUTION.json", help="a file from solve --save")
    add("file", metavar="NEW.csv", help="a table of what the rule sees, or - for standard input")
    add("--output", metavar="FILE.csv", help="write here, and not to standard output")
    add("--rule", metavar="FILE.py", help="for a kn.Rule, the file that defines its problem")

    options = parser.parse_args(argv)
    if options.command is None:
        parser.error("give a command: demo, solve or decide")
    return options


def names(text: str) -> list[str]:
    """A list with commas. A name that holds one goes in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def amounts(text: str) -> list[float]:
    """A number, or a list of them with commas."""
    if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d*)?|(.*[, ])?0\d.*|[1-9]\d{0,2}\.\d\d0", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} may be part or all of one number with thousands separators. Write 20000 "
            "without them, and a list with spaces, as in 100 200"
        )
    try:
        return [float(part) for part in re.split(r"[,\s]+", text.strip(", "))]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number such as 20000. If it is the file, put it before --wtp"
        ) from None


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def _add_solve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a table (CSV, TSV, xlsx, Parquet; - for standard input), or a .py file that "
        "defines `problem`",
    )
    add = parser.add_argument_group(
        "doubts",
        "1 is ambiguity, about the prior. 2 is misspecification, about the likelihood.\n"
        "With neither you get the Bayes decision, and the least doubt that changes it.",
    ).add_argument
    add("--xi1", type=float, metavar="X", help="a penalty in payoff units: inf is full trust")
    add("--radius1", type=float, metavar="R", help="or a divergence allowed: 0 is full trust")
    add(
        "--phi1",
        metavar="NAME",
        help="kl (the default), chi2, burg, hellinger, tv, cressie-read:POWER, or cvar:TAIL, "
        "which takes no penalty or radius",
    )
    add(
        "--on1",
        action="append",
        metavar="NAMES",
        help="doubt only these variables or columns, as in --on1 price,crop. Repeat it for levels "
        "that nest, each with its own penalty or none: --on1 price=trust --on1 crop=20",
    )
    add("--keep1", type=names, metavar="NAMES", help="doubted variables whose means must be kept")
    add("--xi2", type=float, metavar="X", help="as --xi1")
    add("--radius2", type=float, metavar="R", help="as --radius1")
    add("--phi2", metavar="NAME", help="as --phi1")
    add("--on2", action="append", metavar="NAMES", help="as --on1")
    add("--keep2", type=names, metavar="NAMES", help="as --keep1")

    add = parser.add_argument_group("a table").add_argument
    add("--actions", type=names, metavar="A,B", help="the payoff columns (default: all numbers)")
    add("--model", metavar="COL", help="the column that says which model a row belongs to")
    add("--signal", metavar="COL", help="the column that is seen before acting")
    add("--weight", metavar="COL", help="the column of each row's weight within its model")
    add("--prior", metavar="COL", help="the column of each model's weight")
    add("--minimize", action="store_true", help="the payoffs are losses")
    add("--mixed", action="store_true", help="allow a lottery over the actions")
    add("--exact", action="store_true", help="the rows are the whole distribution, not draws")
    add("--relative-to", metavar="NAME", help="measure against this action, or `best` for regret")

    add = parser.add_argument_group("a probabilistic sensitivity analysis").add_argument
    add(
        "--costs",
        metavar="FILE",
        help="a column for each strategy, or a row for each draw and strategy",
    )
    add("--effects", metavar="FILE", help="the same for the effects")
    add(
        "--wtp",
        type=amounts,
        nargs="+",
        metavar="K",
        help="the willingness to pay for a unit of effect. Of several, the first is solved for, "
        "and all are compared",
    )
    add("--parameters", metavar="FILE", help="the model's inputs in each draw")

    add = parser.add_argument_group("computation").add_argument
    add("--seed", type=int, metavar="N", help="the same seed gives the same answer (default: 0)")
    add("--tolerance", type=float, metavar="T", help="the error allowed, relative to the spread")
    add("--max-draws", type=count, metavar="N", help="the most scenarios that a .py may sample")
    add("--scheduler", metavar="ADDRESS", help="share the work with this Dask cluster")
    _add_outputs(parser)


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object in place of the summary")
    add("--save", metavar="FILE.json", help="save the solution, for knightian decide")
    add("--report", metavar="FILE.html", help="write a report that opens in a browser")
