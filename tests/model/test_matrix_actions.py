"""Actions of any shape, with whole numbers by component, in everything that shows or keeps them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn
from knightian.cli import main
from knightian.cli.output import as_json

SAVED = Path(__file__).parents[1] / "data" / "saved" / "v2"
TARGET = pd.DataFrame(
    [[1.2, 2.25, 0.1], [3.7, 0.75, 3.2]], ["north", "south"], ["vans", "fuel", "crew"]
)
WHOLE = pd.Series({"crew": True, "fuel": False, "vans": True})
# Each entry is its own quadratic about the target times z, so the best is the nearest allowed.
BEST = {1: [[1, 2.25, 0], [4, 0.75, 3]], 2: [[2, 4.5, 0], [7, 1.5, 6]]}


def plan(labelled=True, observed=(), shape=(2, 3)):
    high, whole = 0 * TARGET + 9, WHOLE
    if not labelled:
        high, whole = np.full(shape, 9), WHOLE[TARGET.columns].to_numpy()
    target = TARGET.to_numpy().reshape(shape)
    return kn.Problem(
        prior={"z": kn.Finite([1, 2] if observed else [1]), "e": kn.Finite([-1.0, 1.0])},
        observed=observed,
        actions={"x": kn.Interval(0, high, integer=whole)},
        utility=lambda x, z, e: e - np.sum((x - z * target) ** 2),
    )


@pytest.fixture(scope="module")
def solution():
    return kn.solve(plan(), kn.KL(xi=2))


def test_a_labelled_matrix_is_decided_and_valued_by_label(solution):
    decision = solution.decide()["x"]
    assert decision.loc[TARGET.index, TARGET.columns].to_numpy() == approx(
        np.array(BEST[1]), abs=1e-5
    )
    for form in (decision.iloc[::-1, [1, 2, 0]], decision.T):
        assert kn.evaluate(plan(), {"x": form}).value == approx(-0.18, abs=1e-8)


def test_bounds_and_a_constraint_on_a_matrix_go_by_label():
    cost = pd.DataFrame(0.0, TARGET.index[::-1], TARGET.columns[::-1])
    cost.loc["north", "fuel"] = 2
    action = kn.Interval(0 * TARGET, {"south": 3, "north": 2}, constraints=(cost, None, 1))
    decision = kn.solve(plan().replace(actions={"x": action})).decide()["x"]
    assert decision.to_numpy() == approx(np.array([[1.2, 0.5, 0.1], [3, 0.75, 3]]), abs=1e-5)


def test_the_summary_plot_and_report_name_each_entry(solution, tmp_path):
    text = " ".join(str(solution).split())
    assert "x[north,fuel] 2.250 2.250 x[north,crew] 0 0 x[south,vans] 4 4" in text
    (axes,) = solution.plot("rule").axes
    widths = dict(
        zip((tick.get_text() for tick in axes.get_yticklabels()), axes.patches, strict=False)
    )
    assert widths["x[south,fuel]"].get_width() == approx(0.75, abs=1e-5)
    smooth = plan().replace(actions={"x": kn.Interval(0, 0 * TARGET + 9)})
    kn.solve(smooth, kn.KL(xi=2)).report(tmp_path / "r.html")
    assert "x[south,vans] = 3.700" in (tmp_path / "r.html").read_text(encoding="utf-8")
    frontier = kn.frontier(smooth, [kn.KL(xi=2), kn.KL(xi=1)])
    assert frontier.to_frame()["x[south,vans]"].to_numpy() == approx(3.7)
    assert frontier.plot().axes


def test_json_nests_the_rows(solution):
    assert json.loads(as_json(solution))["decision"]["x"]["south"] == approx(
        {"vans": 4, "fuel": 0.75, "crew": 3}, abs=1e-5
    )


def test_the_saved_matrix_opens():
    loaded = kn.load(SAVED / "matrix.json")
    assert loaded.decide(z=2)["x"].loc["south"].to_dict() == approx(
        {"vans": 7, "fuel": 1.5, "crew": 6}, abs=1e-5
    )
    assert kn.evaluate(plan(observed=["z"]), loaded).value == approx(-(0.18 + 0.52) / 2)


@pytest.mark.parametrize(
    ("options", "titles"),
    [
        ({}, ["x[north,vans]", "x[south,fuel]"]),
        ({"labelled": False}, ["x[1,1]", "x[2,2]"]),
        ({"labelled": False, "shape": (2, 1, 3)}, ["x[1,1,1]", "x[2,1,2]"]),
    ],
)
def test_a_rule_is_saved_shown_and_applied(options, titles, tmp_path):
    solution, paths = (
        kn.solve(plan(observed=["z"], **options)),
        [tmp_path / name for name in ("r.json", "in.csv", "out.csv")],
    )
    solution.save(paths[0])
    loaded = kn.load(paths[0])
    assert loaded.decide(z=[2, 1])["x"].reshape(2, 2, 3) == approx(
        np.array([BEST[2], BEST[1]]), abs=1e-5
    )
    assert loaded.policy.space.integer.tolist() == [True, False, True] * 2
    assert solution.plot("rule").axes[0].get_ylabel().startswith("x[")
    paths[1].write_text("z\n2\n1\n")
    assert main(["decide", str(paths[0]), str(paths[1]), "--output", str(paths[2])]) == 0
    written = pd.read_csv(paths[2])
    assert (written[titles[0]].dtype, written[titles[0]].tolist()) == (np.int64, [2, 1])
    assert written[titles[1]].tolist() == approx([1.5, 0.75], abs=1e-5)
