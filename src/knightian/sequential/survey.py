"""Where V jumps and where ruin begins, along a lone continuous state, so that they can be nodes.

With a last period they are found in a pass backward. Without one, the viable states are the largest
set that can be kept to (Aubin's viability kernel), and Aitken's method hurries the way to it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.sequential.backup import Backups
from knightian.sequential.features import may_jump, state_jumps
from knightian.sequential.grid import Grid
from knightian.sequential.iteration import placing_on
from knightian.sequential.line import tidy
from knightian.sequential.table import Later
from knightian.sequential.values import Values
from knightian.sequential.viable import Viable

# As shares of a state's size: how closely an edge or a jump is found, and the width of its seam.
_PRECISION, _SEAM = 2e-14, 1e-11
# Bounds this many times wider than the start, or than 1, may be merely generous.
_GENEROUS = 1e3
# A bracket is cut in this many parts at a time, or fewer if there would be more than so many cuts.
_PARTS, _FEWEST_PARTS, _MOST_CUTS = 32, 8, 2**10
# How V falls toward an edge is read at these shares of the state's size from it.
DISTANCES = 1e-6 * 4.0 ** np.arange(3)
# A power below this is a pole's. One that is this near to 0 is taken for a logarithm.
LOGARITHMIC = 0.02
# A jump counts from this share of V's spread. It keeps this much of its size as its bracket closes.
_LEAST_JUMP, _KEPT = 1e-4, 0.25
# It stands out by this factor, which is more than any parabola does.
_STEEP = 3
# The rate at which edges close in is read only from moves above this share of their size.
_CLEAR = 1e-7
# The most nodes that are pinned, and the most steps toward the viable states.
_MOST_PINS, _MOST_STEPS = 2**10, 40


class Step(NamedTuple):
    """Bellman's step, at any places on a grid's lines."""

    backups: Backups
    grid: Grid
    later: Later | None
    placed: Grid
    period: int

    def __call__(self, line: Array, x: Array, tolerance: float = np.inf) -> Array:
        """`x` has a row for each line. By default the actions are only scanned."""
        found = [
            self.backups(own, self.period, placing_on(self.placed)).best(
                self.later, False, tolerance
            )
            for own in self.backups.parts(self.situations(line, x))
        ]
        return np.concatenate([own.values for own in found]).reshape(x.shape)

    def situations(self, line: Array, x: Array) -> Array:
        grid, (j,) = self.grid, self.grid.nodes
        situations = grid.situations[grid.lines(np.arange(grid.size))[line, 0]]
        situations = situations.repeat(x.shape[1], 0)
        situations[:, j] = x.ravel()
        return situations

    @property
    def x(self) -> Array:
        (x,) = self.grid.nodes.values()
        return x

    def at_nodes(self, tolerance: float = np.inf) -> Array:
        count = self.grid.size // len(self.x)
        return self(np.arange(count), np.tile(self.x, (count, 1)), tolerance)

    def seam(self, x: Array) -> Array:
        """The width of a jump's seam, which is nearly the same along the axis."""
        usual = min(np.ptp(self.x), _GENEROUS * max(float(self.size(0.0)), 1))
        return _SEAM * np.maximum(np.abs(x), usual / 10)

    def size(self, x: Numbers) -> Array:
        """The size of the states around these, which generous bounds must not inflate."""
        (j,) = self.grid.nodes
        start = abs(self.backups.model.start[j]) or min(np.ptp(self.x), 1.0)
        return np.maximum(np.abs(x), start)


def surveyed(backups: Backups, grid: Grid) -> tuple[Grid, list[Viable]]:
    """The grid with nodes at the edges and jumps, and the viable states of each period."""
    model, found = backups.model, _surveyed(backups, grid)
    (x,) = grid.nodes.values()
    if any(((x[0] < own.edges) & (own.edges < x[-1])).any() for own in found[1]):
        # Such an edge is set by the very worst that a shock can do.
        shocks = model.shocks
        rules = {key: shocks.rules[key].to_ends(*ends) for key, ends in shocks.bounded.items()}
        if rules:
            model.shocks = replace(shocks, rules=shocks.rules | rules)
            return _surveyed(backups, grid)
    return found


def _surveyed(backups: Backups, grid: Grid) -> tuple[Grid, list[Viable]]:
    model = backups.model
    if model.problem.horizon is None:
        grid = _seeded(Step(backups, grid, None, grid, 0))
        if (kernel := _kernel(backups, grid)) is None:
            return grid, []
        return _with_edges(Step(backups, grid, kernel, grid, 0), kernel), [kernel]
    viable: list[Viable] = []
    later, first, jumpy = None, grid, False
    for period in reversed(range(model.problem.horizon)):
        if model.effort.late or len(grid.pins) > _MOST_PINS:
            return grid, []
        step = Step(backups, grid, later, later.grid if later else grid, period)
        step = step._replace(grid=_seeded(step))
        viable.append(_viable(step, values := step.at_nodes()))
        jumpy = jumpy or may_jump(model, first.situations, backups.options, period)
        grid = _with_edges(step, viable[-1])
        if jumpy or grid.pole is not None:
            step = step._replace(grid=grid)
            values = step.at_nodes(_LEAST_JUMP * _spread(values) / 100)
            grid = _with_jumps(step, values) if jumpy else grid
        if grid is not step.grid:
            values = step._replace(grid=grid).at_nodes(_LEAST_JUMP * _spread(values) / 100)
        later = Values(
            grid, np.where(viable[-1].ruined(grid.situations), -np.inf, grid.flat(values))
        )
    return grid, viable[::-1]


def with_jumps_of(backups: Backups, later: Values, grid: Grid) -> Grid:
    """With no last period, a grid with seams where a step from this V jumps. Only the cells
    that are steep between two gentler ones are searched, since each round looks again."""
    if len(grid.pins) > _MOST_PINS or not may_jump(
        backups.model, grid.situations, backups.options, 0
    ):
        return grid
    step = Step(backups, later.grid, later, later.grid, 0)
    values = later.grid.lines(later.values)
    slopes = np.diff(values) / np.diff(step.x)
    turns = np.pad(np.diff(slopes), ((0, 0), (1, 1)), constant_values=np.nan)
    beside = np.pad(np.abs(slopes), ((0, 0), (1, 1)))
    steep = np.abs(slopes) > _STEEP * np.fmin(beside[:, :-2], beside[:, 2:])
    steep &= ~(turns[:, 1:] * turns[:, :-1] >= 0)
    return grid.pinned(np.empty(0), _jumps(step, values, steep))


def _seeded(step: Step) -> Grid:
    """With a seam on each side of the functions' own jumps, which a cell could hide in pairs."""
    places = state_jumps(step.backups.model, step.grid, step.backups.options, step.period)
    width = step.seam(places)
    places = tidy(places, width / 2)
    x = np.clip(places[:, None] + width[:, None] * np.arange(-1, 2), *step.x[[0, -1]])
    seams = np.r_[x[:, :2], x[:, 1:]]
    new = (seams[:, 0] < seams[:, 1]) & ~np.isin(seams[:, 0], step.grid.seams)
    return step.grid.pinned(np.empty(0), seams[new])


def _spread(values: Array) -> float:
    alive = values[values > -np.inf]
    if not len(alive):
        return 0.0
    return float(np.ptp(np.quantile(alive, [0.1, 0.9])) or np.ptp(alive))


def _cuts(ends: Array, most: int = _PARTS) -> Array:
    parts = int(np.clip(_MOST_CUTS // len(ends), _FEWEST_PARTS, most))
    return np.c_[ends[:, :1] + np.diff(ends) * np.arange(parts) / parts, ends[:, 1]]


def _viable(step: Step, values: Array) -> Viable:
    """From the values at the nodes, with each change narrowed down."""
    alive = values > -np.inf
    line, cell = np.nonzero(np.diff(alive))
    # Each bracket runs from ruin to safety.
    ends = step.x[np.where(alive[line, cell][:, None], [1, 0], [0, 1]) + cell[:, None]]
    while True:
        fine = _PRECISION * step.size(ends[:, :1])
        if not len(busy := np.flatnonzero(np.abs(np.diff(ends)) > 2 * fine)):
            break
        x = _cuts(ends[busy])
        # An edge is most often at a node already.
        x[:, [1, -2]] = x[:, [0, -1]] + np.sign(np.diff(ends[busy])) * fine[busy] * [1, -1]
        safe = step(line[busy], x) > -np.inf
        safe[:, 0], safe[:, -1] = False, True
        ends[busy] = np.take_along_axis(x, safe.argmax(-1)[:, None] + np.array([-1, 0]), -1)
    rank = np.arange(len(line)) - np.searchsorted(line, line)
    edges = np.full((len(alive), rank.max(initial=-1) + 1), np.nan)
    edges[line, rank] = ends[:, 0]
    return Viable(step.grid, alive[:, 0], edges)


def _kernel(backups: Backups, grid: Grid) -> Viable | None:
    """`None` if no state is ruined, or if the edges do not settle. The grid then finds its own."""

    def following(viable: Viable) -> tuple[Viable, Array | None]:
        """Also how far each edge moved, as a share of its size."""
        step = Step(backups, grid, viable, grid, 0)
        found = _viable(step, step.at_nodes())
        if not found.is_like(viable):
            return found, None
        return found, np.nan_to_num((found.edges - viable.edges) / step.size(found.edges))

    count = len(grid.lines(np.arange(grid.size)))
    now, before = Viable(grid, np.ones(count, bool), np.empty((count, 0))), None
    ratio = 0.0
    for _ in range(_MOST_STEPS):
        last, (now, move) = now, following(now)
        if move is not None and np.abs(move).max(initial=0) <= 4 * _PRECISION:
            return None if now.lowest.all() and not move.size else now
        if backups.model.effort.late:
            break
        change = None if move is None else np.nan_to_num(now.edges - last.edges)
        size = np.inf if move is None else np.abs(move).max()
        if change is not None and before is not None and (size > _CLEAR or not ratio):
            ratio = (change * before).sum() / (before * before).sum()
        if change is not None and 0 < ratio < 1 and (before is not None or size <= _CLEAR):
            edges, (x,) = now.edges + change * ratio / (1 - ratio), grid.nodes.values()
            if not (np.diff(np.insert(edges, 0, x[0], -1)) < 0).any():
                tried, left = following(replace(now, edges=edges))
                if left is not None and np.abs(left).max() < size:
                    now, change = tried, None
                    if np.abs(left).max() <= 4 * _PRECISION:
                        return now
        before = change
    return None


def powers(values: Array) -> tuple[Array, Array]:
    """From values at the `DISTANCES` from each edge, the power by which they fall toward it, and
    whether that makes it a pole."""
    rises = np.diff(values)
    power = np.log(rises[:, 1] / rises[:, 0]) / np.log(DISTANCES[1] / DISTANCES[0])
    return power, (rises > _SEAM * np.abs(values[:, 1:])).all(-1) & (power < LOGARITHMIC)


def _with_edges(step: Step, viable: Viable) -> Grid:
    """A pole needs a node at its edge, and an edge at which V is finite needs a seam."""
    line, rank = np.nonzero(~np.isnan(viable.edges))
    if not len(line):
        return step.grid
    edge, inward = viable.edges[line, rank], viable.inward[line, rank]
    size, bounds = step.size(edge), step.x[[0, -1]]
    beside = edge[:, None] + (inward * size)[:, None] * DISTANCES
    power, pole = powers(step(line, np.clip(beside, *bounds), 0.0))
    grid, width = step.grid, inward * _SEAM * size
    if pole.any():
        least = float(np.round(power[pole].min(), 4)) * (power[pole].min() < -LOGARITHMIC)
        grid = replace(grid, pole=float(min(least, grid.pole or 0.0)) + 0.0)
    # The edge becomes a number that a user would type, or one that is pinned already.
    neat = np.clip(tidy(edge, np.abs(width)), *bounds)
    known = np.r_[grid.pins, bounds]
    nearest = known[np.abs(known - neat[:, None]).argmin(-1)]
    neat = np.where(np.abs(nearest - neat) <= np.abs(width) / 2, nearest, neat)
    for k in np.flatnonzero(pole):
        neat[np.abs(neat - neat[k]) <= abs(width[k])] = neat[k]
    safe = step(line, np.clip(np.c_[neat, neat + width], *bounds))[:, 0] > -np.inf
    seams = np.clip(
        np.where(safe & ~pole, neat - width, neat)[:, None] + width[:, None] * [0, 1], *bounds
    )
    seams[safe, 1] = neat[safe]
    viable.edges[line, rank] = seams[:, 0]
    return grid.pinned(neat[pole], np.sort(seams[~pole]))


def _with_jumps(step: Step, values: Array) -> Grid:
    return step.grid.pinned(np.empty(0), _jumps(step, values))


def _jumps(step: Step, values: Array, cells: Array | bool = True) -> Array:
    """The seams of new jumps. As a cell is cut again and again, what one part rises by more than
    the others soon fades, unless it is a jump."""
    least = _LEAST_JUMP * _spread(values)
    cells = cells & np.isfinite(np.diff(values)) & ~np.isin(step.x[:-1], step.grid.seams)
    line, cell = np.nonzero(cells)
    ends, excess = step.x[cell[:, None] + np.arange(2)], np.zeros(len(line))
    found = [(line[:0], ends[:0])]
    while least and len(line):
        x = _cuts(ends, _PARTS if excess.any() else _FEWEST_PARTS)
        # The last parts are half a seam wide. Finer ones would see a later seam as a slope.
        fine, parts = step.seam(ends[:, :1]) / 2, x.shape[1] - 1
        last = np.diff(ends) <= parts * fine
        x = np.clip(np.where(last, ends[:, :1] + fine * np.arange(parts + 1), x), *step.x[[0, -1]])
        rises = np.diff(step(line, x, least / 100))
        own = np.nan_to_num(np.abs(rises - np.median(rises, -1, keepdims=True)), posinf=0)
        own[x[:, :-1] >= ends[:, 1:]] = 0
        enough = np.maximum(_KEPT * excess, _STEEP * np.median(own, -1))
        row, part = np.nonzero(own > np.maximum(least, enough)[:, None])
        largest = np.argsort(-own[row, part])[: _MOST_CUTS // _FEWEST_PARTS]
        row, part = row[largest], part[largest]
        ends, done = x[row[:, None], part[:, None] + np.arange(2)], last[row, 0]
        found.append((line[row[done]], ends[done]))
        line, ends, excess = line[row[~done]], ends[~done], own[row, part][~done]
    line, ends = map(np.concatenate, zip(*found, strict=True))
    if not len(line):
        return ends
    width = step.seam(ends[:, 0])
    middle = tidy(ends.mean(-1), width / 2)
    x = np.clip(middle[:, None] + width[:, None] * np.arange(-1, 2), *step.x[[0, -1]])
    rises = np.abs(np.diff(step(line, x, least / 100)))
    # One that is not at a round number may be on either side of the middle.
    row, side = np.nonzero(rises > least)
    seams = np.unique(x[row[:, None], side[:, None] + np.arange(2)], axis=0)
    return seams[seams[:, 0] < seams[:, 1]]
