"""Cost, effect and parameter tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knightian.errors import InputError
from knightian.readers import psa_tables

DATA = Path(__file__).parents[2] / "examples" / "data"
COSTS = pd.DataFrame({"usual": [16000, 16000], "new": [21000, 21000]})
EFFECTS = pd.DataFrame({"new": [1.1, 1.5], "usual": [1, 1]})


def test_savi_net_benefits_and_evpi():
    psa = psa_tables(*(DATA / f"savi_{part}.csv" for part in ("cost", "effect", "params")))
    benefit = np.array([10_000 * psa.effects[name] - cost for name, cost in psa.costs.items()])
    assert list(psa.effects) == ["costs1", "costs2"]
    assert benefit.mean(axis=1) == pytest.approx([5054.9946, 5569.1928], abs=1e-4)
    assert benefit.max(axis=0).mean() - benefit.mean(axis=1).max() == pytest.approx(1064.39828)
    assert (len(psa.parameters), psa.parameters["theta1"][0]) == (19, 1000.618)
    assert "by position" in " ".join(psa.notes)


def test_three_strategies():
    psa = psa_tables(DATA / "savi3_cost.csv", DATA / "savi3_effect.csv")
    assert (psa.costs["costs3"][0], psa.effects["costs3"][0]) == (107.0349787292, 0.5900558231)


@pytest.mark.parametrize(
    ("costs", "effects"),
    [
        (COSTS, EFFECTS),
        (COSTS, EFFECTS.rename(columns=str.upper)),
        (COSTS, EFFECTS[::-1]),
        (COSTS.rename_axis("sim"), EFFECTS.rename_axis("ID")[::-1].reset_index()),
    ],
)
def test_strategies_match_by_name_and_rows_by_id(costs, effects):
    psa = psa_tables(costs, effects)
    assert [(k, v.tolist()) for k, v in psa.effects.items()] == [
        ("usual", [1, 1]),
        ("new", [1.1, 1.5]),
    ]


def test_a_real_id_outranks_row_names(tmp_path):
    (tmp_path / "c.csv").write_text(",id,A,B\n1,p,10,1\n2,q,20,1\n3,r,30,1\n")
    (tmp_path / "e.csv").write_text(";id;A;B\n1;r;0,3;0\n2;p;0,1;0\n3;q;0,2;0\n")
    parameters = pd.DataFrame({"id": ["q", "r", "p"], "x": [2, 3, 1]})
    psa = psa_tables(tmp_path / "c.csv", tmp_path / "e.csv", parameters)
    assert psa.effects["A"].tolist() == [0.1, 0.2, 0.3]
    assert psa.parameters["x"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("costs", "effects", "message"),
    [
        (COSTS, EFFECTS[:1], "2 rows in the costs but 1 in the effects"),
        (COSTS, EFFECTS.rename(columns={"new": "novel"}), "do not match"),
        (COSTS.add_prefix("cost_"), EFFECTS.add_prefix("qaly_"), "do not match"),
        (COSTS.rename_axis("id"), EFFECTS.assign(id=[0, 5]).set_index("id"), "'1' is not in"),
        (COSTS.rename_axis("id"), EFFECTS.assign(id=[0, 0]).set_index("id"), "repeated"),
    ],
)
def test_tables_that_do_not_line_up(costs, effects, message):
    with pytest.raises(InputError, match=message):
        psa_tables(costs, effects)
