"""A real browser for the report's tests, and what a reader would see in it."""

import csv
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

# Text that is cut by a box or by the window's edge, figures that are split between lines, and
# texts or charts that lie on one another. A box that scrolls cuts nothing if it says so.
FAULTS = """() => {
  const faults = [], boxes = [], edge = document.documentElement.clientWidth;
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const parent = node.parentElement, text = node.data.trim();
    if (!text || !parent.checkVisibility({visibilityProperty: true}) || parent.closest("#spoken"))
      continue;
    const range = document.createRange();
    for (const found of node.data.matchAll(/(?<![\\w.])\\d[\\d,.]*\\d(?!\\w)/g)) {
      range.setStart(node, found.index);
      range.setEnd(node, found.index + found[0].length);
      if (range.getClientRects().length > 1) faults.push(`split: ${found[0]}`);
    }
    range.selectNodeContents(node);
    const scroller = parent.closest(".long");
    const folded = scroller?.nextElementSibling.checkVisibility();
    for (const box of range.getClientRects()) {
      if (box.left < -1 || box.right > edge + 1) faults.push(`off the page: ${text}`);
      for (let own = parent; own; own = own.parentElement) {
        if (getComputedStyle(own).overflowX === "visible") continue;
        const frame = own.getBoundingClientRect();
        if (box.right > frame.right + 1 || (!folded && box.bottom > frame.bottom + 1))
          faults.push(`cut: ${text}`);
      }
      if (!folded) boxes.push([box, text, node]);
    }
  }
  for (const chart of document.querySelectorAll(".chart svg"))
    if (chart.checkVisibility()) boxes.push([chart.getBoundingClientRect(), "a chart", chart]);
  boxes.forEach(([a, first, one], i) => {
    for (const [b, second, other] of boxes.slice(0, i)) {
      const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      if (one !== other && across > 1 && down > 4) faults.push(`overlap: ${first} | ${second}`);
    }
  });
  if (document.documentElement.scrollWidth > edge) faults.push("the page scrolls sideways");
  return faults;
}"""


def program(*names):
    """The path of the first of these. Without any the test is skipped, but never in CI."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    reason = f"{names[0]} is not on the PATH"
    if os.environ.get("CI_REQUIRES_BROWSER"):
        pytest.fail(f"{reason}, and CI_REQUIRES_BROWSER is set")
    pytest.skip(reason)


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def words(locator):
    return " ".join(locator.inner_text().split())


def rows(table):
    """Each row's title, with its cells."""
    found = table.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    return {title: cells for title, *cells in found}


def downloaded(page, text):
    """The rows of the file behind a link, with text as text and numbers as numbers."""
    with page.expect_download() as event:
        page.get_by_role("link", name=f"{text} (CSV)").click()
    with Path(event.value.path()).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream, quoting=csv.QUOTE_NONNUMERIC))
