"""`save` and `load`. The files in data/saved must open in every release: never write them again."""

import datetime as dt
import enum
import json
import os
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.optimize import LinearConstraint

import knightian as kn
from knightian.storage import worst_cases

SAVED = Path(__file__).parents[1] / "data" / "saved" / "v1"
GRID = np.linspace(-1, 1, 9)


def line(params, z):
    return params[0] + params[1] * z


def constant():
    problem = kn.Problem(
        prior={"r": kn.Finite([0.2, -0.1])},
        actions={"a": kn.Interval(0, 1)},
        utility=lambda a, r: a * r,
    )
    return kn.solve(problem, kn.KL(xi=0.1))


def table():
    problem = kn.Problem(
        prior={"m": kn.Finite(["a", "b"], [0.8, 0.2])},
        likelihood={"z": lambda m: kn.Finite(["a", "b"], [3, 1] if m == "a" else [1, 3])},
        observed=["z"],
        actions={"guess": kn.Choice(["a", "b"])},
        utility=lambda guess, m: 1.0 * (guess == m),
    )
    return kn.solve(problem, kn.KL(xi=1))


def curve():
    problem = kn.Problem(
        prior={"m": kn.Finite([-1.0, 1.0])},
        likelihood={"z": lambda m: stats.norm(m)},
        observed=["z"],
        actions={"a": kn.Interval(-2, 2)},
        utility=lambda a, m: -((a - m) ** 2),
    )
    return kn.solve(problem, kn.KL(xi=1))


def fitted(rule):
    """The best action is 1 + 2z, less the same amount at every z: ½ under this doubt."""
    problem = kn.Problem(
        prior={"z": kn.Finite(GRID)},
        likelihood={"w": kn.Finite([-1.0, 1.0])},
        observed=["z"],
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, z, w: -((a - 1 - 2 * z) ** 2) + (a - 2 * z + 10) * w,
        rule=rule,
    )
    return kn.solve(problem, None, kn.TotalVariation(radius=0.5))


Z = np.array([-0.9, 0.1, 0.6])
# How to make each, what it is shown, and its decision and value in closed form.
CASES = {
    "constant": (constant, {}, 0.2310490602, 0.0056633012),
    "table": (table, {"z": ["b", "a"]}, ["b", "a"], 0.75),
    "curve": (curve, {"z": Z}, np.tanh(Z), -0.449600),
    "linear": (lambda: fitted(kn.Linear()), {"z": Z}, 0.5 + 2 * Z, -10.75),
    "spline": (lambda: fitted(kn.Spline(4)), {"z": Z}, 0.5 + 2 * Z, -10.75),
    "function": (lambda: fitted(kn.Rule(line, [0, 0])), {"z": Z}, 0.5 + 2 * Z, -10.75),
}


def again(solution, tmp_path, **arguments):
    solution.save(tmp_path / "solution.json")
    return kn.load(tmp_path / "solution.json", **arguments)


def only(decision):
    (value,) = decision.values()
    return np.asarray(value).tolist()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_files_of_every_version_open_whole(case, version, saved_again, tmp_path):
    _, seen, decision, value = CASES[case]
    rule = line if case == "function" else None
    loaded = kn.load(SAVED.with_name(version) / f"{case}.json", rule)
    loaded = again(loaded, tmp_path, rule=rule) if saved_again else loaded
    assert only(loaded.decide(**seen)) == approx(np.asarray(decision).tolist(), abs=2e-3)
    assert loaded.value == approx(value, abs=1e-5)
    assert loaded.bayes.value >= loaded.value - 1e-5
    assert loaded.bayes.decide(**seen)
    assert loaded.worst_case.prior.weights.sum() == approx(1)
    assert len(loaded.worst_case.to_frame())
    assert "Decision" in str(loaded)


@pytest.mark.parametrize("case", CASES)
def test_round_trip(case, tmp_path):
    make, seen, *_ = CASES[case]
    solution, rule = make(), {"rule": line} if case == "function" else {}
    # The second time, a solution with no model is saved.
    loaded = again(again(solution, tmp_path, **rule), tmp_path, **rule)
    assert loaded.problem is None
    for ours, theirs in ((loaded, solution), (loaded.bayes, solution.bayes)):
        assert only(ours.decide(**seen)) == only(theirs.decide(**seen))
        for name in ("value", "error", "gap", "ambiguity", "misspecification", "cross_validated"):
            assert getattr(ours, name) == getattr(theirs, name)
        assert str(ours) == str(theirs)
        pd.testing.assert_frame_equal(ours.worst_case.to_frame(), theirs.worst_case.to_frame())
    np.testing.assert_equal(vars(loaded.worst_case.prior), vars(solution.worst_case.prior))
    valued = kn.evaluate(solution.problem, loaded, loaded.ambiguity, loaded.misspecification)
    assert valued.value == approx(CASES[case][3], abs=1e-5)
    assert only(again(valued, tmp_path, **rule).decide(**seen)) == only(loaded.decide(**seen))


def test_the_method_is_kept_or_said_to_be_unknown(tmp_path):
    assert "does not record" in kn.load(SAVED / "constant.json").method
    document = json.loads((SAVED.with_name("v2") / "constant.json").read_text())
    (path := tmp_path / "told.json").write_text(json.dumps(document | {"method": "By hand."}))
    assert again(kn.load(path), tmp_path).method == "By hand."


def test_a_column_that_no_file_can_hold_does_not_stop_a_save(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 3], "quarter": pd.period_range("2024Q1", periods=2, freq="Q")})
    loaded = again(kn.evaluate(kn.Problem(prior=frame, utility=lambda x: x)), tmp_path)
    assert loaded.worst_case.prior.points["quarter"].tolist() == ["2024Q1", "2024Q2"]


def test_what_needs_the_model_says_so():
    loaded = kn.load(SAVED / "constant.json")
    # At the optimum the worst case's mean return is 0.
    assert loaded.worst_case.mean("r") == approx(0, abs=1e-7)
    worst = loaded.worst_case
    for call in (lambda: loaded.risk(r=0.2), lambda: worst.likelihood(0), worst.weights):
        with pytest.raises(kn.InputError, match="needs the model"):
            call()
    with pytest.raises(kn.InputError, match="names are: r"):
        worst.mean("s")
    with pytest.raises(kn.InputError, match="never seen"):
        kn.load(SAVED / "table.json").decide(z="c")


def choosing(options, mixed=False):
    return kn.Problem(
        prior={"x": kn.Finite([1.0, 2.0])},
        actions={"a": kn.Choice(options, mixed)},
        utility=lambda a, x: x * (repr(a) == repr(options[-1])),
    )


OPTIONS = [
    *("1", "nan", "é\n🙂", 1, 1.0, 2**70, np.inf, True, None, b"\xff", (1, "a"), [1, (2,)]),
    *({"a": 1, 2: None}, frozenset([1]), Decimal("0.10"), Fraction(1, 3), np.array([1, 2])),
    *(dt.date(2024, 2, 29), dt.datetime(2024, 1, 1, 12), dt.timedelta(2), dt.time(9, 30)),
    *(pd.Timestamp("2024-01-01 10:00"), pd.Interval(0, 1), pd.Timedelta("1h 1ns")),
]


@pytest.mark.parametrize("option", OPTIONS, ids=ascii)
def test_options_keep_their_types(option, tmp_path):
    solution = kn.solve(choosing(["other", option]))
    assert repr(again(solution, tmp_path).decide()["a"]) == repr(option)


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "7"],
        [3, 8],
        [0.5, 1.5],
        [False, True],
        [dt.date(2024, 1, 1), dt.date(2024, 1, 2)],
        np.array(["2024-01-01", "2024-01-02"], "M8[s]"),
        pd.to_timedelta(["90min", "-3D"]),
        pd.to_timedelta([1, 2], "ns"),
        pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/Berlin"),
    ],
    ids=str,
)
def test_labels_keep_their_types(labels, tmp_path):
    problem = kn.Problem(
        prior={("z", "x"): kn.Finite(pd.DataFrame({"z": labels, "x": [1, 2]}))},
        observed=["z"],
        actions={"a": kn.Interval(0, 3, integer=True)},
        utility=lambda a, x: -((a - x) ** 2),
    )
    assert only(again(kn.solve(problem), tmp_path).decide(z=labels[::-1])) == [2, 1]


def test_vectors_constraints_and_lotteries(tmp_path):
    problem = kn.Problem(
        prior={"x": kn.Finite([1.0, 2.0])},
        actions={
            "shares": kn.Simplex(["a", 2], high=0.7),
            "box": kn.Interval(0, [np.inf, 1], constraints=LinearConstraint([[1, 1]], ub=3)),
        },
        utility=lambda shares, box, x: x * (shares[0] + box[0] + 2 * box[1]),
    )
    decision = again(kn.solve(problem), tmp_path).decide()
    assert decision["shares"].to_dict() == approx({"a": 0.7, 2: 0.3})
    assert decision["box"] == approx([2, 1])
    urn = kn.Problem.from_table(pd.DataFrame({"red": [1, 0], "black": [0, 1]}), mixed=True)
    loaded = again(kn.solve(urn, kn.KL(xi=1)), tmp_path)
    assert loaded.decide()["action"] == approx({"red": 0.5, "black": 0.5})


@pytest.mark.parametrize(
    "doubt",
    [
        *(kind(radius=0.1) for kind in (kn.ChiSquare, kn.Burg, kn.Hellinger, kn.TotalVariation)),
        *(kn.KL(xi=0), kn.KL(xi=np.inf), kn.CressieRead(3, xi=2), kn.CVaR(0.4)),
    ],
    ids=repr,
)
def test_doubts_in_strict_json(doubt, tmp_path):
    assert again(kn.solve(choosing(["a", "b"]), doubt), tmp_path).ambiguity == doubt
    json.loads((tmp_path / "solution.json").read_text(), parse_constant=pytest.fail)


def test_a_divergence_of_ones_own_loses_its_function(tmp_path):
    solution = kn.solve(choosing(["a", "b"]), kn.Divergence(lambda r: (r - 1) ** 2, xi=2))
    doubt = again(solution, tmp_path).ambiguity
    assert repr(doubt) == "Divergence(xi=2)"
    with pytest.raises(kn.InputError, match="give φ again"):
        doubt.tilt([0, 1])


def test_a_problem_with_no_bayes_optimum(tmp_path):
    problem = kn.Problem(
        prior={"r": kn.Finite([0.2, -0.1])},
        actions={"a": kn.Interval(0, np.inf)},
        utility=lambda a, r: a * r,
    )
    loaded = again(kn.solve(problem, kn.KL(xi=0.1)), tmp_path)
    assert loaded.decide()["a"] == approx(0.2310490602)
    with pytest.raises(kn.ConvergenceError):
        loaded.bayes  # noqa: B018


def test_a_large_worst_case_keeps_its_summaries_only(tmp_path, monkeypatch):
    monkeypatch.setattr(worst_cases, "MOST_NUMBERS", 1000)
    losses = pd.DataFrame({"A": np.linspace(0, 2, 5000)})
    loaded = again(kn.solve(kn.Problem.from_table(losses, minimize=True)), tmp_path)
    assert (tmp_path / "solution.json").stat().st_size < 10_000
    assert (loaded.value, loaded.worst_case.mean("A")) == approx((1, 1))
    with pytest.raises(kn.InputError, match="1,000 numbers"):
        loaded.worst_case.prior  # noqa: B018


@pytest.mark.parametrize(
    ("case", "rule", "message"),
    [
        ("function", None, "rule=function"),
        ("function", lambda params, z: params[0] - params[1] * z, "decides otherwise"),
        ("function", lambda params, y: y, "'y'"),
        ("linear", line, "needs no function"),
    ],
)
def test_the_function_must_be_the_one_that_was_saved(case, rule, message):
    with pytest.raises(kn.InputError, match=message):
        kn.load(SAVED / f"{case}.json", rule)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "solution.json").write_text("old")
    for option in (len, enum.IntEnum("Level", "LOW").LOW):
        with pytest.raises(kn.InputError, match="Cannot save"):
            kn.solve(choosing(["a", option])).save(path)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for target in (path, tmp_path, tmp_path / "missing" / "solution.json"):
        with pytest.raises(kn.InputError, match="Cannot write"):
            constant().save(target)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1]", "not a saved solution"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3.*upgrade"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "damaged"),
        (lambda text: text.replace('"kind":"table"', '"kind":"tree"'), "damaged: 'tree'"),
        (lambda text: text.replace('"shape":[2,1]', '"shape":[1,2]'), "damaged"),
        (lambda text: text.replace('"values":[0.0,1.0]', '"values":[0.0,7.0]'), "damaged"),
    ],
)
def test_damaged_and_newer_files(tmp_path, change, message):
    (path := tmp_path / "bad.json").write_text(change((SAVED / "table.json").read_text()))
    with pytest.raises(kn.InputError, match=message):
        kn.load(path)


def places(node):
    """Every key of every object in a document."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in list(keys):
        if isinstance(node, dict):
            yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("case", ["table", "spline"])
def test_a_wrong_type_anywhere_is_an_input_error_or_harmless(tmp_path, case):
    document, path = json.loads((SAVED / f"{case}.json").read_text()), tmp_path / "bad.json"
    document["bayes"] = None
    refused = 0
    for node, key in places(document):
        node[key], kept = [[]], node[key]
        path.write_text(json.dumps(document))
        node[key] = kept
        try:
            loaded = kn.load(path)
        except kn.InputError:
            refused += 1
        else:
            assert only(loaded.decide(**CASES[case][1])) == approx(CASES[case][2], abs=2e-3)
    assert refused > 50
