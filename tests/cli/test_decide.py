"""`knightian decide`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn
from knightian.cli import main

SAVED = Path(__file__).parents[1] / "data" / "saved" / "v1"


@pytest.fixture
def decide(tmp_path, monkeypatch, capsys):
    """Runs the command on a file with this text. It gives the output, or the error's message."""
    monkeypatch.chdir(tmp_path)

    def run(solution, text, *options, status=0):
        Path("new.csv").write_text(text, encoding="utf-8")
        if isinstance(solution, kn.Solution):
            solution.save("rule.json")
        path = "rule.json" if isinstance(solution, kn.Solution) else SAVED / f"{solution}.json"
        assert main(["decide", str(path), "new.csv", *options]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def rule(labels, **options):
    """It picks A at the first label and B at the second."""
    table = pd.DataFrame({"z": labels, "A": [1, 0], "B": [0, 1]})
    return kn.solve(kn.Problem.from_table(table, signal="z", exact=True, **options))


def test_rows_and_columns_stay_as_they_were(decide):
    rows = [",code,Z,price,note", '1,007,b,-1.50,"x, y"', "2,1e3,a,,NA", "3,+44,b,2,Thé"]
    decided = zip(rows, ["guess", "b", "a", "b"], strict=True)
    assert decide("table", "\n".join(rows)) == "".join(f"{a},{b}\n" for a, b in decided)


def test_semicolons_and_decimal_commas_stay(decide):
    header, row = decide("linear", "day;z\nMon;-0,125\n").splitlines()
    assert (header, row[:11], row[12]) == ("day;z;a", "Mon;-0,125;", ",")
    assert float(row[11:].replace(",", ".")) == approx(0.25, abs=1e-3)


def test_formulas_stay_text_and_no_column_is_replaced(decide):
    assert decide("table", "z,guess\na,=1+1\n") == "z,guess,decided_guess\na,'=1+1,a\n"


@pytest.mark.parametrize(
    ("labels", "cells"),
    [
        (["7", "007"], ["7", "007"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["None", "NA"], ["None", "NA"]),
        ([1, 2], ["1.0", "2"]),
        ([True, False], ["TRUE", "false"]),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), ["2024-01-01", "2024-01-02"]),
        (pd.to_timedelta(["1D", "90min"]), ["1 days", "0 days 01:30:00"]),
        (
            pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/Berlin"),
            ["2024-01-01 00:00:00+01:00", "2024-06-30T22:00:00Z"],
        ),
    ],
)
def test_labels_are_read_as_the_rule_knows_them(decide, labels, cells):
    text = decide(rule(labels), f"z\n{cells[1]}\n{cells[0]}\n")
    assert text == f"z,action\n{cells[1]},B\n{cells[0]},A\n"


@pytest.mark.parametrize(
    ("solution", "text", "message"),
    [
        ("table", "id,z\n1,a\n2,c\n", "row 3, column 'z': the rule has never seen 'c'"),
        ("table", "id,z\n1,a\n\n2,\n", "row 4, column 'z': the value is missing"),
        ("table", "z\na\n\nb\n", "row 3, column 'z': the value is missing"),
        ("table", "id,y\n1,a\n", "no column 'z'"),
        ("linear", "id,z\n1,0.5\n2,warm\n3,1\n", "row 3, column 'z': 'warm' is not a number"),
        ("linear", "id,z\n1,0.5\n2,\n", "row 3, column 'z': the value is missing"),
        ([1, 2], "z\n1\n2\n1\n5\n6\n", "row 5: The rule has never seen z=5"),
        ("function", "z\n1\n", "--rule FILE.py"),
    ],
)
def test_bad_rows_are_named(decide, solution, text, message):
    assert message in decide(
        rule(solution) if isinstance(solution, list) else solution, text, status=2
    )


def test_a_rule_that_sees_nothing_gives_every_row_its_decision(decide):
    frame = pd.read_csv(io.StringIO(decide("constant", "id\n1\n2\n")))
    assert frame["a"].tolist() == approx([0.2310490602] * 2)


def test_lotteries_and_vectors_get_a_column_a_part(decide):
    frame = pd.read_csv(io.StringIO(decide(rule(["x", "y"], mixed=True), "z\ny\n")))
    assert frame[["action[A]", "action[B]"]].iloc[0].tolist() == approx([0, 1], abs=1e-9)
    problem = kn.Problem(
        prior={"x": kn.Finite([[0, 0], [0, 1], [1, 0], [1, 1]])},
        observed=["x"],
        actions={"a": kn.Interval([0, 0], 5, integer=True)},
        utility=lambda a, x: -np.sum((a - 2 * x) ** 2),
    )
    assert decide(kn.solve(problem), "x.2,x.1\n1,0\n") == "x.2,x.1,a[1],a[2]\n1,0,0,2\n"


@pytest.mark.parametrize("header", ["radio,tv", "x[radio],x[tv]"])
def test_a_labelled_signal_is_read_by_its_labels(decide, header):
    problem = kn.Problem(
        prior={"x": kn.Finite(pd.DataFrame({"tv": [0, 0, 1, 1], "radio": [0, 1, 0, 1]}))},
        observed=["x"],
        actions={"a": kn.Interval(0, 5, integer=True)},
        utility=lambda a, x: -((a - x[0] - 2 * x[1]) ** 2),
    )
    assert decide(kn.solve(problem), f"{header}\n1,0\n") == f"{header},a\n1,0,2\n"


def test_a_rule_of_ones_own(decide, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("model.py").write_text(
        "import knightian as kn\n"
        "problem = kn.Problem(prior={'z': kn.Finite([0, 1])}, observed=['z'], utility=lambda a: a,"
        "actions={'a': kn.Interval(-5, 5)},"
        "rule=kn.Rule(lambda params, z: params @ [1, z], [0, 0]))"
    )
    text = decide("function", "z\n0.25\n", "--rule", "model.py")
    assert float(text.split(",")[-1]) == approx(1, abs=1e-3)


def test_output_goes_to_a_file_but_never_over_an_input(decide):
    assert decide("table", "z\nb\n", "--output", "plan.csv") == ""
    assert Path("plan.csv").read_text() == "z,guess\nb,b\n"
    assert "overwrite" in decide("table", "z\nb\n", "--output", "new.csv", status=2)
    assert "overwrite" in decide(rule([1, 2]), "z\n1\n", "--output", "rule.json", status=2)
