"""Frontiers and tipping points, against closed forms and SciPy."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import knightian as kn

E1 = pd.DataFrame({"A": [0, 10], "B": [4, 4]})


def certainty(values, xi, weights=None):
    weights = np.full(len(values), 1 / len(values)) if weights is None else np.asarray(weights)
    return -xi * special.logsumexp(-np.asarray(values, float).T / xi, b=weights, axis=-1)


def rising(rows=2000, actions=8):
    spread = np.linspace(0.2, 2, actions)
    values = spread * (0.5 + np.random.default_rng(0).normal(size=(rows, actions)))
    return pd.DataFrame(values, columns=[f"plan {i}" for i in range(actions)])


def myopic():
    """B3 with μ = 1, τ = 1, σ = 2 and c = 1."""
    return kn.Problem(
        prior={"theta": stats.norm(1, 1)},
        likelihood={"w": lambda theta: stats.norm(theta, 2)},
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, w: a * w - a**2 / 2,
    )


def test_e1_tips_to_the_sure_thing():
    tip = kn.tipping_point(kn.Problem.from_table(E1, exact=True), "ambiguity")
    assert tip.xi == pytest.approx(12.1630347633, abs=1e-9)
    assert tip.decision == {"action": "B"}
    # A ball tips where A's worst mean is 4, with weights (0.6, 0.4).
    assert tip.radius == pytest.approx(stats.entropy([0.6, 0.4], [0.5, 0.5]), rel=1e-8)
    assert "from A to B" in str(tip)


def test_f1_tips_to_usual_care():
    costs = pd.DataFrame({"usual": [16000, 16000], "new": [21000, 21000]})
    effects = pd.DataFrame({"new": [1.1, 1.5], "usual": [1, 1]})
    tip = kn.tipping_point(kn.Problem.from_psa(costs, effects, 20000), "ambiguity")
    assert tip.xi == pytest.approx(7660.922, abs=1e-3)
    assert tip.decision == {"action": "usual"}


def test_other_divergences_and_losses_tip_where_they_should():
    # While every ratio is positive, chi-square charges variance/(2ξ): 5 − 12.5/ξ = 4.
    losses = kn.Problem.from_table(-E1, exact=True, minimize=True)
    assert kn.tipping_point(losses, "misspecification", kn.ChiSquare).xi == pytest.approx(12.5)
    assert kn.tipping_point(losses, "ambiguity", kn.CressieRead(2, xi=1)).xi == pytest.approx(12.5)
    # Total variation moves half the mass to 0 at a price of ξ/2.
    assert kn.tipping_point(losses, "ambiguity", kn.TotalVariation).xi == pytest.approx(8)


def test_a_dominant_option_never_tips_and_a_tie_tips_at_once():
    safe = kn.Problem.from_table(pd.DataFrame({"A": [5, 10], "B": [4, 4]}), exact=True)
    assert kn.tipping_point(safe, "ambiguity") is None
    tied = kn.Problem.from_table(pd.DataFrame({"A": [0, 8], "B": [4, 4]}), exact=True)
    tip = kn.tipping_point(tied, "ambiguity")
    assert (tip.xi, tip.radius, tip.decision) == (np.inf, 0, {"action": "B"})


def test_the_first_change_is_found_when_the_decision_changes_back():
    table = pd.DataFrame({"A": [0, 0, 10], "B": [-1, 4, 4], "p": [1e-4, 0.4999, 0.5]})
    problem = kn.Problem.from_table(table, weight="p", exact=True)
    assert kn.solve(problem, kn.KL(xi=0)).decide() == {"action": "A"}

    def lead(xi):
        return np.diff(certainty(table[["A", "B"]], xi, table["p"]))[0]

    assert kn.tipping_point(problem, "ambiguity").xi == pytest.approx(optimize.brentq(lead, 2, 99))


def in_ball(values, radius):
    """The worst mean within a KL radius, by the dual."""
    found = optimize.minimize_scalar(
        lambda t: np.exp(t) * radius - certainty(values, np.exp(t)),
        bounds=(-10, 20),
        options={"xatol": 1e-10},
    )
    return -found.fun


def test_savi3_tips_within_a_narrow_range_of_radii():
    paths = [Path(__file__).parents[2] / f"examples/data/savi3_{x}.csv" for x in ("cost", "effect")]
    cost, effect = (pd.read_csv(path).to_numpy() for path in paths)
    first, second, _ = (20_000 * effect - cost).T

    def lead(radius):
        return in_ball(first, radius) - in_ball(second, radius)

    assert lead(2.6) < 0 < lead(2.2)
    tip = kn.tipping_point(kn.Problem.from_psa(*paths, 20_000))
    assert tip.radius == pytest.approx(optimize.brentq(lead, 1, 2.2), rel=1e-6)


@pytest.mark.parametrize("form", ["rows", "models", "signal"])
@pytest.mark.parametrize("seed", range(5))
def test_a_rival_that_only_just_gets_ahead_is_found_as_by_a_fine_sweep(seed, form):
    rng, xis = np.random.default_rng(seed), np.geomspace(1e3, 1e-3, 4000)
    while True:
        u, p = rng.normal(size=(6, 2)), rng.dirichlet(np.ones(6))
        u -= p @ u
        lead = np.diff(-xis * special.logsumexp(-u[..., None] / xis, 0, p[:, None, None]), axis=0)[
            0
        ]
        if lead.max() > max(lead[0], lead[-1]) + 0.02:
            break
    handicap = lead.max() * (1 - 1e-4)
    ahead = np.flatnonzero(lead > handicap)
    assert xis[ahead[0]] / xis[ahead[-1]] < 1.2
    table = pd.DataFrame({"A": u[:, 0], "B": u[:, 1] - handicap, "twin": u[:, 0] - 1e-9, "p": p})
    options = {"rows": {}, "models": {"model": "z"}, "signal": {"signal": "z"}}[form]
    if options:  # Elsewhere the actions are level, or A is plainly the best.
        other = pd.DataFrame({"A": [1, 1], "B": int(form == "models"), "twin": 1 - 1e-9, "p": 1})
        table = pd.concat([table.assign(z="here"), other.assign(z="elsewhere")])
    problem = kn.Problem.from_table(table, weight="p", exact=True, **options)
    tip = kn.tipping_point(problem, "misspecification")
    assert xis[ahead[0]] <= tip.xi <= xis[ahead[0] - 1]


def test_the_nearest_of_many_rivals_takes_over():
    table = rising()
    best = table.mean().argmax()

    def lead(xi):
        values = certainty(table, xi)
        return np.delete(values, best).max() - values[best]

    xi = optimize.brentq(lead, 0.5, 1e4, xtol=1e-12)
    tip = kn.tipping_point(kn.Problem.from_table(table), "ambiguity")
    assert tip.xi == pytest.approx(xi, rel=1e-9)
    assert tip.decision["action"] == table.columns[certainty(table, xi * 0.9999).argmax()]


@pytest.mark.parametrize(("layer", "xi"), [("ambiguity", 1), ("misspecification", 4)])
def test_a_normal_bet_tips_in_each_layer_at_its_own_variance(layer, xi):
    problem = myopic().replace(
        actions={"a": kn.Choice([0, 1])}, utility=lambda a, w: a * w + (1 - a) / 2
    )
    tip = kn.tipping_point(problem, layer)
    assert tip.xi == pytest.approx(xi, rel=1e-5)
    assert tip.decision == {"a": 0}


def test_d3_tips_to_following_the_signal():
    problem = kn.Problem(
        prior={"theta": kn.Finite([0, 1], [0.8, 0.2])},
        likelihood={"z": lambda theta: kn.Finite([theta, 1 - theta], [0.75, 0.25])},
        observed=["z"],
        actions={"guess": kn.Choice([0, 1])},
        utility=lambda guess, theta: 1.0 * (guess == theta),
    )
    tip = kn.tipping_point(problem, "ambiguity")
    xi = optimize.brentq(lambda xi: certainty([1, 0], xi, [0.8, 0.2]) - 0.75, 0.1, 50)
    assert tip.xi == pytest.approx(xi, rel=1e-8)
    assert tip.decision == {0: {"guess": 0}, 1: {"guess": 1}}
    assert "1 of its 2 cases" in str(tip)


def test_a_lottery_starts_where_the_worst_case_makes_the_options_equal():
    tip = kn.tipping_point(kn.Problem.from_table(E1, exact=True, mixed=True), "ambiguity")
    assert tip.xi == pytest.approx(10 / np.log(1.5), rel=1e-3)


def test_tipping_refuses_what_has_no_answer():
    with pytest.raises(kn.InputError, match="discrete"):
        kn.tipping_point(myopic(), "ambiguity")
    table = kn.Problem.from_table(E1)
    with pytest.raises(kn.InputError, match="layer"):
        kn.tipping_point(table, "prior")
    with pytest.raises(kn.InputError, match="ξ to vary"):
        kn.tipping_point(table, "ambiguity", kn.CVaR)


def test_a_table_frontier_is_the_best_log_sum_exp_in_any_order():
    table, xis = rising(), np.random.default_rng(1).permutation(np.geomspace(100, 0.05, 60))
    frame = kn.frontier(kn.Problem.from_table(table), ambiguity=xis).tradeoff()
    values = np.array([certainty(table, xi) for xi in xis])
    means = table.mean().to_numpy()
    np.testing.assert_allclose(frame["value"], values.max(1), atol=1e-12)
    assert list(frame["action"]) == list(table.columns[values.argmax(1)])
    np.testing.assert_allclose(frame["premium"], means.max() - means[values.argmax(1)], atol=1e-12)
    np.testing.assert_allclose(
        frame["protection"], values.max(1) - values[:, means.argmax()], atol=1e-12
    )


def test_a_frontier_mixes_kinds_of_doubt_and_keeps_the_tables_sign():
    problem = kn.Problem.from_table(-E1, exact=True, minimize=True)
    radius = stats.entropy([0.55, 0.45], [0.5, 0.5])
    found = kn.frontier(problem, [None, kn.CVaR(0.5), kn.KL(radius=radius), 0])
    assert list(found.to_frame()["value"]) == pytest.approx([-5, -4, -4.5, -4])
    assert list(found.tradeoff()["protection"]) == pytest.approx([0, 4, 0, 4])
    assert [s.decide()["action"] for s in found] == ["A", "B", "A", "B"]
    assert found[-1].value == -4


def test_b3_over_both_doubts():
    first, second = [np.inf, 2, 0.5], [8, 4, 2]
    found = kn.frontier(myopic(), first, second)
    frame = found.tradeoff()
    k = np.array([1 + 1 / xi1 + 4 / xi2 for xi1, xi2 in itertools.product(first, second)])
    np.testing.assert_allclose(frame["a"], 1 / k, atol=1e-4)
    np.testing.assert_allclose(frame["value"], 1 / (2 * k), atol=1e-6)
    np.testing.assert_allclose(frame["premium"], (1 - 1 / k) ** 2 / 2, atol=1e-4)
    np.testing.assert_allclose(frame["protection"], 1 / (2 * k) - (1 - k / 2), atol=1e-4)
    assert found[1, 2].worst_case.mean("theta") == pytest.approx(1 - 0.5 / 3.5, abs=1e-4)


def test_a_warm_start_does_not_cling_to_a_peak_that_has_been_overtaken():
    def utility(a, theta):
        return theta * np.exp(-((a - 2) ** 2) * 4) + 4 * np.exp(-((a - 8.3) ** 2) * 4)

    problem = kn.Problem(
        prior={"theta": kn.Finite([0, 10])}, actions={"a": kn.Interval(0, 10)}, utility=utility
    )
    xis = np.geomspace(50, 2, 9)
    frame = kn.frontier(problem, xis).to_frame()
    np.testing.assert_allclose(frame["a"], np.where(xis > 12.163, 2, 8.3), atol=1e-3)


def test_the_default_grid_follows_the_scale_and_brackets_the_tipping_point():
    for scale in (1e-6, 1e6):
        frame = kn.frontier(kn.Problem.from_table(E1 * scale, exact=True)).to_frame()
        assert set(frame["action"]) == {"A", "B"}
        assert ((frame["action"] == "A") == (frame["xi1"] > 12.163 * scale)).all()


def test_c2_breaks_down_in_some_cells_only():
    problem = kn.Problem(prior={"x": stats.norm()}, utility=lambda x: -(x**2))
    found = kn.frontier(problem, [4, 1.9])
    assert list(found.to_frame()["value"]) == pytest.approx([2 * np.log(0.5), -np.inf], rel=1e-5)
    with pytest.raises(kn.BreakdownError):
        found[1]
    assert "no decision" in str(found)
    with pytest.raises(kn.InputError, match="list of doubts"):
        kn.frontier(problem, ["much"])
