"""Functions get plain arrays, so vectors with the same labels must have them in one order."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from knightian.errors import InputError
from knightian.labels import Axes, as_labelled, numbers_rows, plain_label, shown
from knightian.model.actions import Action
from knightian.model.functions import Function
from knightian.model.variables import Variable

# Each order in which labels arrive, and the name that first brought it.
Orders: TypeAlias = dict[tuple[Any, ...], str]


def parameter_axes(names: Sequence[str], distribution: Any) -> dict[str, Axes]:
    """The labels of a frozen SciPy distribution whose parameters are Series."""
    if len(names) > 1 or not hasattr(distribution, "kwds"):
        return {}
    # These labels are those of the trials, and the variable is their count.
    if getattr(getattr(distribution, "dist", None), "name", None) == "poisson_binom":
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


def declared(axes: Mapping[str, Axes], actions: Mapping[str, Action]) -> dict[str, Orders]:
    orders: dict[str, Orders] = {
        name: {labels: name for _, labels in own if labels} for name, own in axes.items()
    }
    orders |= {name: {own: name for own in a.axes if own} for name, a in actions.items()}
    return orders


def refuse_crossed(
    utility: Function,
    variables: Sequence[Variable],
    axes: Mapping[str, Axes],
    actions: Mapping[str, Action],
) -> None:
    """Refuse two orders of the same labels that reach one function, themselves or through a
    variable that was worked out from them."""
    orders = declared(axes, actions)
    for variable in variables:
        if isinstance(variable.source, Function):
            orders |= dict.fromkeys(variable.names, arriving(variable.source, orders, actions))
    arriving(utility, orders, actions)


def spelled(labels: tuple[Any, ...]) -> list[str]:
    """Gold and gold are one label, unless one vector has both."""
    texts = list(map(str, labels))
    plain = list(map(plain_label, texts))
    return plain if len(set(plain)) == len(plain) else texts


def arriving(
    function: Function, orders: Mapping[str, Orders], actions: Mapping[str, Action]
) -> Orders:
    found = {own: k for name in function.names for own, k in orders.get(name, {}).items()}
    seen: dict[frozenset[str], tuple[Any, ...]] = {}
    # An action's names are the easier to change, so a variable's order comes first.
    for labels in sorted(found, key=lambda labels: found[labels] in actions):
        first = seen.setdefault(frozenset(spelled(labels)), labels)
        if spelled(first) != spelled(labels):
            name = found[labels]
            raise crossed(function, repr(found[first]), first, repr(name), labels, name in actions)
    return found


def crossed(
    function: Function,
    one: str,
    first: tuple[Any, ...],
    other: str,
    labels: tuple[Any, ...],
    action: bool = False,
) -> InputError:
    """The error for `one` vector in the `first` order beside an `other`, which may be an action."""
    remedy = (
        f"Give {other} the names {shown(first)}"
        if action
        else f"Select {other} in the other's order, as in frame[{shown(first)}]"
    )
    return InputError(
        f"{function.role} gets plain arrays, which it would pair wrongly: {one} is in the order "
        f"{shown(first)}, and {other} in the order {shown(labels)}. {remedy}."
    )
