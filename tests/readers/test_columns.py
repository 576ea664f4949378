"""What in a table is a payoff, and what only looks like one."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn
from knightian.readers import payoff_table

PAYOFFS = pd.DataFrame({"build": np.tile([1.5, -0.25, 0.75], 4), "wait": 0.5})


@pytest.fixture
def read(tmp_path):
    def run(table, **options):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return payoff_table(tmp_path / "t.csv", **options)

    return run


OTHERS = {
    "words": {"Bemerkung": ["checked", None, "see Q3"] * 4},
    "codes": {"Fall": ["S1", "S2", "1st"] * 4},
    "blank": {"spare": np.nan},
    "truths": {"checked": [True, False] * 6},
    "dates": {"when": pd.date_range("2024-01-01", periods=12)},
    "German dates": {"Datum": [f"{day}.03.2024" for day in range(1, 13)]},
    "durations": {"lead": pd.to_timedelta(range(12), "D")},
    "years": {"Year": range(2013, 2025)},
    "years, latest first": {"Year": range(2024, 2012, -1)},
    "months": {"year": np.repeat([2023, 2024], 6), "month": [*range(7, 13), *range(1, 7)]},
    "dates in digits": {"date": range(20240131, 20241331, 100)},
    "replicates of two groups": {"rep": np.tile(range(1, 7), 2)},
    "saved thrice by pandas": {"Unnamed: 0.1": range(12), "Unnamed: 0": range(12)},
    "R": {".chain": 1, ".iteration": range(1, 13), ".draw": range(1, 13)},
    "Stan": {"lp__": np.linspace(5, 9, 12), "chain__": 1.0, "draw__": np.arange(12.0)},
    "ArviZ, thinned": {"chain": np.repeat([0, 1], 6), "draw": np.tile(range(0, 30, 5), 2)},
    "coda": {"Iteration": np.tile(range(501, 507), 2), "Chain": np.repeat([1, 2], 6)},
    "a lone draw": {"draw": range(12, 0, -1)},
    "a lone chain": {"chain": np.repeat([1, 2, 3], 4)},
}


@pytest.mark.parametrize("kind", OTHERS)
def test_only_payoffs_are_actions(read, kind):
    others = pd.DataFrame(OTHERS[kind], index=range(12))
    orders = [[others, PAYOFFS], [PAYOFFS, others]]
    for frame in (pd.concat(parts, axis=1) for parts in orders):
        for table in (payoff_table(frame), read(frame)):
            assert list(table.payoffs) == ["build", "wait"]
            assert repr(others.columns[0]) in table.notes[-1]


@pytest.mark.parametrize(
    "text",
    [
        "home,draw,away\n2,0,0\n0,3,0\n0,0,4\n2,0,0\n0,3,0\n",
        "rope,chain\n4,9\n7,3\n",
        "risky,safe\n2,0.5\n-1,0.5\n",
        "A,B\n0.2,0.5\n0.8,0.4\n",
        "prob_cure_old,prob_cure_new\n0.5,0.7\n0.6,0.2\n0.4,0.3\n",
        "weight loss,rest\n-2,0\n5,1\n",
        "Equal weight,momentum\n1.01,1.02\n0.98,0.97\n",
        "weight_loss_drug,prior_auth,high frequency,diet\n5,3,2,1\n6,2,4,0\n",
        "single,day,week,month,year\n3,8,25,12,700\n9,8,25,12,700\n",
        "now,next_year\n1800,2000\n2300,2000\n",
        "red,black\nTRUE,FALSE\nFALSE,TRUE\n",
    ],
)
def test_payoffs_with_a_misleading_look_stay_actions(read, text):
    assert list(read(text).payoffs) == text.split("\n")[0].split(",")


@pytest.mark.parametrize(
    "cells", [("12 USD", "7 USD"), ("1.5k", "2k"), ("CHF 4", "CHF 9"), ("#REF!",) * 2]
)
def test_amounts_that_cannot_be_read_are_not_passed_over(read, cells):
    with pytest.raises(kn.InputError, match=f"row 2, column 'B': '{cells[0]}' is not a number"):
        read(f"A,B\n1,{cells[0]}\n2,{cells[1]}\n")


def test_a_counter_under_an_unknown_name_is_refused(read):
    frame = pd.concat([pd.DataFrame({"Versuch": range(1, 13)}), PAYOFFS], axis=1)
    with pytest.raises(kn.InputError, match="'Versuch' counts the rows"):
        read(frame)
    assert list(read(frame, actions=["Versuch", "wait"]).payoffs) == ["Versuch", "wait"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Probability (%)", [10, 30, 60]),
        ("share", [10, 30, 60]),
        ("weight", [3, 1, 2]),
        ("p", [0.2, 0.2, 0.2]),
        ("Wkt", [0.1, 0.3, 0.6]),
        ("Anteil", ["10%", "30%", "60%"]),
        ("odds", [0.33, 0.33, 0.33]),
    ],
)
def test_probabilities_are_refused_until_they_have_a_role(read, name, cells):
    frame = pd.DataFrame({"build": [100, -10, 30], name: cells, "wait": 20})
    with pytest.raises(kn.InputError, match=r"probability.*weight") as refusal:
        read(frame)
    assert repr(name) in str(refusal.value)
    assert list(read(frame, weight=name).payoffs) == ["build", "wait"]
    assert list(read(frame, actions=[name]).payoffs) == [name]


@pytest.mark.parametrize("cells", [[0.3, 0.7, 0.5, 0.5], [0.2, 0.2, 0.8, 0.8]])
def test_probabilities_within_models_and_of_models(read, cells):
    with pytest.raises(kn.InputError, match="'q' looks like"):
        read(pd.DataFrame({"m": list("aabb"), "q": cells, "A": [3, 1, 4, 1]}), model="m")


def test_a_row_of_probabilities_is_no_scenario(read):
    with pytest.raises(kn.InputError, match=r"row 4.*'Probability' looks like a row.*Transpose"):
        read("plan,high,low\nbuild,100,-10\nwait,20,20\nProbability,0.1,0.9\n")


def test_log_weights_weight_the_rows():
    frame = pd.DataFrame({"A": [0, 10, 99], ".log_weight": [np.log(9) - 800, -800, -np.inf]})
    assert kn.solve(kn.Problem.from_table(frame, exact=True)).value == approx(1)


@pytest.mark.parametrize(
    "text",
    [
        "2025,2024\n10,40\n20,30\n",
        "Lage,2030,2040\nhoch,12,7\ntief,3,8\n",
        "2024,2025\n2000,1950\n1980,2050\n",
        "0.03,0.05\n0.52,0.45\n0.15,0.35\n",
        "2024\n0.5\n1.5\n",
        "1%,2.5%\n104,97\n88,95\n",
        "0.01,0.035\n104.125,97.375\n88.625,95.875\n",
        "0;0,05;0,1\n0,31;0,74;0,12\n0,57;0,21;0,93\n",
        "0,1,2\n5,9,4\n7,2,8\n",
        "0,1\n5,3\n2,6\n4,4\n",
        "Demand,10,20,30\nlow,50,20,-10\nhigh,50,100,150\n",
        "Demand,10,20,50\nlow,50,20,-70\nhigh,50,100,250\n",
        "10,20,30\n50,20,-10\n50,100,150\n",
        "10,20\n113,87\n95,142\n",
    ],
)
def test_a_first_row_that_may_be_a_header_is_refused_until_the_actions_are_listed(read, text):
    with pytest.raises(kn.InputError, match=r"row 1: .* could be names or data.*header"):
        read(text)
    first, *rows = text.splitlines()
    last = first.split(";" if ";" in first else ",")[-1]
    assert len(read(text, actions=[last]).payoffs[last]) == len(rows)


@pytest.mark.parametrize(
    "text", ["100,50,0\n40,50,60\n-20,50,90\n", "0,1\n1,0\n", "boom,4,10\nslump,4,0\n"]
)
def test_small_tables_with_no_header_are_data(read, text):
    last = [float(line.split(",")[-1]) for line in text.split()]
    assert list(read(text).payoffs.values())[-1].tolist() == last


def test_row_numbers_that_sampling_left_are_no_action():
    frame = PAYOFFS.set_axis([40, 7, 93, 12, 58, 3, 71, 26, 85, 19, 64, 30]).reset_index()
    with pytest.raises(kn.InputError, match="'index' counts the rows"):
        payoff_table(frame)


@pytest.mark.parametrize("zero", ["-", " $-   ", "- €"])
def test_an_accountants_zeros_are_not_passed_over(read, zero):
    with pytest.raises(kn.InputError, match=r"'nothing' holds only dashes.*write 0"):
        read(f"A,B,nothing\n1,-2,{zero}\n-2,1,{zero}\n")


def test_log_weights_under_another_name_are_no_action(read):
    with pytest.raises(kn.InputError, match=r"'log_weight' looks like log-weights.*'\.log_weight'"):
        read("A,B,log_weight\n-10,-20,-1\n-20,-10,-2\n")


def test_costs_and_effects_are_no_actions(read):
    with pytest.raises(kn.InputError, match=r"holds costs and effects.*--wtp"):
        read("sim,strategy,cost,qaly\n1,old,900,5.1\n1,new,1400,5.3\n")
    assert list(read("low cost,high effect\n1,2\n3,1\n").payoffs) == ["low cost", "high effect"]


def test_random_numbers_with_no_header_are_data(read):
    rng = np.random.default_rng(0)
    for _ in range(30):
        values = rng.normal(size=(rng.integers(3, 20), rng.integers(1, 5))).round(6)
        table = read(pd.DataFrame(values).to_csv(index=False, header=False))
        np.testing.assert_array_equal(np.transpose(list(table.payoffs.values())), values)


STATES = pd.DataFrame({"state": ["boom", "flat", "slump"], "grow": [16, 4, -4], "hold": [4, 3, 2]})


@pytest.mark.parametrize("label", ["Mean", "Average", "Expected value", "EMV"])
def test_a_few_states_may_not_end_in_their_mean(label):
    table = STATES.copy().astype({"grow": float})
    table.loc[3] = [label, 5.33, 3]
    with pytest.raises(kn.InputError, match="summary of the other rows"):
        payoff_table(table)
    table.loc[3] = [label, 7, 3]
    assert len(payoff_table(table).payoffs["grow"]) == 4


@pytest.mark.parametrize(("name", "statistic"), [("Total", "sum"), ("Max", "max"), ("avg", "mean")])
def test_a_column_that_sums_up_the_others_is_no_action(name, statistic):
    table = STATES.assign(**{name: STATES[["grow", "hold"]].agg(statistic, axis=1)})
    with pytest.raises(kn.InputError, match="summary of the other columns"):
        payoff_table(table)
    assert name in payoff_table(table, actions=["grow", name]).payoffs
    assert name in payoff_table(STATES.assign(**{name: [30, 0, -20]})).payoffs
