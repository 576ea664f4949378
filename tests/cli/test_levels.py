"""`--on1`, `--keep1` and their kin."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn
from knightian.cli import main

FARM = """\
import knightian as kn
rows = [(2, 1), (2, 2), (2, 3), (4, 1), (4, 2), (4, 3)]
problem = kn.Problem(
    likelihood={("price", "crop"): kn.Finite(rows, [0.05, 0.15, 0.3, 0.2, 0.2, 0.1])},
    actions={"a": kn.Interval(0, 10)},
    utility=lambda a, price, crop: a * (price * crop - 2) - a**2 / 2,
)
"""
SHOP = """\
import knightian as kn
problem = kn.Problem(
    prior={"demand": kn.Finite([0, 10, 20, 30, 40, 60], [0.05, 0.2, 0.3, 0.25, 0.15, 0.05])},
    actions={"q": kn.Interval(0, 60)},
    utility=lambda q, demand: 5 * min(q, demand) - 3 * q,
)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "farm.py").write_text(FARM)
    (tmp_path / "shop.py").write_text(SHOP)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("farm.py --xi2 5 --on2 price", 6.87501810),
        ("farm.py --xi2 5 --on2 price,crop", 4.27305828),
        ("farm.py --on2 price=trust --on2 crop=5", 4.43934406),
        ("farm.py --xi2 5 --on2 price --on2 crop=20", 6.00914154),
        ("shop.py --xi1 10 --keep1 demand", 8.91971311),
        ("shop.py --on1 demand=10 --keep1 demand", 8.91971311),
    ],
)
def test_levels_and_kept_means(line, value, capsys):
    assert main(["solve", *line.split(), "--json", "--save", "rule.json"]) == 0
    assert json.loads(capsys.readouterr().out)["value"] == approx(value, abs=1e-8)
    assert kn.load("rule.json").value == approx(value, abs=1e-8)
    assert main(["solve", *line.split(), "--report", "page.html"]) == 0
    assert "is doubt about" in capsys.readouterr().out


def test_a_parameter_of_a_sensitivity_analysis(capsys):
    rng = np.random.default_rng(0)
    drawn = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["drug cost", "efficacy"])
    drawn.to_csv("parameters.csv", index=False)
    pd.DataFrame({"old": 0, "new": 100 * drawn["drug cost"]}).to_csv("costs.csv", index=False)
    pd.DataFrame({"old": 0, "new": 1 + drawn.efficacy}).to_csv("effects.csv", index=False)
    line = "solve --costs costs.csv --effects effects.csv --parameters parameters.csv --wtp 200"
    assert main([*line.split(), "--on1", "drug cost=100", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert abs(found["value"] - 150) < found["error"] < 8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("farm.py --on2 price", "needs an amount of doubt"),
        ("farm.py --on2 price=much", "comes a penalty, or the word trust"),
        ("farm.py --on2 price=5 --xi2 3", "--xi2 would have no effect"),
        ("farm.py --on2 prize=5", "Did you mean 'price'"),
        ("farm.py --on1 price=5", "in the likelihood"),
        ("farm.py --on2 price=5 --keep2 crop", "which no --on2 doubts"),
        ("shop.py --keep1 demand", "--keep1 needs a doubt"),
        ("shop.py --phi1 tv --radius1 0.1 --keep1 demand", "needs a smooth divergence"),
    ],
)
def test_a_slip_is_named(line, message, capsys):
    assert main(["solve", *line.split()]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_column_that_is_no_action_can_be_doubted(capsys):
    table = pd.DataFrame({"price": [2, 2, 4, 4], "plant": [-1, 3, 1, 9], "rest": 1.5})
    table.to_csv("field.csv", index=False)
    line = "solve field.csv --exact --actions plant,rest --on1 price=1 --json"
    assert main(line.split()) == 0
    value = -np.log(np.exp([-1, -5]).mean())
    assert json.loads(capsys.readouterr().out)["value"] == approx(value)
