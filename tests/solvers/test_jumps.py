"""Fixed costs, linked whole numbers and ruin, against mixed-integer programs and closed forms."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import knightian as kn


def on(action, utility, **data):
    ((name, values),) = data.items()
    return kn.Problem(likelihood={name: kn.Finite(values)}, actions={"a": action}, utility=utility)


def highest(value, constraints):
    with np.errstate(invalid="ignore"):  # CVXPY multiplies infinite bounds by 0.
        return cp.Problem(cp.Maximize(value), constraints).solve(cp.HIGHS, mip_rel_gap=0)


@pytest.mark.parametrize(("periods", "high"), [(4, np.inf), (6, 600)])
def test_lot_sizing_with_set_up_costs(periods, high):
    demand = np.random.default_rng(0).gamma(10, 5, (12, periods))

    def utility(a, d):
        stock = np.cumsum(a - d)
        return -150 * (a > 0).sum() - np.maximum(stock, -5 * stock).sum()

    q, made = cp.Variable(periods, nonneg=True), cp.Variable(periods, boolean=True)
    stock = np.ones((12, 1)) @ cp.cumsum(q)[None] - demand.cumsum(1)
    cost = cp.sum(cp.maximum(stock, -5 * stock)) / 12 + 150 * cp.sum(made)
    solution = kn.solve(on(kn.Interval(np.zeros(periods), high), utility, d=demand))
    assert solution.value == approx(highest(-cost, [q <= 600 * made]), abs=1e-5)
    assert solution.gap is None if periods > 5 else solution.gap < 1e-5


@pytest.mark.parametrize("count", [np.count_nonzero, lambda a: sum(w > 0 for w in a)])
def test_a_fee_for_each_holding(count):
    net = np.random.default_rng(1).normal(0.01, 0.05, (40, 4))
    w, held = cp.Variable(4, nonneg=True), cp.Variable(4, boolean=True)
    tail = cp.sum_smallest(net @ w, 8) / 8 - 0.006 * cp.sum(held)
    problem = on(kn.Simplex(4), lambda a, r: a @ r - 0.006 * count(a), r=net)
    solution = kn.solve(problem, None, kn.CVaR(0.2))
    assert solution.value == approx(highest(tail, [cp.sum(w) == 1, w <= held]), abs=1e-8)
    assert solution.gap < 1e-7


def test_a_discount_from_a_threshold_is_taken_at_it():
    def utility(a, d):
        return 5 * min(a, d) - a * (2 if a >= 100 else 3)

    solution = kn.solve(on(kn.Interval(0, np.inf), utility, d=[60.0, 90.0]))
    assert (solution.decide()["a"], solution.value) == (100, 175)


def test_shipments_that_need_an_open_plant():
    costs, rows = np.array([5, 3, 1, 1]), [[-150, 0, 1, 1, 0, 0], [0, -150, 0, 0, 1, 1]]
    whole = [True] * 2 + [False] * 4
    action = kn.Interval(0, [1, 1] + [150] * 4, integer=whole, constraints=(rows, None, 0))

    def utility(a, d):
        return 10 * np.minimum(a[2:4] + a[4:], d).sum() - costs @ a[2:] - 250 * a[:2].sum()

    solution = kn.solve(on(action, utility, d=[[40.0, 50], [60, 70]]))
    assert solution.decide()["a"] == approx([0, 1, 0, 0, 60, 70], abs=1e-5)
    assert solution.value == approx(720)


def test_an_assignment_for_the_worst_scenario():
    rng, size = np.random.default_rng(2), 7
    costs = rng.uniform(1, 10, (size, size)) * rng.lognormal(0, 0.4, (30, size, size))
    rows = np.r_[np.kron(np.eye(size), np.ones(size)), np.kron(np.ones(size), np.eye(size))]
    action = kn.Interval(np.zeros((size, size)), 1, integer=True, constraints=(rows, 1, 1))
    orders = np.array(list(itertools.permutations(range(size))))
    solution = kn.solve(on(action, lambda a, c: -(a * c).sum(), c=costs), None, kn.KL(xi=0))
    assert solution.value == approx(-costs[:, np.arange(size), orders].sum(-1).max(0).min())


def test_a_reorder_point_over_many_periods():
    demand = np.random.default_rng(3).poisson(8, (10, 10))

    def utility(a, d):
        stock = cost = 0
        for sold in d:
            if stock <= a:
                cost, stock = cost + 30, max(stock, 21)
            stock = stock - sold
            cost += stock if stock > 0 else -9 * stock
        return -cost

    best = max(np.mean([utility(a, d) for d in demand]) for a in range(31))
    assert kn.solve(on(kn.Interval(0, 30), utility, d=demand)).value == approx(best)


def test_s_curves_under_a_budget_with_no_other_bound():
    tops, half = np.array([[3e6, 2e6, 2.5e6, 1e6]]), np.array([6e5, 2e5, 5e5, 3e5])
    action = kn.Interval(np.zeros(4), np.inf, constraints=(np.ones(4), None, 1e6))
    solution = kn.solve(on(action, lambda a, top: top @ (a**3 / (half**3 + a**3)), top=tops))
    plans = 2e4 * np.array([(*p, 50 - sum(p)) for p in np.ndindex(51, 51, 51) if sum(p) <= 50])
    assert solution.value >= (plans**3 / (half**3 + plans**3) @ tops[0]).max()
    assert "traced" in solution.method


def test_cross_entropy_that_overflows_far_from_the_answer():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(200, 5)) * np.logspace(-2, 3, 5)
    y = 1.0 * (x @ np.logspace(2, -3, 5) + 2 * rng.normal(size=200) > 0)

    def utility(a, row):
        p = 1 / (1 + np.exp(-row[1:] @ a))
        return row[0] * np.log(p) + (1 - row[0]) * np.log(1 - p)

    b = cp.Variable(5)
    losses = cp.logistic(-cp.multiply(2 * y - 1, x / x.std(0) @ b))
    best = cp.Problem(cp.Minimize(cp.mean(losses))).solve(cp.CLARABEL)
    solution = kn.solve(on(kn.Interval(np.full(5, -np.inf), np.inf), utility, row=np.c_[y, x]))
    assert solution.value == approx(-best, abs=1e-7)


def test_a_square_root_is_ruin_below_zero():
    # For returns of 0.5 and -0.2 the slopes meet where (1 + 0.5a)/(1 - 0.2a) is 6.25.
    problem = on(kn.Interval(-100, 100), lambda a, r: np.sqrt(1 + a * r), r=[0.5, -0.2])
    assert kn.solve(problem).decide()["a"] == approx(3)


def test_beyond_a_pole_is_ruin():
    net, a = np.random.default_rng(5).normal(0.03, 0.3, (30, 3)), cp.Variable(3)
    best = cp.Problem(cp.Maximize(-cp.mean(cp.inv_pos(1 + net @ a))), [cp.abs(a) <= 3])
    solution = kn.solve(on(kn.Interval(np.full(3, -3), 3), lambda a, r: -1 / (1 + a @ r), r=net))
    assert solution.value == approx(best.solve(cp.CLARABEL), abs=1e-7)


@pytest.mark.parametrize("seed", [4, 5, 7])
def test_a_pole_that_rises_is_named(seed):
    net = np.random.default_rng(seed).normal(0.03, 0.3, (30, 3))
    with pytest.raises(kn.ConvergenceError, match="pole"):
        kn.solve(on(kn.Interval(np.full(3, -3), 3), lambda a, r: 1 / abs(1 + a @ r), r=net))


def freight(seed):
    """Orders that pay by the truckload, the pallet or a fee past a total, and their best value."""
    rng = np.random.default_rng(seed)
    size, load, fee = rng.integers(2, 6), rng.uniform(30, 150), rng.uniform(0.5, 2.5)
    demand, price, volume = (
        rng.gamma(6, 20, (20, size)),
        *rng.uniform([[6], [1]], [[9], [2]], (2, size)),
    )
    q, count = cp.Variable(size, nonneg=True), cp.Variable(size, integer=True)
    charge, limits = [
        (lambda a: math.ceil(volume @ a / load), [volume @ q <= load * count[0], count[1:] == 0]),
        (lambda a: np.ceil(a / load).sum(), [q <= load * count]),
        (lambda a: -(-a.sum() // load), [cp.sum(q) <= load * count[0], count[1:] == 0]),
        (lambda a: a[0] + a[1] > load, [q[0] + q[1] <= load + 1e3 * count[0], count >= 0]),
    ][seed % 4]
    gains = cp.minimum(q[None], demand) @ price - 3 * cp.sum(q) - fee * load * cp.sum(count)
    tail = rng.choice([4, 20])
    problem = on(
        kn.Interval(np.zeros(size), rng.choice([400, 1e9, np.inf])),
        lambda a, d: price @ np.minimum(a, d) - 3 * a.sum() - fee * load * charge(a),
        d=demand,
    )
    return problem, kn.CVaR(tail / 20), highest(cp.sum_smallest(gains, tail) / tail, limits)


@pytest.mark.parametrize("seed", range(8))
def test_a_charge_that_jumps_across_several_coordinates(seed):
    problem, doubt, best = freight(seed)
    assert kn.solve(problem, None, doubt).value == approx(best, rel=1e-7)


def test_a_truck_shared_by_two_actions():
    problem = kn.Problem(
        likelihood={"d": kn.Finite([70.0, 90.0])},
        actions={"beer": kn.Interval(0, 200), "wine": kn.Interval(0, 200)},
        utility=lambda beer, wine, d: (
            5 * min(beer, d) + 3 * min(wine, d) - 200 * np.ceil((beer + wine) / 130)
        ),
    )
    solution = kn.solve(problem)
    assert solution.decide() == approx({"beer": 70, "wine": 60})
    assert solution.value == approx(330)
    assert solution.gap < 1e-5


@pytest.mark.parametrize("seed", range(2))
def test_a_choice_of_supplier_with_a_fee_for_each_product(seed):
    rng = np.random.default_rng(seed)
    demand, prices = rng.gamma(4, 5, (60, 4)), rng.uniform(1, 3, (3, 4))
    fees = rng.uniform(15, 40, 3)

    def profit(supplier, q, d):
        return np.sum(4 * np.minimum(q, d) - prices[supplier] * q - fees[supplier] * (q > 0))

    actions = {"supplier": kn.Choice([0, 1, 2]), "q": kn.Interval(np.zeros(4), 1e9)}
    solution = kn.solve(kn.Problem(prior={"d": kn.Finite(demand)}, actions=actions, utility=profit))
    # Each product's best order is nothing, or one of its demands.
    sales = 4 * np.minimum(demand[:, None], demand).mean(1)
    each = (sales - prices[:, None] * demand).max(1) - fees[:, None]
    assert solution.value == approx(np.maximum(each, 0).sum(1).max(), abs=1e-6)
    assert solution.gap < 1e-5


@pytest.mark.parametrize("least", [2.08, 2.07, 2.11, 1.93])
def test_a_discount_is_reached_though_its_threshold_is_rounded(least):
    def utility(a):
        millions = a / 1e6
        return 3 * min(millions, 1.8) - millions + (0.3 * millions if millions >= least else 0)

    problem = kn.Problem(actions={"a": kn.Interval(0, 1e9)}, utility=utility)
    assert kn.solve(problem).value == pytest.approx(5.4 - 0.7 * least)
