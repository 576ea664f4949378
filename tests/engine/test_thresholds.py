"""Thresholds in a continuous signal, against closed forms and SciPy's roots and optimisers."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn

normal = stats.norm


def assert_steps(solution, cuts, actions, within, **others):
    """The rule takes these actions in turn, and changes within a distance of each cut."""
    cuts = np.asarray(cuts, float)
    for side, expected in ((-1, actions[:-1]), (1, actions[1:])):
        found = [solution.decide(z=z, **others)["a"] for z in cuts + side * within]
        assert found == list(expected)


def guessing(prior, action, utility, noise=1.0):
    return kn.Problem(
        prior={"t": prior},
        likelihood={"z": lambda t: normal(t, noise)},
        observed=["z"],
        actions={"a": action},
        utility=utility,
    )


@pytest.mark.parametrize("layer", ["prior", "likelihood"])
@pytest.mark.parametrize(
    "doubt",
    [
        None,
        kn.KL(xi=2),
        kn.KL(radius=0.1),
        kn.ChiSquare(xi=1),
        kn.Burg(radius=0.2),
        kn.CVaR(0.3),
        kn.CVaR(0.9),
        kn.TotalVariation(radius=0.1),
        kn.KL(xi=0),
    ],
    ids=repr,
)
def test_a_reservation_wage_under_any_doubt(layer, doubt):
    """T is monotone, so the better option is taken at each wage."""
    problem = kn.Problem(
        **{layer: {"z": stats.lognorm(0.5, scale=20)}},
        observed=["z"],
        actions={"a": kn.Choice([False, True])},
        utility=lambda a, z: z if a else 25.0,
    )
    solution = kn.solve(problem, **{"ambiguity" if layer == "prior" else "misspecification": doubt})
    assert_steps(solution, [25], [False, True], 1e-5)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e6, -1e12)])
def test_a_test_between_two_models_and_its_value(unit, offset):
    problem = guessing(
        kn.Finite([0, 1], [0.7, 0.3]), kn.Choice([0, 1]), lambda a, t: offset + unit * (a == t)
    )
    solution, cut = kn.solve(problem), 0.5 + np.log(7 / 3)
    assert_steps(solution, [cut], [0, 1], 1e-6)
    right = 0.7 * normal.cdf(cut) + 0.3 * normal.sf(cut - 1)
    assert (solution.value - offset) / unit == approx(right, abs=1e-7)


def kl(u, p, xi):
    return u.min(-1) if xi == 0 else -xi * special.logsumexp(-u / xi, b=p, axis=-1)


@pytest.mark.parametrize(
    ("outer", "inner"), [(0, np.inf), (1e-3, np.inf), (0.1, 0.5), (0.3, 0.3), (1, 0.7), (0, 0.5)]
)
def test_two_thresholds_against_a_direct_search(outer, inner):
    means, prior, losses = np.array([-1.5, 0, 2]), np.array([0.2, 0.5, 0.3]), np.array([1, 0.8, 2])

    def value(cuts):
        right = np.diag(np.diff(normal.cdf(np.r_[-np.inf, cuts, np.inf] - means[:, None])))
        if inner == np.inf:
            return kl(-(1 - right) * losses, prior, outer)
        return kl(-inner * np.log(right + (1 - right) * np.exp(losses / inner)), prior, outer)

    best = optimize.minimize(
        lambda cuts: -value(cuts), [-1, 1], method="Nelder-Mead", options={"xatol": 1e-9}, tol=1e-13
    )
    problem = kn.Problem(
        prior={"t": kn.Finite(range(3), prior)},
        likelihood={"z": lambda t: normal(means[t])},
        observed=["z"],
        actions={"a": kn.Choice(range(3))},
        utility=lambda a, t: -losses[t] * (a != t),
    )
    solution = kn.solve(problem, kn.KL(xi=outer), kn.KL(xi=inner))
    assert_steps(solution, best.x, [0, 1, 2], 1e-4)
    assert solution.value == approx(-best.fun, abs=2e-6)


@pytest.mark.parametrize("ratio", [1, 3])
def test_minimax_regret_equates_the_two_worst_regrets(ratio):
    """Tetenov (2012)."""
    effects = np.linspace(0, 3, 30_001)

    def regrets(cut):
        harm, missed = (
            ratio * effects * normal.sf(cut + effects),
            effects * normal.cdf(cut - effects),
        )
        return harm.max(), missed.max()

    cut = optimize.brentq(lambda cut: np.subtract(*regrets(cut)), -1, 2)
    problem = guessing(
        stats.uniform(-3, 6),
        kn.Choice([0, 1]),
        lambda a, t: ratio * np.minimum(t, 0) if a else -np.maximum(t, 0),
    )
    solution = kn.solve(problem, kn.KL(xi=0))
    assert_steps(solution, [cut], [0, 1], 1e-4)
    assert solution.value == approx(-regrets(cut)[0], abs=2e-6)
    # The least favourable prior lies on both sides.
    assert abs(solution.worst_case.mean("t")) < 0.6


@pytest.mark.parametrize("spread", [1.5, 12])
def test_the_nearest_whole_number_to_the_posterior_mean(spread):
    action = kn.Interval(-100, 100, integer=True)
    solution = kn.solve(guessing(normal(0, spread), action, lambda a, t: -((a - t) ** 2), spread))
    whole = np.arange(-round(2 * spread), round(2 * spread) + 1)
    assert_steps(solution, 2 * whole[1:] - 1, whole, 1e-4)


def test_an_order_in_whole_units_steps_up_at_the_critical_fractile():
    problem = kn.Problem(
        likelihood={"z": normal(10, 2), "demand": lambda z: normal(z, 1.5)},
        observed=["z"],
        actions={"a": kn.Interval(0, 30, integer=True)},
        utility=lambda a, demand: 4 * np.minimum(a, demand) - a,
    )

    def gain(z, order):
        ends = (z - order + np.array([0, -1])) / 1.5
        return -6 * np.diff(ends * normal.cdf(ends) + normal.pdf(ends))[0] - 1

    orders = np.arange(7, 16)
    cuts = [optimize.brentq(gain, 0, 30, (order,)) for order in orders[:-1]]
    assert_steps(kn.solve(problem), cuts, orders, 1e-3)


def test_an_option_that_wins_only_within_one_cell():
    payoffs = {"sell": lambda z: 0.3 - z, "hold": lambda z: 1e-3, "buy": lambda z: z - 0.3}
    problem = kn.Problem(
        likelihood={"z": normal()},
        observed=["z"],
        actions={"a": kn.Choice(list(payoffs))},
        utility=lambda a, z: payoffs[a](z),
    )
    assert_steps(kn.solve(problem), [0.299, 0.301], list(payoffs), 1e-6)


def test_a_threshold_at_a_jump_in_the_utility():
    problem = kn.Problem(
        likelihood={"z": normal()},
        observed=["z"],
        actions={"a": kn.Choice([0, 1])},
        utility=lambda a, z: a * np.where(z > 0.4321, 1.0, -3.0),
    )
    assert_steps(kn.solve(problem), [0.4321], [0, 1], 1e-6)


def test_a_threshold_for_each_value_of_a_discrete_signal():
    chances = np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])
    problem = kn.Problem(
        prior={"t": kn.Finite([0, 1])},
        likelihood={"z": lambda t: normal(t), "s": lambda t: kn.Finite(range(3), chances[t])},
        observed=["z", "s"],
        actions={"a": kn.Choice([0, 1])},
        utility=lambda a, t: -(1.0 + t) * (a != t),
    )
    # The rule is a likelihood-ratio test, at the level that equates the two risks.
    cuts = np.log(chances[0] / chances[1])

    def excess(level):
        return chances[0] @ normal.sf(cuts + level) - 2 * chances[1] @ normal.cdf(cuts + level - 1)

    solution, level = kn.solve(problem, kn.KL(xi=0)), optimize.brentq(excess, -5, 5)
    for s, cut in enumerate(cuts + level):
        assert_steps(solution, [cut], [0, 1], 1e-4, s=s)


def test_a_signal_that_comes_before_an_outcome_that_the_action_moves():
    problem = kn.Problem(
        prior={"z": stats.uniform(0, 4)},
        likelihood={"n": lambda a, z: stats.poisson(z * (1 + a))},
        observed=["z"],
        actions={"a": kn.Choice([0, 1])},
        utility=lambda a, n: n - 1.234 * a,
    )
    assert_steps(kn.solve(problem), [1.234], [0, 1], 1e-5)


def test_thresholds_are_saved(tmp_path):
    solution = kn.solve(guessing(normal(0.3), kn.Choice([0, 1]), lambda a, t: a * t))
    solution.save(tmp_path / "rule.json")
    assert_steps(kn.load(tmp_path / "rule.json"), [-0.3], [0, 1], 1e-6)


def test_the_neyman_pearson_test():
    problem = kn.Problem(
        prior={"h": kn.Finite([0, 1])},
        likelihood={"x": lambda h: stats.norm(2 * h, 1)},
        observed=["x"],
        actions={"reject": kn.Choice([False, True])},
        utility=lambda reject, h: 2.0 * (reject and h == 1),
        constraints=kn.Expected(lambda reject, h: reject and h == 0, high=0.025),
    )
    solution, critical = kn.solve(problem), stats.norm.isf(0.05)
    assert solution.value == approx(stats.norm.sf(critical - 2), abs=1e-6)
    x = np.linspace(-4, 7, 1101)
    assert (solution.decide(x=x)["reject"] == (x > critical)).all()


@pytest.mark.parametrize("action", [kn.Choice([1, 2]), kn.Interval(1, 2, integer=True)])
def test_a_quota_goes_to_the_best_customers(action):
    problem = kn.Problem(
        likelihood={"v": stats.uniform()},
        observed=["v"],
        actions={"x": action},
        utility=lambda x, v: x * v,
        constraints=kn.Expected(lambda x: x, high=1.3),
    )
    solution = kn.solve(problem)
    assert solution.value == approx(0.5 + 0.3 * 0.85, abs=1e-6)
    assert solution.constraints.shadow_price.item() == approx(0.7, abs=0.01)


def test_evaluate_fills_a_given_quota():
    problem = kn.Problem(
        likelihood={"v": stats.uniform()},
        observed={"x": "v"},
        actions={"quota": kn.Interval(0, 1), "x": kn.Choice([0, 1])},
        utility=lambda x, v: x * v,
        constraints=kn.Expected(lambda x, quota: quota - x, low=0),
    )
    assert kn.evaluate(problem, {"quota": 0.2}).value == approx(0.2 * 0.9, abs=1e-6)
