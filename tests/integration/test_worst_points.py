"""The worst point of all among sampled coordinates, and mass at the very end of a support."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import knightian as kn

WORST, UNPROVED = kn.KL(xi=0), "not proved to be the worst"


def box(size):
    return stats.uniform(np.full(size, -1), 2)


def worst(utility, **prior):
    return kn.evaluate(kn.Problem(prior=prior, utility=utility), ambiguity=WORST)


def proved(solution, value):
    assert abs(solution.value - value) <= solution.error + 1e-9 < 1e-3
    assert UNPROVED not in solution.method


def test_the_search_follows_a_slanted_valley():
    forms = np.random.default_rng(12).normal(size=(12, 12))
    proved(worst(lambda x: ((forms @ (x - 0.3)) ** 2).sum(), x=box(12)), 0)


def test_a_utility_that_is_concave_in_each_coordinate_is_least_at_a_corner():
    def profit(x):
        return (2 + x[0]) * min(2 + x[1], 2.5) - (2 + x[2]) * (2 + x[1]) + x[0] * x[3]

    proved(worst(profit, x=box(4)), min(map(profit, itertools.product([-1, 1], repeat=4))))


def test_convexity_proves_a_floor_over_shares():
    # All of the weight on the least payoff.
    proved(worst(lambda p: p @ np.array([3.0, 1.0, 2.0, 5.0]), p=stats.dirichlet([2] * 4)), 1)


def test_what_is_not_proved_is_in_the_error_and_the_summary():
    # No search finds so narrow a well, whose floor lies about 10 below the rest.
    def utility(x):
        return 0.1 * x[0] - 10 * np.exp(-1e6 * ((x - 0.6) ** 2).sum())

    solution = worst(utility, x=box(5))
    assert abs(solution.value - (0.06 - 10)) <= solution.error < 11
    assert UNPROVED in " ".join(str(solution).split())


def test_each_model_has_a_floor_of_its_own():
    problem = kn.Problem(
        prior={"k": kn.Finite([1.0, 3.0])},
        likelihood={"x": lambda k: stats.uniform(np.full(3, k), 1)},
        actions={"a": kn.Interval(0, 2)},
        utility=lambda a, x: a * x.sum(),
    )
    solution = kn.evaluate(problem, {"a": 2}, misspecification=kn.TotalVariation(radius=1))
    proved(solution, 12)


def test_a_worst_prior_over_a_likelihood_says_that_it_is_not_proved():
    problem = kn.Problem(
        prior={"m": box(4)},
        likelihood={"y": lambda m: kn.Finite([m.sum() - 1, m.sum() + 1])},
        utility=lambda y: y,
    )
    solution = kn.evaluate(problem, ambiguity=WORST)
    assert abs(solution.value + 4) <= solution.error < 0.01
    assert UNPROVED in solution.method


TURN = np.linalg.qr(np.random.default_rng(5).normal(size=(8, 8)))[0]
CENTRES, STEEP = np.linspace(-0.7, 0.7, 40).reshape(5, 8), np.array([1, 2, 3, 4, 900])


def seen_by_a_rule(loss):
    """Under a rule there is no floor to lean on."""
    problem = kn.Problem(
        likelihood={"s": kn.Finite([0, 1]), "x": box(8)},
        observed=["s"],
        actions={"a": kn.Interval(0, 2)},
        utility=lambda x, s, a: loss(x) - (a - s) ** 2,
    )
    return kn.evaluate(problem, lambda s: {"a": s}, misspecification=WORST)


@pytest.mark.parametrize(
    ("loss", "least"),
    [
        (lambda x: ((TURN @ (x - 0.3)) ** 2 - np.cos(12 * TURN @ (x - 0.3))).sum(), -8),
        (lambda x: np.where(((x - 0.3) ** 2).sum() < 1e-3, -10, x[0]), -10),
        (lambda x: (STEEP * ((x - CENTRES) ** 2).sum(1) - np.log(STEEP)).min(), -np.log(900)),
    ],
    ids=["ripples", "ball", "bowls"],
)
def test_a_valley_that_the_search_may_miss_is_in_the_error(loss, least):
    solution = seen_by_a_rule(loss)
    assert abs(solution.value - least) <= solution.error
    summary = " ".join(str(solution).split())
    assert "too many valleys" in summary
    assert "too few draws" not in summary


@pytest.mark.parametrize(
    ("loss", "least"),
    [
        (lambda x: np.minimum(x, np.linspace(-0.6, 0.6, 8)).sum(), -8),
        (lambda x: np.abs(TURN @ (x - 0.3)).sum(), 0),
        (lambda x: TURN[0] @ x, -np.abs(TURN[0]).sum()),
    ],
    ids=["plateaus", "kinks", "straight"],
)
def test_a_search_that_others_confirm_has_a_small_error(loss, least):
    solution = seen_by_a_rule(loss)
    assert abs(solution.value - least) <= solution.error < 0.01


def test_the_noise_of_a_sampled_likelihood_is_no_breakdown():
    problem = kn.Problem(
        prior={"m": box(3)},
        likelihood={"y": lambda m: stats.norm(m, 0.5)},
        utility=lambda m, y: ((m - 0.2) ** 2).sum() + (y - m).sum(),
    )
    solution = kn.evaluate(problem, ambiguity=WORST, max_draws=2**20)
    assert abs(solution.value) <= 3 * solution.error < 0.3


@pytest.mark.parametrize("above", [1e-7, 1e-5])
@pytest.mark.parametrize("demand", [stats.beta(2, 3, 50, 100), stats.expon(50, 20)])
def test_a_kink_beside_the_end_of_a_support_is_no_breakdown(demand, above):
    problem = kn.Problem(likelihood={"d": demand}, utility=lambda d: np.minimum(50 + above, d))
    assert kn.evaluate(problem, misspecification=WORST).value == approx(50, abs=1e-8)


@pytest.mark.parametrize(
    ("prior", "utility"),
    [
        ({"x": stats.uniform(np.zeros(3))}, lambda x: -1 / x.sum()),
        ({"x": stats.norm(np.zeros(2)), "p": stats.uniform()}, lambda x, p: p - abs(x.prod())),
    ],
    ids=["a pole in a corner", "a product beside a share"],
)
def test_a_loss_without_bound_between_the_axes_breaks_down(prior, utility):
    with pytest.raises(kn.BreakdownError):
        worst(utility, **prior)


def test_terms_that_cancel_along_a_ray_are_no_breakdown():
    solution = worst(lambda x: 0.1 * x.sum() - 10 * np.exp(-30 * ((x - 0.6) ** 2).sum()), x=box(6))
    assert solution.value == approx(0.36 - 10, abs=1e-3)


SHARES = [
    kn.Problem(prior={"p": stats.beta(12, 2)}, utility=lambda p: np.log(1 - p)),
    kn.Problem(prior={"p": stats.dirichlet([5, 3, 4, 2])}, utility=lambda p: np.log(p[3])),
    kn.Problem(prior={"p": stats.dirichlet([2, 3, 4, 5])}, utility=lambda p: np.log(p[0])),
]


@pytest.mark.parametrize("problem", SHARES)
def test_the_least_xi_at_the_end_of_a_support(problem):
    with pytest.raises(kn.BreakdownError, match=r"raise ξ above 0\.5,"):
        kn.evaluate(problem, ambiguity=kn.KL(xi=0.5))


@pytest.mark.parametrize(("number", "xi"), [(0, 0.6), (1, 0.505), (1, 0.52), (2, 0.505)])
def test_mass_beyond_the_last_digit_of_a_support_is_in_the_error(number, xi):
    solution = kn.evaluate(SHARES[number], ambiguity=kn.KL(xi=xi))
    value = -xi * (special.betaln(2 - 1 / xi, 12) - special.betaln(2, 12))
    assert abs(solution.value - value) <= solution.error < 2


def vasicek(z):
    return stats.norm.cdf((stats.norm.ppf(0.01) + 0.2**0.5 * z) / 0.8**0.5)


@pytest.mark.parametrize(
    "chance",
    [stats.beta(2, 50), None],
    ids=["beta", "Vasicek"],
)
def test_a_bounded_count_under_a_continuous_chance(chance):
    """Total variation moves 5% of the mass from no default, or the fewest, to all 200."""
    if chance is None:
        scores, weights = np.polynomial.hermite_e.hermegauss(200)
        model = {"z": stats.norm(), "n": lambda z: stats.binom(200, vasicek(z))}
        pmf = (
            stats.binom.pmf(np.arange(201)[:, None], 200, vasicek(scores)) @ weights / weights.sum()
        )
    else:
        model = {"p": chance, "n": lambda p: stats.binom(200, p)}
        pmf = stats.betabinom(200, *chance.args).pmf(np.arange(201))
    problem = kn.Problem(likelihood=model, utility=lambda n: -n)
    left = np.diff(np.maximum(pmf.cumsum() - 0.05, 0), prepend=0)
    found = kn.evaluate(problem, misspecification=kn.TotalVariation(radius=0.05))
    assert found.value == pytest.approx(-left @ np.arange(201) - 0.05 * 200, rel=1e-6)
    assert kn.evaluate(problem, misspecification=kn.KL(xi=0)).value == pytest.approx(-200)


def test_no_dike_is_higher_than_a_normal_tail():
    water = stats.norm(2, 0.5)
    problem = kn.Problem(
        likelihood={"w": water},
        actions={"height": kn.Interval(2, 12)},
        utility=lambda height, w: -20 * height - 20_000 * (w > height),
    )
    best = 2 + 0.5 * np.sqrt(-2 * np.log(20 / 20_000 * 0.5 * np.sqrt(2 * np.pi)))
    found = kn.solve(problem, misspecification=kn.TotalVariation(radius=0.05))
    assert found.value == pytest.approx(-20 * best - 20_000 * (water.sf(best) + 0.05), rel=1e-7)
