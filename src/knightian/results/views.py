"""The forms in which a result can be shown or saved.

Each is a generic function. `report` and `storage` register them for each kind of result, so that a
result needs to know nothing of text, plots or files.
"""

import os
from functools import singledispatch
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FilePath: TypeAlias = str | os.PathLike[str]


@singledispatch
def text(result: object) -> str:
    raise NotImplementedError(type(result))


@singledispatch
def html(result: object) -> str:
    raise NotImplementedError(type(result))


@singledispatch
def figure(result: object, kind: str | None) -> "Figure":
    raise NotImplementedError(type(result))


@singledispatch
def page(result: object, path: FilePath, title: str | None) -> None:
    raise NotImplementedError(type(result))


@singledispatch
def save(result: object, path: FilePath) -> None:
    raise NotImplementedError(type(result))


class Shown:
    """A result that prints its summary, in a terminal or a notebook."""

    def __str__(self) -> str:
        return text(self)

    def _repr_html_(self) -> str:
        return html(self)
