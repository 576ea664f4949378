"""`knightian demo`: a restaurant's demand model, fitted to its history and then doubted."""

from argparse import Namespace
from importlib.resources import files

import numpy as np
import pandas as pd
from scipy import special

import knightian as kn
from knightian.backend import Array
from knightian.cli import output, terminal
from knightian.cli.files import check_paths
from knightian.readers import Sample

WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
QUESTION = "How many steaks should a restaurant prepare on each day of the week?"
PRICE, COST = 12, 5
AMBIGUITY, MISSPECIFICATION = kn.KL(xi=2), kn.KL(xi=100)
# The restaurant's busiest day saw 82, and the model's chance beyond these is below 1e-6.
_COUNTS = np.arange(140)
CREDIT = "Data: the restaurant YAZ in Stuttgart, by the ddop developers (d3group/ddop, BSD-3)."


def history() -> pd.DataFrame:
    """The days on which the restaurant was open."""
    with (files("knightian") / "data" / "yaz.csv").open("rb") as stream:
        days = pd.read_csv(stream)
    return days[days["is_closed"] == 0]


def posterior(draws: int = 400) -> Sample:
    """Independent draws of a negative binomial's mean on each weekday, and of its one shape.

    The prior is flat in the logarithms. Given the shape, each weekday's chance of success is then
    a beta variable, so only the shape needs a grid.
    """
    days = history()
    by_day = days.groupby("weekday")["steak"].agg(["size", "sum"]).loc[list(WEEKDAYS)]
    count, total = by_day.to_numpy().T
    grid = np.geomspace(1, 100, 1000)[:, None]
    evidence = (special.gammaln(days["steak"].to_numpy() + grid) - special.gammaln(grid)).sum(1)
    evidence += special.betaln(count * grid, total).sum(1)
    rng = np.random.default_rng(0)
    shape = rng.choice(grid, draws, p=special.softmax(evidence))
    chance = rng.beta(count * shape, total)
    return Sample(
        {"rate": shape * (1 - chance) / chance, "shape": shape[:, 0]},
        posterior=True,
        axes={"rate": (("day", WEEKDAYS),)},
        notes=(CREDIT,),
    )


def _demand(weekday: str, rate: Array, shape: float) -> kn.Finite:
    """A negative binomial, as a table of chances, which is several times faster than SciPy's."""
    mean = rate[WEEKDAYS.index(weekday)]
    ways = special.gammaln(_COUNTS + shape) - special.gammaln(_COUNTS + 1)
    return kn.Finite(_COUNTS, np.exp(ways + _COUNTS * np.log(mean / (mean + shape))))


def problem() -> kn.Problem:
    """See the weekday, prepare some steaks, and throw away those that are not sold."""
    return kn.Problem(
        prior=posterior(),
        likelihood={
            "weekday": kn.Finite(WEEKDAYS),
            "demand": _demand,
        },
        observed=["weekday"],
        actions={"steaks": kn.Interval(0, 60, integer=True)},
        utility=lambda steaks, demand: PRICE * np.minimum(steaks, demand) - COST * steaks,
        utility_name="profit a day",
        unit="€",
        descriptions={
            "steaks": "steaks to prepare",
            "weekday": "day of the week",
            "demand": "a day's demand",
            "rate": "each weekday's usual demand",
            "shape": "the steadiness of demand",
            **{f"rate[{k}]": f"{day}'s demand" for k, day in zip(WEEKDAYS, _DAYS, strict=True)},
        },
    )


def run(options: Namespace) -> None:
    check_paths([], {"--save": options.save, "--report": options.report})
    robust = kn.solve(problem(), AMBIGUITY, MISSPECIFICATION)
    text = output.as_json(robust) if options.json else _story(robust)
    output.write_files(robust, options, QUESTION)
    terminal.say(text)


def _story(robust: kn.Solution) -> str:
    """The robust plan beside Bayes's, and what each earns."""
    assert robust.problem is not None
    days, bayes = history(), robust.bayes
    plans = pd.DataFrame(
        {
            "mean demand": days.groupby("weekday")["steak"].mean()[list(WEEKDAYS)].round(1),
            "Bayes": bayes.decide(weekday=WEEKDAYS)["steaks"],
            "both doubts": robust.decide(weekday=WEEKDAYS)["steaks"],
        }
    )
    trusted = kn.evaluate(robust.problem, robust).value
    doubted = kn.evaluate(robust.problem, bayes, robust.ambiguity, robust.misspecification).value
    values = pd.DataFrame(
        {"Bayes": [bayes.value, doubted], "both doubts": [trusted, robust.value]},
        ["expected profit if the model is right", "value under both doubts"],
    ).round(1)
    given_up, gained = (values["both doubts"] - values["Bayes"]) * [-1, 1]
    return f"""\
{QUESTION}
{CREDIT}

A steak costs {COST} to prepare, sells for {PRICE}, and is thrown away at night (made-up prices).
Demand is negative binomial with a mean for each weekday, fitted to {len(days)} open days.
The model ignores seasons, holidays and the weather, which is a reason to doubt it.

Bayes trusts the fit. The robust plan has two doubts, chosen here for illustration:
  ambiguity         {robust.ambiguity!r:<11} the fitted parameters may be off
  misspecification  {robust.misspecification!r:<11} days may not follow the model at all

Steaks to prepare
{plans.rename_axis(None).to_string()}

A day's worth of each plan
{values.to_string(float_format="{:.1f}".format)}

The robust plan gives up {given_up:.1f} a day if the model is right, and is worth {gained:.1f} more
under the doubts. Its worst case has a mean demand of {robust.worst_case.mean("demand"):.1f}, \
against the model's {bayes.worst_case.mean("demand"):.1f}.

For a table of your own: knightian solve --help"""
