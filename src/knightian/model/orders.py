"""Functions get plain arrays, so vectors with the same labels must have them in one order."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from knightian.errors import InputError
from knightian.labels import Axes, as_labelled, numbers_rows, plain_label, shown
from knightian.model.actions import Action
from knightian.model.functions import Function
from knightian.model.variables import Variable

# Each order in which labels arrive, and the name that first brought it.
_Orders: TypeAlias = dict[tuple[Any, ...], str]


def parameter_axes(names: Sequence[str], distribution: Any) -> dict[str, Axes]:
    """The labels of a frozen SciPy distribution whose parameters are Series."""
    if len(names) > 1 or not hasattr(distribution, "kwds"):
        return {}
    parameters = map(as_labelled, [*distribution.args, *distribution.kwds.values()])
    indexes = [p.index for p in parameters if p is not None and p.ndim == 1]
    labels = [tuple(index) for index in indexes if not numbers_rows(index)]
    for other in labels[1:]:
        if other != labels[0]:
            raise InputError(
                f"The parameters of {names[0]!r} are labelled {shown(labels[0])} and "
                f"{shown(other)}, but SciPy takes them by position. Put them in one order, as in "
                "scale[loc.index]."
            )
    return {names[0]: ((None, labels[0]),)} if labels else {}


def refuse_crossed(
    utility: Function,
    variables: Sequence[Variable],
    axes: Mapping[str, Axes],
    actions: Mapping[str, Action],
) -> None:
    """Refuse two orders of the same labels that reach one function, themselves or through a
    variable that was worked out from them."""
    orders: dict[str, _Orders] = {
        name: {labels: name for _, labels in own if labels} for name, own in axes.items()
    }
    orders |= {name: {own: name for own in a.axes if own} for name, a in actions.items()}
    for variable in variables:
        if isinstance(variable.source, Function):
            orders |= dict.fromkeys(variable.names, _arriving(variable.source, orders, actions))
    _arriving(utility, orders, actions)


def _spelled(labels: tuple[Any, ...]) -> list[str]:
    """Gold and gold are one label, unless one vector has both."""
    texts = list(map(str, labels))
    plain = list(map(plain_label, texts))
    return plain if len(set(plain)) == len(plain) else texts


def _arriving(
    function: Function, orders: Mapping[str, _Orders], actions: Mapping[str, Action]
) -> _Orders:
    arriving = {own: k for name in function.names for own, k in orders.get(name, {}).items()}
    seen: dict[frozenset[str], tuple[Any, ...]] = {}
    # An action's names are the easier to change, so a variable's order comes first.
    for labels in sorted(arriving, key=lambda labels: arriving[labels] in actions):
        first = seen.setdefault(frozenset(_spelled(labels)), labels)
        if _spelled(first) != _spelled(labels):
            name = arriving[labels]
            remedy = (
                f"Give {name!r} the names {shown(first)}"
                if name in actions
                else f"Select {name!r} in the other's order, as in frame[{shown(first)}]"
            )
            raise InputError(
                f"{function.role} gets plain arrays, which it would pair wrongly: "
                f"{arriving[first]!r} is in the order {shown(first)}, and {name!r} in the order "
                f"{shown(labels)}. {remedy}."
            )
    return arriving
