"""Rewrites a function so that its paths are joined after each statement, not at its end.

A loop with an `if` for each of n products has 2ⁿ paths, but each turn of it has two. The statement
itself is left as it is, and is only put in a loop that runs it once for each of its own paths.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

# The names under which the rewritten code finds `merging.statement` and `merging.Element`.
STATEMENT, ELEMENT = "_knightian_statement", "_knightian_element"
# What leaves a statement early, or has an effect that could not be undone for its next path.
_ESCAPES = ast.Return, ast.Raise, ast.Assert, ast.Yield, ast.YieldFrom, ast.Delete, ast.Break
_BRANCHING = ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.Call
_STATEMENTS = ast.If, ast.Match, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr


def nested(code: CodeType) -> Iterator[CodeType]:
    """Some code, and that of the functions which it defines."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested(inner)


def with_regions(code: CodeType) -> CodeType:
    """The rewritten code. If no source compiles to the very same code, it is left as it is."""
    source = "".join(linecache.getlines(code.co_filename))
    return _rewritten(code, source)


@lru_cache(256)
def _rewritten(code: CodeType, source: str) -> CodeType:
    try:
        body = ast.parse(source).body
    except SyntaxError:
        return code
    own = [s for s in body if code.co_firstlineno <= (s.end_lineno or 0)][:1]
    imports = [s for s in body if isinstance(s, ast.Import | ast.ImportFrom) and s not in own]
    # Imports change how calls are compiled, and a notebook compiles each statement without them.
    for statements in ([*imports, *own], own):
        module = ast.Module(statements, [])
        if code in (before := _compiled(module, code)):
            after = _compiled(ast.fix_missing_locations(_Regions().visit(module)), code)
            return after[before.index(code)] if len(after) == len(before) else code
    return code


def _compiled(module: ast.Module, like: CodeType) -> list[CodeType]:
    return list(nested(compile(module, like.co_filename, "exec", dont_inherit=True)))


def _is_region(statements: list[ast.stmt], may_continue: bool) -> bool:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    return any(isinstance(node, _BRANCHING) for node in nodes) and not any(
        isinstance(node, _ESCAPES)
        or (isinstance(node, ast.Continue) and not may_continue)
        or (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        for node in nodes
    )


def _assigned(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    # A comprehension's targets are its own.
    for child in [node.iter] if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node):
        yield from _assigned(child)


def _wrapped(statements: list[ast.stmt]) -> ast.stmt:
    whole = ast.Module(statements, [])
    names = sorted({name for name in _assigned(whole) if not name.startswith(STATEMENT)})
    used = sorted({node.id for node in ast.walk(whole) if isinstance(node, ast.Name)})
    targets = ", ".join([f"{STATEMENT}_done", *names])
    text = f"for {targets}, in {STATEMENT}({names}, {used}, globals()):\n"
    (loop,) = ast.parse(f"{text} if {STATEMENT}_done: break").body
    assert isinstance(loop, ast.For)
    loop.body += statements
    return loop


class _Regions(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        # A `continue` ends the turn, so the whole turn is the region.
        turn = isinstance(node, ast.For) and _is_region(node.body, True)
        blocks = () if isinstance(node, ast.Module | ast.ClassDef) else ("body", "orelse")
        regions = {
            statement
            for block in (getattr(node, name, None) for name in blocks)
            for statement in (block if isinstance(block, list) else ())
            if isinstance(statement, _STATEMENTS) and _is_region([statement], False)
        }
        super().generic_visit(node)
        for block in (getattr(node, name, None) for name in blocks):
            if isinstance(block, list):
                block[:] = [_wrapped([s]) if s in regions else s for s in block]
        if turn and isinstance(node, ast.For):
            node.body = [_wrapped(node.body)]
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            node.elt = _element(node, node.elt)
        elif isinstance(node, ast.DictComp):
            node.value = _element(node, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("sum"), [ast.ListComp() | ast.GeneratorExp() as terms]):
                # A term that is left out of a sum is 0, and so the terms are as many on each path.
                for test in reversed(terms.generators[-1].ifs):
                    terms.elt = ast.IfExp(test, terms.elt, ast.Constant(0))
                terms.generators[-1].ifs = []
        return self.generic_visit(node)


def _element(node: ast.ListComp | ast.GeneratorExp | ast.DictComp, value: ast.expr) -> ast.expr:
    text = f"[{ELEMENT}_.value for {ELEMENT}_ in {ELEMENT}() if {ELEMENT}_.is_last()]"
    match ast.parse(text, mode="eval").body:
        case ast.ListComp(joined, [ast.comprehension(ifs=[ast.Call() as test]) as clause]):
            test.args.append(value)
            node.generators.append(clause)
    return joined
