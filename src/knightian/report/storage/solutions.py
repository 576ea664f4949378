"""A solution's figures, doubts and worst case, to and from a saved file."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from knightian import doubts
from knightian.doubts import TRUST, Doubt, Means, Nested, Tilt
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.model.functions import unknown_name
from knightian.model.problem import Problem
from knightian.model.tables import Origin
from knightian.model.words import Words
from knightian.objective.sampling_error import Tail
from knightian.report.storage.rules import read_rule, write_rule
from knightian.report.storage.values import (
    expect,
    read_array,
    read_labels,
    read_number,
    read_optional,
    require,
    write_array,
    write_described,
    write_labels,
    write_number,
)
from knightian.results.decisions import situations
from knightian.results.solution import Solution
from knightian.results.standings import FIGURES, Standing
from knightian.results.worst_case import WorstCase

# About 20 MB of text. A rule fitted to ten million rows should not have to carry them around.
MOST_NUMBERS = 1_000_000
# Enough cases to tell whether the function that `load` is given is the one that was saved.
_EXAMPLES = 9
_NO_METHOD = "The file does not record how this solution was reached."

DIVERGENCES: dict[str, type[Doubt]] = {
    "kl": doubts.KL,
    "chi-square": doubts.ChiSquare,
    "burg": doubts.Burg,
    "hellinger": doubts.Hellinger,
    "cressie-read": doubts.CressieRead,
    "total-variation": doubts.TotalVariation,
    "cvar": doubts.CVaR,
}
_FAILURES = {"breakdown": BreakdownError, "convergence": ConvergenceError, "input": InputError}
_FIGURES = ("gap", "cross_validated", "lottery_gain")
_TILT_NUMBERS, _TILT_ARRAYS = ("value", "xi", "divergence"), ("values", "baseline", "weights")


def _needs_model(what: str, *_: Any) -> NoReturn:
    raise InputError(
        f"{what} needs the model, which a saved solution does not hold. Get it from "
        "kn.evaluate(problem, loaded, loaded.ambiguity, loaded.misspecification)."
    )


class Divergence(Doubt):
    """What a file keeps of the user's own divergence: its ξ or radius, and not its φ."""

    @property
    def moment(self) -> NoReturn:
        self.operator()

    def operator(self, floor: float = 0.0) -> NoReturn:
        raise InputError("A saved file holds no code, so give φ again: kn.Divergence(phi, ...).")


def _lost_keep() -> NoReturn:
    raise InputError("A saved file holds no code, so give the doubt again with its keep=.")


def write_doubt(doubt: Doubt | None) -> dict[str, Any] | None:
    if doubt is None:
        return None
    if isinstance(doubt, Nested):
        return {"levels": [[list(names), write_doubt(own)] for names, own in doubt.levels]}
    if doubt.keep is not None:
        return {**(write_doubt(doubt.lead) or {}), "keep": list(getattr(doubt.keep, "names", []))}
    name = next((name for name, kind in DIVERGENCES.items() if type(doubt) is kind), "own")
    return {"divergence": name, **{k: write_number(v) for k, v in doubt.arguments().items()}}


def _read_doubt(stored: Any) -> Doubt | None:
    if stored is None:
        return None
    if "levels" in stored:
        pairs = ((tuple(map(str, names)), _read_doubt(own)) for names, own in stored["levels"])
        return Nested.of({names: own if own != TRUST else None for names, own in pairs}, "A doubt")
    if "keep" in stored:
        plain = _read_doubt({key: v for key, v in stored.items() if key != "keep"})
        return plain and plain.keeping(
            Means(tuple(stored["keep"])) if stored["keep"] else _lost_keep
        )
    kind: Callable[..., Doubt] = {**DIVERGENCES, "own": Divergence}[stored["divergence"]]
    return kind(**{key: read_number(v) for key, v in stored.items() if key != "divergence"})


class SavedWorstCase(WorstCase):
    """What a file keeps of a worst case."""

    def __init__(self, stored: Any) -> None:
        self._tilt = None if stored["prior"] is None else _read_tilt(stored["prior"])
        self._kept_means = {
            name: None if mean is None else read_array(mean)
            for name, mean in stored["means"].items()
        }
        frame = stored["frame"]
        self._frame = pd.DataFrame(
            {name: read_array(values) for name, values in frame["columns"].items()},
            pd.Index(read_labels(frame["index"]), name=frame["index_name"]),
        )

    @cached_property
    def prior(self) -> Tilt:
        if self._tilt is None:
            _needs_model(
                f"A file leaves out the points of a Bayes solution beside a robust one, and any "
                f"that take over {MOST_NUMBERS:,} numbers. So this prior"
            )
        return self._tilt

    def __getattr__(self, name: str) -> NoReturn:
        """Whatever else a worst case can tell, it works out from the model's own attributes."""
        if name in ("_objective", "_params", "_problem", "_census", "_names"):
            _needs_model("This part of the worst case")
        raise AttributeError(name)

    def mean(self, name: str) -> Any:
        if name not in self._kept_means:
            raise unknown_name("mean got", name, list(self._kept_means))
        if (mean := self._kept_means[name]) is None:
            raise InputError(f"{name!r} is a label and has no mean. See to_frame().")
        return mean.copy() if mean.ndim else float(mean)

    def to_frame(self) -> pd.DataFrame:
        return self._frame.copy()


def _write_worst_case(worst: WorstCase, problem: Problem, with_points: bool) -> dict[str, Any]:
    def mean(name: str) -> Any:
        try:
            return write_array(worst.mean(name))
        except InputError:  # It is a label.
            return None

    frame = worst.to_frame()
    return {
        "means": {name: mean(name) for name in problem.layers.names if not name.startswith("_")},
        "frame": {
            "index_name": frame.index.name,
            "index": write_labels(frame.index),
            "columns": {name: write_described(frame[name].to_numpy()) for name in frame},
        },
        "prior": _write_tilt(worst.prior) if with_points else None,
    }


def _write_tilt(tilt: Tilt) -> dict[str, Any] | None:
    if 3 * len(tilt.values) + sum(map(np.size, tilt.points.values())) > MOST_NUMBERS:
        return None
    return {
        **{key: write_number(getattr(tilt, key)) for key in _TILT_NUMBERS},
        **{key: write_array(getattr(tilt, key)) for key in _TILT_ARRAYS},
        "points": {name: write_described(values) for name, values in tilt.points.items()},
    }


def _read_tilt(stored: Any) -> Tilt:
    arrays = {key: read_array(stored[key]) for key in _TILT_ARRAYS}
    points = {name: read_array(values) for name, values in stored["points"].items()}
    require(len(set(map(len, arrays.values()))) == 1, "the worst case's arrays differ in length")
    numbers = {key: read_number(stored[key]) for key in _TILT_NUMBERS}
    return Tilt(**arrays, **numbers, points=points)


def write_solution(solution: Solution, with_points: bool = True) -> dict[str, Any]:
    problem, origin = solution.problem, solution.origin
    if problem is None:
        return dict(solution.deferred["stored"]())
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
        "method": getattr(solution, "method", None),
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
        "worst_case": _write_worst_case(solution.worst_case, problem, with_points),
    }


def _write_standing(own: Standing) -> dict[str, Any]:
    return {k: write_number(v) if k in FIGURES else v for k, v in own._asdict().items()}


def _read_standing(stored: Any) -> Standing:
    texts = (expect(stored[key], str) for key in ("name", "side", "note"))
    name, side, note = texts
    value, bound, price, violation, error = (read_number(stored[key]) for key in FIGURES)
    return Standing(name, value, bound, price, violation, error, side, note)


def _write_bayes(solution: Solution) -> dict[str, Any] | None:
    try:
        bayes = solution.bayes
    except tuple(_FAILURES.values()) as error:  # Without doubt there may be no optimum.
        kind = next(name for name, kind in _FAILURES.items() if isinstance(error, kind))
        return {"failure": kind, "message": str(error)}
    return None if bayes is solution else write_solution(bayes, with_points=False)


def _read_bayes(stored: Any, function: Callable[..., Any] | None) -> Callable[[], Solution | None]:
    if stored is not None and "failure" in stored:
        kind, message = _FAILURES[stored["failure"]], expect(stored["message"], str)

        def fail() -> NoReturn:
            raise kind(message)

        return fail
    bayes = None if stored is None else read_solution(stored, function)
    return lambda: bayes


def _read_words(stored: Any) -> Words:
    descriptions = expect(stored["descriptions"], dict)
    return Words.checked(stored["utility_name"], stored["unit"], descriptions, descriptions)


def read_solution(stored: Any, function: Callable[..., Any] | None) -> Solution:
    observed = {
        name: tuple(expect(length, int) for length in shape)
        for name, shape in stored["observed"].items()
    }
    source = stored["source"]
    kept = {
        **{key: read_optional(stored[key]) for key in _FIGURES},
        "error": read_number(stored["error"]),
        "tails": tuple(
            Tail(
                expect(tail["layer"], str),
                expect(tail["draws"], int),
                read_number(tail["effective"]),
                read_number(tail["pareto_k"]),
                expect(tail["reliable"], bool),
            )
            for tail in stored["tails"]
        ),
        "labels": {name: read_labels(own) for name, own in stored["labels"].items()},
        "method": _NO_METHOD if stored["method"] is None else expect(stored["method"], str),
        "summary": expect(stored["summary"], str),
        "worst_case": SavedWorstCase(stored["worst_case"]),
        "standings": tuple(map(_read_standing, expect(stored.get("constraints", []), list))),
        "stored": stored,
    }
    return Solution(
        value=read_number(stored["value"]),
        ambiguity=_read_doubt(stored["ambiguity"]),
        misspecification=_read_doubt(stored["misspecification"]),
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
        deferred={
            **{key: partial(kept.get, key) for key in kept},
            "bayes": _read_bayes(stored["bayes"], function),
            "risk": partial(_needs_model, "risk"),
            "ambiguity_only": partial(_needs_model, "The solution under ambiguity alone"),
        },
    )
