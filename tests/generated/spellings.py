"""Turn a formula into Python source, with each word spelled in one of the ways that users do."""

import ast
import math
import textwrap

import numpy as np
from scipy import special, stats

from .formulas import in_numpy

LABELS = ["small", "medium", "large"]


def smaller(x, y):
    if x <= y:
        return x
    return y


def excess(x):
    return np.maximum(x, 0.0)


def logistic(x):
    return 1 / (1 + np.exp(-x))


MODULES = {"np": np, "math": math, "special": special, "stats": stats}
IMPORTS = MODULES | {function.__name__: function for function in (smaller, excess, logistic)}


def _branches(*parts):
    """`if`, `elif` and `else` from test, value, ..., and a last value."""
    pairs = zip(parts[:-1:2], parts[1::2], strict=True)
    tests = "el".join(f"if {test}:\n    {{out}} = {value}\n" for test, value in pairs)
    return f"{tests}else:\n    {{out}} = {parts[-1]}"


# Each word's spellings that take arrays, and then those that take only numbers.
ELEMENTWISE = {
    "least": (
        [
            "np.minimum({0}, {1})",
            "np.where({0} < {1}, {0}, {1})",
            "np.clip({0}, None, {1})",
            "np.select([{0} <= {1}, {0} > {1}], [{0}, {1}])",
            "({0} + {1} - abs({0} - {1})) / 2",
            "{0} * ({0} < {1}) + {1} * ({0} >= {1})",
            "{0} - excess({0} - {1})",
        ],
        [
            "min({0}, {1})",
            "{0} if {0} < {1} else {1}",
            "smaller({0}, {1})",
            "np.array([{0}, {1}]).min()",
            _branches("{0} > {1}", "{1}", "{0}"),
        ],
    ),
    "most": (
        ["np.maximum({0}, {1})", "np.where({0} >= {1}, {0}, {1})", "-np.minimum(-{0}, -{1})"],
        ["max({0}, {1})", "max([{0}, {1}])", _branches("{0} > {1}", "{0}", "{1}")],
    ),
    "pos": (
        [
            "np.maximum({0}, 0)",
            "np.clip({0}, 0, None)",
            "np.clip({0}, 0, np.inf)",
            "np.where({0} > 0, {0}, 0.0)",
            "{0} * ({0} > 0)",
            "({0} + np.abs({0})) / 2",
            "excess({0})",
        ],
        ["max({0}, 0)", "max(0.0, float({0}))", "{0} if {0} > 0 else 0"],
    ),
    "size": (
        [
            "np.abs({0})",
            "abs({0})",
            "np.maximum({0}, -{0})",
            "np.where({0} < 0, -{0}, {0})",
            "{0} * np.sign({0})",
        ],
        ["math.fabs({0})", "max({0}, -{0})", _branches("{0} >= 0", "{0}", "-{0}")],
    ),
    "square": (["{0} ** 2", "np.square({0})", "{0} * {0}", "np.power({0}, 2)"], ["pow({0}, 2)"]),
    "sqrt": (["np.sqrt({0})", "{0} ** 0.5"], ["math.sqrt({0})"]),
    "log": (
        ["np.log({0})", "np.log1p({0} - 1)", "np.log2({0}) * np.log(2)"],
        ["math.log({0})", "math.log(float({0}))"],
    ),
    "exp": (["np.exp({0})", "np.e ** {0}", "np.expm1({0}) + 1"], ["math.exp({0})"]),
    "power": (["{0} ** {1}", "np.power({0}, {1})"], ["math.pow({0}, {1})"]),
    "saturate": (["{0} / ({0} + {1})", "1 - {1} / ({1} + {0})", "{0} * ({0} + {1}) ** -1.0"], []),
    "huber": (
        [
            "special.huber({1}, {0})",
            "np.where(np.abs({0}) <= {1}, 0.5 * {0} ** 2, {1} * (np.abs({0}) - 0.5 * {1}))",
            "np.clip({0}, -{1}, {1}) * ({0} - np.clip({0}, -{1}, {1}) / 2)",
        ],
        [
            "{0} ** 2 / 2 if abs({0}) < {1} else {1} * abs({0}) - {1} ** 2 / 2",
            _branches(
                "{0} > {1}",
                "{1} * ({0} - {1} / 2)",
                "{0} < -{1}",
                "-{1} * ({0} + {1} / 2)",
                "{0} * {0} / 2",
            ),
        ],
    ),
    "pinball": (
        [
            "np.maximum({1} * {0}, ({1} - 1) * {0})",
            "{0} * ({1} - ({0} < 0))",
            "np.where({0} >= 0, {1}, {1} - 1) * {0}",
            "np.abs({0}) / 2 + ({1} - 0.5) * {0}",
        ],
        ["{1} * max({0}, 0) + (1 - {1}) * max(-{0}, 0)"],
    ),
    "averse": (
        [
            "np.minimum({0}, {1} * {0})",
            "np.where({0} > 0, {0}, {1} * {0})",
            "{0} * (1 + ({1} - 1) * ({0} < 0))",
            "np.maximum({0}, 0) + {1} * np.minimum({0}, 0)",
        ],
        ["{0} if {0} >= 0 else {1} * {0}", _branches("{0} < 0", "{1} * {0}", "{0}")],
    ),
    "tiers": (
        [
            "{2} * np.minimum({0}, {1}) + {3} * np.maximum({0} - {1}, 0)",
            "{2} * np.clip({0}, 0, {1}) + {3} * np.clip({0} - {1}, 0, None)",
            "np.select([{0} <= {1}], [{2} * {0}], {2} * {1} + {3} * ({0} - {1}))",
        ],
        [_branches("{0} <= 0", "0.0", "{0} <= {1}", "{2} * {0}", "{2} * {1} + {3} * ({0} - {1})")],
    ),
    "log_sigmoid": (
        [
            "special.log_expit({0})",
            "np.log(special.expit({0}))",
            "-np.logaddexp(0, -{0})",
            "-np.log1p(np.exp(-{0}))",
            "np.log(logistic({0}))",
            "stats.logistic.logcdf({0})",
        ],
        ["-math.log(1 + math.exp(-{0}))"],
    ),
    "entropy": (
        ["special.entr({0})", "-special.xlogy({0}, {0})", "-{0} * np.log({0} + 1e-300)"],
        ["-{0} * math.log({0}) if {0} > 0 else 0.0"],
    ),
    "tanh": (["np.tanh({0})", "2 * special.expit(2 * {0}) - 1"], ["math.tanh({0})"]),
    "sigmoid": (
        ["special.expit({0})", "logistic({0})", "(1 + np.tanh({0} / 2)) / 2"],
        ["0.5 + math.tanh({0} / 2) / 2"],
    ),
    "normal_cdf": (
        ["stats.norm.cdf({0})", "special.ndtr({0})", "stats.norm.sf(-{0})"],
        ["(1 + math.erf({0} / math.sqrt(2))) / 2"],
    ),
    "bell": (
        ["np.exp(-{0} ** 2 / 2)", "stats.norm.pdf({0}) * np.sqrt(2 * np.pi)"],
        ["math.exp(-0.5 * {0} * {0})"],
    ),
    "sin": (["np.sin({0})", "np.cos({0} - np.pi / 2)"], ["math.sin({0})"]),
    "hill": (
        ["{0} ** {2} / ({1} ** {2} + {0} ** {2})", "1 - 1 / (1 + ({0} / {1}) ** {2})"],
        ["1 / (1 + ({1} / {0}) ** {2}) if {0} > 1e-30 else 0.0"],
    ),
    "prospect": (
        [
            "np.where({0} >= 0, 1, -{2}) * np.abs({0}) ** {1}",
            "np.maximum({0}, 0) ** {1} - {2} * np.maximum(-{0}, 0) ** {1}",
        ],
        ["{0} ** {1} if {0} >= 0 else -{2} * (-{0}) ** {1}"],
    ),
    "when": (
        ["np.where({0}, {1}, 0.0)", "{1} * {0}", "np.select([{0}], [{1}], 0.0)"],
        ["{1} if {0} else 0", "{1} * float({0})", _branches("{0}", "{1}", "0.0")],
    ),
}
# The same for whole arrays: spellings for any shape, and then those for vectors alone.
WHOLE = {
    "total": (
        ["{0}.sum()", "np.sum({0})"],
        [
            "sum({0})",
            "sum(float(v) for v in {0})",
            "np.ones(len({0})) @ {0}",
            "{out} = 0\nfor v in {0}:\n    {out} += v",
        ],
    ),
    "dot": (
        ["({0} * {1}).sum()", "np.sum({0} * {1})"],
        [
            "{0} @ {1}",
            "np.dot({0}, {1})",
            "{0}.dot({1})",
            "np.einsum('i,i->', {0}, {1})",
            "sum(v * w for v, w in zip({0}, {1}))",
            "sum({0}[i] * {1}[i] for i in range(len({0})))",
        ],
    ),
    "lowest": (["{0}.min()", "np.min({0})"], ["min({0})", "min(*{0})", "np.sort({0})[0]"]),
    "norm": (
        ["np.linalg.norm({0})", "np.sqrt(np.sum({0} ** 2))"],
        ["math.sqrt({0} @ {0})", "math.hypot(*{0})"],
    ),
    "columns": (["{0}.sum(axis=0)", "np.einsum('ij->j', {0})", "sum({0})"], []),
    "rows": (["{0}.sum(1)", "np.sum({0}.T, axis=0)", "np.array([v.sum() for v in {0}])"], []),
    "quadratic": (
        ["{0} @ {1} @ {0}", "np.einsum('i,ij,j', {0}, {1}, {0})", "np.dot({0}, {1}.dot({0}))"],
        [],
    ),
    "product": (["np.prod({0})", "{0}.prod()"], ["math.prod({0})"]),
    "pick": (
        [
            "{{'small': {1}, 'medium': {2}, 'large': {3}}}[{0}]",
            _branches("{0} == 'small'", "{1}", "{0} == 'medium'", "{2}", "{3}"),
        ],
        [],
    ),
}


class Speller(ast.NodeTransformer):
    """Writes one function's body. `sample` holds each name's value, to tell arrays from numbers."""

    def __init__(self, rng, sample):
        self.rng, self.sample, self.lines, self.count = rng, sample, [], 0

    def spell(self, formula):
        """The source of an expression, whose statements are added to `lines`."""
        return ast.unparse(self.visit(ast.parse(formula, mode="eval")))

    def visit_Call(self, node):
        shapes = [np.shape(in_numpy(ast.unparse(x), self.sample))[:-2] for x in node.args]
        parts = [ast.unparse(self.visit(x)) for x in node.args]
        word, rank = node.func.id, max(map(len, shapes))
        general, special_case = (ELEMENTWISE | WHOLE)[word]
        if rank == (word in WHOLE):
            source = self._fill(self._any(general + special_case), parts)
        elif word in ELEMENTWISE and rank == 1 and self.rng.random() < 0.25:
            source = self._loop(self._any(general + special_case), parts, shapes)
        else:
            source = self._fill(self._any(general), parts)
        return ast.parse(source, mode="eval").body

    def _any(self, templates):
        # The first is the commonest spelling, so it gets more than an even share.
        return templates[0 if self.rng.random() < 0.2 else self.rng.integers(len(templates))]

    def _variable(self):
        self.count += 1
        return f"t{self.count}"

    def _named(self, source):
        if source.isidentifier() or source.replace(".", "").isdigit():
            return source
        name = self._variable()
        self.lines.append(f"{name} = {source}")
        return name

    def _fill(self, template, parts):
        # Some users name a repeated part, and some type it twice.
        parts = [
            self._named(part)
            if template.count(f"{{{i}}}") > 1 and (len(part) > 25 or self.rng.random() < 0.6)
            else f"({part})"
            for i, part in enumerate(parts)
        ]
        if "{out}" not in template:
            return template.format(*parts)
        out = self._variable()
        self.lines.append(template.format(*parts, out=out))
        return out

    def _loop(self, template, parts, shapes):
        parts = [self._named(x) + "[i]" * len(s) for x, s in zip(parts, shapes, strict=True)]
        (length,), out = max(shapes), self._variable()
        body = template.format(*parts, out=f"{out}[i]")
        if "{out}" not in template:
            if self.rng.random() < 0.5:
                return f"np.array([{body} for i in range({length})])"
            body = f"{out}[i] = {body}"
        self.lines.append(f"{out} = np.zeros({length})\nfor i in range({length}):")
        self.lines.append(textwrap.indent(body, "    "))
        return out


def definition(name, arguments, lines):
    """The source of a function that takes those of `arguments` that its lines use."""
    body = ast.parse("\n".join(lines))
    used = {node.id for node in ast.walk(body) if isinstance(node, ast.Name)}
    taken = ", ".join(argument for argument in arguments if argument in used)
    return f"def {name}({taken}):\n{textwrap.indent(ast.unparse(body), '    ')}\n"
