"""What the grammar's words mean, in NumPy for many decisions at once and in CVXPY for one.

In NumPy an array's components come first and its last two axes are the decision and the scenario,
so that a formula written for one scenario broadcasts as it stands.
"""

import ast
import functools

import cvxpy as cp
import numpy as np
from scipy import special


def _total(x):
    return x.sum(axis=tuple(range(x.ndim - 2)))


def _tiers(x, edge, first, second, clip):
    """The cost of x units, at one price up to the edge and at a dearer one beyond it."""
    return first * x + (second - first) * clip(x - edge)


def _pos(x):
    return np.maximum(x, 0)


# A word that has no meaning in CVXPY is not concave or convex by its rules.
MEANINGS = {
    "least": (np.minimum, cp.minimum),
    "most": (np.maximum, cp.maximum),
    "pos": (_pos, cp.pos),
    "size": (np.abs, cp.abs),
    "square": (np.square, cp.square),
    "sqrt": (np.sqrt, cp.sqrt),
    "log": (np.log, cp.log),
    "exp": (np.exp, cp.exp),
    "power": (np.power, cp.power),
    "saturate": (lambda x, k: x / (x + k), lambda x, k: 1 - cp.multiply(k, cp.inv_pos(x + k))),
    "huber": (lambda x, k: special.huber(k, x), lambda x, k: cp.huber(x, k) / 2),
    "pinball": (lambda x, t: _pos(x) - (1 - t) * x, lambda x, t: cp.pos(x) - (1 - t) * x),
    "averse": (lambda x, k: np.minimum(x, k * x), lambda x, k: cp.minimum(x, k * x)),
    "tiers": (functools.partial(_tiers, clip=_pos), functools.partial(_tiers, clip=cp.pos)),
    "log_sigmoid": (special.log_expit, lambda x: -cp.logistic(-x)),
    "entropy": (special.entr, cp.entr),
    "total": (_total, cp.sum),
    "dot": (lambda x, y: _total(x * y), lambda x, y: cp.sum(cp.multiply(x, y))),
    "lowest": (lambda x: x.min(axis=0), cp.min),
    "norm": (lambda x: np.sqrt(_total(x**2)), cp.norm),
    "columns": (lambda x: x.sum(axis=0), lambda x: cp.sum(x, axis=0)),
    "rows": (lambda x: x.sum(axis=1), lambda x: cp.sum(x, axis=1)),
    "quadratic": (lambda x, m: _total(x[:, None] * m * x), cp.quad_form),
    "pick": (lambda c, *x: np.choose(c.astype(int), x), lambda c, *x: x[c]),
    "product": (lambda x: x.prod(axis=0), None),
    "tanh": (np.tanh, None),
    "sigmoid": (special.expit, None),
    "normal_cdf": (special.ndtr, None),
    "bell": (lambda x: np.exp(-(x**2) / 2), None),
    "sin": (np.sin, None),
    "hill": (lambda x, k, n: x**n / (k**n + x**n), None),
    "prospect": (lambda x, n, k: np.abs(x) ** n * np.where(x < 0, -k, 1), None),
    "when": (lambda test, x: test * x, None),
}
NUMPY = {word: meaning for word, (meaning, _) in MEANINGS.items()}
CVXPY = {word: meaning for word, (_, meaning) in MEANINGS.items()} | {"cp": cp}


class _Elementwise(ast.NodeTransformer):
    """CVXPY reads `*` between arrays as a matrix product."""

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.Mult):
            return node
        return ast.Call(ast.parse("cp.multiply").body[0].value, [node.left, node.right], [])


@functools.cache
def _compiled(formula, for_cvxpy):
    if for_cvxpy:
        formula = ast.unparse(_Elementwise().visit(ast.parse(formula)))
    return compile(formula, "<formula>", "eval")


def in_numpy(formula, names):
    return eval(_compiled(formula, False), NUMPY | names)


def in_cvxpy(formula, names):
    return eval(_compiled(formula, True), CVXPY | names)
