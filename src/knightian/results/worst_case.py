"""The worst case of a decision: n* and m*, rebuilt on demand from the plan's points."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from knightian.backend import Array, arithmetic
from knightian.doubts import Tilt
from knightian.errors import BreakdownError, InputError
from knightian.model.laws import FiniteLaw
from knightian.model.messages import unknown_name
from knightian.objective import passes
from knightian.objective.forms import NO_PARAMETERS
from knightian.objective.objective import Objective
from knightian.results import precision
from knightian.results.blocks import (
    Scenarios,
    distortion,
    mean_and_variance,
    moments,
    one_row,
    summarise,
)
from knightian.results.datasets import as_dataset
from knightian.results.detection import checked_count, error_rates, observations_needed, separation
from knightian.results.expectation import NAME, Expectation, placed, with_function
from knightian.results.marginals import (
    Marginal,
    Sample,
    added_up,
    parts,
    ranking,
    tally,
    thinned,
    weighted_sums,
)
from knightian.rules.signals import is_label

Result = TypeVar("Result")

# Quantiles come from no more than this many scenarios, and this many numbers in all.
_MOST_SCENARIOS, _MOST_VALUES = 200_000, 2_000_000
# The points for a function's mean are laid this many times at most, each guided by the last. One
# that is 0 at all of them is taken for an event this rare.
_MOST_GUIDES, _RAREST = 4, 1e-30
# However many variables there are, this many scenarios leave 200 beyond a 5% point.
_FEWEST_SCENARIOS = 4000
# Draws are resampled from this many times as many scenarios, so that few repeat.
_POOL = 10
# A detection error sums the frequencies that this effort pays for, within these limits, since few
# scenarios are the likeliest to form a lattice. A θ with less than the last chance is skipped.
_EFFORT, _FREQUENCIES, _NEGLIGIBLE = 1e7, (8, 4000), 1e-12


class Distortion(NamedTuple):
    """How far one layer's worst case is from its baseline.

    Attributes:
        xi: the penalty, or the (median) one that a radius implies.
        observations: about how many it takes to tell the two apart nine times in ten.
    """

    divergence: float
    xi: float
    observations: float


class WorstCase:
    """The prior and the likelihood that the adversary would choose."""

    def __init__(
        self, objective: Objective, params: Array, carried: Callable[[], bool] = lambda: True
    ) -> None:
        """`carried` says whether enough draws carry the worst case to put an error on it."""
        self._objective, self._params, self._carried = objective.shown(), params, carried
        self._problem, self._pilot_run = (
            objective.plan.recipe.problem,
            objective.plan.recipe.pilot_run,
        )
        self._names = [name for name in self._problem.layers.names if not name.startswith("_")]

    def _signed(self, tilt: Tilt) -> Tilt:
        sign = self._problem.origin.sign
        visible = {name: own for name, own in tilt.points.items() if not name.startswith("_")}
        return replace(tilt, value=sign * tilt.value, values=sign * tilt.values, points=visible)

    @cached_property
    def prior(self) -> Tilt:
        """n*, with v(θ) as its values."""
        objective = self._objective
        with objective.workers.session():
            survey, points = objective.survey(self._params), objective.plan.prior
            # At a corner the weights come from a slightly rounded T, but the value is the exact
            # one.
            doubt, risks = objective.doubts[0], survey.risks
            rows = doubt.operator().rows(risks, points.logp)._replace(weights=survey.rows.weights)
            return self._signed(doubt.describe(rows, risks, points.logp, points.columns))

    def likelihood(self, i: int = 0) -> Tilt:
        """m* at the prior's i-th point."""
        objective, plan = self._objective, self._objective.plan
        if not isinstance(i, int | np.integer) or not -len(plan) <= i < len(plan):
            raise InputError(f"The prior has {len(plan)} points, so there is none at {i!r}.")
        if self._problem.origin.pooled:
            return self.prior
        i %= len(plan)
        number = plan.block_of(i)
        with objective.workers.session():
            shared = objective.form, objective.operators[1], self._params, i, objective.doubts[1]
            (found,) = objective.workers.over(plan, one_row, *shared, only=[number])
            return self._signed(found)

    def map(self, function: Callable[[Scenarios], Result]) -> list[Result]:
        """A summary of each block of scenarios, computed where the block is."""
        objective, prior = self._objective, self.prior
        with objective.workers.session():
            return objective.workers.over(
                objective.plan,
                summarise,
                function,
                objective.form,
                objective.operators[1],
                self._params,
                each=lambda rows: (prior.baseline[rows], prior.weights[rows]),
            )

    def mean(self, name: str) -> Any:
        """A variable's mean under the worst case. Where a heavy tail leaves it none, that is ±∞,
        or NaN for two such tails."""
        self._check_mean(name)
        if self._objective.plan.recipe.exact:
            return _plain(self._means([name])[name][1])
        return self._components(name, lambda marginal: marginal.means[1])

    def mean_error(self, name: str) -> Any:
        """How far `mean` may be from the truth, at about 95%. It is ∞ where that cannot be told."""
        self._check_mean(name)
        return self._components(name, lambda marginal: marginal.errors[1])

    def expect(self, function: Callable[..., Any]) -> Expectation:
        """The mean of a function of the variables and the actions, which may return a vector. Its
        points are placed for it, so it may be a rare event or have a long tail."""
        objective = self._objective
        with objective.workers.session():
            policy = objective.form.policy(self._params)
            recipe = with_function(objective.plan.recipe, policy, function)
            # Where the worst point itself counts, a new tail in the utility would be ruin.
            steady = recipe.exact or any(own.kernel.reaches_worst for own in objective.operators)
            implied = [] if steady else [own.xi for own in self.distortions if own.xi < np.inf]
            xi = min(implied, default=objective.scale(self._params))
            size: Array | None = None
            for _ in range(1 if steady else _MOST_GUIDES):
                found = WorstCase(placed(objective, recipe, xi, size), NO_PARAMETERS, self._carried)
                found._names, before = [NAME], size
                size = found._mean_size()
                if before is not None and np.allclose(np.log(size), np.log(before), 0, 1):
                    break
            baseline = found._components(NAME, lambda marginal: marginal.means[0])
            return Expectation(found.mean(NAME), found.mean_error(NAME), baseline)

    def _mean_size(self) -> Array:
        def sums(block: Scenarios) -> Array:
            sizes = {NAME: np.abs(block.columns[NAME])}
            if (
                np.isnan(sizes[NAME]).reshape(*sizes[NAME].shape[:2], -1).any(-1)
                & (block.baseline > 0)
            ).any():
                raise InputError("The function is NaN in a scenario that can happen.")
            return weighted_sums(sizes, block.baseline, block.worst)[NAME][1]

        return np.maximum(sum(self.map(sums)), _RAREST)

    def _components(self, name: str, figure: Callable[[Marginal], float]) -> Any:
        figures = np.array([figure(marginal) for marginal in self._described[name]])
        return _plain(figures.reshape(self._pilot_run.sample[name].shape[1:]))

    def _check_mean(self, name: str) -> None:
        if name not in self._names:
            raise unknown_name("mean got", name, self._names)
        if is_label(self._pilot_run.sample[name]):
            raise InputError(f"{name!r} is a label and has no mean. See to_frame().")

    def _means(self, names: Sequence[str]) -> dict[str, Array]:
        """Each variable's means under the baseline and the worst case, from every scenario."""
        prior = self.prior
        if all(name in prior.points for name in names):
            columns = {name: prior.points[name][:, None] for name in names}
            with arithmetic():
                return weighted_sums(columns, prior.baseline[:, None], prior.weights[:, None])
        found = self.map(
            lambda b: weighted_sums({k: b.columns[k] for k in names}, b.baseline, b.worst)
        )
        return added_up(found, names)

    def sample(self, names: Sequence[str] | None = None, most: int | None = None) -> Sample:
        """The scenarios with their two weights, thinned to about `most` if there are more."""
        names, prior = self._names if names is None else names, self.prior
        if all(name in prior.points for name in names):
            columns = {name: prior.points[name][:, None] for name in names}
            most = most if most and len(prior.weights) > most else None
            with arithmetic():
                return thinned(columns, prior.baseline[:, None], prior.weights[:, None], most)
        most = most if most and self.scenarios > most else None
        return Sample.joined(
            self.map(lambda b: thinned({k: b.columns[k] for k in names}, b.baseline, b.worst, most))
        )

    @property
    def scenarios(self) -> int:
        """How many points the worst case was computed on."""
        return self._objective.scenarios

    @cached_property
    def marginals(self) -> list[Marginal]:
        """Each scalar of the model under the baseline and the worst case, the most moved first."""
        every = [marginal for own in self._described.values() for marginal in own]
        with arithmetic():
            return sorted(every, key=lambda marginal: -marginal.shift)

    @cached_property
    def _described(self) -> dict[str, list[Marginal]]:
        """Each variable's scalars, with the errors of their means."""
        objective, pilot_run = self._objective, self._pilot_run
        with objective.workers.session():
            found = self._tallied()
            numeric = [name for name in found if not found[name][0].labelled]
            noise = precision.sampling_errors(objective, self._params, numeric)
            closer, further = self._second_looks(found, numeric)
            for name in numeric:
                variable, marginals = self._problem.layers.variable(name), found[name]
                errors = np.broadcast_to(noise[name], (2, *pilot_run.sample[name].shape[1:]))
                for j, own in enumerate(marginals):
                    error = errors.reshape(2, -1)[:, j]
                    if error.any():
                        unknown = precision.is_unsettled(own) | [False, not self._carried()]
                        error = np.where(unknown, np.inf, error)
                    own = replace(own, errors=error)
                    if closer:
                        means = further[name].reshape(2, -1)[:, j] if name in further else None
                        own = precision.refined(own, closer[name][j], means, bool(objective.floor))
                    marginals[j] = precision.with_tails(
                        own, variable, variable.names.index(name) + j, pilot_run
                    )
            return found

    def _second_looks(
        self, found: Mapping[str, list[Marginal]], names: list[str]
    ) -> tuple[dict[str, list[Marginal]], dict[str, Array]]:
        """Quadrature's points are placed for the value alone. So these are the marginals on closer
        points, and the means of those with long tails on points that go further out."""
        if "quadrature" not in self._objective.plan.recipe.methods:
            return {}, {}

        def again(far: bool) -> WorstCase:
            return WorstCase(precision.replanned(self._objective, self._params, far), NO_PARAMETERS)

        fixed = {
            name
            for v in self._pilot_run.entries
            if isinstance(v.source, FiniteLaw)
            for name in v.names
        }
        long = [k for k in names if k not in fixed and any(map(precision.has_long_tail, found[k]))]
        further = {}
        # So far out, the utility may overflow. The tail is then judged by the points in hand.
        with suppress(BreakdownError, InputError):
            further = again(True)._means(long) if long else {}
        return again(False)._tallied(), further

    def _tallied(self) -> dict[str, list[Marginal]]:
        titles = ("rows" if self._problem.origin.pooled else "prior", "likelihood")
        found: dict[str, list[Marginal]] = {}
        for title, layer in zip(titles, self._problem.layers.both, strict=True):
            if names := [name for v in layer for name in v.names if name in self._names]:
                found |= self._marginals(title, names)
        return found

    def _marginals(self, layer: str, names: list[str]) -> dict[str, list[Marginal]]:
        pilot = self._pilot_run.sample
        size = sum(pilot[name][:1].size for name in names)
        sample = self.sample(
            names, int(np.clip(_MOST_VALUES // size, _FEWEST_SCENARIOS, _MOST_SCENARIOS))
        )
        means = self._means([name for name in names if not is_label(pilot[name])])
        psa, words = self._problem.origin.psa, self._problem.origin.words
        found: dict[str, list[Marginal]] = {name: [] for name in names}
        for name in names:
            kind = self._pilot_run.kind(name)
            meaning = "net benefit of " * bool(psa and name in psa.costs)
            for j, (part, values) in enumerate(self._parts(name, sample.columns[name])):
                own = means[name].reshape(2, -1)[:, j] if name in means else None
                title = meaning + words.title(name, part.removeprefix(name)[1:-1])
                found[name].append(Marginal(part, title, layer, *tally(values, sample), kind, own))
        return found

    def _parts(self, name: str, values: Array) -> Iterator[tuple[str, Array]]:
        return parts(name, values, [own for _, own in self._problem.layers.axes.get(name, ())])

    def to_frame(self) -> pd.DataFrame:
        """Where uncertainty bites: a row for each variable, with its mean and its 5% and 95% points
        under the baseline and the worst case, in order of `shift`.

        `shift` is how far the distribution moves, in baseline standard deviations. For a label,
        `level` is the value that gains the most weight, and the means are that value's chance.
        `baseline_error` and `worst_error` are the errors of the means.
        """
        return ranking(self.marginals)

    def weights(self, most: int | None = 1_000_000) -> pd.DataFrame:
        """A row for each scenario, with its `baseline_weight` and `worst_weight`. More than `most`
        scenarios are thinned to that many, and `None` keeps them all."""
        sample = self.sample(most=most)
        columns = [part for name, a in sample.columns.items() for part in self._parts(name, a)]
        weights = {"baseline_weight": sample.baseline, "worst_weight": sample.worst}
        return pd.concat([pd.DataFrame(dict(columns)), pd.DataFrame(weights)], axis=1)

    def draws(self, count: int = 4000, seed: int = 0) -> Any:
        """Equally weighted draws from the worst case, as an xarray `Dataset` with the dimensions
        `chain` and `draw`, which ArviZ reads. They are resampled from the scenarios. Labels are
        coordinates, since ArviZ cannot summarise them."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"count must be a whole number, 1 or more, not {count!r}.")
        sample = self.sample(most=max(_POOL * count, _MOST_SCENARIOS))
        return as_dataset(sample, self._problem.layers.axes, count, seed)

    @cached_property
    def distortions(self) -> tuple[Distortion, Distortion]:
        """How far the prior and the likelihood are bent. The latter is averaged over θ."""
        prior, doubt = self.prior, self._objective.doubts[1]
        with arithmetic():
            apart = separation(prior.baseline[None], prior.weights[None])
            outer = Distortion(prior.divergence, prior.xi, observations_needed(apart, np.ones(1)))
            if doubt.trusting:
                return outer, Distortion(0.0, np.inf, np.inf)
            divergence, xi, apart = np.concatenate(self.map(partial(distortion, doubt)), -1)
            needed = observations_needed(apart, prior.baseline + prior.weights)
            typical = np.argsort(xi)[passes.resample(prior.weights[np.argsort(xi)], 1)[0]]
            return outer, Distortion(float(prior.weights @ divergence), float(xi[typical]), needed)

    def detection_error(self, observations: int) -> float:
        """The mean of the two error rates of a likelihood-ratio test between the likelihood and
        its worst case, given θ and this many observations. Pooled rows count as the likelihood."""
        prior, count = self.prior, checked_count(observations)
        effort = int(np.clip(_EFFORT / self.scenarios, *_FREQUENCIES))
        if self._problem.origin.pooled:
            with arithmetic():
                return float(
                    error_rates(prior.baseline[None], prior.weights[None], count, effort)[0]
                )

        def share(block: Scenarios) -> float:
            chance = (block.baseline + block.worst).sum(-1) / 2
            rows = chance > _NEGLIGIBLE
            rates = error_rates(block.likelihood[rows], block.worst_likelihood[rows], count, effort)
            return float(chance[rows] @ rates)

        return sum(self.map(share))

    @cached_property
    def spreads(self) -> tuple[float, float]:
        """The baseline standard deviation of the utility between values of θ, and within one.
        These are the natural units of the two ξ."""
        chances = self.prior.baseline
        means, variances = np.concatenate(self.map(moments), -1)
        with arithmetic():
            between, within = mean_and_variance(means, chances)[1], chances @ variances
        return float(np.sqrt(between)), float(np.sqrt(within))


def _plain(array: Array) -> Any:
    return array if array.ndim else float(array)
