"""What a saved file keeps of a worst case."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from knightian.doubts import Tilt
from knightian.errors import InputError
from knightian.model.messages import unknown_name
from knightian.model.problem import Problem
from knightian.results.worst_case import WorstCase
from knightian.storage.values import (
    read_array,
    read_labels,
    read_number,
    require,
    write_array,
    write_described,
    write_labels,
    write_number,
)

# About 20 MB of text. A rule fitted to ten million rows should not have to carry them around.
MOST_NUMBERS = 1_000_000
_TILT_NUMBERS, _TILT_ARRAYS = ("value", "xi", "divergence"), ("values", "baseline", "weights")


def needs_model(what: str) -> NoReturn:
    raise InputError(
        f"{what} needs the model, which a saved solution does not hold. Get it from "
        "kn.evaluate(problem, loaded, loaded.ambiguity, loaded.misspecification)."
    )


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
            needs_model(
                f"A file leaves out the points of a Bayes solution beside a robust one, and any "
                f"that take over {MOST_NUMBERS:,} numbers. So this prior"
            )
        return self._tilt

    def __getattr__(self, name: str) -> NoReturn:
        """Whatever else a worst case can tell, it works out from the model's own attributes."""
        if name in ("_objective", "_params", "_problem", "_pilot_run", "_names"):
            needs_model("This part of the worst case")
        raise AttributeError(name)

    def mean(self, name: str) -> Any:
        if name not in self._kept_means:
            raise unknown_name("mean got", name, list(self._kept_means))
        if (mean := self._kept_means[name]) is None:
            raise InputError(f"{name!r} is a label and has no mean. See to_frame().")
        return mean.copy() if mean.ndim else float(mean)

    def to_frame(self) -> pd.DataFrame:
        return self._frame.copy()


def write_worst_case(worst: WorstCase, problem: Problem, with_points: bool) -> dict[str, Any]:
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
    value, xi, divergence = (read_number(stored[key]) for key in _TILT_NUMBERS)
    return Tilt(value=value, xi=xi, divergence=divergence, points=points, **arrays)
