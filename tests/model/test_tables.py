"""`Problem.from_table` and `Problem.from_psa`, against closed forms."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import knightian as kn
from knightian.model import functions

DATA = Path(__file__).parents[2] / "examples" / "data"
COSTS = pd.DataFrame({"usual": [16000, 16000], "new": [21000, 21000]})
EFFECTS = pd.DataFrame({"new": [1.1, 1.5], "usual": [1, 1]})
RISKY = pd.DataFrame({"A": [0, 10], "B": [4, 4]})
TWO_LAYERS = pd.DataFrame({"m": ["a", "a", "b", "b"], "A": [0, 4, 1, 2]})


def entropic(values, xi, weights=None):
    return -xi * np.log(np.average(np.exp(-np.asarray(values) / xi), weights=weights))


def outcome(problem, *doubts):
    solution = kn.solve(problem, *doubts)
    return solution.decide()["action"], approx(solution.value, abs=1e-9)


def as_source(frame, kind, path):
    if kind in ("pandas", "polars"):
        return frame if kind == "pandas" else pl.DataFrame(frame.to_dict("list"))
    path = path.with_suffix(f".{kind}")
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[kind](
        path, index=False
    )
    return path


@pytest.mark.parametrize("kind", ["pandas", "polars", "csv", "xlsx", "parquet"])
@pytest.mark.parametrize("with_ids", [False, True], ids=["F1", "F2"])
def test_strategies_match_by_name_and_rows_by_id(tmp_path, kind, with_ids):
    costs, effects = COSTS, EFFECTS
    if with_ids:
        costs, effects = (
            pd.concat([pd.DataFrame({"id": [1, 2]}), t], axis=1) for t in (costs, effects)
        )
        effects = effects[::-1]
    problem = kn.Problem.from_psa(
        as_source(costs, kind, tmp_path / "c"), as_source(effects, kind, tmp_path / "e"), 20_000
    )
    assert outcome(problem) == ("new", 5000)
    assert outcome(problem, kn.KL(xi=5000)) == ("usual", 4000)
    new = kn.evaluate(problem, {"action": "new"}, kn.KL(xi=5000))
    assert new.value == approx(3546.232, abs=5e-4)


def test_rows_join_by_id_where_their_order_matters():
    costs = pd.DataFrame({"id": [1, 2], "A": [0, 10], "B": 0})
    effects = pd.DataFrame({"id": [2, 1], "A": [11, 1], "B": 0})
    assert outcome(kn.Problem.from_psa(costs, effects, 1), kn.KL(xi=0)) == ("A", 1)


def test_f2_unequal_row_counts():
    with pytest.raises(kn.InputError, match=r"2 rows .* but 1"):
        kn.Problem.from_psa(COSTS, EFFECTS[:1], 20_000)


def test_strategies_match_by_position_when_no_name_is_shared():
    effects = pd.DataFrame({"q1": [1, 1], "q2": [1.1, 1.5]})
    assert outcome(kn.Problem.from_psa(COSTS, effects, 20_000)) == ("new", 5000)


def test_psa_parameters_and_baseline():
    parameters = pd.DataFrame({"efficacy": [0.0, 1.0]})
    problem = kn.Problem.from_psa(COSTS, EFFECTS, 20_000, parameters, relative_to="usual")
    solution = kn.solve(problem, kn.KL(xi=10_000))
    assert solution.value == approx(entropic([-3000, 5000], 10_000))
    assert solution.worst_case.mean("efficacy") == approx(1 / (1 + np.exp(0.8)))


@pytest.mark.parametrize("wtp", [-1, np.nan, np.inf, "much"])
def test_bad_willingness_to_pay(wtp):
    with pytest.raises(kn.InputError, match="willingness to pay"):
        kn.Problem.from_psa(COSTS, EFFECTS, wtp)


def test_e3_net_benefits_and_evpi():
    files = DATA / "savi_cost.csv", DATA / "savi_effect.csv"
    problem = kn.Problem.from_psa(*files, 10_000, DATA / "savi_params.csv")
    values = [kn.evaluate(problem, {"action": o}).value for o in problem.actions["action"].options]
    assert values == approx([5054.9946, 5569.1928], abs=5e-5)
    # The least expected regret is the value of perfect information.
    regret = kn.solve(kn.Problem.from_psa(*files, 10_000, relative_to="best"))
    assert regret.value == approx(-1064.39828, abs=5e-6)


@pytest.mark.parametrize("first", ["", "id", "Scenario", "sim_id"])
def test_f4_row_names_and_ids_are_not_actions(tmp_path, first):
    (path := tmp_path / "t.csv").write_text(f"{first},A,B\n101,0,4\n102,10,4\n")
    assert outcome(kn.Problem.from_table(path)) == ("A", 5)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("A,B,w\n1,2,1\n3,,1\n", "row 3, column 'B'"),
        ("A,B,w\n1,2,1\nlots,4,1\n", "row 3, column 'A'"),
        ("A,B,w\n1,NaN,1\n3,4,1\n", "row 2, column 'B'"),
        ("A,A,w\n1,2,1\n3,4,1\n", "row 1: .*'A' is repeated"),
        ("A,B,w\n1,2,1\n3,4,-1\n", "row 3, column 'w'.*negative"),
    ],
)
def test_f5_bad_cells_name_their_row_and_column(tmp_path, text, place):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(kn.InputError, match=place):
        kn.Problem.from_table(path, weight="w")


def test_f6_one_row_a_model_leaves_nothing_to_misspecify():
    problem = kn.Problem.from_table(RISKY.assign(m=["a", "b"]), model="m")
    with pytest.raises(kn.InputError, match=r"no effect.*pool"):
        kn.solve(problem, misspecification=kn.KL(xi=1))


def test_one_layer_takes_either_doubt_but_not_both():
    problem, doubt = kn.Problem.from_table(RISKY, actions=["a"]), kn.KL(xi=5)
    assert outcome(problem, doubt) == ("A", entropic([0, 10], 5))
    assert outcome(problem, None, doubt) == ("A", entropic([0, 10], 5))
    with pytest.raises(kn.InputError, match="not both"):
        kn.solve(problem, doubt, doubt)


def test_model_weight_and_prior():
    table = TWO_LAYERS.assign(w=[1, 3, 5, 5], p=[2, 2, 8, 8]).iloc[[2, 0, 3, 1]]
    problem = kn.Problem.from_table(table, model="m", weight="w", prior="p", exact=True)
    risks = [entropic([0, 4], 2, [1, 3]), entropic([1, 2], 2)]
    assert outcome(problem, kn.KL(xi=1), kn.KL(xi=2)) == ("A", entropic(risks, 1, [2, 8]))


def test_weight_without_a_model():
    problem = kn.Problem.from_table(RISKY.assign(w=[9, 1]), weight="w")
    assert outcome(problem) == ("B", 4)


@pytest.mark.parametrize(("mixed", "value"), [(False, 0.75), (True, 0.757382)])
def test_signal(mixed, value):
    table = pd.DataFrame(
        {"m": list("aabb"), "z": list("abab"), "w": [3, 1, 1, 3], "p": [0.8, 0.8, 0.2, 0.2]}
    ).assign(a=[1, 1, 0, 0], b=[0, 0, 1, 1])
    problem = kn.Problem.from_table(table, None, "m", "z", "w", "p", mixed=mixed, exact=True)
    solution = kn.solve(problem, kn.KL(xi=1))
    assert solution.value == approx(value, abs=5e-7)
    if not mixed:
        assert solution.decide(z=["a", "b"])["action"].tolist() == ["a", "b"]


def test_losses_keep_their_sign():
    problem = kn.Problem.from_table(-RISKY, minimize=True, exact=True)
    assert outcome(problem, kn.KL(xi=100)) == ("A", -entropic([0, 10], 100))
    assert outcome(problem, kn.KL(xi=0)) == ("B", -4)


@pytest.mark.parametrize("minimize", [False, True])
def test_the_baseline_changes_the_decision(minimize):
    sign = -1 if minimize else 1

    def worst(baseline):
        problem = kn.Problem.from_table(sign * RISKY, minimize=minimize, relative_to=baseline)
        return outcome(problem, kn.KL(xi=0))

    assert worst(None) == ("B", sign * 4)
    assert worst("best") == ("A", sign * -4)
    assert worst("a") == ("A", 0)
    with pytest.raises(kn.InputError, match="'best' or one of"):
        worst("C")


def test_rows_are_draws_unless_exact():
    table = pd.DataFrame({"A": np.random.default_rng(0).normal(size=4000)})
    assert kn.solve(kn.Problem.from_table(table, exact=True)).error == 0
    expected = 1.96 * table["A"].std() / np.sqrt(4000)
    assert kn.solve(kn.Problem.from_table(table)).error == approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "labels",
    [[True, False], pd.to_datetime(["2024-01-01", "2024-01-02"]), [date(2024, 1, 1), date.min]],
)
def test_a_frames_labels_keep_their_types(labels):
    solution = kn.solve(kn.Problem.from_table(RISKY.assign(z=labels), signal="z", exact=True))
    assert [solution.decide(z=label)["action"] for label in labels] == ["B", "A"]


@pytest.mark.parametrize("slip", ["NORD OST", "Nord Ost.", "Ｎｏｒｄ Ost", "Nord  Ost", "NordOst"])
@pytest.mark.parametrize("role", ["model", "signal"])
def test_labels_that_look_alike_are_refused_by_name(slip, role):
    with pytest.raises(kn.InputError, match=f"'Nord Ost' and '{slip}' look alike"):
        kn.Problem.from_table(RISKY.assign(m=["Nord Ost", slip]), **{role: "m"})


def test_decimal_commas_with_spaces_for_thousands(tmp_path):
    rows = ["A;B", *["1 144,9554456238;1 675,1875", "1 000,5;998,8125"] * 8]
    (path := tmp_path / "t.csv").write_text("\n".join(rows))
    assert outcome(kn.Problem.from_table(path)) == ("B", 1337)


def test_a_table_is_never_traced(monkeypatch):
    """A graph for each action would take every column as an input."""
    monkeypatch.setattr(functions, "trace", lambda *_: pytest.fail("The payoffs were traced."))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 40))).add_prefix("plan ")
    solution = kn.solve(kn.Problem.from_table(table), kn.KL(xi=2))
    assert solution.value == approx((-2 * np.log(np.exp(-table / 2).mean())).max())
