"""A sampled layer's points: which proposal they follow, and what the probes of its tails find."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST, Doubt, Rows
from knightian.errors import ConvergenceError
from knightian.integration import tails
from knightian.integration.points import IMPOSSIBLE, Points, Task, size_of
from knightian.integration.product import outcomes, slots
from knightian.integration.sampling import tail_search, valleys
from knightian.integration.sampling.aiming import aim_from, aim_rows
from knightian.integration.sampling.covering import (
    PILOT,
    Covered,
    allowed,
    cover,
    to_lowest,
)
from knightian.integration.sampling.landscape import has_evidence
from knightian.integration.sampling.mixture import Component, Mixture, Shift
from knightian.integration.sampling.sobol import draw

# Where a shift is the tilt itself, a probe of the layer above needs only so many points.
_EXACT_PROBE = 16
# A hazard within this many of the proposal's spreads is reached by its points already.
_REACHED = 2
# A tilt that moves the mean by less than the first number, and the spread by less than the second,
# lies mostly where the baseline's points do.
_MILD_SHIFT, _MILD_SPREAD = 1.5, 0.3


def value(task: Task, points: Points) -> Points:
    """The points, with T for each decision and row filled in."""
    found, logp = outcomes(task, points)
    rows = task.doubt.operator().rows(found.u, logp)
    values, scale = rows.value[..., 0], size_of(found.u, logp, rows)[0]
    if points.values.size:
        values = np.where(points.values == -np.inf, -np.inf, values)
    ruin = (
        points.ruin
        or found.ruin
        or (tails.certain_ruin(task) if (values[0] == -np.inf).any() else None)
    )
    return replace(points, values=values, scale=scale, ruin=ruin)


class _Pilot:
    """What a few points show of a task."""

    def __init__(self, task: Task, aim: bool) -> None:
        self.task, self.aim = task, aim
        # Python 3.11's `cached_property` holds one lock for all, which a nested layer would await.
        self._normal = cache(self._fitted)
        self.regions = cache(lambda: allowed(task))

    def _fitted(self, doubt: Doubt) -> Component | None:
        task, regions = replace(self.task, doubt=doubt), self.regions()
        return aim_rows(task) if regions is None else aim_from(task, regions.start)

    def of(self, task: Task) -> "_Pilot":
        return _Pilot(task, self.aim)

    @property
    def aimed(self) -> Component | None:
        return self._normal(self.task.doubt) if self.aim else None

    @property
    def posterior(self) -> Component | None:
        doubt = self.task.doubt
        return self._normal(doubt if doubt.trusting else TRUST) if has_evidence(self.task) else None

    def tilted(self, proposal: Component | Mixture | None, size: int) -> tuple[Rows, Array]:
        """Each row's tilt and scale, from about `size` points."""
        task = self.task
        found, logp = outcomes(task, draw(task, size, 1, proposal)[0])
        rows = task.doubt.operator().rows(found.u[0], logp)
        return rows, size_of(found.u[0], logp, rows)


def sample(
    task: Task,
    size: int,
    replicates: int,
    aim: bool,
    scout: bool,
    check: bool,
    rivals: Iterable[Task] = (),
) -> Points:
    """The layer's points: moved to the worst case if `aim`, and to its other modes and any
    rare hazard if `scout`, and with the tails probed for a breakdown if `check`. An adversary
    who reaches the worst point of all also gets that of each of the `rivals`, which is the same
    task under another decision."""
    check, pilot = check and any(task.sizes), _Pilot(task, aim)
    rows = tails.steepest_rows(task) if check else np.empty(0, np.intp)
    probes = tails.probe(task.rows(rows), None, IMPOSSIBLE) if check else None
    beyond = 0.0 if probes is None else float(np.max(probes.beyond))
    sound = any(task.sizes) and (probes is None or probes.ruin is None)
    lowest = task.doubt.operator().kernel.reaches_worst
    covered = cover(pilot) if sound and scout and not lowest else Covered()
    proposal = pilot.aimed if sound and (covered.aims or not task.context) else None
    if check and proposal is not None:
        # A breakdown that lies between the rays draws the proposal toward it.
        lead = proposal.mean[0]
        if proposal.root is not None and np.abs(lead).max() < np.abs(proposal.root[0]).max():
            lead = np.linalg.eigh(proposal.root[0])[1][:, -1]
        probes = tails.probe(task.rows(rows), lead)
    sound = sound and (probes is None or probes.ruin is None)
    if covered.mixture is None and scout and sound and not task.lenient:
        if lowest:
            proposal, covered = to_lowest(pilot, proposal)
            if others := [to_lowest(_Pilot(own, aim), None)[0] for own in rivals]:
                shares = np.full(len(others) + 1, 1 / (len(others) + 1))
                covered = covered._replace(mixture=Mixture([proposal, *others], shares))
        elif not has_evidence(task):
            proposal = _scouted(pilot, proposal)
    if task.lenient and isinstance(proposal, Shift) and covered.mixture is None:
        size = min(size, _EXACT_PROBE)
    chosen, proposals = covered.mixture or proposal, covered.proposals
    if sound and aim and (regions := pilot.regions()) is not None:
        chosen, proposals = regions.beside(chosen), proposals + len(regions.mixture.shares)
    points = draw(task, size, replicates, chosen)[0]
    points.error, points.proposals = covered.unseen + beyond, proposals
    if probes is not None or np.any(covered.ruined):
        points.values = np.where(covered.ruined, -np.inf, np.zeros((1, task.count)))
        points.ruin = tails.certain_ruin(task) if np.any(covered.ruined) else None
    if probes is not None:
        points.ruin = probes.ruin or points.ruin
        points.values[:, rows[probes.ruined]] = -np.inf
    return points


def finds_lowest(task: Task, allowed: float) -> bool:
    """Whether the search for the worst point of all can be believed, to within `allowed`."""
    if valleys.is_rough(task):
        return False
    pilot = _Pilot(task, True)
    return valleys.is_lowest(task, to_lowest(pilot, pilot.aimed)[0].mean, allowed)


def _scouted(pilot: _Pilot, proposal: Component | None) -> Component | None:
    task = pilot.task
    dimensions = int(slots(task.sizes)[-1])
    identity = np.eye(dimensions)[None]
    mean, root = (proposal or Component(np.zeros((1, dimensions))))[:2]
    first, root = task.rows(np.zeros(1, np.intp)), identity if root is None else root
    rows, scale = pilot.of(first).tilted(Component(mean[:1], root[:1]), PILOT)
    try:
        place = tail_search.hazard(first, rows, float(scale[0]), dimensions)
    except ConvergenceError:  # Quantiles that fail so far out leave nothing to scout.
        return proposal
    if place is None or np.linalg.norm(np.linalg.solve(root[0], place - mean[0])) < _REACHED:
        return proposal
    if (
        np.linalg.norm(mean, axis=-1).max() < _MILD_SHIFT
        and np.abs(root - identity).max() < _MILD_SPREAD
    ):
        # The baseline's own points serve for so mild a tilt.
        return Component(place[None])
    half = (place - mean) / 2
    variances, axes = np.linalg.eigh(root @ root + half[..., None] * half[:, None])
    return Component(mean + half, (axes * np.sqrt(variances)[:, None]) @ axes.mT)
