"""Rare outcomes that lie in a distribution or in the evidence, and tails that only look heavy."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import knightian as kn
from knightian.model.marginals import Marginal

normal = stats.norm()
FOUR = stats.norm(np.zeros(4))


def check(problem, true, within, **doubts):
    solution = kn.evaluate(problem, **doubts)
    assert abs(solution.value - true) <= 3 * solution.error + 1e-9 * abs(true)
    assert solution.error <= within * abs(true)


@pytest.mark.parametrize("beside", [{}, {"x": FOUR}], ids=["summed", "sampled"])
@pytest.mark.parametrize(
    ("joint", "last"),
    [
        (stats.multinomial(10, [0.95, 0.049, 0.001]), stats.binom(10, 0.001)),
        (stats.multivariate_hypergeom([950, 45, 5], 20), stats.hypergeom(1000, 5, 20)),
        (stats.dirichlet_multinomial([90, 9, 0.01], 12), stats.betabinom(12, 0.01, 99)),
    ],
    ids=["multinomial", "hypergeometric", "dirichlet"],
)
def test_a_joint_count_keeps_its_rare_outcomes(joint, last, beside):
    problem = kn.Problem(likelihood=beside | {"n": joint}, utility=lambda n: -1e6 * (n[2] >= 3))
    check(problem, -1e6 * last.sf(2), 0.05 if beside else 1e-4)


def test_a_joint_count_can_be_evidence():
    shares = [0.1, 0.3]
    problem = kn.Problem(
        prior={"q": kn.Finite(shares)},
        likelihood={"n": lambda q: stats.multinomial(6, [0.5, 0.5 - q, q])},
        utility=lambda q: q,
    )
    odds = [stats.multinomial(6, [0.5, 0.5 - q, q]).pmf([3, 1, 2]) for q in shares]
    check(problem.given(n=[3, 1, 2]), np.average(shares, weights=odds), 1e-9)
    with pytest.raises(kn.InputError, match="cannot happen"):
        kn.evaluate(problem.given(n=[3, 1, 1]))


def test_a_law_that_is_only_drawn_from_says_what_it_may_miss():
    problem = kn.Problem(prior={"x": stats.gaussian_kde([0.0, 1, 5])}, utility=lambda x: x)
    assert "may have missed" in kn.evaluate(problem).method


@pytest.mark.parametrize(
    ("family", "shapes"),
    [(stats.poisson, [rate]) for rate in (1e-6, 0.7, 40, 3e5)]
    + [(stats.hypergeom, [60, 25, 30]), (stats.betabinom, [30, 2, 5]), (stats.binom, [3, 1e-4])],
)
def test_quantiles_of_counts(family, shapes):
    scores = np.array([[-9.0, -4.1, -1.3, 0.2, 2.7, 5.3, 9.0]])
    own = Marginal(family, tuple(np.array([shapes], float).T), np.zeros(1), np.ones(1), True)
    z, law, up = own.quantile(scores), family(*shapes), scores > 0
    wanted = normal.sf(np.abs(scores))
    assert np.where(up, law.sf(z) <= wanted, law.cdf(z) >= wanted).all()
    assert np.where(up, law.sf(z - 1) > wanted, law.cdf(z - 1) < wanted).all()


@pytest.mark.parametrize(
    "link", [lambda s: special.expit(2.5 * s - 25), lambda s: special.ndtr(s - 12)]
)
def test_a_failure_whose_chance_follows_its_own_layer(link):
    problem = kn.Problem(
        likelihood={"x": FOUR, "fail": lambda x: stats.bernoulli(link(x.sum()))},
        utility=lambda fail: -1e9 * fail,
    )
    chance = integrate.quad(lambda z: normal.pdf(z) * link(2 * z), 0, 12, epsabs=0)[0]
    check(problem, -1e9 * chance, 0.03)


def test_the_worst_case_of_such_a_failure():
    problem = kn.Problem(
        likelihood={"x": FOUR, "fail": lambda x: stats.bernoulli(special.ndtr(x.sum() - 12))},
        utility=lambda fail: -1000 * fail,
    )
    true = -50 * np.log1p(normal.sf(12 / 5**0.5) * np.expm1(20))
    check(problem, true, 0.01, misspecification=kn.KL(xi=50))


def test_given_a_rare_event():
    problem = kn.Problem(
        prior={"x": FOUR}, likelihood={"failed": lambda x: x.sum() > 10}, utility=lambda x: x[0]
    )
    check(problem.given(failed=True), stats.truncnorm(5, np.inf).mean() / 2, 1e-3)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    "reading",
    [lambda t: stats.uniform(t.sum() - 0.005, 0.01), lambda t: np.round(t.sum(), 2)],
    ids=["uniform", "round"],
)
def test_given_a_rounded_reading(reading, size):
    problem = kn.Problem(
        prior={"t": stats.norm(np.zeros(size), 10 / size**0.5)},
        likelihood={"z": reading},
        utility=lambda t: t[0],
    )
    true = stats.truncnorm(0.3295, 0.3305, scale=10).mean() / size
    check(problem.given(z=3.3), true, 1e-2 if size > 1 else 1e-6)


@pytest.mark.parametrize(
    "law",
    [
        stats.Mixture([stats.Normal(), stats.Normal(mu=100, sigma=0.1)], weights=[1 - 1e-7, 1e-7]),
        stats.rv_histogram(([1e7 - 1, 0, 1, 0], [0, 1, 70, 70.01, 200]), density=False)(),
    ],
    ids=["mixture", "histogram"],
)
def test_a_rare_narrow_part_of_a_density(law):
    check(kn.Problem(likelihood={"x": law}, utility=lambda x: -1e9 * (x > 50)), -100, 1e-4)


@pytest.mark.parametrize(("spread", "level"), [(0.3, 0), (4, -15)])
def test_a_poisson_with_a_lognormal_rate_has_a_mean(spread, level):
    rate = stats.lognorm(spread, scale=np.exp(level))
    problem = kn.Problem(
        likelihood={"rate": rate, "n": lambda rate: stats.poisson(rate)}, utility=lambda n: -n
    )
    check(problem, -rate.mean(), 1e-4)
    with pytest.raises(kn.BreakdownError):
        kn.evaluate(problem, misspecification=kn.KL(xi=5))


def test_the_last_share_of_a_dirichlet_breaks_down_where_its_beta_does():
    problem = kn.Problem(prior={"p": stats.dirichlet([5, 3, 4, 2])}, utility=lambda p: np.log(p[3]))
    check(problem, special.betaln(2, 12) - special.betaln(1, 12), 1e-3, ambiguity=kn.KL(xi=1))
    with pytest.raises(kn.BreakdownError):
        kn.evaluate(problem, ambiguity=kn.KL(xi=0.45))


def test_a_kink_between_the_last_probes_is_no_breakdown():
    problem = kn.Problem(
        prior={"x": stats.lognorm(1)},
        utility=lambda x: -1.0 * (x > 1) - np.maximum(np.log(x) - 150, 0),
    )
    check(problem, -np.log((1 + np.e) / 2), 1e-4, ambiguity=kn.KL(xi=1))


def test_a_sphere_counts_outside_a_spike_too():
    def utility(x):
        return -7 * np.maximum(1 - abs(x[0]) / 0.03, 0) - 10.5 * ((x[1:] ** 2).sum() > 35)

    spike = integrate.quad(lambda x: 2 * normal.pdf(x) * np.expm1(7 - 7 * x / 0.03), 0, 0.03)[0]
    true = -np.log1p(spike) - np.log1p(stats.chi2(4).sf(35) * np.expm1(10.5))
    problem = kn.Problem(prior={"x": stats.norm(np.zeros(5))}, utility=utility)
    check(problem, true, 0.01, ambiguity=kn.KL(xi=1))


@pytest.mark.parametrize(
    ("event", "chance"),
    [
        (lambda x: x.max() > 4.5, 1 - normal.cdf(4.5) ** 4),
        (lambda x: x.sum() > 9, normal.sf(4.5)),
    ],
    ids=["any", "sum"],
)
def test_a_radius_finds_an_event_that_no_first_point_meets(event, chance):
    """With two outcomes, the worst case is the largest chance within the radius."""
    problem = kn.Problem(prior={"x": FOUR}, utility=lambda x: -1000.0 * event(x))
    worst = optimize.brentq(
        lambda q: special.rel_entr([q, 1 - q], [chance, 1 - chance]).sum() - 0.1, chance, 0.5
    )
    check(problem, -1000 * worst, 0.02, ambiguity=kn.KL(radius=0.1))
    worst = chance + np.sqrt(0.2 * chance * (1 - chance))
    check(problem, -1000 * worst, 0.02, ambiguity=kn.ChiSquare(radius=0.1))
