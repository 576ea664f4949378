"""Chooses a proposal for each mode and each rare side of a gap that a sample would misjudge.

Agreement between sets of points says nothing of a region that none of them reaches. So the graph's
gaps give candidate points, and each is asked what weight it would have if it were drawn. Where
that is far above the size of the whole integral, the point gets a proposal of its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.doubts import Rows, normalise
from knightian.integration.sampling.candidates import (
    FEW_COUNTS,
    across_curves,
    across_planes,
    at_modes,
    beside,
    coincidences,
    on_sides,
    past_sums,
    throughout,
)
from knightian.integration.sampling.fitting import coins_of, normal_over, refitted
from knightian.integration.sampling.independent import Apart
from knightian.integration.sampling.landscape import Landscape, has_evidence
from knightian.integration.sampling.mixture import AIMED, Component, mixed
from knightian.integration.sampling.planes import Layout, Planes
from knightian.integration.sampling.proposing import COVERED, FITTED, JUDGED, RARITIES, Proposer
from knightian.integration.sampling.seeds import Seed, grown, orthogonal, same_loss

# One that is still this far out when the proposals have run out will not be drawn in time.
LOST = np.log(1e3)
# A region that is worth less than this share of the integral is far below any tolerance. Where
# one row speaks for others, in which it may be far likelier, the second share holds.
_SLIGHT, _SLIGHT_FOR_OTHERS = np.log(1e-6), np.log(1e-10)
# Every point is weighed by every proposal, so they are limited, and so are the tries.
_MOST_SEEDS, _MOST_TRIES = 64, 128
_LEAST_SHARE = -np.log(_MOST_SEEDS)
# How many times a normal is refitted.
_ROUNDS = 3
# Two mixtures are compared on this many points, and by this log of a ratio of second moments.
_COMPARED, _WORTHWHILE = 1024, 0.05
# A normal that puts fewer of its points than this in an event has not found it.
_LEAST_HITS = 4
# A first normal is fitted to the candidates' weights under this root, so that it starts wide.
# However dear they are, its points are so many times those that only judge one.
_TEMPERED, _LEAST_FITTED = 4, 4
# A draw hits an event if its influence is within this factor of the best candidate's.
_HIT = 30


class Found(NamedTuple):
    """Seeds, the share of the integral that each is worth, what none of them reaches, and whether
    the aimed normal is still of use beside them. `points` are the candidates across planes."""

    seeds: list[Seed]
    worth: list[float]
    unseen: float
    aims: bool
    points: Array


class _Curved(NamedTuple):
    """Some sides of curved gaps, as in a `Seed`, and which move across planes goes with them."""

    sides: tuple[int, ...]
    move: int = -1


# Where a candidate came from: curved gaps, a seed that is ready, or else some planes.
Origin: TypeAlias = _Curved | Seed | None


class _Candidates(NamedTuple):
    """Points, with the logs of their influence, of about the most that each one's region is
    worth, and of the best proposal's density over the baseline's."""

    points: Array
    sizes: Array
    bounds: Array
    density: Array
    origins: Array

    def only(self, kept: Array) -> "_Candidates":
        return _Candidates(*(own[kept] for own in self))


class Survey:
    """For a task of one row. `rows` and `scale` are from a sample that followed `aimed`."""

    def __init__(
        self, landscape: Landscape, layout: Layout, aimed: Component, rows: Rows, scale: float
    ) -> None:
        self.landscape, self.layout, self.aimed, self.rows = landscape, layout, aimed, rows
        self.planes = Planes(landscape, layout)
        self.rng = np.random.default_rng(landscape.task.seed)
        self.proposer = Proposer(self.planes, landscape, layout, aimed, rows, self.rng)
        # A normal that has widened to span several modes reaches them, but wastes most points.
        self.components = [aimed if landscape.xi is None else Component(aimed.mean)]
        self.apart: Apart | None = None
        self.seeds: list[Seed] = []
        self.effects: list[float] = []
        # Under KL the value is a logarithm, whose error is understood only while it is within ξ.
        self.size, self.unseen = float(np.log(min(scale, landscape.xi or scale))), 0.0
        self.slight = _SLIGHT_FOR_OTHERS if landscape.task.context else _SLIGHT

    def _density(self, points: Array, first: int = 0) -> Array:
        """The log of the best proposal's density over the baseline's, which is one of them. A
        proposal that is worth little gets few points, and covers that much less."""
        shares = np.r_[0, np.clip((np.array(self.effects) - self.size) / 2, _LEAST_SHARE, 0)]
        first = first or int(self.apart is not None)
        parts = zip(self.components[first:], shares[first:], strict=True)
        floor = 0.0 if self.apart is None else -self.apart.lift
        return np.max([c.log_ratio(points[None])[0] + own for c, own in parts], 0, initial=floor)

    def found(self) -> Found:
        landscape, rng = self.landscape, self.rng
        base = self.layout.off_origin
        if landscape.xi is not None:
            slope = np.clip(landscape.slope(base[None])[0], -landscape.edge, landscape.edge)
            tilts = landscape.log_tilt(np.array([[base, base + slope]]))[0]
            base = base + slope * (tilts[1] - slope @ slope / 2 > tilts[0])
            self.proposer.causes = same_loss(self.planes, self.layout.sharp, base)
        planar = across_planes(self.planes, self.layout, base, self.proposer.influence, rng)
        flat = np.vstack([planar, at_modes(landscape, self.layout, rng)])
        curves = across_curves(landscape, self.layout, base, self.proposer.influence, rng)
        origins: list[Origin] = [None] * len(flat)
        beyond = {}
        for gap, own in zip(self.layout.curved.tolist(), curves, strict=True):
            sides = 2 * gap + self._sides(np.vstack([base, own]), gap)
            origins += [_Curved((side,)) for side in sides[1:].tolist()]
            if len(rare := own[sides[1:] != sides[0]]):
                beyond[int(sides[0]) ^ 1] = rare[np.argsort(np.vecdot(rare, rare))]
        for origin, own in self._coincidences(beyond, planar[1:], base):
            curves.append(own)
            origins += [origin] * len(own)
        points = np.vstack([flat, *curves])
        for side, own in past_sums(landscape, self.layout, base, points):
            points, origins = np.vstack([own, points]), [*[_Curved((side,))] * len(own), *origins]
        left = self._offered(points, origins)
        # For many rows, following each one's planes costs more than a mild tilt would gain.
        wanted = (
            not landscape.task.context or (left.sizes - left.density > self.size + COVERED).any()
        )
        if wanted and self._tilt_apart(base):
            left = self._offered(points, origins)
        self._cover(left, base)
        if (
            self.seeds
            and landscape.xi is not None
            and all(own.pins or own.normal for own in self.seeds)
        ):
            # Where none of the events happens, this follows each row's tilt without a search.
            self._add(Seed(base), -np.inf)
        worth = [float(np.exp(own - self.size)) for own in self.effects]
        aims = not worth or self._aims(worth)
        if worth and aims and landscape.task.context and landscape.xi is not None:
            # The seeds follow each row's own slope, so this row's normal can serve for all.
            seeds = [*self.seeds, Seed(self.aimed.mean[0], normal=self.aimed)]
            return Found(seeds, [*worth, max(1 - sum(worth), AIMED)], self.unseen, False, planar)
        return Found(self.seeds, worth, self.unseen, aims, planar)

    def _coincidences(
        self, beyond: dict[int, Array], flat: Array, base: Array
    ) -> Iterator[tuple[_Curved, Array]]:
        """Points of the events that take a curved side and something else at once."""
        flat = flat[np.argsort(np.vecdot(flat, flat))]
        flat = flat[np.sort(np.unique(self.planes.pieces(flat), axis=0, return_index=True)[1])]
        flat = flat[(self.planes.pieces(flat) != self.planes.pieces(base[None])).any((1, 2))]
        if not (tried := coincidences(self.landscape, beyond, flat, base, self.rng)):
            return
        parts = [[point for _, _, point in tried], [base + move for _, move, _ in tried]]
        sizes = self.proposer.influence(np.vstack([*parts, [own[0] for own in beyond.values()]]))
        whole, moved, alone = np.split(sizes, [len(tried), 2 * len(tried)])
        felt = dict(zip(beyond, alone, strict=True))
        for i, (sides, move, _) in enumerate(tried):
            each = [*(felt[side] for side in sides), *[moved[i]] * bool(move.any())]
            # Under a doubt, events that each matter alone are paired once they have their seeds.
            paired = min(each) > self.size + COVERED and not self.landscape.task.doubt.trusting
            if whole[i] > max(*each, self.size) + COVERED and not paired:
                own = throughout(self.landscape, beyond, sides, base + move, base, self.rng)
                yield _Curved(sides, i), own

    def _aims(self, worth: Sequence[float]) -> bool:
        """Whether the weights vary much less with the aimed normal in the mixture."""
        if has_evidence(self.landscape.task):
            return True
        if self.landscape.task.doubt.trusting:
            return False
        if self.landscape.xi is None:
            return True
        alone = mixed(self.components[1:], worth, None)
        both = mixed(self.components[1:], worth, self.aimed)
        scores = self.rng.standard_normal((1, _COMPARED, len(self.layout.probe)))
        points = both.draw((np.arange(_COMPARED)[None] + 0.5) / _COMPARED, scores)
        squares = 2 * self.landscape.log_tilt(points) - both.log_ratio(points)
        moments = [
            normalise(squares - np.logaddexp(0, own.log_ratio(points)))[1] for own in (alone, both)
        ]
        return not moments[0] < moments[1] + _WORTHWHILE

    def _sides(self, points: Array, gap: Array) -> Array:
        return self.landscape.gaps(points[None])[0][:, gap] > 0

    def _offered(self, points: Array, origins: Sequence[Origin]) -> _Candidates:
        from scipy.special import chdtrc

        points = np.clip(points, -self.landscape.edge, self.landscape.edge)
        sizes = self.proposer.influence(points)
        # A curved boundary may be as near in every direction, which gives it a χ² tail.
        squares, curved = np.vecdot(points, points), [own is not None for own in origins]
        around = np.where(curved, np.log(chdtrc(points.shape[1], squares)), -np.inf)
        bounds = np.maximum(-squares / 2, around) + self._narrowness(points)
        if self.apart is not None:
            sizes = np.fmin(sizes, self.apart.left_over(points, self.rows.value.item()))
            bounds += self.apart.lift
        bounds = bounds + sizes
        return _Candidates(
            points, sizes, bounds, self._density(points), np.fromiter(origins, object)
        )

    def _tilt_apart(self, base: Array) -> bool:
        """Whether tilting each direction by itself will do, which is then the first proposal."""
        if self.landscape.xi is None or not len(self.layout.directions):
            return False
        seed, component, effect = self.proposer.best(Seed(base))
        if seed.free and effect > self.size + self.slight:
            self.apart = Apart.of(self.landscape, component, base, self.rng)
        if self.apart is not None:
            self._keep(seed, component, effect)
        return self.apart is not None

    def _cover(self, left: _Candidates, base: Array) -> None:
        """Give proposals to the candidates that need them, the most important first."""
        for tries in range(_MOST_TRIES + 1):
            wanted = left.sizes - left.density > self.size + COVERED
            left = left.only(wanted & (left.bounds > self.size + self.slight))
            if not len(left.points):
                return
            if tries == _MOST_TRIES or len(self.seeds) >= _MOST_SEEDS:
                break
            best, before = self._next(left), len(self.seeds)
            origin, spent = left.origins[best], np.arange(len(left.points)) == best
            if isinstance(origin, _Curved):
                spent = np.array([type(own) is _Curved and own == origin for own in left.origins])
                seed = self._spread(left.only(spent))
            else:
                seed = origin or self._seed(left.only(spent))
            self._add(seed, left.sizes[best])
            left = left.only(~spent)
            if len(self.seeds) > before:
                left = left._replace(
                    density=np.maximum(left.density, self._density(left.points, -1))
                )
                left = self._with_neighbours(left, base)
            if seed.normal is not None and seed.pins and self.landscape.xi is not None:
                # The curved event happens outside the narrow pieces too.
                self._add(seed._replace(pins=()), -np.inf)
        self._add(self._spread(left), left.sizes[left.bounds.argmax()])
        if self.landscape.xi is not None:
            # Tilting each direction by itself wastes points, but reaches every set of events.
            free = orthogonal(self.layout.directions, [], np.arange(len(self.layout.directions)))
            seed = self.proposer.freed(Seed(base), free)
            self._keep(seed, grown(seed, self.planes, self.aimed.mean), self.size)
        lost = left.sizes - self._density(left.points) > self.size + LOST
        # The candidates are only some of those that are left, so each one lost stands for many.
        self.unseen += float(np.exp(left.bounds[lost]).sum()) * _MOST_SEEDS

    def _next(self, left: _Candidates) -> int:
        """The most important candidate. A short sum of steps waits, since proposals between planes
        fit its event exactly and may leave nothing to it."""
        steps = np.count_nonzero(self.layout.stairs, axis=-1)
        short = (steps > 1) & (steps <= FEW_COUNTS) & (not self.landscape.led)
        waits = [type(own) is _Curved and short[own.sides[0] // 2] for own in left.origins]
        return int(np.lexsort([-left.bounds, np.array(waits)])[0])

    def _with_neighbours(self, left: _Candidates, base: Array) -> _Candidates:
        """The candidates, with the last seed's point moved into each other piece. Under a doubt,
        two events can matter most when they come together, so it is paired with each seed too."""
        *others, last = self.seeds
        points = beside(
            self.planes, self.layout, last.point, base, [pin.family for pin in last.pins]
        )
        origins: list[Origin] = [None] * len(points)
        if last.normal is not None:
            points, origins = points[:0], []
        if others and not self.landscape.task.doubt.trusting:
            pairs = np.array([last.point + other.point - base for other in others])
            if any(sides := [last.sides + other.sides for other in others]):
                pairs = on_sides(self.landscape, pairs, sides)
            origins += [self._paired(last, *own) for own in zip(others, pairs, strict=True)]
            points = np.vstack([points, pairs])
        if not len(points):
            return left
        more = self._offered(points, origins)
        return _Candidates(*map(np.concatenate, zip(left, more, strict=True)))

    def _paired(self, first: Seed, second: Seed, point: Array) -> Seed | None:
        normals = [seed.normal for seed in (first, second) if seed.normal is not None]
        if not normals:
            return None
        families = {pin.family for seed in (first, second) for pin in seed.pins}
        pins = tuple(pin for pin in self.proposer.pinned(point).pins if pin.family in families)
        sides = tuple(sorted({*first.sides, *second.sides}))
        if len(normals) == 1:
            return Seed(point, pins, normal=normals[0], sides=sides)
        (a, b), identity = normals, np.eye(len(point))
        root = sum(own.root - identity for own in normals if own.root is not None) + identity
        return Seed(point, pins, normal=Component(a.mean + b.mean, root), sides=sides)

    def _narrowness(self, points: Array) -> Array:
        """The log of the narrowest piece's width, where that is less than a spread."""
        widths = np.diff(self.planes.cuts[0, self.planes.pieces(points)])[..., 0]
        return np.log(widths.min(-1, initial=1.0))

    def _seed(self, candidate: _Candidates) -> Seed:
        """The fewest pieces that lead to a candidate, or else a normal round it."""
        for rarity in RARITIES:
            if self.proposer.reaches(
                seed := self.proposer.pinned(candidate.points[0], rarity), candidate.sizes[0]
            ):
                return seed
        return self._spread(candidate)

    def _spread(self, candidates: _Candidates) -> Seed:
        """A normal over all these points, refitted to whatever the other proposals leave to it, as
        in population Monte Carlo (Cappé and others, 2008)."""
        points, bounds = candidates.points, candidates.bounds
        nearest = candidates.sizes - np.vecdot(points, points) / 2
        point, size = points[nearest.argmax()], candidates.sizes[nearest.argmax()]
        normal = normal_over(points, np.exp(normalise(nearest / _TEMPERED)[0]))
        count = max(FITTED // self.landscape.cost, JUDGED * _LEAST_FITTED)
        pins = self.proposer.pinned(point).pins
        pins = tuple(p for p in pins if np.ptp(self.planes.cuts[0, [p.low, p.high]]) < 1)
        origin = candidates.origins[nearest.argmax()]
        sides = np.array(origin.sides if origin else (), np.intp)
        # A normal alone may never put several of many unlikely outcomes together.
        even, stairs = np.full(len(points), 1 / len(points)), self.layout.stairs[sides // 2]
        coins = coins_of(self.planes, points, even, stairs, pins)
        coins = coins if len(coins) > FEW_COUNTS else ()
        for _ in range(_ROUNDS):
            component = self.proposer.best(Seed(point, pins, normal=normal, coins=coins))[1]
            drawn = component.draw(
                np.zeros(count, np.intp), self.rng.standard_normal((count, len(point)))
            )
            sizes = self.proposer.influence(drawn)
            if len(sides):
                # Otherwise the fit can drift to the other side, and lose the event.
                sizes[(self._sides(drawn, sides // 2) != sides % 2).any(-1)] = -np.inf
            if (sizes > size - np.log(_HIT)).sum() < _LEAST_HITS:
                self.unseen += float(np.exp(bounds.max())) * _LEAST_HITS / count
                break
            logw = sizes - np.logaddexp(component.log_ratio(drawn[None])[0], self._density(drawn))
            weights = np.minimum(np.exp(normalise(logw)[0]), count**-0.5)
            weights /= weights.sum()
            normal = refitted(normal, drawn, weights)
            coins = coins_of(self.planes, drawn, weights, stairs, pins)
        return Seed(point, pins, normal=normal, sides=tuple(sides.tolist()), coins=coins)

    def _add(self, seed: Seed, size: float) -> None:
        seed, component, effect = self.proposer.best(seed)
        ratio = component.log_ratio(seed.point[None, None])[0, 0]
        if seed.normal is not None:  # Few of its points may fall in the event.
            effect = max(effect, size - max(ratio, 0) - COVERED)
        self._keep(seed, component, effect)

    def _keep(self, seed: Seed, component: Component, effect: float) -> None:
        if effect > self.size + self.slight:
            self.seeds.append(seed)
            self.components.append(component)
            self.effects.append(effect)
            self.size = float(np.logaddexp(self.size, effect))
