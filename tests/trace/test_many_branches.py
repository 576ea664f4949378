"""An `if` for each of many products is joined turn by turn, and means what a plain loop means."""

import math

import numpy as np
import pytest
from pytest import approx

import knightian as kn

RNG = np.random.default_rng(0)
PRICE, COST = RNG.uniform(2, 4, 100), RNG.uniform(0.5, 1.5, 100)


def statements(q, d):
    total = 0
    for i in range(len(q)):
        if q[i] <= d[i]:
            total += PRICE[i] * q[i]
        else:
            left = q[i] - d[i]
            total += PRICE[i] * d[i]
            total -= 0.1 * left
        total -= COST[i] * q[i]
    return total


def skipping(q, d):
    total = PRICE[: len(q)] @ q - COST[: len(q)] @ q
    for order, demand, price in zip(q, d, PRICE, strict=False):
        if order <= demand:
            continue
        total -= price * (order - demand)
    return total


def appended(q, d):
    sold = []
    for order, demand in zip(q, d, strict=True):
        if demand < 0:
            raise ValueError("negative demand")
        if order > demand:
            sold.append(demand)
        else:
            sold.append(order)
    return 3 * sum(sold) - q.sum()


def written(q, d):
    sold = np.zeros(len(q))
    for i in range(len(q)):
        sold[i] = q[i] if q[i] < d[i] else d[i]
    return math.log1p(3 * sold.sum()) - q.sum() / 100


def one_product(order, demand):
    if order < demand:
        return 2 * order
    return 3 * demand - order


def helped(q, d):
    return sum(one_product(q[i], d[i]) for i in range(len(q)))


def filtered(q, d):
    return 2 * q.sum() - sum(3 * (x - y) for x, y in zip(q, d, strict=True) if x > y)


def counted(q, d):
    """A bonus at one count only, which no sample of the paths would be sure to meet."""
    short, books = 0, {"sales": 0.0}
    for order, demand in zip(q, d, strict=True):
        if order < demand and demand > 1.2:
            short += 1
            books["sales"] += order
    return books["sales"] + (50 if short == 7 else 0)


def carried(q, d):
    stock = cost = 0.0
    for order, demand in zip(q, d, strict=True):
        stock += order - demand
        if stock < 0:
            cost, stock = cost - 3 * stock, 0.0
        elif stock > 1:
            cost += stock
    return -cost


def problem_of(utility, count):
    demand = np.random.default_rng(1).uniform(1, 3, (200, count))
    actions = {"q": kn.Interval(np.zeros(count), np.full(count, 4.0))}
    return kn.Problem(prior={"d": kn.Draws(demand)}, actions=actions, utility=utility), demand


@pytest.mark.parametrize(
    ("utility", "count"),
    [(statements, 100), *((f, 20) for f in (skipping, appended, written, helped, filtered))],
)
def test_a_branch_for_each_product_is_proved(utility, count):
    problem, demand = problem_of(utility, count)
    solution = kn.solve(problem)
    assert "loop" not in solution.method
    assert solution.gap is not None
    assert solution.value == approx(np.mean([utility(solution.decide()["q"], d) for d in demand]))


@pytest.mark.parametrize("utility", [counted, carried])
def test_turns_that_depend_on_each_other(utility):
    problem, demand = problem_of(utility, 20)
    order = np.linspace(1.5, 2.5, 20)
    solution = kn.evaluate(problem, {"q": order})
    assert "loop" not in solution.method
    assert solution.value == approx(np.mean([utility(order, d) for d in demand]), rel=1e-12)


def test_paths_that_cannot_be_joined_run_in_a_loop_and_say_so():
    def utility(q, d):
        short = [demand for order, demand in zip(q, d, strict=True) if order < demand]
        return -len(short) * sum(short)

    problem, demand = problem_of(utility, 20)
    order = np.full(20, 2.0)
    solution = kn.evaluate(problem, {"q": order})
    assert "too many paths" in solution.method
    assert solution.value == approx(np.mean([utility(order, d) for d in demand]), rel=1e-12)
