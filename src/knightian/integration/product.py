"""A layer as a product of tables, and of one set of points that stands in for all the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from knightian.backend import EMPTY, Array, Numbers
from knightian.doubts import normalise
from knightian.errors import InputError
from knightian.integration.count_tables import score_table
from knightian.integration.points import (
    Outcome,
    Points,
    Task,
    assembled,
    check_law,
    fixed_step,
    invalid,
    is_free,
    table_step,
)
from knightian.model.finite import split
from knightian.model.functions import Columns
from knightian.model.laws import Density, Elliptical, FiniteLaw, Independent, Law, Laws, Sampler
from knightian.model.marginals import Marginal, pick
from knightian.model.variables import Variable

# In a sampled layer, tables are summed while they multiply the points by no more than these.
_SUMMED_FIRST, _SUMMED_LATER = 2**20, 16
_SIMULATION_CHUNKS = 16
# A sampled table's rare points get this share of an even chance, which adds as little variance.
_EVEN_SHARE = 0.05
# A uniform number stays this far below 1, so that it falls short of a rounded total.
_BELOW_ONE = 1e-12
# A Student's radius is held to that of this share, so that its square stays finite.
_LEAST_SHARE = 1e-200


class NotFiniteError(Exception):
    """A layer that was to be summed has a variable that is not a table."""


class Source(Protocol):
    """Where the points come from. A coordinate is addressed by its number within the layer."""

    # Whether its scores are standard normal, and not distances on a transform.
    normal: bool

    def open(self, rows: int, before: int) -> tuple[Array, Array]:
        """Log-weights of shape (rows, `before`, points), and a score for each free coordinate."""

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        """A coordinate's values at these scores, and what to add to their log-weights."""

    def weigh(self, scores: Array) -> Numbers:
        """What to add to the log-weights of a normal variable's scores, a row for each point."""


def slots(sizes: Sequence[int]) -> Array:
    """The number of each variable's first coordinate, and then the total. A table has one."""
    return np.cumsum([0, *(max(size, 1) for size in sizes)])


def multiply(task: Task, source: Source | None = None) -> Points:
    """The layer's points. Without a source, every variable must be a table or on cells."""
    walk = _Walk(task, source)
    for number, variable in enumerate(task.variables):
        walk.add(number, variable)
    logp, log_mass = normalise(walk.logw) if walk.reweighted else (walk.logw, np.zeros(1))
    # A row that contradicts the evidence has no weight, but must still be a distribution.
    if (log_mass == -np.inf).any():
        logp = np.where(log_mass[:, None] == -np.inf, -np.log(logp.shape[1]), logp)
    columns = {name: walk.columns[name] for variable in task.variables for name in variable.names}
    draws = [(walk.columns[key], chains) for key, chains in walk.chains.items()]
    return Points(columns, logp, log_mass, draws, walk.columns.get("_point"))


def outcomes(task: Task, points: Points) -> tuple[Outcome, Array]:
    """The integrand at a layer's points, and their log-weights given any later evidence."""
    shape = (task.count, points.logp.shape[1])
    columns = {name: values[:, None] for name, values in task.context.items()} | points.columns
    flat = {
        name: np.broadcast_to(columns[name], shape + columns[name].shape[2:]).reshape(
            -1, *columns[name].shape[2:]
        )
        for name in task.needs
    }
    found = task.outcome(flat, task.lenient)
    u = np.broadcast_to(found.u, (len(found.u), shape[0] * shape[1])).reshape(-1, *shape)
    log_mass = np.broadcast_to(found.log_mass, shape[0] * shape[1]).reshape(shape)
    return found._replace(u=u), normalise(points.logp + log_mass)[0]


def place_by_quantile(marginal: Marginal, scores: Array) -> tuple[Array, Array]:
    """`Source.place` for normal scores. It gives NaN where the parameters are not valid."""
    if (table := score_table(marginal)) is not None:
        return table[1][np.searchsorted(table[0], scores)], np.zeros(1)
    z = marginal.quantile(scores) + 0 * marginal.support[0].clip(-1, 1)
    return (marginal.value(z) if np.isfinite(z).all() else z), np.zeros(1)


def _along_radii(law: Elliptical, scores: Array) -> Array:
    """A multivariate t, with the scores' direction and their length's quantile. Taken a coordinate
    at a time, one far event would fall into a separate region for each."""
    from scipy.special import betaincinv, chdtrc

    size, squares = scores.shape[-1], np.vecdot(scores, scores)[:, None] + 1e-300
    share = betaincinv(law.freedom / 2, size / 2, np.maximum(chdtrc(size, squares), 1e-300))
    stretch = np.sqrt(law.freedom * (1 / np.maximum(share, _LEAST_SHARE) - 1) / squares)
    values = replace(law, freedom=np.inf).from_scores(scores * stretch)
    assert values is not None
    return values


class _Walk:
    def __init__(self, task: Task, source: Source | None) -> None:
        self.task, self.source = task, source
        self.columns: Columns = {name: values[:, None] for name, values in task.context.items()}
        self.logw = np.zeros((1, 1))
        self.chains: dict[str, int] = {}
        self.reweighted = False
        self.summed = 1

    def _grow(self, logw: Array, new: Columns) -> None:
        """Branch every point. The arrays have the shape (rows, points, branches, ...)."""
        width, branches = self.logw.shape[1], logw.shape[2]

        def merged(array: Array) -> Array:
            if array.shape[1:3] == (1, 1):
                return array[:, 0]
            full = np.broadcast_to(array, (len(array), width, branches, *array.shape[3:]))
            return full.reshape(len(array), width * branches, *array.shape[3:])

        if branches > 1:
            self.columns = {name: merged(old[:, :, None]) for name, old in self.columns.items()}
        self.columns |= {name: merged(array) for name, array in new.items()}
        first = self.logw.shape == (1, 1) and self.logw[0, 0] == 0
        self.logw = merged(logw if first else self.logw[:, :, None] + logw)

    def _open(self) -> bool:
        """Bring in the source's points, unless that has been done."""
        if self.source is None:
            raise NotFiniteError
        if fresh := "_scores" not in self.columns:
            logw, scores = self.source.open(self.task.count, self.logw.shape[1])
            point = np.arange(logw.shape[2])[None, None]
            self._grow(logw, {"_scores": scores, "_point": point})
            self.reweighted, self.summed = True, 1
        return fresh

    def _flat(self, names: Sequence[str], shape: tuple[int, ...]) -> Columns:
        arrays = {name: self.columns[name] for name in names}
        return {
            name: (a if a.shape[:2] == (1, 1) else np.broadcast_to(a, shape + a.shape[2:])).reshape(
                -1, *a.shape[2:]
            )
            for name, a in arrays.items()
        }

    def _invalid(self, variable: Variable, shape: tuple[int, ...], row: int) -> InputError:
        parents = self._flat(self.task.parents(variable), shape)
        return invalid(variable, self.task.arguments(variable, parents), row)

    def _laws(self, number: int, variable: Variable) -> tuple[Laws, tuple[int, ...]]:
        """The variable's laws, and the shape over which they vary."""
        task, names = self.task, self.task.parents(variable)
        if variable.simulated:
            self._open()
            shape: tuple[int, ...] = (task.count, self.logw.shape[1])
        else:
            shape = np.broadcast_shapes((1, 1), *(self.columns[name].shape[:2] for name in names))
        count, parents = shape[0] * shape[1], self._flat(names, shape)
        if not variable.simulated:
            return task.laws(variable, parents, count), shape
        parents = task.arguments(variable, parents)
        # The chunks are the same on any number of workers, and so are their draws.
        chunks = np.array_split(
            np.arange(count), min(count, _SIMULATION_CHUNKS) if task.layer == "prior" else 1
        )
        drawn = task.map(
            variable.laws,
            [{name: pick(values, rows) for name, values in parents.items()} for rows in chunks],
            [len(rows) for rows in chunks],
            [np.random.SeedSequence([*task.seed, number, i]) for i in range(len(chunks))],
        )
        pieces = [
            (rows[where], law)
            for rows, laws in zip(chunks, drawn, strict=True)
            for where, law in laws.groups(len(rows))
        ]
        return Laws.gather(pieces, count), shape

    def add(self, number: int, variable: Variable) -> None:
        laws, shape = self._laws(number, variable)
        self.reweighted |= bool(variable.evidence)
        if all(isinstance(law, FiniteLaw) for law in laws.parts):
            table = _one_table(laws, shape[0] * shape[1])
            limit = _SUMMED_LATER if "_scores" in self.columns else _SUMMED_FIRST
            if self.source is None or self.summed * table.logw.shape[1] <= max(limit, self.summed):
                self._add_table(number, variable, table, shape)
                return
        size = max(self.task.sizes[number], 1)
        free = [is_free(self.task, variable, j) for j in range(size)]
        if any(free) or not all(isinstance(law, Density) for law in laws.parts):
            before = self.logw.shape[1]
            if self._open() and shape[1] > 1:
                own = np.arange(shape[0] * before).repeat(self.logw.shape[1] // before)
                laws, shape = laws.take(own), (shape[0], self.logw.shape[1])
        if all(free) or not all(isinstance(law, Density) for law in laws.parts):
            self._add_sampled(number, variable, laws, shape)
        else:
            self._add_by_coordinate(number, variable, free)

    def _add_table(
        self, number: int, variable: Variable, table: FiniteLaw, shape: tuple[int, ...]
    ) -> None:
        def unflattened(array: Array) -> Array:
            return array.reshape(*(shape if len(array) > 1 else (1, 1)), *array.shape[1:])

        logw, values = table_step(variable, table)
        new = dict(zip(variable.names, map(unflattened, values), strict=True))
        if table.chains:
            new[f"_draw{number}"] = np.arange(logw.shape[1], dtype=np.int32)[None, None]
            self.chains[f"_draw{number}"] = table.chains
        self.summed *= logw.shape[1]
        self._grow(unflattened(logw), new)

    def _spread(self, laws: Laws, shape: tuple[int, ...]) -> tuple[Laws, tuple[int, int]]:
        """The laws of every point of every row."""
        full = (self.task.count, self.logw.shape[1])
        own = np.arange(shape[0] * shape[1]).reshape(shape)
        return laws.take(np.broadcast_to(own, full).ravel()), full

    def _scores(self, number: int, full: tuple[int, int]) -> Array:
        first, last = slots(self.task.sizes)[number : number + 2]
        scores = self.columns["_scores"][..., first:last]
        return np.broadcast_to(scores, (*full, last - first)).reshape(-1, last - first)

    def _add_sampled(
        self, number: int, variable: Variable, laws: Laws, shape: tuple[int, ...]
    ) -> None:
        laws, full = self._spread(laws, shape)
        scores, logw = self._scores(number, full), np.zeros(full[0] * full[1])
        parts = []
        for where, law in laws.groups(len(logw)):
            check_law(variable, law, self.task.sizes[number])
            own = scores if len(where) == len(scores) else scores[where]
            logw[where], columns = self._sample(number, variable, law, own, int(where[0]))
            parts.append((where, columns))
        new = parts[0][1]
        if len(parts) > 1:
            order = np.argsort(np.concatenate([where for where, _ in parts]))
            new = {name: np.concatenate([own[name] for _, own in parts])[order] for name in new}
        first = new[variable.names[0]]
        if first.dtype.kind == "f" and np.isnan(first).any():
            bad = np.isnan(first).reshape(len(first), -1).any(-1)
            if (
                not self.task.lenient
                and (bad & (self.logw + np.zeros(full) > -np.inf).ravel()).any()
            ):
                raise self._invalid(variable, full, int(bad.argmax()))
        self._grow(
            logw.reshape(*full, 1), {k: v.reshape(*full, 1, *v.shape[1:]) for k, v in new.items()}
        )

    def _sample(
        self, number: int, variable: Variable, law: Law, scores: Array, first: int
    ) -> tuple[Numbers, Columns]:
        """`first` numbers the first of the points, so that no two laws share their draws."""
        assert self.source is not None
        names, logw = variable.names, 0.0
        if isinstance(law, FiniteLaw):
            from scipy.special import ndtr

            chances, log_mass = normalise(table_step(variable, law)[0])
            even = _evened(chances)
            cumulative, unit = np.cumsum(np.exp(even), -1), ndtr(scores) * (1 - _BELOW_ONE) + 1e-300
            shared = len(cumulative) == 1
            place = (
                np.searchsorted(cumulative[0], unit[:, 0])
                if shared
                else (cumulative < unit).sum(-1)
            )
            rows = np.arange(len(place))
            new = {k: v[rows % len(v), place] for k, v in zip(names, law.values, strict=True)}
            if law.chains:
                new[f"_draw{number}"], self.chains[f"_draw{number}"] = place, law.chains
            at = rows % len(even), place
            return log_mass + np.nan_to_num(chances[at] - even[at]), new
        if isinstance(law, Sampler):
            if variable.evidence:
                raise InputError(f"{variable.title} has no density here to condition on.")
            values = law.draw(np.random.default_rng([*self.task.seed, number, first]), len(scores))
            return logw, dict(zip(names, split(values, names, 1), strict=True))
        assert isinstance(law, Density)
        if (values := law.from_scores(scores)) is not None:
            return self.source.weigh(scores), dict(zip(names, split(values, names, 1), strict=True))
        if isinstance(law, Elliptical) and self.source.normal:
            return 0.0, dict(zip(names, split(_along_radii(law, scores), names, 1), strict=True))
        done: list[Array] = []
        for column in scores.T:
            x, extra = self.source.place(law.marginal(done), column[:, None])
            done.append(x[:, 0])
            logw = logw + np.ravel(extra)
        return logw, assembled(variable, law, done)

    def _add_by_coordinate(self, number: int, variable: Variable, free: list[bool]) -> None:
        """For a variable with coordinates that are evidence or on cells."""
        keys: list[str] = []
        for j, is_sampled in enumerate(free):
            laws, shape = self._laws(number, variable)
            if is_sampled or (j and not all(isinstance(law, Independent) for law in laws.parts)):
                laws, shape = self._spread(laws, shape)
            count, steps = shape[0] * shape[1], []
            for where, law in laws.groups(count):
                assert isinstance(law, Density)
                earlier = (
                    [EMPTY] * len(keys)
                    if isinstance(law, Independent)
                    else [pick(x, where) for x in self._flat(keys, shape).values()]
                )
                marginal = law.marginal(earlier)
                if is_sampled and self.source is not None:
                    scores = self._scores(number, (shape[0], shape[1]))[where, j : j + 1]
                    steps.append((where, *self.source.place(marginal, scores)[::-1]))
                else:
                    steps.append((where, *fixed_step(self.task, variable, j, marginal)))
            logw = np.empty((count, steps[0][2].shape[1]))
            x = np.empty(logw.shape, steps[0][2].dtype) if is_sampled else steps[0][2][None]
            for where, own_logw, own_x in steps:
                logw[where] = own_logw
                if is_sampled:
                    x[where] = own_x
            if np.isnan(logw).any() and not self.task.lenient:
                raise self._invalid(variable, shape, int(np.isnan(logw).any(-1).argmax()))
            keys.append(f"_coordinate{j}")
            self._grow(
                logw.reshape(*shape, -1), {keys[-1]: x.reshape(*shape, 1) if is_sampled else x}
            )
        assert isinstance(law, Density)
        self.columns |= assembled(variable, law, np.broadcast_arrays(*map(self.columns.pop, keys)))


def _evened(logp: Array) -> Array:
    """The log-chances with which to draw a table's points, so that the rare ones are drawn too."""
    floor = np.log(_EVEN_SHARE / logp.shape[1])
    return normalise(np.where(logp > -np.inf, np.maximum(logp, floor), -np.inf))[0]


def _one_table(laws: Laws, count: int) -> FiniteLaw:
    groups = [(where, law) for where, law in laws.groups(count) if isinstance(law, FiniteLaw)]
    if len(groups) == 1:
        return groups[0][1]
    try:
        table = FiniteLaw.stack([law for _, law in groups], [len(where) for where, _ in groups])
    except ValueError:
        raise InputError("A variable must have the same shape in every scenario.") from None
    table = FiniteLaw(table.arrays, max((law.chains for _, law in groups), key=abs))
    return table.take(np.argsort(np.concatenate([where for where, _ in groups])))
