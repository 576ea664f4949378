"""The look that every Matplotlib figure shares."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from knightian.errors import InputError
from knightian.extras import require
from knightian.report.pictures import INK
from knightian.report.text import harmless, label, number

_STYLE = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": "#555",
    "ytick.color": "#555",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.usetex": False,
    "text.parse_math": True,
}


@contextmanager
def canvas(width: float, height: float) -> Iterator[Any]:
    """A figure, drawn in our style without changing the user's."""
    pyplot = require("matplotlib.pyplot", "plot")
    with pyplot.rc_context(_STYLE):
        figure = pyplot.figure(figsize=(width, height), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
        try:
            yield figure
        except BaseException:
            pyplot.close(figure)
            raise


def literal(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    return harmless(text).replace("$", r"\$")


def named(value: Any, most: int = 32) -> str:
    """In full, on lines of at most `most` characters."""
    return "\n".join(map(literal, textwrap.wrap(label(value), most)))


def plain_numbers(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: number(round(value, 12), 6).replace("-", "−"))


def legend_below(axes: Any, handles: Sequence[Any], names: Sequence[str], title: str = "") -> None:
    """Under the axis's label, where it cannot hide anything."""
    below = axes.transAxes + require("matplotlib.transforms", "plot").ScaledTranslation(
        0, -0.55, axes.get_figure().dpi_scale_trans
    )
    columns = max(min(56 // (max(map(len, names)) + 5), 5), 1)
    axes.legend(
        handles,
        names,
        title=title or None,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=columns,
        columnspacing=1.2,
        handlelength=1.3,
    )


def chosen_kinds(kind: str | None, kinds: Sequence[str]) -> list[str]:
    if kind is not None and kind not in kinds:
        raise InputError(f"kind must be one of {list(kinds)} or left out, not {kind!r}.")
    return list(kinds) if kind is None else [kind]
