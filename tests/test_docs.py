"""The manual's code runs and gives what its comments say, and its links and signatures hold."""

import ast
import inspect
import operator
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import knightian as kn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKING = [*PAGES, *sorted((ROOT / "examples").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SETTINGS = "tolerance=None, max_draws=None, seed=0, client=None"


def name(page):
    return page.relative_to(ROOT).as_posix()


def read(page):
    return page.read_text(encoding="utf-8")


def statements(text):
    """The statements of every Python block, with the page's own line numbers."""
    for block in FENCE.finditer(text):
        if block[1] == "python":
            yield from ast.parse("\n" * text.count("\n", 0, block.start(2)) + block[2]).body


def check(value, line):
    """A comment that opens with a number gives a float to that many digits. One that is a
    dictionary gives the whole value."""
    comment = line.partition("  # ")[2].replace("−", "-")
    if isinstance(value, float) and (number := re.match(r"-?\d+(?:\.(\d+))?(?=$|[,:])", comment)):
        assert round(value, len(number[1] or "")) == float(number[0]), line
    elif isinstance(value, dict) and re.fullmatch(r"\{.*\}", comment):
        assert str(value) == comment, line


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    text, namespace = read(page), {"__name__": "__main__"}
    for statement in statements(text):
        if isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), page, "eval"), namespace)
            check(value, text.split("\n")[statement.end_lineno - 1])
        else:
            exec(compile(ast.Module([statement], []), page, "exec"), namespace)
    plt.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKING, ids=name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def entries():
    """The name and the arguments, if any, that open each row of the API's tables."""
    return re.findall(r"^\| `([\w.]+)(?:\((.*?)\))?` \|", read(ROOT / "docs/api.md"), re.MULTILINE)


def test_the_api_page_has_every_exported_name():
    assert set(kn.__all__) <= {entry for entry, _ in entries()}


def test_the_api_page_has_the_real_signatures():
    for entry, arguments in entries():
        if arguments:
            real = inspect.signature(operator.attrgetter(entry)(kn)).parameters.values()
            bare = [p.replace(annotation=p.empty) for p in real if p.name != "self"]
            shown = re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", str(inspect.Signature(bare)))
            shown = shown.replace("/, ", "").replace(f"*, {SETTINGS}", SETTINGS)
            assert shown.replace(SETTINGS, "...") == f"({arguments})"
