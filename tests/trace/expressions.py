"""Seeded random expressions in an action `a`, written as a user would write them."""

from functools import cached_property
from types import SimpleNamespace

import numpy as np
from scipy import special

from knightian.memo import Memo
from knightian.objective.reading import quadratic_on
from knightian.trace.canonical import canonical
from knightian.trace.convexity import Prover, pruned
from knightian.trace.derivatives import Tape
from knightian.trace.evaluation import Program
from knightian.trace.graph import Input, make, substituted
from knightian.trace.packing import packed
from knightian.trace.paths import trace
from knightian.trace.ranges import Domain, Range, Ranges
from knightian.trace.tangents import continued
from knightian.trace.terms import action_input
from knightian.trace.utility import Utility
from knightian.trace.walls import within_walls

SIZE, COUNT = 3, 6
MATRIX = np.array([[1.0, -0.5, 0], [0.5, 2, 1], [0, 0, -1]])
NUMBERS = ["0", "1", "2", "-1", "0.5", "-0.3", "3.0", "True"]
SCALARS = ["a[0]", "a[1]", "a[2]", "a[0]", "a[0]", "p", "s", "z", "k", "(a @ v)", "a.sum()"]
VECTORS = ["a", "a", "a", "v", "w", "a[::-1]", "a[[0, 0, 2]]", "(M @ a)", "M[k]"]
CURVES = [
    *(
        f"np.{f}(X)"
        for f in ["exp", "expm1", "tanh", "arctan", "arcsinh", "sinh", "cosh", "sin", "cos"]
    ),
    *(f"sp.{f}(X)" for f in ["expit", "log_expit", "ndtr", "log_ndtr", "erf", "gammaln", "entr"]),
    *(f"(1.0 * X) ** {p}" for p in [2, 2, 3, 4, -1, -2, -3, 0.5, 1.5, -0.5]),
    *["np.log(X)", "np.log(4 + X)", "np.log1p(X)", "np.sqrt(X)", "sp.logit(X / 4)"],
    *["sp.ndtri(X / 4)", "sp.huber(0.7, X)", "p ** X", "z ** X", "X ** p", "np.logaddexp(X, Y)"],
]
ARITHMETIC = [
    "X + Y",
    "X - Y",
    "X * Y",
    "-1 * X",
    "C * X",
    "X + C",
    "X / (C + X)",
    "X / p",
    "p * X",
]
KINKS = [
    *["np.abs(X)", "np.minimum(X, Y)", "np.maximum(X, Y)", "np.minimum(X, C)", "np.maximum(X, C)"],
    *["np.clip(X, C, p)", "np.where(X > Y, X, Y)", "np.where(X < C, X, C)", "(X > C) * (X - C)"],
    *["np.where(X >= 0, X, p * X)", "np.where(X > C, Y, X)", "np.sign(X) * np.abs(X) ** 1.5"],
    *["np.interp(X, [0, 1, 2], [0, 2, 3])", "np.where(s > 0, X, Y)", "np.hypot(X, Y)"],
    *["np.maximum(X, 0) - C * np.maximum(-1 * X, 0)", "np.where(X > C, X, -np.inf)"],
    "np.where(X > p, np.log(X), np.log(p) + C * (X - p) / p)",
    "np.minimum(X, p) ** 2 + C * (X - np.minimum(X, p))",
    "np.where(np.abs(X) < p, X**2 / 2, p * (np.abs(X) - p / 2))",
    "np.where(X > C, (X - C) ** 2, 0)",
    "np.sign(X) * Y",
    "np.where(X > 0, -((1.0 * X) ** -2), -np.inf)",
    "(X**-1.0 + p * Y**-0.5) ** -1",
    "X * np.log(X / p)",
]
REDUCTIONS = [
    *["V.sum()", "V.sum()", "V @ w", "V @ v", "V.max()", "V.min()", "V[1]", "V[k]", "V.mean()"],
    *["np.linalg.norm(V)", "V.var()", "sp.logsumexp(V)", "V @ M @ V", "np.outer(V, w).sum()"],
    *["sum(np.minimum(x, p) for x in V)", "np.cumsum(V)[1]", "(V[:, None] - a).max()", "V.prod()"],
]


def formula(rng, depth, vector=False):
    if depth == 0:
        return rng.choice(VECTORS if vector else SCALARS)
    own = formula(rng, depth - 1, vector)
    other = formula(rng, rng.integers(depth), vector and rng.random() < 0.5)
    if vector and rng.random() < 0.1:
        return f"np.array([{formula(rng, depth - 1)}, a[1], {rng.choice(NUMBERS)}])"
    kinds = [CURVES, ARITHMETIC, ARITHMETIC, KINKS, KINKS, *[REDUCTIONS] * (not vector)]
    text = rng.choice(kinds[rng.integers(len(kinds))])
    parts = {"X": own, "Y": other, "C": rng.choice([*NUMBERS, "p", "s", "z"])}
    parts |= {"V": formula(rng, depth - 1, True)} if "V" in text else {}
    return "(" + "".join(f"({parts[c]})" if c in parts else c for c in text) + ")"


class Case:
    """One expression, with its data, feasible actions and graphs."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.text = f"{rng.choice(['1.0', '-1.0'])} * {formula(rng, rng.integers(1, 4))}"
        names = {"np": np, "sp": special, "M": MATRIX}
        self.function = eval(f"lambda a, p, s, z, k, v, w: {self.text} + 0 * a[0]", names)
        self.data = {
            "p": rng.uniform(0.3, 2, COUNT),
            "s": rng.normal(size=COUNT),
            "z": rng.permutation([0.0, 0, 1, 1, 0.5, 2]),
            "k": rng.integers(0, SIZE, COUNT),
            "v": rng.normal(size=(COUNT, SIZE)),
            "w": rng.uniform(0.2, 1, (COUNT, SIZE)),
        }
        self.columns = {name: values[None] for name, values in self.data.items()}
        low = rng.choice([-2.0, 0, 0, 0.5], SIZE if rng.random() < 0.3 else 1) * np.ones(SIZE)
        high = low + rng.choice([1.0, 3.0])
        self.points = rng.uniform(low, high, (24, SIZE))
        budgets = ()
        if rng.random() < 0.3:
            self.points = low + rng.dirichlet(np.ones(SIZE), 24)
            budgets = ((np.ones(SIZE, bool), low.sum() + 1, low.sum() + 1),)
        if rng.random() < 0.15:
            low, high = np.full(SIZE, -np.inf), np.full(SIZE, np.inf)
        self.ranges = Ranges(Domain(low, high, budgets), self._data_range)
        example = {"a": self.points[:1]} | {k: x[:1] for k, x in self.data.items()}
        traced = trace(self.function, example, {})
        self.graph = substituted(traced, {make(Input("a", (SIZE,), "f")): make(action_input(SIZE))})

    def _data_range(self, node):
        (values,) = Program([node])(self.columns, 2)
        return Range(1.0 * values.min((0, 1)), 1.0 * values.max((0, 1)))

    def plain(self, points):
        rows = [{name: x[i] for name, x in self.data.items()} for i in range(COUNT)]
        return np.array([[self.function(a, **row) for row in rows] for a in points])

    @cached_property
    def _canonical(self):
        return canonical(packed(self.graph), self.ranges)

    @cached_property
    def forms(self):
        """The canonical graph, then pruned, then with its curves continued."""
        first, rewriter = self._canonical
        fewer = rewriter.node(pruned(first, self.ranges))
        return list(dict.fromkeys([first, fewer, continued(fewer, rewriter)]))

    def tape(self, node, points, width=None):
        utility = Utility(node, SIZE)
        widths = None if width is None else dict.fromkeys(utility.kinks, np.array(width))
        return Tape(utility, points[:, None], utility.fixed(self.columns, 2), widths)

    def values(self, node, points, width=None):
        return np.broadcast_to(self.tape(node, points, width).u, (len(points), COUNT))

    def shape(self, node):
        block = SimpleNamespace(memo=Memo(), columns=self.columns, shape=(1, COUNT))
        ranges = within_walls(node, self._canonical[1])
        return Prover(ranges, lambda own: quadratic_on(block, Utility(own, SIZE)))(node)
