"""The actions at which one period's worth may jump, bend or turn to ruin, read from the graphs.

A scan cannot see a narrow window between two of them, such as the stakes that both reach a goal on
a win and leave enough on a loss.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.crossings import crossings
from knightian.model.functions import Columns, Function
from knightian.sequential import line
from knightian.sequential.grid import Grid
from knightian.sequential.line import Breaks
from knightian.sequential.period import BLOCK, Period
from knightian.sequential.problem import PERIOD
from knightian.sequential.states import columns_of
from knightian.sequential.transition import nodes_in
from knightian.trace.edges import Edges
from knightian.trace.evaluation import Program
from knightian.trace.gaps import Sharpness, gaps
from knightian.trace.graph import Input, Node, make, substituted
from knightian.trace.operations import Call

_LEVEL = "_level"
# The graphs are those that this many states and actions meet.
_EXAMPLES = 256
# The most gaps and landmarks that are sought along each line, and the cells that it is scanned in.
_MOST_GAPS, _MOST_LANDMARKS, _CELLS = 16, 64, 4
# A gap is followed in each of up to this many outcomes. More smooth it, except at their extremes.
_FEW_OUTCOMES = 16
# A root is bracketed to this share of the shortest line, and may be out by this share of its size.
_PRECISION, _BLUR = 1e-9, 5e-14


class Lined(NamedTuple):
    """The lines of these `numbers`, along the j-th coordinate. `placed` gives the actions at a
    place on each of some lines."""

    numbers: Array
    situations: Array
    placed: Callable[[Array, Array], Array]
    j: int
    low: Array
    high: Array


class _Graphs(NamedTuple):
    """What crosses zero at the functions' own breaks, and where a next state meets a level."""

    own: dict[Node, Sharpness]
    levels: dict[int, list[Node]]
    jumps: list[Node]


def _graphs(model: Period, situations: Array, actions: Array, period: int) -> _Graphs:
    problem, last = model.problem, model.is_last(period)
    rows = np.random.default_rng(0).integers(len(situations), size=_EXAMPLES)
    situations, actions = situations[rows], actions[rows]
    # A law need not be valid under an action that is not allowed.
    kept: Array = model.slack(situations, actions, period)[1] if problem.layers.acted else rows >= 0
    if not kept.any():
        return _Graphs({}, {}, [])
    examples = model.examples(situations[kept], actions[kept], period)
    moves = problem.move.expressions(problem.states, examples)
    outputs = _outputs(problem.reward, examples)
    if last and problem.ending is not None:
        space = problem.states.space
        ends = _outputs(problem.ending, columns_of(space, situations))
        names = [(problem.states.owner(j), node) for j, node in moves]
        for name, node in names:
            swap = {make(Input(k, (), "f")): own for k, own in [*names, (name, node)]}
            outputs += [substituted(own, swap) for own in ends]
    key = tuple(outputs), tuple(moves), last
    if key not in model.graphs:
        own = gaps(outputs)
        if not last:
            own |= {k: v for k, v in gaps(node for _, node in moves).items() if v == Sharpness.JUMP}
        sharp = (node for node in own if own[node] == Sharpness.JUMP)
        jumps = [node for node in sharp if node.inputs.isdisjoint(model.shocks.densities)]
        edges = (edge.margin for node in outputs for edge in Edges(node).every)
        own |= gaps(_signs(edges))
        level, levels = make(Input(_LEVEL, (), "f")), dict[int, list[Node]]()
        for j, node in moves:
            found = gaps([make(Call(np.less), node, level)])
            levels.setdefault(j, []).extend(gap for gap in found if _LEVEL in gap.inputs)
        model.graphs[key] = _Graphs(own, levels, jumps)
    graphs: _Graphs = model.graphs[key]
    return graphs


def _signs(margins: Iterable[Node]) -> Iterator[Node]:
    return (make(Call(np.sign), margin) for margin in margins)


def _outputs(function: Function, examples: Columns) -> list[Node]:
    return [node for _, result in function.traces(examples, 1) for node in nodes_in(result)]


def may_jump(model: Period, situations: Array, options: Array, period: int) -> bool:
    """Whether V can jump: if a function does, or if the state rules a listed action in or out."""
    if len(options) > 1 and model.problem.limits:
        return True
    pairs = situations.repeat(len(options), 0), np.tile(options, (len(situations), 1))
    return bool(_graphs(model, *pairs, period).jumps)


def state_jumps(model: Period, grid: Grid, options: Array, period: int) -> Array:
    """Where along a lone continuous axis a function jumps, whatever is done."""
    ((j, x),), states = grid.nodes.items(), model.problem.states
    pairs = grid.situations.repeat(len(options), 0), np.tile(options, (grid.size, 1))
    known, found = {*states.names, PERIOD}, _graphs(model, *pairs, period)
    nodes = [n for n in found.jumps if states.owner(j) in n.inputs and n.inputs <= known]
    if not nodes:
        return np.empty(0)
    program, firsts = Program(nodes), grid.situations[grid.lines(np.arange(grid.size))[:, 0]]

    def along(lines: Array, places: Array) -> Array:
        own = firsts[lines]
        own[:, j] = places
        arrays = program(model.named(own, None, period), 1)
        return np.hstack([own.reshape(len(own), -1) + np.zeros((len(lines), 1)) for own in arrays])

    try:
        roots = crossings(along, np.tile(x, (len(firsts), 1)), _PRECISION * min(np.ptp(x), 1))
    except LookupError:  # An index that only another branch may take says nothing here.
        return np.empty(0)
    return np.unique(roots.place)[:_MOST_LANDMARKS]


class Features:
    def __init__(self, model: Period, situations: Array, actions: Array, period: int) -> None:
        self.model, self.period = model, period
        self._graphs = _graphs(model, situations, actions, period)

    def own(self, lines: Lined) -> list[Breaks]:
        """The functions' own breaks."""
        found = self._graphs.own
        nodes = sorted(found, key=lambda node: -found[node])
        smoothed = self.model.width > _FEW_OUTCOMES or self.model.shocks.densities
        chance = set(self.model.problem.layers.names) if smoothed else set()
        nodes = [n for n in nodes if found[n] == Sharpness.JUMP or chance.isdisjoint(n.inputs)]
        sharp = {node: found[node] == Sharpness.JUMP for node in nodes}
        return self._roots(sharp, np.zeros(1), lines)

    def leading_to(self, landmarks: Mapping[int, Array], lines: Lined) -> Iterator[Breaks]:
        """Where the next state meets one of V's landmarks, in some outcome."""
        for axis, levels in landmarks.items():
            nodes = dict.fromkeys(self._graphs.levels.get(axis, ()), True)
            yield from self._roots(nodes, levels[:_MOST_LANDMARKS], lines)

    def _roots(self, sharp: Mapping[Node, bool], levels: Array, lined: Lined) -> list[Breaks]:
        numbers, situations, placed, j, low, high = lined
        model, space = self.model, self.model.problem.space
        name = next(k for k, own in space.slices.items() if own.start <= j < own.stop)
        nodes = [node for node in sharp if name in node.inputs]
        nodes = nodes[: np.searchsorted(np.cumsum([n.size for n in nodes]), _MOST_GAPS, "right")]
        if not nodes or not len(levels) or not len(numbers):
            return []
        program, count = Program(nodes), len(levels)
        random = not set(program.names).isdisjoint(model.problem.layers.names)
        # A law that moves with the action may have other outcomes from one call to the next.
        each = model.width <= _FEW_OUTCOMES and not model.shocks.densities
        width = 1 if not random else model.width if each else 2

        def block(lines: Array, x: Array) -> Array:
            own = placed(numbers[lines // count], x)
            arguments = situations[lines // count], own, self.period
            if random:
                columns, logp = model.scenarios(*arguments)
            else:
                columns = {k: v[:, None, None] for k, v in model.named(*arguments).items()}
                logp = np.zeros((1, 1, 1))
            try:
                arrays = program(columns | {_LEVEL: levels[lines % count, None, None]}, 3)
            except LookupError:  # An index that only another branch may take says nothing here.
                return np.full((len(x), width * sum(n.size for n in nodes)), np.nan)
            return np.hstack([_columns(own, logp, len(x), width, each) for own in arrays])

        def along(lines: Array, x: Array) -> Array:
            step = max(BLOCK // (model.width if random else 1), 1)
            starts = range(0, len(x), step)
            return np.vstack([block(lines[i : i + step], x[i : i + step]) for i in starts])

        grid = np.sort(np.fmin(line.scan(low, high, _CELLS), high[:, None])).repeat(count, 0)
        found = crossings(along, grid, _PRECISION * min((high - low).min(), 1))
        row, kinds = (
            found.line // count,
            np.repeat([sharp[n] for n in nodes], [n.size * width for n in nodes]),
        )
        size = (
            np.abs(found.place)
            + np.abs(situations).sum(-1)[row]
            + np.abs(levels[found.line % count])
        )
        return [Breaks(numbers[row], found.place, _BLUR * size * kinds[found.function])]


def _columns(gap: Array, logp: Array, rows: int, width: int, each: bool) -> Array:
    """A gap over (row, model, outcome), as `width` columns for each of its own numbers."""
    gap = np.where(logp[..., None] > -np.inf, gap.reshape(*gap.shape[:3], -1), np.nan)
    gap = np.broadcast_to(gap, (rows, *gap.shape[1:])).reshape(rows, -1, gap.shape[-1])
    if each:
        gap = gap[:, np.arange(width) % gap.shape[1]]
    elif width > 1:
        gap = np.stack([np.fmin.reduce(gap, 1), np.fmax.reduce(gap, 1)], 1)
    return gap.reshape(rows, -1)
