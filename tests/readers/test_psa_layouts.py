"""A sensitivity analysis in each layout, and the table that is printed of it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn
from knightian.analysis.psa import strategies

RNG = np.random.default_rng(0)
NAMES = ["usual", "drug", "surgery"]
COSTS = pd.DataFrame(RNG.normal([1000, 5000, 9000], 900, (20, 3)), columns=NAMES)
EFFECTS = pd.DataFrame(RNG.normal([5, 5.5, 5.6], 0.3, (20, 3)), columns=NAMES)
BENEFITS = 20_000 * EFFECTS - COSTS
LONG = pd.DataFrame(
    {
        "sim": np.repeat(np.arange(1, 21), 3),
        "strategy": NAMES * 20,
        "cost": COSTS.to_numpy().ravel(),
        "qaly": EFFECTS.to_numpy().ravel(),
    }
)


def mixed(frame, seed=0):
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def points(problem):
    """The net benefits, with a row a draw."""
    found = kn.solve(problem).worst_case.prior.points
    return pd.DataFrame({name: found[name] for name in problem.actions["action"].options})


LAYOUTS = {
    "one long": [mixed(LONG)],
    "two long": [mixed(LONG.drop(columns="qaly")), mixed(LONG.drop(columns="cost"), 1)],
    "one long, given twice": [LONG, LONG.copy()],
    "long and wide": [mixed(LONG.drop(columns="qaly")), EFFECTS.assign(sim=range(1, 21))],
    "no id": [LONG.sort_values("strategy", kind="stable").drop(columns="sim")],
    "other names": [
        mixed(LONG).set_axis(["Durchgang", "Option A/B", "TotalCost", "QALYs"], axis=1)
    ],
    "values alone": [
        LONG[["sim", "strategy"]].assign(value=LONG[measure]) for measure in ("cost", "qaly")
    ],
    "more columns": [LONG.assign(grp_id=1, dr=0.03, life_years=9.0, inc_cost=1.0, note="ok")],
    "a ratio beside": [LONG.rename(columns={"qaly": "effect"}).assign(**{"cost per QALY": 1.0})],
    "one wide": [EFFECTS[NAMES[::-1]].add_prefix("QALY ").join(COSTS.add_suffix("_cost"))],
    "wide, with increments": [
        COSTS.eval("inc_cost = drug - usual").assign(note="ok"),
        EFFECTS.eval("inc_qaly = drug - usual"),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saved", [False, True])
def test_every_layout_keeps_each_draw_whole(layout, saved, tmp_path):
    tables = list(LAYOUTS[layout])
    for i, table in enumerate(tables if saved else []):
        tables[i] = tmp_path / f"{i}.csv"
        table.to_csv(tables[i])
    found = points(kn.Problem.from_psa(*[*tables, None][:2], 20_000))
    assert sorted(found) == sorted(NAMES)
    assert found[NAMES].sort_values("usual").to_numpy() == approx(
        BENEFITS.sort_values("usual").to_numpy()
    )


def test_numbered_strategies_and_parameters_by_id():
    table = LONG.assign(strategy=[1, 2, 3] * 20).rename(columns={"strategy": "strategy_id"})
    parameters = mixed(pd.DataFrame({"sim": range(1, 21), "check": BENEFITS["drug"]}))
    solution = kn.solve(kn.Problem.from_psa(mixed(table, 2), None, 20_000, parameters))
    assert solution.decide() == {"action": str(BENEFITS.mean().argmax() + 1)}
    found = solution.worst_case.prior.points
    assert found["2"] == approx(found["check"])


@pytest.mark.parametrize(
    "names",
    [
        ["control", "treatment", "comparator"],
        ["Beta", "Gamma", "Delta"],
        ["low cost", "treatment", "none"],
        ["low cost", "high effect", "none"],
    ],
)
def test_a_wide_tables_strategies_may_have_misleading_names(names):
    tables = (t.set_axis(names, axis=1) for t in (COSTS, EFFECTS))
    assert points(kn.Problem.from_psa(*tables, 20_000)).to_numpy() == approx(BENEFITS.to_numpy())


@pytest.mark.parametrize(
    "names",
    [
        ("inc_cost", "inc_qaly"),
        ("Incremental costs", "Incremental effects"),
        ("ΔCost", "ΔQALY"),
        ("dcost", "deffect"),
    ],
)
@pytest.mark.parametrize("together", [False, True])
def test_increments_are_over_a_comparator(names, together):
    table = pd.DataFrame([[500, 0.08], [500, 0]], columns=names)
    tables = (table, None) if together else (table[[names[0]]], table[[names[1]]])
    for wtp, choice, value in (10_000, "comparator", 0), (20_000, "intervention", 300):
        solution = kn.solve(kn.Problem.from_psa(*tables, wtp))
        assert (solution.decide()["action"], solution.value) == (choice, approx(value))


def test_several_increments_share_one_comparator():
    costs, effects = (
        t[NAMES[1:]].sub(t["usual"], axis=0).add_prefix("inc ") for t in (COSTS, EFFECTS)
    )
    found = points(kn.Problem.from_psa(costs, effects, 20_000))
    assert found.to_numpy() == approx(BENEFITS.sub(BENEFITS["usual"], axis=0).to_numpy())


@pytest.mark.parametrize(
    ("costs", "effects", "message"),
    [
        (COSTS[["drug"]], EFFECTS[["drug"]], "one strategy, 'drug'.*comparator"),
        (LONG[LONG.strategy == "drug"], None, "one strategy"),
        (COSTS[["drug"]].add_prefix("inc_"), EFFECTS[["drug"]], "only for one"),
        (COSTS.assign(inc_cost=1.0), EFFECTS, "not the difference"),
        (COSTS, COSTS, "no column of costs"),
        (LONG.drop(index=4), None, "row 3, column 'strategy': this draw has no row for 'drug'"),
        (pd.concat([LONG, LONG], ignore_index=True), None, "row 60.*already has a row"),
        (LONG.assign(drug_cost=1.0), None, "one column of costs, but has 'cost', 'drug_cost'"),
        (LONG.replace({"strategy": {"surgery": "Drug"}}), None, "'drug' and 'Drug'"),
        (LONG, LONG.assign(strategy=list("abc") * 20), "do not match"),
        (COSTS.assign(weight=1.0), EFFECTS.assign(weight=1.0), "'weight' weights the rows"),
    ],
)
def test_what_cannot_be_an_analysis(costs, effects, message):
    with pytest.raises(kn.InputError, match=message):
        kn.Problem.from_psa(costs, effects, 20_000)


def sure(**means):
    costs, effects = (pd.DataFrame({k: [v[i]] * 2 for k, v in means.items()}) for i in (0, 1))
    return kn.Problem.from_psa(costs, effects, 100)


def test_increments_dominance_and_twins():
    problem = sure(a=(0, 0), b=(40, 1), c=(60, 3), c2=(60, 3), d=(70, 2), d2=(70, 2), e=(160, 5))
    frame = strategies(problem.origin)
    assert frame["status"].tolist() == [
        "",
        "extendedly dominated",
        "",
        "same as c",
        "dominated",
        "dominated",
        "",
    ]
    expected = [
        [np.nan] * 3,
        [40, 1, np.nan],
        *[[60, 3, 20]] * 2,
        *[[10, -1, np.nan]] * 2,
        [100, 2, 50],
    ]
    np.testing.assert_allclose(frame[["incremental_cost", "incremental_effect", "icer"]], expected)


def test_the_same_draws_in_another_order_are_a_twin():
    costs, effects = (t[["drug"]].assign(copy=t["drug"].to_numpy()[::-1]) for t in (COSTS, EFFECTS))
    assert (
        "dominated"
        not in strategies(kn.Problem.from_psa(costs, effects, 1).origin)["status"].tolist()
    )


def test_close_strategies_are_printed_apart():
    text = " ".join(
        str(kn.solve(sure(old=(250_000.1, 14.20011), new=(250_000.4, 14.20035)))).split()
    )
    assert "inc. cost inc. effect ICER" in text
    assert "old 250,000.10 14.20011 – – –" in text
    assert "new 250,000.40 14.20035 0.3000 0.0002400 1,250" in text


def test_swapped_tables_are_refused():
    costs = pd.DataFrame({"cost_old": [900, 950], "cost_new": [1400, 1300]})
    effects = pd.DataFrame({"qaly_old": [5.0, 5.2], "qaly_new": [5.3, 5.5]})
    assert kn.solve(kn.Problem.from_psa(costs, effects, 10_000)).value == approx(54_000 - 1350)
    with pytest.raises(kn.InputError, match="Swap the two tables"):
        kn.Problem.from_psa(effects, costs, 10_000)


@pytest.mark.parametrize("name", ["DALYs", "qalys_lost"])
def test_health_lost_is_not_maximised(name):
    keys = pd.DataFrame({"sim": [1, 1, 2, 2], "arm": ["old", "new"] * 2})
    costs, lost = keys.assign(cost=[0, 10, 0, 30]), np.array([3.0, 1, 5, 2])
    wide = pd.DataFrame({f"{name}_old": [3, 5], f"{name}_new": [1, 2]})
    for tables in (
        (costs, keys.assign(**{name: lost})),
        (costs.assign(**{name: lost}), None),
        (pd.DataFrame({"old": [0, 0], "new": [10, 30]}), wide),
    ):
        with pytest.raises(kn.InputError, match=f"'{name}.*health lost.*sign"):
            kn.Problem.from_psa(*tables, 100)
    averted = kn.Problem.from_psa(costs.assign(dalys_averted=-lost), wtp=100)
    assert kn.solve(averted).value == approx(-150 - 20)


def test_a_strategy_with_the_letter_of_the_prefix_is_not_crossed():
    costs = COSTS.set_axis(["c_A", "c_B", "c_C"], axis=1)
    with pytest.raises(kn.InputError, match="would cross them"):
        kn.Problem.from_psa(costs, EFFECTS.set_axis(["e_C", "e_A", "e_B"], axis=1), 20_000)


@pytest.mark.parametrize(
    ("cost", "effect", "message"),
    [("cost_", "qaly_decrement_", "health lost"), ("cost_savings_", "qaly_", "money saved")],
)
def test_a_measure_that_is_named_with_the_other_sign_is_refused(cost, effect, message):
    with pytest.raises(kn.InputError, match=message):
        kn.Problem.from_psa(COSTS.add_prefix(cost).join(EFFECTS.add_prefix(effect)), wtp=20_000)


def test_two_rows_of_headings_name_the_strategies():
    problem = kn.Problem.from_psa(pd.concat({"cost": COSTS, "qaly": EFFECTS}, axis=1), wtp=20_000)
    assert kn.solve(problem).decide() == {"action": (20_000 * EFFECTS - COSTS).mean().idxmax()}
