"""Labelled inputs go by their labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from pytest import approx
from scipy import stats

import knightian as kn

NAMES = ["tv", "radio", "search", "print"]
FORMS = [lambda s: s, dict, lambda s: xr.DataArray(s.rename_axis("k"))]


def entropic(values, weights, xi):
    return -xi * np.log(np.average(np.exp(-np.asarray(values) / xi), weights=weights))


@pytest.mark.parametrize("seed", range(12))
def test_shuffling_every_labelled_input_changes_nothing_or_is_refused(seed):
    rng = np.random.default_rng(seed)

    def shuffled(data, form=None):
        data = data.iloc[rng.permutation(len(data))]
        return (form or FORMS[rng.integers(3)])(data)

    low = pd.Series(rng.integers(0, 3, 4), NAMES)
    high, whole = low + rng.uniform(1, 4, 4), pd.Series(rng.random(4) < 0.5, NAMES)
    states = [f"s{i}" for i in range(6)]
    returns = pd.DataFrame(rng.uniform(0.5, 2, (6, 4)) * [1, -1, 1, 1], states, NAMES)
    weights = pd.Series(rng.uniform(1, 5, 6), states)
    rows = pd.DataFrame([[1, 0, 0, 0], [0, 0, 2, 0]], ["first", "second"], NAMES)
    caps = pd.Series([low["tv"] + 1, 2 * low["search"] + 2], rows.index)
    order = list(rng.permutation(NAMES))
    columns = order if seed % 3 else list(rng.permutation(NAMES))

    def build():
        constraint = shuffled(rows.T, pd.DataFrame).T, None, shuffled(caps)
        action = kn.Interval(shuffled(low), shuffled(high), shuffled(whole), order, constraint)
        return kn.Problem(
            prior={"r": kn.Finite(shuffled(returns[columns], pd.DataFrame), shuffled(weights))},
            actions={"x": action},
            utility=lambda x, r: x @ r,
        )

    if columns != order:
        with pytest.raises(kn.InputError, match="Give 'x' the names") as refusal:
            build()
        assert str(list(map(str, columns))) in str(refusal.value)
        return
    # Each return has one sign in every state, so each amount goes to a bound under any doubt.
    best = (low + 1).where([True, False, True, True]).fillna(low)
    best["print"] = np.floor(high["print"]) if whole["print"] else high["print"]
    problem, doubt = build(), kn.KL(xi=3)
    solution = kn.solve(problem, doubt)
    assert solution.decide()["x"].to_dict() == approx(best.to_dict(), abs=1e-6)
    assert solution.value == approx(entropic(returns @ best, weights, 3), abs=1e-5)
    given = kn.evaluate(problem, {"x": shuffled(low)}, doubt)
    assert given.value == approx(entropic(returns @ low, weights, 3))
    state = kn.evaluate(problem.given(r=shuffled(returns.loc["s2"])), {"x": shuffled(best)})
    assert state.value == approx(returns.loc["s2"] @ best)


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_series_in_a_mapping_stay_rows_of_one_table(seed):
    rng = np.random.default_rng(seed)
    index = [pd.RangeIndex(30), pd.date_range("2024", periods=30, name="day")][seed % 2]
    frame = pd.DataFrame(rng.normal(size=(30, 5)), index, list("xyabw")).eval("w = w * w")
    x, y, v, w = (frame[k].iloc[rng.permutation(30)] for k in ("x", "y", ["a", "b"], "w"))
    values = frame.x * frame.y + frame.a - 2 * frame.b

    def utility(x, y, v, shift=0):
        return x * y + v[0] - 2 * v[1] + shift

    weighted = kn.Problem(prior=kn.Draws({"x": x, "y": y, "v": v}, w), utility=utility)
    assert kn.evaluate(weighted, {}, kn.KL(xi=2)).value == approx(entropic(values, frame.w, 2))
    among = kn.Problem(prior={"x": x, "shift": kn.Finite([0, 2]), "y": y, "v": v}, utility=utility)
    assert kn.evaluate(among).value == approx(values.mean() + 1)


def test_columns_without_an_index_line_up_by_position():
    columns = {"x": pd.Series([1.0, 2], [7, 3]), "y": np.array([10, 20]), "z": pl.Series([1, 0])}
    assert kn.evaluate(kn.Problem(prior=columns, utility=lambda x, y, z: x * y * z)).value == 5


def test_series_with_other_rows_are_refused():
    x = pd.Series([1.0, 2, 3])
    with pytest.raises(kn.InputError, match=r"'x' and 'y'.*only one of them has \[2, 0\].*Draws"):
        kn.Problem(prior={"x": x[:2], "y": x[1:]}, utility=lambda x, y: x * y)


@pytest.mark.parametrize(
    ("values", "weights"),
    [
        ([0, 10], {10: 1, 0: 9}),
        ([10, 0], pd.Series([0] * 9 + [10], name="sales").value_counts()),
        (pd.Series([10, 0]), {0: 9, 10: 1}),
        (pd.Series([10, 0], [1, 0]), pd.Series([9, 1])),
        (np.array([10, 0]), pd.Series([1, 9], [5, 2])),
        ([10, 0], pd.Series({"boom": 1, "slump": 9})),
    ],
)
def test_weights_go_by_the_index_then_by_the_values_then_by_position(values, weights):
    problem = kn.Problem(prior={"v": kn.Finite(values, weights)}, utility=lambda v: v)
    assert kn.evaluate(problem).value == approx(1)


def test_points_that_are_series_go_by_label():
    points = kn.Finite([pd.Series({"a": 1, "b": 5}), pd.Series({"b": 7, "a": 3})])
    assert kn.evaluate(kn.Problem(prior={"v": points}, utility=lambda v: v[0])).value == 2
    assert kn.evaluate(kn.Problem(prior={("b", "a"): points}, utility=lambda a: a)).value == 2


def best(action, gains):
    problem = kn.Problem(
        prior={"b": kn.Finite([0.9, 1.1])},
        actions={"x": action},
        utility=lambda x, b: b * x @ gains,
    )
    return kn.solve(problem).decide()["x"]


def test_labelled_bounds_name_an_action_that_has_no_names():
    found = best(kn.Interval({"a": 1, "b": 2}, pd.Series({"b": 5, "a": 3})), np.array([1, -1]))
    assert found.to_dict() == approx({"a": 3, "b": 2})
    found = best(kn.Simplex(2, {"a": 0.3, "b": 0.9}), np.array([2, 1]))
    assert found.to_dict() == approx({"a": 0.3, "b": 0.7})


def test_row_numbers_are_not_labels():
    caps = pd.Series([3.0, 5], [4, 2])
    assert best(kn.Interval(0, caps, names=["a", "b"]), np.ones(2)).to_dict() == approx(
        {"a": 3, "b": 5}
    )
    assert best(kn.Interval(0, caps, names=[2, 4]), np.ones(2)).to_dict() == approx({2: 5, 4: 3})
    assert best(kn.Interval((caps - 1)[::-1], caps), -np.ones(2)) == approx([4, 2])


@pytest.mark.parametrize("form", [dict, pl.DataFrame])
def test_a_constraint_in_one_row(form):
    action = kn.Simplex(["a", "b", "c"], constraints=(form({"c": 0, "b": 1, "a": 1}), None, 0.6))
    assert best(action, np.array([3, 2, 1])).tolist() == approx([0.6, 0, 0.4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kn.Interval(0, {"a": 1, "B": 2}, names=["a", "b"]), r"high lack \['b'\]"),
        (lambda: kn.Simplex(["a"], {"a": 1, "b": 2}), r"high also hold \['b'\]"),
        (lambda: kn.Interval({"a": 0}, {"b": 1}), r"lack \['a'\]"),
        (lambda: kn.Interval(0, pd.Series([1, 2], ["a", "a"])), "repeat"),
        (lambda: kn.Simplex(["a", "b"], 1, ({"a": 1}, 0, 1)), r"constraint lack \['b'\]"),
        (lambda: kn.Simplex(2, 1, ([1, np.nan], 0, 1)), "missing number"),
        (lambda: kn.Finite(["a", "b"], {"a": 1, "c": 1}), r"weights lack \['b'\]"),
        (lambda: kn.Finite(pd.Series({"a": 1}), pd.Series({"b": 1})), r"weights lack \['a'\]"),
        (lambda: kn.Finite([0, 1], pd.Series([3, 1], [1, 0])), "row numbers or the values"),
    ],
)
def test_labels_that_do_not_match(call, message):
    with pytest.raises(kn.InputError, match=message):
        call()


MEANS = pd.Series({"tv": 2.0, "radio": 1.0})
DRAWN = xr.Dataset({"m": (("draw", "k"), [MEANS, MEANS])}, {"k": MEANS.index.tolist()})


@pytest.mark.parametrize(
    "layers",
    [
        {"prior": {"r": stats.norm(MEANS, 1)}},
        {"prior": DRAWN.rename(m="r")},
        {"prior": DRAWN, "likelihood": {"r": lambda m: stats.norm(m, 1)}},
    ],
    ids=["a distribution", "xarray", "through a likelihood"],
)
def test_one_set_of_labels_in_two_orders_is_refused_until_the_remedy_is_taken(layers):
    def problem(names):
        return kn.Problem(**layers, actions={"w": kn.Simplex(names)}, utility=lambda w, r: w @ r)

    with pytest.raises(kn.InputError, match=r"Give 'w' the names \['tv', 'radio'\]"):
        problem(["radio", "tv"])
    solution = kn.solve(problem(["tv", "radio"]))
    assert (solution.decide()["w"]["tv"], solution.value) == approx((1, 2))


def test_two_variables_in_two_orders_may_not_meet():
    prior = {"p": kn.Finite(MEANS.to_frame().T), "q": kn.Finite(MEANS[::-1].to_frame().T)}
    assert kn.evaluate(kn.Problem(prior=prior, utility=lambda q: q[0])).value == 1
    with pytest.raises(kn.InputError, match="Select 'q' in the other's order"):
        kn.Problem(prior=prior, likelihood={"x": lambda p, q: p @ q}, utility=lambda x: x)
    with pytest.raises(kn.InputError, match="SciPy takes them by position"):
        kn.Problem(prior={"r": stats.norm(MEANS, MEANS[::-1])}, utility=lambda r: r[0])


def test_a_slip_does_not_split_a_signal_or_a_join():
    frame = pd.DataFrame({"g": ["Aa", "aa"], "x": [1.0, 3]})
    assert kn.evaluate(kn.Problem(prior=frame, utility=lambda g, x: x * (g == "aa"))).value == 1.5
    for arguments in (
        {"prior": frame, "observed": ["g"]},
        {"prior": frame[["g"]][1:], "likelihood": frame},
    ):
        with pytest.raises(kn.InputError, match="'Aa' and 'aa' look alike"):
            kn.Problem(**arguments, utility=lambda x: x)


def test_signals_and_parameters_go_by_label(tmp_path):
    corners = pd.DataFrame({"tv": [0, 0, 1, 1], "radio": [0, 1, 0, 1]})
    problem = kn.Problem(
        prior={"x": kn.Finite(corners), "k": kn.Finite([0, 4])},
        observed=["x", "k"],
        actions={"a": kn.Interval(0, 7, integer=True)},
        utility=lambda a, x, k: x[0] - (a - x[0] - 2 * x[1] - k) ** 2,
    )
    solution, seen = kn.solve(problem), pd.Series({"radio": 1, "tv": 0})
    solution.save(tmp_path / "s.json")
    for rule in (solution, kn.load(tmp_path / "s.json")):
        assert rule.decide(x=seen, k=0) == {"a": 2}
        found = rule.decide(x=corners[["radio", "tv"]], k=pd.Series([4, 0, 0, 0])[::-1])
        assert found["a"].tolist() == [4, 2, 1, 3]
    assert solution.risk(x=seen, k=0) == 0


def test_decisions_go_by_label_in_every_form():
    def problem(**actions):
        prior = {"z": kn.Finite([1.0, 3])}
        return kn.Problem(prior=prior, observed=["z"], actions=actions, utility=lambda a: np.sum(a))

    two = problem(a=kn.Interval(0, 9), b=kn.Interval(0, 9))
    assert kn.evaluate(two, pd.Series({"b": 1, "a": 2})).value == 2
    named = problem(a=kn.Interval(0, 9, names=["tv", "radio"]))
    with pytest.raises(kn.InputError, match=r"lack \['radio'\]"):
        kn.evaluate(named, lambda z: {"a": {"tv": z, "raido": z}})
    caps = pd.DataFrame([[1, 2], [3, 4]], ["n", "s"], ["u", "v"])
    solved = kn.solve(problem(a=kn.Interval(0, caps)))
    assert kn.evaluate(problem(a=kn.Interval(0, caps[::-1])), solved).value == approx(10)


def test_a_tilts_weights_go_by_label():
    tilt = kn.KL(xi=2).tilt(MEANS, pd.Series({"radio": 9, "tv": 1}))
    assert tilt.value == approx(entropic([2, 1], [1, 9], 2))


GAINS = pd.DataFrame({"tv": [3.0], "radio": [2.0], "web": [1.0]})
LIMITS = pd.DataFrame([[0, 1, 0], [0, 0, 1]], ["radio cap", "tv cap"], ["web", "radio", "tv"])


def best_mix(shares):
    problem = kn.Problem(
        prior={"gain": kn.Finite(GAINS)},
        actions={"mix": shares},
        utility=lambda mix, gain: mix @ gain,
    )
    return kn.solve(problem).value


def test_a_constraint_given_row_by_row_goes_by_label():
    rows = [LIMITS.iloc[0], LIMITS.iloc[1][::-1]]
    for given, high in (
        (rows, {"tv cap": 0.2, "radio cap": 0.3}),
        ([row.to_dict() for row in rows], [0.3, 0.2]),
    ):
        shares = kn.Simplex(list(GAINS), constraints=(given, None, high))
        assert best_mix(shares) == approx(0.2 * 3 + 0.3 * 2 + 0.5)


def test_an_action_with_no_labels_takes_those_of_its_constraints():
    with pytest.raises(kn.InputError, match="pair wrongly"):
        best_mix(kn.Simplex(3, constraints=(LIMITS, None, [0.3, 0.2])))
    both = [(LIMITS.iloc[0][list(GAINS)], None, 0.3), (LIMITS.iloc[1], None, 0.2)]
    assert best_mix(kn.Simplex(3, constraints=both)) == approx(1.7)


def test_caps_in_one_column_or_one_row_of_a_frame_are_a_vector():
    caps = pd.DataFrame({"cap": {"web": 1, "tv": 0.2, "radio": 0.3}})
    for high in (caps, caps.T):
        assert best_mix(kn.Simplex(list(GAINS), high)) == approx(1.7)


def test_letter_case_does_not_hide_two_orders():
    with pytest.raises(kn.InputError, match="pair wrongly"):
        best_mix(kn.Simplex(["Web", "Radio", "TV"]))
    assert best_mix(kn.Simplex(["TV", "Radio", "Web"])) == approx(3)


def test_weights_that_fit_both_the_row_numbers_and_the_values_are_refused():
    counts = pd.Series([2, 1, 0, 0, 0])
    shares = counts.value_counts(normalize=True)
    for weights in (shares, shares.to_dict()):
        with pytest.raises(kn.InputError, match="row numbers or the values"):
            kn.Finite(counts.drop_duplicates(), weights)
    listed = kn.Finite(counts.drop_duplicates().to_list(), shares.to_dict())
    assert kn.evaluate(kn.Problem(prior={"k": listed}, utility=lambda k: k)).value == approx(0.6)
