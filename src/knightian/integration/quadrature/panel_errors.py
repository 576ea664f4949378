"""Each panel's error in T, and which panels to split or extend.

Errors come from null rules taken in pairs, as in Berntsen and Espelid's method: the highest
Legendre coefficients vanish for a polynomial, and fall quickly where the integrand is smooth.
"""

from dataclasses import dataclass

import numpy as np

from knightian.backend import Array, Selection
from knightian.integration import tails
from knightian.integration.points import Ruin
from knightian.integration.quadrature import tilts
from knightian.integration.quadrature.ends import between_floats, past_the_end, past_underflow
from knightian.integration.quadrature.leaves import ABOVE_NOISE, ROUNDING, Leaves
from knightian.integration.quadrature.tree import Level, Tree
from knightian.integration.transforms import LOBATTO, NODES, rule

# Tilted mass that is still at the edge this many spreads out is running away.
_RUNAWAY = 1e9
# Where x is rounded more finely than this share of its scale, no tolerance feels that as noise.
_FINEST_GRAIN = 1e-13
# Errors in the baseline's mass and in the worst case's count for these shares of one in T, so that
# they catch a spike without setting the number of panels.
_BASELINE_WEIGHT, _TILTED_WEIGHT = 0.1, 0.01
# A panel is not split below this share of its position, where its nodes would run together, nor for
# a dip below this width, which locates a least value well enough.
_NARROWEST, _NARROWEST_DIP = 1e-12, 1e-10
# A dip matters above one part in this many of the tolerance, which leaves the rest for the panels.
_DIP_PARTS = 4
# Pairs of coefficients that fall by the first factor show a smooth integrand. Below the second,
# they are trusted to go on falling.
_SMOOTH, _FALLING = 0.2, 0.3
# An edge node that far out with this much of the worst case is no remnant of a thinning tail.
_RUNAWAY_MASS = 0.003
# Log-weights round that at which a double underflows, −745. A density that stops there was cut off,
# which matters in a panel with this share of the tolerance as its tilted mass.
_FAINTEST, _FAINT, _CUT_MASS = -800, -650, 1e-4
# Half the tolerance is shared among at least this many panels, since splitting will add some.
_FEWEST_SHARING = 4
# A panel that is smooth, or within this factor of its limit, is halved. Any other is cut into so
# many, since a kink's error falls slowly and each round costs a pass.
_NEARLY, _ROUGH_PARTS = 30, 4
# Terms that do not fall at an edge are taken to go on for this far in s. A count's go on for at
# least so many times the last, and are taken to fall at least this much faster than 1/k.
_ONWARD, _ONWARD_COUNTS, _LEAST_POWER = 3, 10, 0.02
# That estimate is near the truth for a power, so the error is this many times it.
_ONWARD_CAUTION = 1.25


@dataclass
class _Findings:
    """The errors of one level's living panels, as shares of their rows' scales."""

    panels: Array
    row: Array
    error: Array
    dip: Array
    smooth: Array
    splittable: Array
    beyond: Array
    movable: Array
    reach: Array


class PanelErrors:
    """Every panel's error, from the leaves upward."""

    def __init__(self, tree: Tree, state: Leaves, tolerance: float, reach: Array) -> None:
        self.tree, self.state, self.tolerance = tree, state, tolerance
        count = tree.task.count
        self.error, self.runaway = np.zeros(count), np.zeros(count, bool)
        # What no refinement can reach.
        self.unreachable = np.zeros(count)
        # Rows in which some inner peak is still sought. Other panels' errors mean nothing yet.
        self.unsettled = np.zeros(count, bool)
        self.ruin: Ruin | None = None
        self.findings: dict[int, _Findings] = {}
        if not len(state.leaves):
            return
        self.floor = state.operator.kernel.reaches_worst
        unit = np.where(state.scales > 0, state.scales, 1.0)[..., None]
        p = np.exp(state.logp)
        influence = state.operator.influence(state.rows, state.u, state.logp)
        if self.floor and not state.rows.xi.any():
            influence = 0 * influence
        influence = (influence - p * influence.sum(-1, keepdims=True)) / unit
        if not self.floor and tree.task.doubt.moment < np.inf:
            self.unreachable += past_underflow(influence[0], state.logp)
        # The baseline's mass and the worst case's are checked too: both are results, and an error
        # in T means little while either is still a spike.
        at = (slice(None), state.row, state.place)
        tilted = not self.floor and not tree.task.doubt.trusting
        self.baseline = len(influence)
        # A tilt that rounding blurs has no exact mass, so that is checked only as far as it can be.
        blur = tilts.blur(state)
        checked = np.fmin(_TILTED_WEIGHT, tolerance / blur)
        # Mass that is e to this power too low changes T by less than the tolerance or rounding.
        self.harmless = np.nan_to_num(blur[0] + tolerance * unit[0] / state.rows.xi[0])[:, 0]
        terms = [
            *influence[at],
            _BASELINE_WEIGHT * p[at[1:]],
            *((checked * tilts.evened(state, p))[at] if tilted else ()),
        ]
        # The last term is noise, which no split can remove. Far out, logarithms lose digits, and
        # beside a large value so does u.
        offset = (np.abs(state.rows.value[0]) / unit[0] * state.rows.weights[0])[at[1:]]
        terms.append(ROUNDING * np.nan_to_num(np.abs(state.logp[at[1:]] * terms[-1]) + offset))
        lowest = None
        if self.floor:
            lowest = (state.u / unit)[at]
            self.lowest = np.where(state.logp > -np.inf, state.u / unit, np.inf).min(-1)
        self.hidden = tilts.logarithms(state)
        nodes, dips, below_dips = state.node, np.zeros(count), np.zeros(len(state.node))
        for depth, level in reversed(list(enumerate(tree.levels))):
            size = level.nodes.count
            terms = [np.bincount(nodes, term, size) for term in terms]
            unsure = np.zeros(size)
            if lowest is not None:
                np.maximum.at(unsure, nodes, below_dips)
                below, lowest = lowest, np.full((len(lowest), size), np.inf)
                for own, values in zip(lowest, below, strict=True):
                    np.minimum.at(own, nodes, values)
            if level.panels.count:
                found = self.findings[depth] = self._inspect(
                    depth, level, terms, lowest, unsure, reach[depth]
                )
                own = found.error + found.beyond.sum(-1)
                self.error += np.bincount(found.row, own, count)
                np.maximum.at(dips, found.row, found.dip)
                first = level.panels["first"][found.panels]
                terms[-1][first] += own
                # While a window is being widened, nothing bounds how far its least may fall.
                widening = (found.movable & (found.beyond > self.tolerance)).any(-1)
                unsure[first] = np.maximum(unsure[first], np.where(widening, np.inf, found.dip))
            nodes, below_dips = level.nodes["parent"], unsure
        self.error += dips

    def _inspect(
        self,
        depth: int,
        level: Level,
        terms: list[Array],
        lowest: Array | None,
        unsure: Array,
        reach: Array,
    ) -> _Findings:
        """`unsure` is how far each node's `lowest` may yet fall as the levels below are split."""
        records = level.panels
        panels = np.flatnonzero(level.nodes["alive"][records["first"]])
        nodes = records["first"][panels, None] + np.arange(NODES)
        row, ends, discrete = (
            level.nodes["row"][nodes[:, 0]],
            records["ends"][panels],
            records["discrete"][panels],
        )
        width, reach = ends[:, 1] - ends[:, 0], reach[row]
        values, noise = np.empty((len(terms) - 1, *nodes.shape)), terms[-1][nodes] @ np.ones(NODES)
        for term, own in zip(terms, values, strict=False):
            term.take(nodes, out=own)
        if level.nodes["lump"].any():
            values *= 1 - level.nodes["lump"][nodes]
        grain = level.nodes["grain"][nodes]
        # Evidence that is all but impossible leaves few digits of the weights beside it.
        blur = grain + ROUNDING * np.abs(np.nan_to_num(self.state.log_mass[row, None], neginf=0))
        if blur.max() > _FINEST_GRAIN:
            noise += np.vecdot(blur, np.abs(values).sum(0))
        exact = discrete & (width <= NODES)
        error, decay = _panel_errors(values, np.where(discrete, width, np.inf), exact)
        splittable = ~exact & (width > _NARROWEST * (1 + np.abs(ends).max(-1)) * ~discrete)

        opened, distance = records["open"][panels], np.abs(records["distance"][panels])
        inward = np.where(exact, width - 1, NODES - 1).astype(np.intp)
        if not self.floor:
            closed = records["limited"][panels] & ~opened & ~discrete[:, None]
            for side in np.flatnonzero(closed.any(0)):
                last, inwards = closed[:, side], 1 - 2 * side
                integrand, mass = values[[0, self.baseline]][:, last, ::inwards]
                lost = past_the_end(integrand, mass, ends[last, ::inwards])
                self.unreachable += np.bincount(row[last], lost, len(self.error))
            own, lost = between_floats(values[0], grain, ends, level.nodes["parent"][nodes[:, 0]])
            self.unreachable += np.bincount(row[own], lost, len(self.error))
        missed = records["missed"][panels]
        error += missed[:, 2] * splittable
        beyond, outer = np.zeros(opened.shape), np.flatnonzero(opened[:, 0] | opened[:, 1])
        past = _beyond(
            np.abs(values[:, outer]).sum(0),
            inward[outer],
            width[outer],
            discrete[outer],
            records["distance"][panels[outer]],
        )
        beyond[outer] = np.where(opened[outer], past + missed[outer, :2], 0.0)
        dip = np.zeros(len(panels))
        if lowest is not None:
            dip, falling = _dips(
                lowest[:, nodes], self.lowest[:, row], inward, discrete & (depth > 0)
            )
            # A dip no deeper than the doubt in its own nodes may be only that doubt. Splitting it
            # would add nodes that are as unsure, without end.
            pending = unsure[nodes].max(-1)
            dip *= (
                splittable
                & (width > _NARROWEST_DIP)
                & ((dip > pending) | (pending < self.tolerance / _DIP_PARTS))
            )
            beyond += np.where(opened, falling, 0.0)
        if self.hidden is not None and level is self.tree.levels[-1]:
            logp, tilt = self.hidden[:, nodes]
            unseen = tilts.hiding(logp, tilt, self.harmless[row], np.log(self.tolerance))
            if depth:
                parents = level.nodes["parent"][nodes[:, 0]]
                spiked, rising = tilts.unresolved(logp + tilt, parents, inward)
                unseen |= spiked
                if self.tree.task.informed:
                    cliffs = tilts.cliffs(logp, parents) & splittable
                    unseen, self.unsettled[row[cliffs]] = unseen | cliffs, True
                beyond = np.where(opened & rising, beyond + 2 * self.tolerance, beyond)
            dip = np.where(splittable & unseen, 2 * self.tolerance, dip)
        self._check_edges(
            depth, level, nodes, row, values[-1], opened & (distance > np.maximum(_RUNAWAY, reach))
        )
        movable = opened & ~records["limited"][panels]
        return _Findings(
            panels,
            row,
            error,
            dip,
            decay < _SMOOTH,
            splittable & ((error > ABOVE_NOISE * noise) | (dip > 0)),
            beyond,
            movable,
            np.where(distance < reach, reach, 0),
        )

    def _check_edges(
        self, depth: int, level: Level, nodes: Array, row: Array, mass: Array, far: Array
    ) -> None:
        """Notice tilted mass that runs away, or that ends only because a density underflows."""
        if self.floor:
            return
        running = far & (mass[:, [0, -1]] > _RUNAWAY_MASS)
        if running.any():
            self.runaway[row[running.any(-1)]] = True
            direction = np.eye(len(self.tree.levels))[depth] * (1 if running[:, 1].any() else -1)
            self.ruin = Ruin(self.tree.task.layer, tails.blame(self.tree.task, direction))
        dead = level.nodes["logw"] == -np.inf
        heavy = np.flatnonzero(mass.max(-1) > _CUT_MASS * self.tolerance) if dead.any() else row[:0]
        logw = level.nodes["logw"][nodes[heavy]]
        faint = (logw > _FAINTEST) & (logw < _FAINT)
        cut = (faint[:, 1:] & (logw[:, :-1] == -np.inf)) | (
            faint[:, :-1] & (logw[:, 1:] == -np.inf)
        )
        self.error[row[heavy[cut.any(-1) & ~level.panels["discrete"][0]]]] = np.inf

    def refine(self, busy: Array) -> bool:
        """Split and extend panels in the busy rows, and say whether any needed it."""
        count, changed = len(busy), False
        rough = sum(np.bincount(f.row, (f.error > 0) * 1.0, count) for f in self.findings.values())
        share = self.tolerance / (2 * np.maximum(rough, _FEWEST_SHARING))
        failing = busy & ~(self.error <= self.tolerance)
        for depth, found in self.findings.items():
            limit = np.where(failing, share, np.inf)[found.row]
            short = (found.reach > 0) & busy[found.row, None]
            wanted = found.movable & (short | (found.beyond > limit[:, None]))
            for side in np.flatnonzero(wanted.any(0)):
                own = wanted[:, side]
                self.tree.extend(depth, found.panels[own], int(side), found.reach[own, side])
            chosen = found.splittable & (
                (found.error > limit)
                | (failing[found.row] & (found.dip > self.tolerance / _DIP_PARTS))
            )
            chosen &= (found.dip > 0) | ~self.unsettled[found.row]
            if chosen.any():
                mild = (found.smooth | (found.error < _NEARLY * limit)) & (found.dip == 0)
                self.tree.split(
                    depth, found.panels[chosen], np.where(mild, 2, _ROUGH_PARTS)[chosen]
                )
            changed |= bool(wanted.any() or chosen.any())
        return changed


def _panel_errors(values: Array, counts: Array, exact: Array) -> tuple[Array, Array]:
    """Each panel's error, and the rate at which its Legendre coefficients decay."""
    pairs = np.zeros((3, *values.shape[:2]))
    for count in np.unique(counts[~exact]):
        alike = np.flatnonzero((counts == count) & ~exact)
        own: Selection = slice(None) if len(alike) == len(counts) else alike
        coefficients = np.abs(
            np.einsum("cn,tpn->ctp", rule(float(count))[2], values[:, own], optimize=True)
        )
        pairs[:, :, own] = coefficients[::2] + coefficients[1::2]
    pairs += 1e-300
    decay = np.maximum(pairs[2] / pairs[1], pairs[1] / pairs[0])
    # The rule is exact to degree 15, far beyond the last coefficient, if the decay goes on.
    onward = np.where(counts == np.inf, np.minimum(decay / _FALLING, 1), 1) ** 2
    errors = np.where(exact, 0, pairs[2] * onward * onward)
    return errors.sum(0), (errors * decay).sum(0) / (errors.sum(0) + 1e-300)


def _beyond(terms: Array, inward: Array, width: Array, discrete: Array, distance: Array) -> Array:
    """What lies past each end of a panel, if the terms go on falling as they do there."""
    every, weights = np.arange(len(terms)), rule(np.inf)[1]
    edge = np.stack([terms[:, 0], terms[every, inward]], -1)
    before = np.stack([terms[:, 1], terms[every, inward - 1]], -1)
    inner = before * (weights[0] / weights[1])
    # In units of the panel's width.
    length = np.where(inner > edge, (LOBATTO[1] + 1) / np.log(inner / edge), np.inf)
    length = np.minimum(length, _ONWARD / np.minimum(width, _ONWARD)[:, None]) / weights[0]
    if not discrete.any():
        return edge * length
    # A count's terms go on as a power of the distance, which is the slowest way to fall.
    summed, width = (width <= NODES)[:, None], width[:, None]
    step = np.where(summed, 1, width * (LOBATTO[1] + 1) / 2)
    far = width * np.abs(distance / np.diff(distance))
    power = np.log(np.where(summed, before, inner) / edge) * far / step
    counts = np.where(width > 1, far / np.fmax(power - 1, _LEAST_POWER), 0)
    counted = _ONWARD_CAUTION * np.nan_to_num(counts) / np.where(summed, 1, width * weights[0])
    return edge * np.where(discrete[:, None], np.maximum(counted, _ONWARD_COUNTS), length)


def _dips(lowest: Array, least: Array, inward: Array, followed: Array) -> tuple[Array, Array]:
    """How far u may fall below its least value so far: within each panel, and beyond its ends.

    The `followed` panels count any fall at an end. A count's first window moves with the variables
    before it, and its edge would otherwise show them dips that are not there."""
    rise = np.nan_to_num(np.diff(lowest), posinf=0, neginf=0)
    left, right = (np.pad(r, ((0, 0), (0, 0), pad)) for r, pad in ((-rise, (1, 0)), (rise, (0, 1))))
    drop = np.where((left >= 0) & (right >= 0), np.maximum(left, right), 0)
    # Three level nodes are a plateau, and the step up from it is no sign of a dip.
    level = (rise[..., 1:] == 0) & (rise[..., :-1] == 0)
    drop[..., 2:] *= ~level
    drop[..., :-2] *= ~level
    within = np.maximum(least - (lowest - drop).min(-1), 0).max(0)
    ends = np.stack([lowest[..., 0], lowest[:, np.arange(len(inward)), inward]], -1)
    onward = np.nan_to_num(2 * ends - ends[..., ::-1], nan=np.inf, neginf=np.inf)
    counted = (ends <= least[..., None]) | (followed[:, None] & (ends < np.inf))
    # A panel of one count shows no slope, so the next must be seen.
    fall = np.where(inward[:, None] == 0, 1.0, np.maximum(ends - onward, 0))
    return within, np.where(counted, fall, 0).max(0)
