"""Ruin anywhere in the support rules a decision out, and the best one is often on that edge."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn

RETURNS = stats.lognorm(0.18, scale=np.exp(0.06))
INCOME = stats.lognorm(0.3)
LEVERS = [0, 0.5, 1, 1.01, 2]


def investor(felt=np.log, returns=RETURNS, action=None):
    return kn.Problem(
        likelihood={"r": returns},
        actions={"a": action or kn.Interval(0, 3)},
        utility=lambda a, r: felt(1.01 + a * (r - 1.01)),
    )


@pytest.mark.parametrize("cash", [0.7, 0.5])
def test_a_saver_does_not_borrow_against_an_income_that_can_vanish(cash):
    problem = kn.Problem(
        likelihood={"y": INCOME},
        actions={"s": kn.Interval(-1, 1)},
        utility=lambda s, y: np.log(cash - s) + np.log(s + y),
    )
    solution = kn.solve(problem, misspecification=kn.KL(xi=0.5))
    # log y is normal, so the doubt costs σ²/2ξ.
    assert solution.value == approx(np.log(cash) - 0.3**2, abs=1e-7)
    assert solution.decide()["s"] == approx(0, abs=1e-9)
    assert "Ruin limits the decision" in " ".join(solution.caveats)


@pytest.mark.parametrize(
    ("felt", "value"),
    [
        (np.log, 0.06),
        (math.log, 0.06),
        (lambda w: np.where(w > 0, np.log(w), -np.inf), 0.06),
        (lambda w: math.log(w) if w > 0 else -math.inf, 0.06),
        (np.sqrt, np.exp(0.03 + 0.09**2 / 2)),
        (lambda w: -(w**-0.2), -np.exp(-0.012 + 0.036**2 / 2)),
    ],
)
def test_no_leverage_however_ruin_is_spelled(felt, value):
    solution = kn.solve(investor(felt))
    assert solution.decide()["a"] == approx(1, abs=1e-7)
    assert solution.value == approx(value, abs=1e-7)


def test_a_pole_is_an_edge_too():
    solution = kn.solve(investor(lambda w: -1 / w, stats.lognorm(0.1, scale=1.1)))
    assert solution.value == approx(-np.exp(0.005) / 1.1, abs=1e-7)


def crra(g):
    return lambda c: c ** (1 - g) / (1 - g)


WHOLE_GAMMA = [
    crra(2),
    crra(3.0),
    lambda c: -1 / c,
    lambda c: -(c**-2),
    lambda c: -1 / c**2,
    lambda c: -1 / (2 * c * c),
    lambda c: -((1 / c) ** 2),
    lambda c: 1 / (0 - c),
    lambda c: -np.power(c, -3.0),
    lambda c: -math.pow(c, -2),
    lambda c: (c ** (1 - 5) - 1) / (1 - 5),
]
JOBLESS = kn.Finite([0, 1], [0.001, 0.999])


def saver(felt, income=JOBLESS, most=0.5):
    return kn.Problem(
        likelihood={"y": income},
        actions={"s": kn.Interval(-most, most)},
        utility=lambda s, y: felt(0.3 - s) + felt(s + y),
    )


def best_saving(felt):
    found = optimize.minimize_scalar(
        lambda s: -(felt(0.3 - s) + 0.001 * felt(s) + 0.999 * felt(1 + s)),
        bounds=(1e-6, 0.29),
        options={"xatol": 1e-10},
    )
    return found.x, -found.fun


@pytest.mark.parametrize("felt", WHOLE_GAMMA)
def test_the_far_side_of_a_pole_is_ruin(felt):
    solution = kn.solve(saver(felt))
    assert (solution.decide()["s"], solution.value) == approx(best_saving(felt), abs=1e-6)
    assert kn.solve(investor(felt, stats.norm(1.06, 0.1), kn.Interval(0, 1))).decide()["a"] == 0


@pytest.mark.parametrize(
    "problem",
    [
        saver(crra(2), most=1e9),
        saver(crra(2), kn.Draws(np.r_[np.ones(600), 0, np.ones(399)])),
        saver(crra(2)).replace(utility=lambda s, y: np.sum(-1 / np.array([0.3 - s, s + y]))),
        saver(crra(2)).replace(
            prior={"g": kn.Finite([2, 2.0])},
            utility=lambda s, y, g: crra(g)(0.3 - s) - 1 / (s + y) ** (g - 1),
        ),
        saver(crra(2)).replace(
            prior={"kind": kn.Finite(["wary", "careful"])},
            utility=lambda s, y, kind: (
                -1 / (0.3 - s) + crra({"wary": 2, "careful": 2}[kind])(s + y)
            ),
        ),
    ],
)
def test_a_pole_in_wide_bounds_draws_vectors_and_variables(problem):
    solution = kn.solve(problem)
    assert (solution.decide()["s"], solution.value) == approx(best_saving(crra(2)), abs=1e-6)
    with pytest.raises(kn.BreakdownError, match="ruin"):
        kn.evaluate(problem, -0.1)


@pytest.mark.parametrize(
    "income", [stats.lognorm(0.1), lambda rng: rng.lognormal(0, 0.1)], ids=["law", "simulator"]
)
def test_a_whole_gamma_does_not_borrow_against_an_income_that_can_vanish(income):
    solution = kn.solve(saver(crra(2), income))
    assert solution.decide()["s"] == approx(0, abs=1e-9)
    assert solution.value == approx(-1 / 0.3 - np.exp(0.005), abs=1e-6)


@pytest.mark.parametrize(
    "utility",
    [
        lambda a, x: a - 1 / x**2 - 1 / x,
        lambda a, x: -1 / (a - 3 * x) ** 2 - 1 / (a - 9),
        lambda a, x: np.maximum(-1 / (a + x) ** 2, -100),
        lambda a, x: np.where(a + x > 0, -1 / (a + x), -7),
        lambda a, x: np.where(x > 0, -1 / (a + x), a + x),
        lambda a, x: (1 - np.exp(-a * x)) / a,
        lambda a, x: ((a + x) ** 2 - a * a - 2 * a * x) + (a * a - x * x) / (a + x),
    ],
)
def test_a_pole_that_is_not_crossed_or_not_felt_keeps_its_plain_meaning(utility):
    problem = kn.Problem(
        prior={"x": kn.Finite([-1.0, 1.0])}, actions={"a": kn.Interval(-2, 2)}, utility=utility
    )
    assert kn.evaluate(problem, -0.5).value == approx(utility(-0.5, np.array([-1.0, 1])).mean())


def test_a_floor_under_the_utility_is_no_ruin():
    solution = kn.solve(investor(lambda w: np.log(np.maximum(w, 0.1))))
    assert solution.decide()["a"] > 1.5
    assert "Ruin" not in solution.method


def test_an_overflow_is_no_ruin():
    problem = kn.Problem(
        prior={"x": stats.norm()},
        utility=lambda x: np.log(1 / (1 + np.exp(-x))) - np.log(np.exp(x)),
    )
    expected = stats.norm.expect(lambda x: -np.logaddexp(0, -x))
    assert kn.evaluate(problem).value == approx(expected, abs=1e-6)


def test_a_normal_return_is_too_risky_for_any_stake():
    solution = kn.solve(investor(returns=stats.norm(1.06, 0.05), action=kn.Interval(-3, 3)))
    assert solution.decide()["a"] == 0


@pytest.mark.parametrize(
    "action",
    [kn.Interval(0, 300, integer=True), kn.Choice(LEVERS), kn.Choice(LEVERS, mixed=True)],
)
def test_whole_numbers_options_and_lotteries(action):
    assert kn.solve(investor(action=action)).value == approx(0.06, abs=1e-7)


def test_an_option_with_a_negative_logarithm_is_only_a_bad_option():
    solution = kn.solve(investor(returns=kn.Finite([0.5, 3, 3]), action=kn.Choice([0, 1, 3])))
    assert solution.value == approx(np.log([0.5, 3, 3]).mean())


def test_many_assets_are_neither_shorted_nor_levered():
    problem = kn.Problem(
        likelihood={"r": stats.lognorm(0.2, scale=np.exp([0.08, 0.08, 0.08, 0.08, -0.2]))},
        actions={"a": kn.Interval(np.full(5, -2), 2)},
        utility=lambda a, r: np.log(1 + a @ (r - 1)),
    )
    assert kn.solve(problem).decide()["a"] == approx([0.25] * 4 + [0], abs=0.01)


def test_one_limit_on_two_actions():
    problem = kn.Problem(
        likelihood={"r": RETURNS, "q": RETURNS},
        actions={"a": kn.Interval(-2, 2), "b": kn.Interval(-1, 3)},
        utility=lambda a, b, r, q: np.log(1 + a * (r - 1) + b * (q - 1)),
    )
    assert kn.solve(problem).decide() == approx({"a": 0.5, "b": 0.5}, abs=1e-5)


def test_an_edge_that_is_not_straight():
    problem = investor().replace(utility=lambda a, r: np.log(1.01 + a * a * (r - 1.01)))
    assert kn.solve(problem).decide()["a"] == approx(1, abs=1e-5)


def test_each_signal_borrows_up_to_its_own_sure_income():
    problem = kn.Problem(
        prior={"pension": kn.Finite([0.0, 0.2])},
        likelihood={"y": INCOME},
        observed=["pension"],
        actions={"s": kn.Interval(-1, 1)},
        utility=lambda s, y, pension: np.log(0.3 - s) + np.log(s + y + pension),
    )
    assert kn.solve(problem).decide(pension=[0, 0.2])["s"] == approx([0, -0.2], abs=1e-7)


@pytest.mark.parametrize("rule", [None, kn.Linear()])
def test_a_rule_in_a_continuous_signal_spends_no_more_than_it_has(rule):
    problem = kn.Problem(
        prior={"cash": stats.lognorm(0.3, scale=2)},
        observed=["cash"],
        actions={"s": kn.Interval(0, 10)},
        utility=lambda s, cash: np.log(cash - s) + np.log(s + 0.1),
        rule=rule,
    )
    assert kn.solve(problem).decide(cash=[0.01, 1, 3])["s"] == approx([0, 0.45, 1.45], abs=1e-4)


def spender(income=INCOME, most=100, **more):
    return kn.Problem(
        likelihood={"y": income, "later": INCOME},
        observed=["y"],
        actions={"c": kn.Interval(0, most)},
        utility=lambda c, y, later: np.log(c) + np.log(y - c + later),
        **more,
    )


SCORES, WEIGHTS = special.roots_hermitenorm(40)
INCOMES, WEIGHTS = np.exp(0.3 * SCORES), WEIGHTS / WEIGHTS.sum()


def worth(c, y):
    return np.log(c) + WEIGHTS @ np.log(y - c + INCOMES)


def best_spending(y):
    """By the Euler equation, or else all that there is."""

    def slope(c):
        return 1 / c - WEIGHTS @ (1 / (y - c + INCOMES))

    return y if slope(y) > 0 else optimize.brentq(slope, 1e-9, y)


def mean_worth(rule, income=INCOME):
    return income.expect(lambda y: worth(rule(y), y), lb=0.05, ub=12, epsabs=1e-8)


@pytest.mark.parametrize(("income", "most"), [(INCOME, 1e9), (stats.uniform(0.5, 1), 100)])
def test_a_rule_follows_an_edge_that_moves_with_the_signal(income, most, tmp_path):
    solution = kn.solve(spender(income, most))
    assert solution.value == approx(mean_worth(best_spending, income), abs=1e-5)
    seen = [0.6, 0.8, 1.2, 1.4]
    assert solution.decide(y=seen)["c"] == approx(list(map(best_spending, seen)), abs=2e-3)
    solution.save(tmp_path / "rule.json")
    loaded = kn.load(tmp_path / "rule.json")
    assert loaded.decide(y=seen)["c"] == approx(solution.decide(y=seen)["c"], rel=1e-12)
    assert "Ruin limits the decision" in solution.method


def test_an_action_that_only_scales_a_vanishing_income_leaves_the_edge_alone():
    income = stats.uniform(0.5, 1)
    problem = spender(income).replace(
        actions={"c": kn.Interval(0, 9), "hours": kn.Interval(0.5, 1)},
        utility=lambda c, hours, y, later: np.log(c) + np.log(y - c + hours * later),
    )
    assert kn.solve(problem).value == approx(mean_worth(best_spending, income), abs=1e-5)


def test_a_linear_rule_is_clipped_to_an_edge_that_moves():
    y = INCOME.ppf((np.arange(2000) + 0.5) / 2000)

    def loss(line):
        c = np.clip(line[0] + line[1] * y, 1e-9, y)
        return -np.mean(np.log(c) + np.log((y - c)[:, None] + INCOMES) @ WEIGHTS)

    a, b = optimize.minimize(loss, [0.4, 0.5], method="Nelder-Mead").x
    solution = kn.solve(spender(rule=kn.Linear()))
    assert solution.value == approx(mean_worth(lambda y: min(a + b * y, y)), abs=1e-5)
    assert solution.decide(y=[0.3, 2])["c"] == approx([0.3, a + 2 * b], abs=5e-3)


@pytest.mark.parametrize("start", [0.5, 1.5])
def test_a_rule_of_ones_own_is_sought_where_no_constant_is_safe(start):
    best = optimize.minimize_scalar(
        lambda share: -WEIGHTS @ [worth(share * y, y) for y in INCOMES], bounds=(0.1, 1)
    )
    solution = kn.solve(spender(rule=kn.Rule(lambda params, y: params[0] * y, start=[start])))
    assert solution.value == approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: kn.evaluate(investor(), 1.0001, misspecification=kn.KL(xi=1)),
        lambda: kn.solve(investor(action=kn.Interval(2, 3)), misspecification=kn.KL(xi=1)),
        lambda: kn.evaluate(investor(returns=kn.Finite([0.5, 2])), 3, None, kn.KL(xi=1)),
    ],
)
def test_the_message_names_ruin_and_no_xi(call):
    with pytest.raises(kn.BreakdownError, match="ruin") as caught:
        call()
    assert "ξ" not in str(caught.value)


def test_no_xi_is_advised_where_the_prior_outgrows_them_all():
    def loss(scales):
        likelihood = {"x": lambda m: stats.expon(scale=m)}
        return kn.Problem(prior={"m": scales}, likelihood=likelihood, utility=lambda x: -x)

    with pytest.raises(kn.BreakdownError, match="No ξ is large enough"):
        kn.evaluate(loss(stats.gamma(3)), misspecification=kn.KL(xi=50))
    with pytest.raises(kn.BreakdownError, match="raise ξ above 3"):
        kn.evaluate(loss(stats.uniform(1, 2)), misspecification=kn.KL(xi=2))


def test_the_best_point_on_a_curved_edge():
    problem = kn.Problem(
        prior={"x": stats.uniform()},
        actions={"a": kn.Interval(0, 3), "b": kn.Interval(0, 3)},
        utility=lambda a, b, x: a + 2 * b + 0.01 * np.log(2 - (a * a + b * b) * x),
    )
    solution = kn.solve(problem)
    # On the circle the logarithm's mean is log 2 − 1, and a + 2b is greatest along (1, 2).
    assert solution.value == approx(np.sqrt(10) + 0.01 * (np.log(2) - 1), abs=1e-6)
    assert list(solution.decide().values()) == approx(np.sqrt([0.4, 1.6]), abs=1e-3)
    assert "Ruin limits the decision" in solution.method


def test_a_simulated_return_can_ruin_too():
    solution = kn.solve(investor(returns=lambda rng: rng.lognormal(0.06, 0.18)))
    assert solution.decide()["a"] == approx(1)
    assert solution.value == approx(0.06, abs=1e-6)


def test_an_action_that_spoils_a_distribution_is_named():
    problem = kn.Problem(
        likelihood={"sold": lambda price: stats.poisson(1000 * price**-2)},
        actions={"price": kn.Interval(0, 50)},
        utility=lambda price, sold: (price - 5) * sold,
    )
    with pytest.raises(kn.InputError, match="not valid at price=0"):
        kn.solve(problem)


def test_the_best_decision_on_the_round_edge_of_a_root():
    problem = kn.Problem(
        likelihood={"w": stats.uniform(1, 1)},
        actions={"a": kn.Interval([0, 0], [3, 3])},
        utility=lambda a, w: a @ [1, 2] + 0.01 * np.sqrt(w - a @ a),
    )
    # It is all but on the unit circle, where the root's mean is 2/3.
    assert kn.solve(problem).value == approx(np.sqrt(5) + 0.02 / 3, abs=1e-5)
