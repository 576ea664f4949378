"""How far a value could fall if the worst point of all is worse than the one that was found.

Among sampled coordinates that point comes from a search. A floor under the utility, over the box
that holds the variables' supports, is proved from its graph. Where there is none, the search is
tested against others.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from knightian.backend import Array, arithmetic
from knightian.doubts import Nested
from knightian.engine.job import Job, Valued
from knightian.engine.steering import steered
from knightian.errors import KnightianError
from knightian.integration.points import IMPOSSIBLE
from knightian.integration.walk import Walk
from knightian.model.actions import Action, Interval, Simplex
from knightian.model.functions import Columns
from knightian.model.laws import Dirichlet, FiniteLaw, Independent
from knightian.model.problem import Problem
from knightian.model.space import Space
from knightian.model.unfolding import Replay
from knightian.model.variables import Variable
from knightian.results.method import MANY_VALLEYS
from knightian.rules.policies import Constant
from knightian.trace.arrays import Gather, Opaque, Pick, gather, join, reshaped
from knightian.trace.convexity import Prover, Quadratic
from knightian.trace.evaluation import Program
from knightian.trace.graph import Input, Node, constant, make, ordered, substituted
from knightian.trace.ranges import ANYTHING, Domain, Ranges
from knightian.trace.terms import ACTION, action_input

# Each θ needs a proof of its own, so only this many are given one.
_MOST_ROWS = 16
# Every corner of the box is tried in up to this many coordinates.
_MOST_CORNERED = 16
_REST = "_rest"
# Other searches vouch for the worst point to this share of the tolerance, and the integral has the
# rest.
_VOUCHED = 0.5
_UNPROVED = "The worst point of all was found by a search, and is not proved to be the worst. "
_BOUNDED = _UNPROVED + "The error counts the most that a worse one could take from the value."
_AGREED = _UNPROVED + "Searches from other starts found none that is worse."


def unproved(job: Job, valued: Valued, error: float) -> tuple[float, list[str]]:
    """What a worse point could add to the value's `error`, and what to say of that."""
    layers, allowed = zip(job.doubts, job.recipe.methods, strict=True), job.allowed(valued)
    if not any(own.operator().kernel.reaches_worst and how == "sample" for own, how in layers):
        return 0.0, []
    if (short := _shortfall(job, valued)) is not None:
        return short, [_BOUNDED] * (short > allowed + error)
    margin = _VOUCHED * allowed
    with arithmetic():
        believed = Walk.of(valued.plan.recipe).finds_lowest(margin)
    return (margin, [_AGREED]) if believed else (np.inf, [MANY_VALLEYS])


def _shortfall(job: Job, valued: Valued) -> float | None:
    """The most by which a worse point could lower the value, or `None` if nothing bounds that."""
    plan, policy, layers = valued.plan, valued.policy, job.problem.layers
    inner = int(bool(layers.likelihood))
    nested = any(isinstance(own, Nested) for own in job.doubts)
    if nested or not isinstance(policy, Constant) or policy.space.lottery.any():
        return None
    if inner and (job.recipe.methods[0] != "sum" or len(plan) > _MOST_ROWS):
        return None
    operator, risks = job.doubts[inner].operator(), []
    for columns, logp in _rows(valued, inner):
        wide = {name: values[None] for name, values in columns.items()}
        u = job.problem.payoff(policy.actions(wide, 2)[None], wide)[0, 0] + np.zeros(len(logp))
        space, least = policy.space, u[logp > -np.inf].min()
        acts = {k: a.column(policy.action[None, space.slices[k]]) for k, a in space.actions.items()}
        floor = _floor(job, columns | acts, inner, least - job.allowed(valued))
        if not floor > -np.inf:
            return None
        # The floor joins the points as one that only the adversary gives any weight.
        rows = operator.rows(np.r_[u, min(floor, least)], np.r_[logp, IMPOSSIBLE])
        risks.append(rows.value[0])
    low = job.doubts[0].operator().rows(np.array(risks), plan.prior.logp).value if inner else risks
    return max(valued.value - float(low[0]), 0.0)


def _rows(valued: Valued, inner: int) -> Iterator[tuple[Columns, Array]]:
    """The points of the last layer for each θ, with their log-weights."""
    plan = valued.plan
    if not inner:
        yield plan.prior.columns, plan.prior.logp
        return
    for block in map(plan.block, range(plan.count)):
        for row in range(block.shape[0]):
            logp = block.points.logp
            yield {k: a[row % len(a)] for k, a in block.columns.items()}, logp[row % len(logp)]


def _floor(job: Job, columns: Columns, layer: int, enough: float) -> float:
    """The highest floor that is proved, or the first that is `enough`."""
    if (graph := _graph(job, columns, layer)) is None:
        return -np.inf
    output, regions = graph
    if not regions:
        assert output.value is not None
        return float(output.value.item())
    space, best = Space(regions), -np.inf
    for bound in (_by_ranges, _by_corners, partial(_by_convexity, job)):
        if (best := np.fmax(best, bound(output, space))) >= enough:
            break
    return float(best)


def _graph(job: Job, columns: Columns, layer: int) -> tuple[Node, dict[str, Action]] | None:
    """The utility in terms of the layer's variables alone, and a region that holds each."""
    utility, variables = job.problem.payoff.utility, job.problem.layers.both[layer]
    owners = {name: variable for variable in variables for name in variable.names}
    given, output = next(utility.traces({k: columns[k][:1] for k in utility.names}, 1))
    if not isinstance(output, Node) or not owners.keys().isdisjoint(given):
        return None
    if any(isinstance(node.op, Opaque | Pick) for node in ordered([output])):
        return None
    inputs = Replay(output).inputs
    fixed = {node: constant(columns[k][0]) for k, node in inputs.items() if k not in owners}
    free = {k: node for k, node in inputs.items() if k in owners}
    if any(node.kind not in "if" or owners[k].simulated for k, node in free.items()):
        return None
    real = {node: make(Input(k, node.shape, "f")) for k, node in free.items()}
    regions = {k: _region(owners[k], k, columns, owners.keys() | set()) for k in free}
    return reshaped(substituted(output, fixed | real), ()), regions


def _region(variable: Variable, name: str, columns: Columns, varying: set[str]) -> Action:
    """A variable's support, or a box round it. Ends that follow other variables bound nothing."""
    shape = columns[name].shape[1:]
    ends: list[Array] = [np.full(shape, -np.inf), np.full(shape, np.inf)]
    law = variable.laws({k: columns[k][:1] for k in variable.parents}, 1).parts[0]
    alone = len(variable.names) == 1
    if isinstance(law, Dirichlet):
        return Simplex(shape[0]) if alone else Interval(0, 1)
    if varying.isdisjoint(variable.parents) and isinstance(law, FiniteLaw):
        values = law.values[variable.names.index(name)][0]
        ends = [values.min(0), values.max(0)]
    elif varying.isdisjoint(variable.parents) and isinstance(law, Independent) and alone:
        parts = [law.marginal([np.empty(0)] * j) for j in range(law.size)]
        ends = [
            np.reshape([m.loc + m.scale * m.support[i][0] for m in parts], shape) for i in (0, 1)
        ]
    return Interval(*ends)


def _in_vector(output: Node, space: Space, vector: Node) -> Node:
    """The graph with the variables' coordinates taken from one vector, each from as far back in it
    as it can be."""
    places, new = np.arange(space.size), dict[Node, Node]()
    for node in ordered([output]):
        args = [new[arg] for arg in node.args]
        if isinstance(node.op, Input):
            new[node] = gather(vector, places[space.slices[node.op.name]].reshape(node.shape))
        elif isinstance(node.op, Gather):
            new[node] = gather(args[0], node.op.positions)
        else:
            new[node] = make(node.op, *args) if args else node
    return new[output]


def _ranges(space: Space) -> Ranges:
    return Ranges(Domain(space.low, space.high), lambda _: ANYTHING)


def _by_ranges(output: Node, space: Space) -> float:
    """Interval arithmetic, which is exact if each coordinate appears once."""
    return float(_ranges(space)(_in_vector(output, space, make(action_input(space.size)))).low)


def _by_corners(output: Node, space: Space) -> float:
    """A function that is concave in each coordinate by itself is least at a corner."""
    size, ends = space.size, np.c_[space.low, space.high]
    if size > _MOST_CORNERED or not np.isfinite(ends).all():
        return -np.inf
    whole, rest, ranges = make(action_input(size)), make(Input(_REST, (size,), "f")), _ranges(space)
    for j in range(size):
        places = np.where(np.arange(size) == j, size, np.arange(size))
        own = _in_vector(output, space, gather(join([rest, make(action_input(1))]), places))
        domain = Domain(ends[j, :1], ends[j, 1:])
        along = Ranges(domain, lambda node: ranges(substituted(node, {rest: whole})))
        if not Prover(along, lambda _: Quadratic(False, False, False))(own).concave:
            return -np.inf
    corners = np.array(list(itertools.product(*ends)))
    return float(Program([_in_vector(output, space, whole)])({ACTION: corners}, 1)[0].min())


def _by_convexity(job: Job, output: Node, space: Space) -> float:
    """The adversary's choice is a decision like any other, whose `gap` a solver may prove."""
    problem = Problem(actions=space.actions, utility=_loss(Replay(output)))
    with suppress(KnightianError):
        answer = steered(Job(problem, None, None, None, None, job.seed, job.workers))
        if (gap := answer.gap()) is not None:
            return -answer.value - gap
    return -np.inf


def _loss(utility: Replay) -> Callable[..., Any]:
    return lambda **values: -utility(**values)
