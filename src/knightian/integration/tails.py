"""Probes far along rays, for a breakdown or a danger that lies beyond any grid."""

from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.points import IMPOSSIBLE, Ruin, Task
from knightian.integration.product import slots
from knightian.integration.rays import (
    DISTANCES,
    Parked,
    Rays,
    Spent,
    Unbent,
    Unstretched,
    along,
    read,
)

CERTAIN_RUIN = "ruin can happen: the utility is −∞ or undefined in a possible scenario"
OVERFLOW = "the loss is too large for floating point"
# A need for ξ that still grows by this factor between the last probes has no limit.
_GROWTH = 1.5
# Where that growth is all that points to a breakdown, it is checked at these shares of the way.
_CLOSE = np.linspace(0.8, 1, 5)
# A ray that ends is scanned at so many places round its last probe. Its loss has a limit if the
# last two steps there add less than this share of the largest.
_END_SCAN, _LEVELLED = 32, 0.02
# The scan closes in on an overflow at most so many times, 16-fold each. A burden whose elasticity
# there is within the second number of 0 is steady: a power beside an exponential tail, as in a
# gamma's, adds only about 1/700 for each degree.
_ZOOMS, _STEADY = 5, 0.02
# Of many rows, so many are probed in full.
_PROBED_ROWS = 4
# Rows that are points of a density stand for each other, and only so many of them get that look.
_MOST_ALIKE = 256
# Within this many spreads, only the end of a support stops a ray. Rounding there blurs the ξ that
# it needs by the second number. What lies further is estimated, and multiplied by the third.
_NEAR_END, _BLURRED, _CAUTION = 2.0**12, 1e-4, 2
# At the last probe, the distance to a shifted end may be rounded by this share.
_ROUNDED_END = 0.25
# No utility that is meant is as large as this, so −∞ on a ray that passes it is an overflow.
_HUGE = 1e30
# Needs for ξ that differ by less than this share are equal but for rounding.
_TIED = 1e-9
# A rise is rounding if it is below this share of the loss, or this share of terms that cancel.
_LOSS_ROUNDING, _TERM_ROUNDING = 1e-12, 1e-15
# Ruin is believed above this log-density, or on a ray that is still inside the support at this
# probe, which is 1024 spreads out.
_PLAUSIBLE, _FAR_PROBE = -30, 10
# A message blames the coordinates that move by at least this share of the one that moves most.
_BLAMED = 0.3
# A moment at the very edge of existing is infinite, so one within this share of it counts as such.
_BORDERLINE = 1e-4
# A need for ξ that grows by this factor in the last step alone has no limit either.
_LEAP = 1e3


class Probes(NamedTuple):
    """u and the log-density along rays, of shape (rows, rays, distances).

    `directions` holds each ray's direction in the layer's coordinates. `ruined` marks the rows
    whose value is −∞. `beyond` is what each row may lose nearer to the end of a support than
    floating point can go.
    """

    u: Array
    logp: Array
    directions: Array
    ruined: Array
    ruin: Ruin | None
    beyond: Array | float = 0.0


def steepest_rows(task: Task) -> Array:
    """The few rows in which a far loss is largest beside its rarity. If any row breaks down, so do
    these."""
    rows = np.arange(task.count)
    if task.count <= _PROBED_ROWS:
        return rows
    features = task.features
    if features is None or all(
        features.widths[v] == 1 and v not in features.counts
        for v in features.variables
        if v.names[0] in task.context
    ):
        rows = np.unique(np.linspace(0, task.count - 1, _MOST_ALIKE).astype(np.intp))
    own = task.rows(rows)
    u, logp = along(own, Rays(own, None, brief=True))[1:3]
    loss = np.maximum(-u, 0)
    if task.doubt.operator().kernel.reaches_worst:
        steepness = loss
    else:
        steepness = (np.log1p(loss) if task.doubt.moment < np.inf else loss) / np.maximum(-logp, 1)
    steepness = np.nan_to_num(np.where(logp > -np.inf, steepness, 0)).max(-1)
    return np.sort(rows[np.argsort(-steepness, kind="stable")[:_PROBED_ROWS]])


def probe(task: Task, direction: Array | None = None, faintest: float = -np.inf) -> Probes:
    """Probe the first decision along every coordinate and some diagonals, or along `direction`.
    The integral's own points go no further than the log-density `faintest`."""
    rays = Rays(task, direction)
    points, u, logp, noise, at, inner = along(task, rays)
    if inner is not None and inner.least_xi and points.replicate is not None:
        possible = points.logp + points.log_mass[:, None] > -np.inf
        place = np.nonzero(np.broadcast_to(possible, logp.shape))[1]
        ray, step = np.divmod(points.replicate[0, place], len(DISTANCES))
        last = np.zeros(len(rays.directions), int)
        np.maximum.at(last, ray, step)
        near = step < np.maximum(last[ray] - 1, 1)
        nearer = task.outcome({k: a[near] for k, a in at.items()}, True).ruin
        if nearer is None or inner.least_xi > _GROWTH * (nearer.least_xi or 0):
            inner = inner._replace(least_xi=None)
    if points.replicate is None:
        nothing = np.empty((task.count, 0, len(DISTANCES)))
        return Probes(nothing, nothing, rays.directions[:0], np.zeros(task.count, bool), None)

    u, logp = rays.by_ray(u), rays.by_ray(logp)
    directions = np.tile(rays.directions, (u.shape[1] // len(rays.directions), 1))
    usable = np.isfinite(u) & np.isfinite(logp)
    # An overflow is preceded by huge values, and ruin is not.
    modest = np.where(usable, np.abs(u), 0).max(-1, keepdims=True) < _HUGE
    modest &= inner is not None or not is_ruinless(task)
    # A tail within may break down however far out it lies. A plain −∞ there may be an underflow.
    diverged = inner is not None and not inner.cause.startswith(CERTAIN_RUIN)
    possible = logp > (-np.inf if diverged else IMPOSSIBLE)
    ruinous = ((u == -np.inf) & modest & possible & _endless(logp, inner)).any(-1)
    broken, needed, foreseen = _diverges(task, u, logp, usable)
    loss, blurs = _last(usable, -u, rays.by_ray(noise))
    broken &= ~(np.diff(loss)[..., -1] < blurs[..., -2:].min(-1))
    last = (usable * np.arange(len(DISTANCES))).max(-1)
    if (ended := broken & (last < len(DISTANCES) - 1)).any():
        levels_off, soars = _at_the_end(task, direction, _soonest(rays, last, ended))
        broken &= ~(ended & levels_off)
        if task.doubt.operator().kernel.reaches_worst:
            # A slanted ray ends as soon as any bounded coordinate does, perhaps with u falling.
            soars &= _goes_on(task, Spent(task, direction))
            slanted = ended & ~soars & (np.count_nonzero(directions, -1) > 1)
            broken &= ~slanted | _goes_on(task, Parked(task, direction))
    if foreseen.any():
        broken &= ~(foreseen & _eases(task, direction, _soonest(rays, last, foreseen)))
        if (slanted := broken & foreseen & (np.count_nonzero(directions, -1) > 1)).any():
            # Stopped early by one coordinate, it shows only how the others leave the bulk.
            parked = read(task, Parked(task, direction))
            broken &= ~slanted | _diverges(task, *parked, np.isfinite(parked[0] + parked[1]))[0]
    cut = _cut_short(u, usable) & ~foreseen
    powered = task.doubt.moment < np.inf and not task.doubt.operator().kernel.reaches_worst
    if powered and (cut & broken).any():
        plain = read(task, Unstretched(task, direction))[1]
        slack = _ROUNDED_END / np.diff(_last(usable, -plain)[0])[..., -1]
        broken &= ~(cut & (task.doubt.moment * _burden(u, plain, usable)[..., -1] < 1 - abs(slack)))
    overflows = ((u == -np.inf) & np.roll(usable, 1, -1) & np.isfinite(logp)).any(-1) & (last > 0)
    if task.doubt.moment < np.inf and not task.lenient and (overflows := overflows & ~broken).any():
        broken |= overflows & _overtakes(task, direction, _soonest(rays, last, overflows))
    beyond, xi = np.zeros(task.count), task.doubt.xi
    if xi and task.doubt.moment == np.inf and cut.any():
        plain = read(task, Unstretched(task, direction))[1]
        rate = np.divide(*np.diff(_last(usable, -u, -plain))[..., -1])
        share = _past_the_end(u, plain, usable & (plain > faintest), xi)
        broken &= ~cut | (rate >= xi * (1 - _BLURRED))
        needed = np.where(cut & (needed < np.inf), rate, needed)
        beyond = -_CAUTION * xi * np.log1p(-np.where(cut & ~broken, share, 0.0).max(-1))
    ruined = (broken | ruinous).any(-1)
    if not ruined.any():
        return Probes(u, logp, directions, ruined, None, beyond)
    if ruinous.any():
        return Probes(u, logp, directions, ruined, inner or certain_ruin(task))
    needed = np.where(broken, needed, -1).max(0)
    # Of the rays that need the most, the first runs along an axis, which names a variable.
    ray = int(np.argmax(needed >= needed.max() * (1 - _TIED)))
    least = float(needed.max()) if 0 < needed.max() < np.inf else None
    return Probes(
        u, logp, directions, ruined, Ruin(task.layer, blame(task, directions[ray]), least)
    )


def _last(usable: Array, *arrays: Array) -> list[Array]:
    """The arrays at each ray's last four usable probes."""
    last = np.argsort(usable, axis=-1, kind="stable")[..., -4:]
    return [np.take_along_axis(np.broadcast_to(own, usable.shape), last, -1) for own in arrays]


def _unbounded(u: Array, usable: Array) -> Array:
    """The rays along which the loss is still growing, by more than rounding, at the last probe."""
    loss, enough = _last(usable, -u, usable)
    # Terms that cancel along one ray show their size along the others.
    size = np.where(usable, np.abs(u), 0)[..., :2].max((1, 2))[:, None]
    rise = np.diff(loss)
    noise = np.maximum(_LOSS_ROUNDING * np.abs(loss[..., 2]), _TERM_ROUNDING * size)
    growing: Array = (rise[..., 1] > noise) & (rise[..., 2] > rise[..., 1] / 2)
    return growing & enough[..., 1:].all(-1)


def _cut_short(u: Array, usable: Array) -> Array:
    """The rays that meet the end of a support while their loss is still growing."""
    cut: Array = _unbounded(u, usable) & ((usable * DISTANCES).max(-1) <= _NEAR_END)
    return cut


def _past_the_end(u: Array, logp: Array, usable: Array, xi: float) -> Array:
    """The share of each ray's mass under KL's tilt that lies beyond its last probe, if that goes on
    falling as it does there."""
    logq = np.where(usable, logp - u / xi, -np.inf)
    # The mass before the last probe is at least that of the same fall from the highest.
    share: Array = np.exp(_last(usable, logq)[0][..., -1] - logq.max(-1))
    return share


def _soonest(rays: Rays, last: Array, among: Array) -> Array:
    """For each ray, the earliest of the `last` probes that it has in the rows `among`."""
    steps = np.where(among, last, len(DISTANCES) - 1).reshape(-1, len(rays.directions)).min(0)
    return np.where(among.reshape(-1, len(rays.directions)).any(0), steps, 2)


def _around(last: Array) -> Array:
    """Distances between the neighbours of each ray's `last` probe."""
    return np.geomspace(np.maximum(DISTANCES[last - 1], 1), DISTANCES[last + 1], _END_SCAN, axis=-1)


def _overtakes(task: Task, direction: Array | None, last: Array) -> Array:
    """Which rays' loss outgrows their tail, judged just short of where it overflows. The probes
    can be so far apart that none sees an exponential loss take hold."""
    around = _around(last)
    for _ in range(_ZOOMS):
        u, logp = read(task, Unbent(task, direction, distances=around))
        usable = np.isfinite(u + logp)
        loss, rarity, enough = _last(usable, -u, -logp, usable)
        overflows = (u == -np.inf).any(-1) & enough.all(-1)
        if not (overflows & (loss[..., 1] <= _HUGE)).any():
            break
        first = np.where(overflows, (u == -np.inf).argmax(-1), _END_SCAN - 1)
        first = first.reshape(-1, len(around)).min(0)[:, None]
        ends = np.take_along_axis(around, np.maximum(first + np.array([-2, 0]), 0), -1)
        around = np.geomspace(ends[:, 0], ends[:, 1], _END_SCAN, axis=-1)
    burden = task.doubt.moment * _burden(u, logp, usable)
    # 0 under an exponential tail, −1/2 under a normal one, and above 0 under any heavier.
    elasticity = np.log(burden[..., 2] / burden[..., 1]) / np.diff(np.log(rarity))[..., 2]
    # Coordinates that go at different paces make it drift, so such a ray foretells nothing.
    steady = (np.abs(elasticity) < _STEADY) | (direction is not None)
    outgrown = np.where(steady, burden[..., 2] >= 1, elasticity > 0)
    seen = overflows & (loss[..., 1] > _HUGE) & (np.diff(rarity) > 0).all(-1)
    return np.asarray(seen & outgrown)


def _at_the_end(task: Task, direction: Array | None, last: Array) -> tuple[Array, Array]:
    """Which rays' loss comes to a limit where they end, and which soars as at a pole. A kink just
    short of the end of a support looks like growth from one far probe to the next."""
    u, logp = read(task, Rays(task, direction, distances=_around(last)))
    # Probes that are past the end stay at it.
    usable = np.isfinite(u + logp) & (np.diff(logp, prepend=np.inf) != 0)
    largest = np.where(usable[..., 1:] & usable[..., :-1], np.abs(np.diff(u)), 0).max(-1)
    loss, enough = _last(usable, -u, usable)
    rises, scanned = np.diff(loss), np.all(enough, axis=-1)
    # The very last step may be cut short by the end.
    level = np.abs(rises[..., 1:]).max(-1) < _LEVELLED * largest
    return scanned & level, ~scanned | (rises[..., 1] > _GROWTH * np.abs(rises[..., 0]))


def _goes_on(task: Task, rays: Rays) -> Array:
    """Which of these rays' loss keeps growing."""
    u, logp = read(task, rays)
    return _unbounded(u, np.isfinite(u + logp))


def _eases(task: Task, direction: Array | None, last: Array) -> Array:
    """Which rays' need for ξ does not keep growing just short of their `last` probes. A kink
    between two far probes looks like growth, but raises the need only once."""
    u, logp = read(task, Rays(task, direction, distances=DISTANCES[last, None] * _CLOSE))
    return np.asarray((np.diff(np.diff(u) / np.diff(logp)) <= 0).any(-1))


def _endless(logp: Array, inner: Ruin | None) -> Array | bool:
    """Very near a finite end, −∞ is more likely an underflow such as log(1 − eˣ) than ruin."""
    return True if inner else (logp > _PLAUSIBLE) | np.isfinite(logp[..., _FAR_PROBE, None])


def is_ruinless(task: Task) -> bool:
    return task.features is not None and task.features.ruinless


def certain_ruin(task: Task) -> Ruin | None:
    """Why the utility is −∞ at some of the task's points. An overflow in a probe says nothing."""
    names = ", ".join(dict.fromkeys(variable.title for variable in task.variables))
    if not is_ruinless(task):
        return Ruin(task.layer, f"{CERTAIN_RUIN}, for some values of {names}")
    return None if task.lenient else Ruin(task.layer, f"{OVERFLOW} at some values of {names}")


def blame(task: Task, direction: Array) -> str:
    first = slots(task.sizes)
    moved = np.flatnonzero(np.abs(direction) > _BLAMED * np.abs(direction).max())
    variables = dict.fromkeys(task.variables[i] for i in np.searchsorted(first, moved, "right") - 1)
    side = "" if len(moved) > 1 else "upper " if direction[moved[0]] > 0 else "lower "
    names = " and ".join(dict.fromkeys(variable.title for variable in variables))
    return f"losses in the {side}tail of {names} grow faster than that tail thins"


def _burden(u: Array, logp: Array, usable: Array) -> Array:
    """How fast the loss's logarithm rises with the rarity, between each ray's last probes."""
    loss, rarity = _last(usable, -u, -logp)
    burden: Array = np.diff(np.log(loss - loss[..., :1] + np.abs(loss[..., :1]))) / np.diff(rarity)
    return burden


def _keeps_growing(steps: Array) -> Array:
    growing: Array = (steps[..., 1:] > _GROWTH * steps[..., :-1]).all(-1) & (steps[..., 0] > 0)
    return growing


def _diverges(task: Task, u: Array, logp: Array, usable: Array) -> tuple[Array, Array, Array]:
    """Which rays have an infinite integral, judged by their last probes; the ξ each needs; and
    which of them would overtake the doubt's ξ only beyond the probes."""
    loss, rarity = _last(usable, -u, -logp)
    rise, thinning, unbounded = np.diff(loss), np.diff(rarity), _unbounded(u, usable)
    doubt, never = task.doubt, np.full(unbounded.shape, np.inf)
    none = np.zeros(unbounded.shape, bool)
    if doubt.operator().kernel.reaches_worst:
        return unbounded, never, none
    if doubt.moment < np.inf:
        burden = doubt.moment * _burden(u, logp, usable)
        # An exponential loss can overflow before a normal's tail, which is gaining, overtakes it.
        overflows = (u == -np.inf).any(-1)
        overtaken = overflows & (burden[..., 1] > _GROWTH * burden[..., 2])
        outgrown = (burden[..., 2] >= 1 - _BORDERLINE) | (thinning[..., 2] <= 0)
        return unbounded & outgrown & ~overtaken, never, none
    needed = np.where(thinning > 0, rise / thinning, np.inf)
    # A need that keeps growing will overtake any ξ, even if only beyond the last probe.
    growing = _keeps_growing(needed)
    limit, reached = np.inf if doubt.xi is None else doubt.xi * (1 - _TIED), needed[..., 2]
    needed = np.where(growing | (reached > _LEAP * needed[..., 1]), np.inf, reached)
    broken = unbounded & (needed >= limit)
    return broken, needed, broken & (reached < limit)
