"""A utility's graph, split into what is computed once and what follows the action."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT, JOIN, Along, Gather
from knightian.trace.evaluation import Program, last_uses
from knightian.trace.graph import Input, Node, make, ordered
from knightian.trace.kinks import Kink
from knightian.trace.library import Interpolation
from knightian.trace.operations import ADD, MULTIPLY, POWER, SUBTRACT, WHERE, Smooth
from knightian.trace.terms import action_input, is_action, moves

_CONTINUOUS = frozenset(map(Along, ("sort", "median", "prod", "cumprod")))


class Utility:
    """Attributes:
    leaves: the nodes that vary between scenarios but not with the action. `fixed` computes them.
    steps: the nodes that are computed from the action, in order.
    bent: those of them that have curvature.
    """

    def __init__(self, output: Node, size: int) -> None:
        self.output, self.size, self.action = output, size, make(action_input(size))
        nodes = ordered([output], moves)
        self.constants = {n: n.value[None, None] for n in nodes if n.value is not None}
        self.leaves = [node for node in nodes if not moves(node) and node.value is None]
        self.steps = [node for node in nodes if moves(node) and not is_action(node)]
        self.fixed = Program(self.leaves)
        self.kinks = [node for node in self.steps if isinstance(node.op, Kink)]
        self.bent = [node for node in self.steps if not is_linear(node)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Utility, (self.output, self.size)

    @cached_property
    def forks(self) -> frozenset[Node]:
        """The steps with more than one operand that depends on the action."""
        return frozenset(node for node in self.steps if sum(map(moves, node.args)) > 1)

    @cached_property
    def spent(self) -> Mapping[Node, list[Node]]:
        return last_uses(self.steps)

    @cached_property
    def differentiable(self) -> bool:
        """Whether it is continuous in the action, and every step's derivatives are known."""
        return all(map(_has_derivatives, self.steps))

    @cached_property
    def _abrupt(self) -> list[Node]:
        return [
            node
            for node in self.steps
            if not _has_derivatives(node)
            and node.op not in _CONTINUOUS
            and not isinstance(getattr(node.op, "function", None), Interpolation)
        ]

    @property
    def jumps(self) -> bool:
        """Whether it may be discontinuous in the action."""
        return bool(self._abrupt)

    @property
    def leaps(self) -> list[Node]:
        """The steps that say where."""
        return [node.args[0] if node.op is WHERE else node for node in self._abrupt]

    @cached_property
    def columns(self) -> Mapping[Node, Array | None]:
        """For a node whose elements each depend on one coordinate at most, which, or else −1."""
        found: dict[Node, Array | None] = {self.action: np.arange(self.size)}
        for node in self.steps:
            known = (found.get(arg, np.full(arg.shape, -1)) for arg in node.args)
            own = [columns for columns in known if columns is not None]
            found[node] = None
            if len(own) < len(node.args):
                continue
            if node.op == JOIN or isinstance(node.op, Gather):
                found[node] = node.op.apply(np, node, *own)
            elif node.op.elementwise:
                each = np.array(np.broadcast_arrays(*own))
                found[node] = each.max(0) if ((each == each.max(0)) | (each < 0)).all() else None
        return found

    @cached_property
    def single(self) -> frozenset[Node]:
        """The nodes that have `columns`."""
        return frozenset(node for node, own in self.columns.items() if own is not None)

    @cached_property
    def separable(self) -> bool:
        """Whether it is a sum of terms that each depend on one coordinate."""
        return all(node in self.single or is_linear(node) for node in self.steps)

    @cached_property
    def curves(self) -> bool:
        """Whether it is a smooth function of such terms, some of which bend."""
        above = all(node in self.single or _has_derivatives(node) for node in self.steps)
        return above and not self.single.isdisjoint(self.bent)

    @cached_property
    def roots(self) -> list[Node]:
        """The powers whose exponent may lie between 0 and 1."""
        return [
            node
            for node in self.steps
            if node.op == POWER or 0 < (getattr(node.op, "exponent", None) or 0) < 1
        ]

    @cached_property
    def aligned_kinks(self) -> list[Node]:
        """The kinks whose elements each lie across one coordinate."""
        return [
            node
            for node in self.kinks
            if self.columns[node] is not None and node.size > 1 and len(node.inputs) > 1
        ]

    @cached_property
    def below_bends(self) -> frozenset[Node]:
        """The nodes that are affine in the action."""
        affine = {self.action}
        for node in self.steps:
            if is_linear(node) and all(arg in affine or not moves(arg) for arg in node.args):
                affine.add(node)
        return frozenset(affine)

    @cached_property
    def elementwise(self) -> frozenset[Node]:
        """The leaves that are worked on element by element, or summed against others that vary."""
        return frozenset(
            arg
            for node in self.steps
            for arg in node.args
            if node.op.elementwise or (node.op == DOT and len(node.args[1].inputs) > 1)
        )


def is_linear(node: Node) -> bool:
    """Whether a step is linear in those of its operands that depend on the action."""
    op = node.op
    if op in (MULTIPLY, DOT):
        return not all(map(moves, node.args))
    return (
        op in (ADD, SUBTRACT, JOIN)
        or isinstance(op, Gather)
        or (op is WHERE and not moves(node.args[0]))
    )


def _has_derivatives(node: Node) -> bool:
    if isinstance(node.op, Input):
        return False
    return is_linear(node) or (isinstance(node.op, Smooth | Kink) and node.op is not WHERE)
