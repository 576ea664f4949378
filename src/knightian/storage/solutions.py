"""A `Solution`, to and from a saved file."""

from collections.abc import Callable
from typing import Any, NoReturn

from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.model.tables import Origin
from knightian.model.words import Words
from knightian.objective.sampling_error import Tail
from knightian.results.decisions import situations
from knightian.results.method import Method
from knightian.results.solution import Solution
from knightian.results.standings import FIGURES, Standing
from knightian.storage.doubts import read_doubt, write_doubt
from knightian.storage.rules import read_rule, write_rule
from knightian.storage.values import (
    expect,
    read_labels,
    read_number,
    read_optional,
    write_labels,
    write_number,
)
from knightian.storage.worst_cases import SavedWorstCase, needs_model, write_worst_case

# Enough cases to tell whether the function that `load` is given is the one that was saved.
_EXAMPLES = 9
_NO_METHOD = "The file does not record how this solution was reached."

_FAILURES = {"breakdown": BreakdownError, "convergence": ConvergenceError, "input": InputError}
_FIGURES = ("gap", "cross_validated", "lottery_gain")


def write_solution(solution: Solution, with_points: bool = True) -> dict[str, Any]:
    problem, origin = solution.problem, solution.origin
    if problem is None:
        assert isinstance(solution.details, _Stored)
        return dict(solution.details.stored)
    # The rule is first, so that an option that cannot be saved is refused before any long work.
    rule = write_rule(solution.policy, lambda: situations(solution, _EXAMPLES, _EXAMPLES)[0])
    return {
        **{key: write_number(getattr(solution, key)) for key in ("value", "error", *_FIGURES)},
        "ambiguity": write_doubt(solution.ambiguity),
        "misspecification": write_doubt(solution.misspecification),
        "optimised": solution.optimised,
        "observed": {name: list(shape) for name, shape in solution.observed.items()},
        "labels": {
            k: write_labels(v) for k, v in problem.layers.labels.items() if k in solution.observed
        },
        "method": solution.method,
        "rule": rule,
        "source": {
            "minimize": origin.sign < 0,
            "one_layer": origin.pooled,
            "relative_to": origin.relative_to,
            "wtp": origin.wtp,
            "notes": list(origin.notes),
            **({"words": vars(origin.words)} if origin.words != Words() else {}),
        },
        "summary": str(solution),
        "tails": [
            {
                "layer": tail.layer,
                "draws": int(tail.draws),
                "effective": write_number(tail.effective),
                "pareto_k": write_number(tail.pareto_k),
                "reliable": bool(tail.reliable),
            }
            for tail in solution.tails
        ],
        **(
            {"constraints": list(map(_write_standing, solution.standings))}
            if problem.limits
            else {}
        ),
        "bayes": _write_bayes(solution),
        "worst_case": write_worst_case(solution.worst_case, problem, with_points),
    }


def _write_standing(own: Standing) -> dict[str, Any]:
    return {k: write_number(v) if k in FIGURES else v for k, v in own._asdict().items()}


def _read_standing(stored: Any) -> Standing:
    texts = (expect(stored[key], str) for key in ("name", "side", "note"))
    name, side, note = texts
    value, bound, price, violation, error = (read_number(stored[key]) for key in FIGURES)
    chance = expect(stored.get("chance", False), bool)
    return Standing(name, value, bound, price, violation, error, side, note, chance)


def _write_bayes(solution: Solution) -> dict[str, Any] | None:
    try:
        bayes = solution.bayes
    except tuple(_FAILURES.values()) as error:  # Without doubt there may be no optimum.
        kind = next(name for name, kind in _FAILURES.items() if isinstance(error, kind))
        return {"failure": kind, "message": str(error)}
    return None if bayes is solution else write_solution(bayes, with_points=False)


def _read_bayes(stored: Any, function: Callable[..., Any] | None) -> Solution | Exception | None:
    if stored is not None and "failure" in stored:
        return _FAILURES[stored["failure"]](expect(stored["message"], str))
    return None if stored is None else read_solution(stored, function)


def _read_tail(stored: Any) -> Tail:
    return Tail(
        expect(stored["layer"], str),
        expect(stored["draws"], int),
        read_number(stored["effective"]),
        read_number(stored["pareto_k"]),
        expect(stored["reliable"], bool),
    )


class _Stored:
    """The `Details` that a file keeps. All are read at once, so that damage shows on loading."""

    rivals = ()

    def __init__(self, stored: Any, function: Callable[..., Any] | None) -> None:
        self.stored, self.error = stored, read_number(stored["error"])
        self.gap, self.cross_validated, self.lottery_gain = (
            read_optional(stored[key]) for key in _FIGURES
        )
        self.tails = tuple(map(_read_tail, stored["tails"]))
        self.labels = {name: read_labels(own) for name, own in stored["labels"].items()}
        told = _NO_METHOD if stored["method"] is None else expect(stored["method"], str)
        self.method, self.summary = Method(told, ()), expect(stored["summary"], str)
        self.worst_case = SavedWorstCase(stored["worst_case"])
        self.standings = tuple(map(_read_standing, expect(stored.get("constraints", []), list)))
        self._bayes = _read_bayes(stored["bayes"], function)

    @property
    def bayes(self) -> Solution | None:
        if isinstance(self._bayes, Exception):
            raise self._bayes
        return self._bayes

    @property
    def ambiguity_only(self) -> NoReturn:
        needs_model("The solution under ambiguity alone")

    def attribution(self, groups: Any) -> NoReturn:
        needs_model("attribution")

    def risk(self, theta: Any) -> NoReturn:
        needs_model("risk")


def _read_words(stored: Any) -> Words:
    descriptions = expect(stored["descriptions"], dict)
    return Words.checked(stored["utility_name"], stored["unit"], descriptions, descriptions)


def read_solution(stored: Any, function: Callable[..., Any] | None) -> Solution:
    observed = {
        name: tuple(expect(length, int) for length in shape)
        for name, shape in stored["observed"].items()
    }
    source = stored["source"]
    return Solution(
        value=read_number(stored["value"]),
        ambiguity=read_doubt(stored["ambiguity"]),
        misspecification=read_doubt(stored["misspecification"]),
        policy=read_rule(stored["rule"], observed, function),
        observed=observed,
        origin=Origin(
            sign=-1.0 if expect(source["minimize"], bool) else 1.0,
            pooled=expect(source["one_layer"], bool),
            relative_to=source["relative_to"],
            notes=tuple(expect(note, str) for note in source["notes"]),
            wtp=read_optional(source["wtp"]),
            words=_read_words(source["words"]) if "words" in source else Words(),
        ),
        optimised=expect(stored["optimised"], bool),
        problem=None,
        details=_Stored(stored, function),
    )
