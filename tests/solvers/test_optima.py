"""Decisions that a black-box search gets wrong, against closed forms and other solvers."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn
from knightian.objective.surface import ActionSurface, Surface

BOUNDS = [1e3, 1e9, np.inf]


def kl(u, xi, axis=-1):
    return -xi * (special.logsumexp(-u / xi, axis=axis) - np.log(u.shape[axis]))


def on(action, utility, **columns):
    values = {name: kn.Finite(column) for name, column in columns.items()}
    return kn.Problem(likelihood=values, actions={"a": action}, utility=utility)


def proved(solution, best, within):
    assert solution.value == approx(best, abs=within)
    assert best - within / 100 <= solution.value + solution.gap <= best + 10 * within


@pytest.fixture
def passes(monkeypatch):
    """How often every scenario of the largest objective was visited."""
    sizes, sweep = [], ActionSurface._sweep

    def counted(surface, *arguments):
        sizes.append(surface.objective.scenarios)
        return sweep(surface, *arguments)

    monkeypatch.setattr(ActionSurface, "_sweep", counted)
    return lambda: sizes.count(max(sizes))


@pytest.mark.parametrize("high", BOUNDS)
@pytest.mark.parametrize(
    "kits", [lambda a, d: np.minimum(a.min(), d), lambda a, d: min(d, *a)], ids=["NumPy", "min"]
)
def test_a_kit_is_worth_nothing_without_each_part(kits, high):
    demand = np.random.default_rng(5).gamma(4, 30, 150)
    problem = on(kn.Interval(np.zeros(7), high), lambda a, d: 20 * kits(a, d) - sum(a), d=demand)
    best = max((20 * np.minimum(q, demand) - 7 * q).mean() for q in demand)
    proved(kn.solve(problem), best, 1e-5)


@pytest.mark.parametrize("high", BOUNDS)
@pytest.mark.parametrize(("unit", "scale", "offset"), [(1, 1, 0), (1e-6, 1e5, 0), (2, 1, 1e8)])
def test_no_unit_scale_offset_or_bound_disturbs_an_order(unit, scale, offset, high):
    demand = np.random.default_rng(1).gamma(4, 30, 80)

    def profit(a, d):
        return offset + scale * (4 * np.minimum(a / unit, d) - a / unit)

    solution = kn.solve(on(kn.Interval(0, high), profit, d=demand), None, kn.CVaR(0.5))
    worst_half = [np.sort(4 * np.minimum(q, demand) - q)[:40].mean() for q in demand]
    proved(solution, offset + scale * max(worst_half), 1e-5 * scale)


def test_a_peak_far_from_zero():
    points = 1e8 + np.random.default_rng(2).normal(size=101)
    solution = kn.solve(on(kn.Interval(-np.inf, np.inf), lambda a, x: -abs(a - x), x=points))
    assert solution.decide()["a"] == approx(np.median(points), abs=1e-4)


def test_loss_aversion_on_many_scenarios_takes_few_passes(passes):
    rng = np.random.default_rng(3)
    gross = np.exp(rng.uniform(0, 0.02, 12) + rng.normal(0, 0.05, (300, 800, 12)))
    problem = kn.Problem(
        prior={"k": kn.Finite(range(300))},
        likelihood={"r": lambda k: kn.Finite(gross[k])},
        actions={"w": kn.Simplex(12)},
        utility=lambda w, r: np.where(r @ w > 1, r @ w - 1, 2.25 * (r @ w - 1)),
    )
    solution = kn.solve(problem, kn.KL(xi=0.02), kn.KL(xi=0.5))
    assert passes() <= 10

    def worth(w):
        gain = gross @ w - 1
        return kl(kl(np.minimum(gain, 2.25 * gain), 0.5), 0.02)

    w = solution.decide()["w"]
    assert solution.value == approx(worth(w), abs=1e-12)
    assert solution.gap < 1e-7
    assert all(worth(w + 0.002 * (end - w)) <= solution.value + solution.gap for end in np.eye(12))


def test_a_smooth_portfolio_of_many_assets_takes_few_passes(passes):
    rng = np.random.default_rng(4)
    gross = np.exp(rng.uniform(0, 0.01, 150) + rng.normal(0, 0.05, (4000, 150)))
    solution = kn.solve(on(kn.Simplex(150), lambda a, r: np.log(r @ a), r=gross))
    assert passes() <= 10
    # At the top no asset has a higher expected marginal utility than the whole.
    w = solution.decide()["a"]
    assert (gross / (gross @ w)[:, None]).mean(0).max() == approx(1, abs=1e-5)


def test_the_mean_of_the_worst_tail_matches_its_linear_program():
    net = np.random.default_rng(5).normal(0.01, 0.05, (6000, 20))
    w, level = cp.Variable(20, nonneg=True), cp.Variable()
    tail = level - cp.mean(cp.pos(level - net @ w)) / 0.05
    best = cp.Problem(cp.Maximize(tail), [cp.sum(w) == 1]).solve(
        cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11
    )
    proved(kn.solve(on(kn.Simplex(20), lambda a, r: r @ a, r=net), None, kn.CVaR(0.05)), best, 2e-8)


def test_kinks_in_several_coordinates_for_each_signal():
    rng = np.random.default_rng(6)
    demand, price = rng.gamma(5, [[[10]], [[20]]], (2, 40, 3)), np.array([2, 3, 4])
    problem = kn.Problem(
        prior={"s": kn.Finite([0, 1])},
        likelihood={"d": lambda s: kn.Finite(demand[s])},
        observed=["s"],
        actions={"q": kn.Interval(np.zeros(3), np.inf)},
        utility=lambda q, d: price @ np.minimum(q, d) - q.sum(),
    )
    best = sum(
        max((p * np.minimum(q, d) - q).mean() for q in d) / 2
        for own in demand
        for p, d in zip(price, own.T, strict=True)
    )
    proved(kn.solve(problem), best, 1e-5)


def test_each_option_gets_its_own_best_amount():
    demand, plants = np.arange(10.0, 110), {"small": (20, 1.0), "large": (70, 0.2)}

    def profit(plant, q, d):
        fixed, each = plants[plant]
        return 3 * min(q, d) - fixed - each * q

    actions = {"plant": kn.Choice(list(plants)), "q": kn.Interval(0, 1e9)}
    problem = kn.Problem(likelihood={"d": kn.Finite(demand)}, actions=actions, utility=profit)
    best = max(np.mean([profit(k, q, d) for d in demand]) for k in plants for q in demand)
    proved(kn.solve(problem), best, 1e-6)


@pytest.mark.parametrize("doubt", [None, kn.Burg(xi=0.3)])
def test_a_value_that_never_stops_rising_is_unbounded(doubt):
    problem = on(kn.Interval(0, np.inf), lambda a, r: a * r, r=[0.5, 0.1, 0.0])
    with pytest.raises(kn.ConvergenceError, match="unbounded"):
        kn.solve(problem, None, doubt)


def test_a_doubt_that_outweighs_every_return_leaves_nothing_held():
    """A radius r takes √(2r) standard deviations off the mean, which is more than it has."""
    problem = kn.Problem(
        prior={"m": stats.norm([0.03, 0.04, 0.02], 0.03)},
        actions={"w": kn.Interval([-1] * 3, 1)},
        utility=lambda w, m: w @ m - 0.1 * w @ w,
    )
    assert kn.solve(problem, kn.KL(radius=3)).decide()["w"] == approx(0, abs=1e-4)


def test_code_that_catches_exceptions_is_not_proved():
    def utility(a, r):
        try:
            return math.log(a - r)
        except ValueError:
            return 5.0

    solution = kn.solve(on(kn.Interval(0, 10), utility, r=[1.0, 2.0]))
    assert solution.value == approx(5)
    assert solution.gap is None


def hill(spend, top, half, steep):
    return (top * spend**steep / (half**steep + spend**steep)).sum(-1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("xi", [np.inf, 60])
def test_the_best_of_many_s_shaped_curves(seed, xi):
    """Every set of channels is tried, and within one the curves are concave where they are used."""
    rng, n = np.random.default_rng(seed), 7
    top = rng.lognormal(np.log(rng.uniform(100, 400, n)), rng.uniform(0.1, 0.6, n), (60, n))
    half, steep = rng.uniform(50, 200, n), rng.uniform(2, 4, n)

    def worth(w):
        sales = hill(500 * np.abs(w) / np.abs(w).sum(), top, half, steep)
        return sales.mean() if xi == np.inf else kl(sales, xi)

    def best_among(used):
        spread = np.eye(n)[list(used)]
        return -optimize.minimize(lambda w: -worth(w @ spread), half[list(used)] / 100).fun

    best = max(best_among(own) for k in range(1, 5) for own in itertools.combinations(range(n), k))
    problem = on(kn.Simplex(n), lambda a, top: hill(500 * a, top, half, steep), top=top)
    assert kn.solve(problem, None, kn.KL(xi=xi)).value == approx(best, rel=1e-7)


def test_a_budget_spent_through_noisy_sales():
    """Normal noise costs σ²/(2ξ). Each of SLSQP's answers is put back on the budget before it is
    valued, since one that overspends by 2e-5 looks 0.014 better."""
    rng, shape = np.random.default_rng(0), (2000, 6)
    top = rng.lognormal(
        np.log([900, 600, 400, 200, 150, 450]), [0.4, 0.1, 0.3, 0.5, 0.6, 0.4], shape
    )
    half = rng.lognormal(np.log([300, 120, 100, 80, 90, 200]), 0.2, shape)
    steep = rng.lognormal(np.log([2.5, 1, 1.2, 2, 3, 1.5]), 0.1, shape)
    noise = rng.gamma(50, 2, 2000)

    def loss(w):
        w = np.maximum(w, 0) / np.maximum(w, 0).sum()
        return -kl(hill(600 * w, top, half, steep) - noise**2 / 400, 200)

    starts = rng.dirichlet(np.ones(6), 12)
    best = -min(optimize.minimize(loss, w, method="SLSQP", bounds=[(0, 1)] * 6).fun for w in starts)
    problem = kn.Problem(
        prior={"top": top, "half": half, "steep": steep, "noise": noise},
        likelihood={
            "sales": lambda w, top, half, steep, noise: stats.norm(
                hill(600 * w, top, half, steep), noise
            )
        },
        actions={"w": kn.Simplex(6)},
        utility=lambda sales: sales,
    )
    solution = kn.solve(problem, kn.KL(xi=200), kn.KL(xi=200))
    assert solution.value == approx(best, abs=1e-3)
    assert solution.value == approx(-loss(solution.decide()["w"]), abs=1e-3)


def test_an_action_in_a_scale_is_proved():
    """u = x ~ N(2a, a²) is worth 2a − a²/(2ξ)."""
    problem = kn.Problem(
        likelihood={"x": lambda a: stats.norm(2 * a, a)},
        actions={"a": kn.Interval(0, 1e9)},
        utility=lambda x: x,
    )
    solution = kn.solve(problem, None, kn.KL(xi=1.5))
    assert solution.decide()["a"] == approx(3, abs=1e-4)
    assert solution.value == approx(3, abs=1e-6)
    assert solution.gap < 1e-6


@pytest.mark.parametrize("fixed", [0, 15])
@pytest.mark.parametrize("room", [np.inf, 150])
def test_many_products_in_whole_units(fixed, room):
    """Against dynamic programming over the room that is left."""
    rng, n, units = np.random.default_rng(7), 16, np.arange(61)
    demand, price = rng.poisson(rng.uniform(3, 35, n), (120, n)), rng.uniform(1.5, 4, n)
    worth = [
        (p * np.minimum(units[:, None], d)).mean(1) - units - fixed * (units > 0)
        for p, d in zip(price, demand.T, strict=True)
    ]
    best = np.zeros(int(min(room, 60 * n)) + 1)
    for own in worth:
        best = np.array([max(own[: m + 1] + best[m::-1][:61]) for m in range(len(best))])
    action = kn.Interval(
        np.zeros(n), 60, True, constraints=optimize.LinearConstraint(np.ones(n), ub=room)
    )

    def profit(a, d):
        return price @ np.minimum(a, d) - a.sum() - fixed * (a > 0).sum()

    proved(kn.solve(on(action, profit, d=demand)), best[-1], 1e-8)


def test_whole_units_of_independent_counts_under_doubt():
    """Under KL each product is tilted by itself."""
    rng, counts = np.random.default_rng(8), np.arange(120)
    means, price = rng.uniform(5, 30, 8), rng.uniform(1.5, 3, 8)
    best = sum(
        max(
            -50
            * special.logsumexp(
                (q - p * np.minimum(q, counts)) / 50, b=stats.poisson.pmf(counts, m)
            )
            for q in range(50)
        )
        for m, p in zip(means, price, strict=True)
    )
    problem = kn.Problem(
        likelihood={"d": stats.poisson(means)},
        actions={"q": kn.Interval(np.zeros(8), np.inf, integer=True)},
        utility=lambda q, d: price @ np.minimum(q, d) - q.sum(),
    )
    assert kn.solve(problem, None, kn.KL(xi=50)).value == approx(best, abs=0.03)


def test_millions_of_whole_units_with_no_bound():
    demand = stats.poisson(3e6)
    problem = kn.Problem(
        likelihood={"d": demand},
        actions={"q": kn.Interval(0, np.inf, integer=True)},
        utility=lambda q, d: -max(q - d, 9 * (d - q)),
    )
    assert kn.solve(problem).decide()["q"] == demand.ppf(0.9)


def test_whole_and_continuous_components_that_pull_on_each_other():
    targets = np.array([[2.4, 0.3, 5.6], [2.9, 1.1, 4.2]])

    def utility(a, t):
        return -((a - t) ** 2).sum() - 3 * abs(a[0] + a[1] - a[2] + 0.9)

    def best_given(first, last):
        def loss(x):
            return -np.mean([utility(np.array([first, x, last]), t) for t in targets])

        return -min(loss(last - first - 0.9), optimize.minimize_scalar(loss, tol=1e-12).fun)

    action = kn.Interval(np.full(3, -np.inf), np.inf, integer=[True, False, True])
    best = max(best_given(*own) for own in itertools.product(range(9), repeat=2))
    proved(kn.solve(on(action, utility, t=targets)), best, 1e-6)


def test_a_premium_priced_with_scipy_stats():
    losses = np.random.default_rng(9).lognormal(2, 1, 300)

    def utility(a, loss):
        z = (2 - np.log(a)) / 1
        premium = 1.3 * (np.exp(2.5) * stats.norm.cdf(z + 1) - a * stats.norm.cdf(z))
        return math.log(200 - premium - min(loss, a))

    solution = kn.solve(on(kn.Interval(0.1, 150), utility, loss=losses))
    z = 2 - np.log(grid := np.unique(np.r_[np.linspace(0.1, 150, 3000), losses[losses < 150]]))
    premium = 1.3 * (np.exp(2.5) * special.ndtr(z + 1) - grid * special.ndtr(z))
    best = np.log(200 - premium[:, None] - np.minimum(losses, grid[:, None])).mean(1).max()
    assert solution.value == approx(best, abs=1e-8)
    assert "loop" not in solution.method


def test_peaks_are_found_on_a_part_of_the_scenarios_and_ranked_on_all():
    heights = np.random.default_rng(10).normal([1, 1.002], 0.5, (400_000, 2))
    heights += [1, 1.002] - heights.mean(0)

    def utility(a, h):
        return h[0] * np.exp(-((a - 2) ** 2)) + h[1] * np.exp(-((a - 9) ** 2))

    assert kn.solve(on(kn.Interval(0, 12), utility, h=heights)).decide()["a"] == approx(9, abs=1e-3)


@pytest.mark.parametrize("relative_to", [None, "best"])
def test_a_table_of_a_thousand_actions(relative_to):
    payoffs = np.random.default_rng(11).normal(size=(300, 1000))
    problem = kn.Problem.from_table(pd.DataFrame(payoffs).add_prefix("x"), relative_to=relative_to)
    measured = payoffs - (payoffs.max(1, keepdims=True) if relative_to else 0)
    assert kn.solve(problem, kn.KL(xi=1)).value == approx(kl(measured, 1, axis=0).max())


@pytest.mark.parametrize(
    ("output", "share"),
    [
        (lambda a: (np.sqrt(a).sum() / 2) ** 1.5, 0.75),
        (lambda a: a[0] ** 0.4 * a[1] ** 0.4, 0.8),
    ],
)
@pytest.mark.parametrize("wage", [0.1, 5])
def test_making_nothing_is_no_top_though_each_slope_there_is_zero_times_infinity(
    output, share, wage
):
    prices = np.array([1.0, 3.0])
    action = kn.Interval(np.zeros(2), 1e9)
    solution = kn.solve(on(action, lambda a, p: p * output(a) - wage * a.sum(), p=prices))
    each = (share / wage) ** (1 / (1 - share))
    proved(solution, 2 * each**share - 2 * wage * each, 1e-7)


def test_a_start_at_which_the_utility_is_sure():
    intercepts = np.random.default_rng(10).uniform(2, 6, (30, 2))
    problem = on(kn.Interval(np.zeros(2), 1e9), lambda a, m: (a - 0.5) @ (m - a), m=intercepts)
    a = cp.Variable(2)
    profits = (intercepts + 0.5) @ a - cp.sum_squares(a) - intercepts.sum(1) / 2
    best = cp.Problem(cp.Maximize(cp.sum_smallest(profits, 6) / 6)).solve(cp.CLARABEL)
    proved(kn.solve(problem, None, kn.CVaR(0.2)), best, 1e-6)


@pytest.mark.parametrize("guard", [1e-12, 1e-300])
def test_an_entropy_bonus_with_a_guard_leaves_no_share_at_zero(guard):
    net = np.array([[0.3, 0.28, 0.1, 0.05, -0.1]])
    problem = on(kn.Simplex(5), lambda a, r: r @ a - 0.03 * a @ np.log(a + guard), r=net)
    assert kn.solve(problem).decide()["a"] == approx(special.softmax(net[0] / 0.03), rel=1e-3)


def test_every_rare_signal_gets_its_own_quantile_in_few_passes(monkeypatch):
    calls, at = [], Surface.at
    monkeypatch.setattr(Surface, "at", lambda *a, **k: calls.append(1) or at(*a, **k))
    signal, demand = np.indices((25, 90)).reshape(2, -1)
    chances = 0.3**signal * stats.poisson(20 + 1.5 * signal).pmf(demand)
    problem = kn.Problem(
        prior={"row": kn.Finite(np.arange(len(signal)), chances / chances.sum())},
        likelihood={"z": lambda row: signal[row], "d": lambda row: demand[row]},
        observed=["z"],
        actions={"order": kn.Interval(0, 300)},
        utility=lambda order, d: 5 * np.minimum(order, d) - 3 * order,
    )
    orders = kn.solve(problem).decide(z=np.arange(25))["order"]
    assert orders == approx(stats.poisson(20 + 1.5 * np.arange(25)).ppf(0.4), abs=1e-3)
    assert len(calls) < 120
