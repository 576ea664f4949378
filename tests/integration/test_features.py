"""Jumps, bands, modes and rare events that only the traced graph shows, against closed forms."""

import math
import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

import knightian as kn
from tests.generated.integrals import integral, verdict

normal = stats.norm()


def normals(count):
    return stats.norm(np.zeros(count))


def tilted(chance, loss, xi):
    """The value of losing this much with this chance."""
    return -xi * np.log1p(chance * np.expm1(loss / xi))


def check(solution, truth, largest):
    # The error is a 95% one, so twice it is what a single seed must meet.
    assert abs(solution.value - truth) <= 2 * solution.error + 1e-9
    assert solution.error <= largest


def between(low, high):
    return normal.cdf(high) - normal.cdf(low)


LOW, HIGH = 0.7, 0.7002
BANDS = {
    "and": lambda x: -1e3 * ((x > LOW) & (x < HIGH)),
    "if": lambda x: -1e3 if LOW < x < HIGH else 0.0,
    "abs": lambda x: -1e3 * (abs(x - 0.7001) < 1e-4),
    "expanded": lambda x: -1e3 * (x * x - (LOW + HIGH) * x + LOW * HIGH < 0),
    "digitize": lambda x: np.array([0, -1e3, 0])[np.digitize(x, [LOW, HIGH])],
}


@pytest.mark.parametrize("spelling", BANDS)
def test_a_narrow_band_however_it_is_spelled(spelling):
    solution = kn.evaluate(kn.Problem(prior={"x": normal}, utility=BANDS[spelling]))
    assert solution.value == approx(-1e3 * between(LOW, HIGH), rel=1e-6)


def test_a_band_in_a_lognormal_price():
    price = stats.lognorm(0.25, scale=50)
    problem = kn.Problem(prior={"s": price}, utility=lambda s: -800.0 * ((s > 57.3) & (s < 57.34)))
    chance = price.cdf(57.34) - price.cdf(57.3)
    check(kn.evaluate(problem, {}, kn.KL(xi=100)), tilted(chance, 800, 100), 1e-3)


def test_a_band_beyond_the_first_panels():
    problem = kn.Problem(prior={"x": normal}, utility=lambda x: -70.0 * (11 < x < 11.01))
    truth = tilted(normal.sf(11) - normal.sf(11.01), 70, 1)
    check(kn.evaluate(problem, {}, kn.KL(xi=1)), truth, 1e-4)


def test_a_smooth_spike():
    problem = kn.Problem(prior={"x": normal}, utility=lambda x: np.exp(-(((x - 0.4) / 1e-4) ** 2)))
    truth = 1e-4 * math.sqrt(math.pi) * stats.norm.pdf(0.4, scale=math.sqrt(1 + 1e-8 / 2))
    assert kn.evaluate(problem).value == approx(truth, rel=1e-5)


def test_a_band_in_a_variable_and_not_in_the_utility():
    prior = {"x": normal, "hit": lambda x: 1.0 * (LOW < x < HIGH)}
    solution = kn.evaluate(kn.Problem(prior=prior, utility=lambda hit: hit))
    assert solution.value == approx(between(LOW, HIGH), rel=1e-6)


def test_a_small_slanted_box():
    def utility(x, y):
        return 1.0 * (abs(x + y - 1) < 1e-3 and abs(x - y - 0.3) < 1e-3)

    solution = kn.evaluate(kn.Problem(prior={"x": normal, "y": normal}, utility=utility))
    truth = np.prod([between((c - 1e-3) / 2**0.5, (c + 1e-3) / 2**0.5) for c in (1, 0.3)])
    assert solution.value == approx(truth, rel=1e-5)


def test_a_band_under_each_of_many_posterior_draws():
    means = np.random.default_rng(1).normal(0, 0.03, 2000)
    problem = kn.Problem(
        prior={"m": kn.Draws(means)},
        likelihood={"x": lambda m: stats.norm(m)},
        utility=lambda x: -50.0 * ((x > 0.31) & (x < 0.36)),
    )
    assert kn.evaluate(problem).value == approx(-50 * between(0.31 - means, 0.36 - means).mean())


def test_one_count_among_very_many():
    votes = stats.binom(200_000, 0.5)
    problem = kn.Problem(
        prior={"n": votes, "x": normal}, utility=lambda n, x: x + 500 * (n == 100_003)
    )
    check(kn.evaluate(problem), 500 * votes.pmf(100_003), 1e-3)


def test_the_best_action_avoids_a_band():
    problem = kn.Problem(
        prior={"x": normal},
        actions={"go": kn.Choice([0, 1])},
        utility=lambda go, x: go * (1 - 1e5 * (LOW < x < HIGH)),
    )
    assert kn.solve(problem).decide()["go"] == 0


@pytest.mark.parametrize("count", [4, 20])
def test_a_mode_in_every_orthant(count):
    problem = kn.Problem(prior={"x": normals(count)}, utility=lambda x: -np.abs(x).sum())
    solution = kn.evaluate(problem, {}, kn.KL(xi=0.25))
    check(solution, -0.25 * count * (np.log(2 * normal.cdf(4)) + 8), 0.02)
    assert solution.worst_case.mean("x") == approx(0, abs=0.3)


def test_a_mode_along_each_axis():
    problem = kn.Problem(prior={"x": normals(6)}, utility=lambda x: -x.max())
    mass = integrate.quad(lambda t: 6 * normal.pdf(t - 5) * normal.cdf(t) ** 5, -10, 20)[0]
    check(kn.evaluate(problem, {}, kn.KL(xi=0.2)), -0.2 * (12.5 + np.log(mass)), 0.01)


def test_modes_of_two_forms_that_are_not_at_right_angles():
    problem = kn.Problem(
        prior={"x": normals(4)}, utility=lambda x: -abs(x[0]) - abs(0.3 * x[0] + x[1])
    )
    inner = lambda m: np.logaddexp(*(4 * s * m + 8 + normal.logcdf(4 + s * m) for s in (1, -1)))  # noqa: E731
    mass = 2 * integrate.quad(lambda t: np.exp(normal.logpdf(t) + 4 * t + inner(0.3 * t)), 0, 20)[0]
    check(kn.evaluate(problem, {}, kn.KL(xi=0.25)), -0.25 * np.log(mass), 0.01)


@pytest.mark.parametrize("seed", range(3))
def test_any_of_several_rare_failures(seed):
    problem = kn.Problem(
        prior={"x": normals(6)}, utility=lambda x: x[0] - 90.0 * (x[1:].max() > 4.8)
    )
    truth = -1 / 8 + tilted(1 - normal.cdf(4.8) ** 5, 90, 4)
    check(kn.evaluate(problem, {}, kn.KL(xi=4), seed=seed), truth, 0.1)


@pytest.mark.parametrize("doubt", [None, kn.CVaR(0.1)], ids=str)
def test_a_rare_failure_of_two_gammas_at_once(doubt):
    problem = kn.Problem(
        prior={"x": stats.gamma(np.full(5, 2.0))},
        utility=lambda x: -1e8 * (x[1] > 11 and x[3] > 12),
    )
    truth = -1e8 * stats.gamma(2).sf([11, 12]).prod() / (1 if doubt is None else 0.1)
    check(kn.evaluate(problem, {}, doubt), truth, 0.02 * abs(truth))


def test_a_rare_failure_beyond_a_curved_boundary():
    problem = kn.Problem(prior={"x": normals(4)}, utility=lambda x: -1e6 * (x[0] * x[1] > 12))
    truth = -1e6 * integrate.quad(special.k0, 12, 60)[0] / np.pi
    check(kn.evaluate(problem, max_draws=2**16), truth, 0.15 * abs(truth))


def test_a_curved_band_that_cannot_be_sampled_shows_in_the_error():
    problem = kn.Problem(prior={"x": normals(4)}, utility=lambda x: -1e9 * (abs(x @ x - 9) < 1e-8))
    solution = kn.evaluate(problem)
    assert abs(solution.value + 20 * stats.chi2(4).pdf(9)) <= solution.error < 1e9 / 1000


@pytest.mark.parametrize("coin", [stats.bernoulli(1e-7), kn.Finite([0, 1], [1 - 1e-7, 1e-7])])
def test_a_rare_coin_among_sampled_variables(coin):
    prior = {"x": normals(4), "dice": kn.Finite(np.arange(16)), "fails": coin}
    problem = kn.Problem(prior=prior, utility=lambda x, fails: x.sum() - 1e7 * fails)
    check(kn.evaluate(problem), -1, 0.05)


def test_any_two_of_several_rare_failures():
    problem = kn.Problem(prior={"x": normals(6)}, utility=lambda x: -1e6 * ((x > 3.3).sum() >= 2))
    check(kn.evaluate(problem), -1e6 * stats.binom(6, normal.sf(3.3)).sf(1), 0.02)


def test_many_likely_events_at_once():
    problem = kn.Problem(prior={"x": normals(20)}, utility=lambda x: -(2.0**20) * (x > 0).all())
    check(kn.evaluate(problem, max_draws=2**14), -1, 0.05)


def test_a_rounded_jump_far_out():
    problem = kn.Problem(
        prior={"x": normals(5)}, utility=lambda x: -1e7 * special.ndtr(10 * (x[1] - 5))
    )
    check(kn.evaluate(problem, max_draws=2**16), -1e7 * normal.cdf(-50 / 101**0.5), 0.1)


def test_a_rare_row_in_the_middle_of_a_sampled_table():
    values, weights = np.where(np.arange(40) == 17, -1e7, 0), np.where(np.arange(40) == 17, 4e-6, 1)
    prior = {"x": normals(4), "f": kn.Finite(values, weights / weights.sum())}
    problem = kn.Problem(prior=prior, utility=lambda x, f: x.sum() + f)
    check(kn.evaluate(problem, max_draws=2**17), values @ weights / weights.sum(), 0.2)


def test_a_hazard_whose_direction_turns_with_the_model():
    problem = kn.Problem(
        prior={"m": kn.Finite(np.linspace(0, 3, 20))},
        likelihood={"x": normals(4)},
        utility=lambda m, x: -1e6 * (np.cos(m) * x[0] + np.sin(m) * x[1] > 5),
    )
    check(kn.evaluate(problem), -1e6 * normal.sf(5), 0.01)


def test_a_hazard_under_one_model_of_many():
    problem = kn.Problem(
        prior={"m": kn.Finite(np.arange(100))},
        likelihood={"x": normals(4)},
        utility=lambda m, x: -1e8 * (x[0] > 5) * (m == 43),
    )
    check(kn.evaluate(problem), -1e6 * normal.sf(5), 0.01)


def test_a_band_under_one_label_of_many():
    problem = kn.Problem(
        prior={"k": kn.Finite([f"m{i}" for i in range(50)]), "x": normal},
        utility=lambda k, x: 50.0 * (LOW < x < HIGH) if k == "m37" else 0.0,
    )
    assert kn.evaluate(problem).value == approx(between(LOW, HIGH), rel=1e-6)


def test_a_band_at_each_point_of_a_later_table():
    starts = np.linspace(-1, 1.3, 30)
    problem = kn.Problem(
        prior={"x": normal, "k": kn.Finite(starts)}, utility=lambda k, x: 1.0 * (k < x < k + 1e-4)
    )
    assert kn.evaluate(problem).value == approx(between(starts, starts + 1e-4).mean(), rel=1e-6)


def test_a_hazard_that_both_layers_share():
    problem = kn.Problem(
        prior={"m": normals(3)},
        likelihood={"x": lambda m: stats.norm(m[0] + np.zeros(3))},
        utility=lambda x: -1e6 * (x[1] > 7),
    )
    truth = -1e6 * normal.sf(7 / 2**0.5)
    check(kn.evaluate(problem, max_draws=2**17), truth, 0.3 * abs(truth))


SIMULATORS = {
    "comparison": lambda rng: rng.normal() - 80 * (rng.random() < 2e-7),
    "branch": lambda rng: rng.normal(-80) if rng.uniform() > 1 - 2e-7 else rng.normal(),
    "binomial": lambda rng: rng.normal(size=4).sum() / 2 - 80 * rng.binomial(1, 2e-7),
}


@pytest.mark.parametrize("spelling", SIMULATORS)
def test_a_simulator_with_a_rare_failure(spelling):
    problem = kn.Problem(prior={"y": SIMULATORS[spelling]}, utility=lambda y: y)
    solution = kn.evaluate(problem, {}, kn.KL(xi=4))
    check(solution, -1 / 8 + tilted(2e-7, 80, 4), 0.05)
    assert "calls of rng" in solution.method


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda rng: rng.lognormal(0.2, 0.5), stats.lognorm(0.5, scale=np.exp(0.2))),
        (lambda rng: rng.gamma(3, 2), stats.gamma(3, scale=2)),
        (lambda rng: rng.gumbel(1, 2), stats.gumbel_r(1, 2)),
        (lambda rng: rng.triangular(1, 2, 5), stats.triang(0.25, 1, 4)),
        (lambda rng: rng.wald(2, 3), stats.invgauss(2 / 3, scale=3)),
        (lambda rng: rng.pareto(6), stats.lomax(6)),
        (lambda rng: rng.integers(3, 900), stats.randint(3, 900)),
        (lambda rng: rng.negative_binomial(4, 0.3), stats.nbinom(4, 0.3)),
    ],
)
def test_an_unfolded_draw_has_the_distribution_of_the_generator(draw, law):
    rng, edge = np.random.default_rng(0), law.isf(0.002)
    assert np.mean([draw(rng) for _ in range(4000)]) == approx(law.mean(), rel=0.06)
    problem = kn.Problem(prior={"y": draw}, utility=lambda y: 1.0 * (y > edge))
    assert kn.evaluate(problem).value == approx(law.sf(edge), rel=1e-6)


def test_a_simulator_of_each_model_with_a_rare_failure():
    problem = kn.Problem(
        prior={"m": kn.Finite([0.0, 0.5])},
        likelihood={"y": lambda m, rng: rng.normal(m)},
        utility=lambda y: -1e6 * (y > 5.5),
    )
    check(kn.evaluate(problem), -1e6 * normal.sf([5.5, 5]).mean(), 1e-3)


def test_every_model_gets_its_own_draws():
    problem = kn.Problem(
        prior={"q": kn.Finite(np.linspace(0.2, 0.4, 200))},
        likelihood={"x": lambda q: stats.multinomial(1, [q, 1 - q])},
        utility=lambda x: x[0],
    )
    for seed in range(3):
        check(kn.evaluate(problem, seed=seed, max_draws=2**14), 0.3, 0.02)


def test_an_opaque_function_says_what_the_points_could_have_missed():
    opaque = kn.Problem(prior={"x": normal}, utility=lambda x: float(f"{x:.12e}"))
    assert "chance below about 0.003" in " ".join(str(kn.evaluate(opaque)).split())
    drawn = kn.Problem(prior={"x": lambda rng: rng.normal()}, utility=lambda x: x)
    assert "may have missed" in kn.evaluate(drawn).method
    traced = kn.Problem(prior={"x": normal}, utility=lambda x: 1.0 * (x > 1))
    assert "may have missed" not in kn.evaluate(traced).method


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_coins_take_memory_in_proportion_to_their_outcomes():
    problem = kn.Problem(prior={"x": stats.bernoulli(np.full(16, 0.3))}, utility=lambda x: -x.sum())
    solution, peak = peak_bytes(lambda: kn.evaluate(problem, {}, kn.KL(xi=1)))
    assert solution.value == approx(-16 * np.log(0.7 + 0.3 * np.e))
    assert peak < 8 * (2**16 * 16 * 8)


def test_rounding_in_a_far_variable_is_not_refined():
    problem = kn.Problem(
        prior={"x": stats.norm(1e8)},
        actions={"a": kn.Interval(0, 2e8)},
        utility=lambda a, x: -abs(a - x),
    )
    solution, peak = peak_bytes(lambda: kn.solve(problem, kn.KL(xi=1)))
    assert solution.value == approx(-0.5 - np.log(2 * normal.cdf(1)), abs=1e-6)
    assert peak < 5e7


@pytest.mark.parametrize("seed", [*range(24), 90032])  # In the last, a band crosses a spike.
def test_a_generated_integral_is_right(seed):
    one = integral(seed)
    solution = kn.evaluate(one.problem, **one.doubts, max_draws=2**16)
    assert verdict(one, solution) == "right", one.description


@pytest.mark.parametrize(
    ("event", "low", "high"),
    [
        (lambda x: np.round(x) == 6, 5.5, 6.5),
        (lambda x: round(x, 1) == 5.2, 5.15, 5.25),
        (lambda x: int(x) == 5, 5, 6),
        (lambda x: np.floor(x) >= 5, 5, np.inf),
        (lambda x: np.ceil(x) > 5.3, 5, np.inf),
        (lambda x: x // 0.5 >= 10, 5, np.inf),
    ],
)
@pytest.mark.parametrize("count", [2, 5])
def test_a_rare_event_in_a_rounded_number(event, low, high, count):
    problem = kn.Problem(prior={"x": normals(count)}, utility=lambda x: x[0] - 100 * event(x[1]))
    truth = tilted(normal.sf(low) - normal.sf(high), 100, 5) - 0.1
    check(kn.evaluate(problem, ambiguity=kn.KL(xi=5)), truth, 0.01)
