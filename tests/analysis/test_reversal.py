"""The nearest reversal, against closed forms and CVXPY."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn

G4 = pd.DataFrame({"A": [0, 50, 103], "B": [-1, 52, 100]})
DISTANCES = {
    kn.KL: lambda q, p: cp.sum(cp.rel_entr(q, p)),
    kn.ChiSquare: lambda q, p: cp.sum(cp.square(q - p) / p) / 2,
    kn.Burg: lambda q, p: cp.sum(cp.rel_entr(p, q)),
    kn.Hellinger: lambda q, p: 4 - 4 * np.sqrt(p) @ cp.sqrt(q),
    kn.TotalVariation: lambda q, p: cp.norm1(q - p) / 2,
}


def exact(table, **options):
    return kn.Problem.from_table(pd.DataFrame(table), exact=True, **options)


def primal(u, p, divergence=kn.KL):
    """For each column but Bayes's, the least distance at which it is the best of all."""
    radii = np.full(u.shape[1], np.inf)
    for j in np.delete(np.arange(len(radii)), (p @ u).argmax()):
        q = cp.Variable(len(p), nonneg=True)
        best = [cp.sum(q) == 1, q @ (u[:, [j]] - u) >= 0]
        radii[j] = cp.Problem(cp.Minimize(DISTANCES[divergence](q, p)), best).solve(cp.CLARABEL)
    return radii


def chernoff(lead, p=None):
    """The KL radius at which the mean lead is 0, by Cramér's formula."""
    p = np.full(len(lead), 1 / len(lead)) if p is None else p
    found = optimize.minimize_scalar(lambda t: special.logsumexp(-t * lead / lead.std(), b=p))
    return -found.fun


def test_g4_reverses_though_it_never_tips():
    found = kn.nearest_reversal(exact(G4))
    assert kn.tipping_point(exact(G4)) is None
    assert (found.radius, found.error) == (approx(0.0520068, abs=1e-7), 0)
    assert found.decision == {"action": "B"}
    assert found.worst_case.prior.weights == approx([0.300360, 0.479856, 0.219784], abs=1e-6)
    assert "0.05201, B can be as good on average as A" in " ".join(str(found).split())


@pytest.mark.parametrize(
    "problem",
    [
        exact(-G4, minimize=True),
        exact(G4, mixed=True),
        exact(G4, relative_to="best"),
        exact(G4 * 1e-9),
        exact(G4 + 1e7),
        exact(G4.assign(twin=G4["A"], worse=G4["A"] - 1, late=G4["B"])),
    ],
)
def test_g4_in_other_spellings(problem):
    found = kn.nearest_reversal(problem)
    assert (found.radius, found.decision) == (approx(0.0520068, abs=1e-7), {"action": "B"})


@pytest.mark.parametrize("divergence", DISTANCES)
@pytest.mark.parametrize("seed", range(3))
def test_random_tables_match_cvxpy(seed, divergence):
    rng = np.random.default_rng(seed)
    u, p = rng.normal(size=(9, 4)) * rng.uniform(0.2, 2, 4), rng.dirichlet(np.full(9, 3))
    table = pd.DataFrame(u, columns=list("abcd")).assign(p=p)
    found = kn.nearest_reversal(exact(table, weight="p"), divergence)
    radii = primal(u, p, divergence)
    assert found.radius == approx(radii.min(), abs=2e-7)
    assert found.decision == {"action": "abcd"[radii.argmin()]}
    world = found.worst_case.prior
    assert world.divergence == approx(found.radius, rel=1e-6)
    assert (world.weights @ u).max() == approx(world.weights @ u[:, radii.argmin()], abs=1e-7)


def test_a_divergence_of_ones_own_and_one_with_a_power():
    half_square = np.mean([1, -2, 3]) ** 2 / (2 * np.var([1, -2, 3]))
    for divergence in kn.CressieRead(2, xi=1), kn.Divergence(lambda r: (r - 1) ** 2 / 2, xi=1):
        assert kn.nearest_reversal(exact(G4), divergence).radius == approx(half_square, rel=1e-4)


def test_ties_reverse_at_once_and_twins_never():
    tied = kn.nearest_reversal(exact({"A": [0.1, 0.7], "B": [0.4, 0.4], "C": [1, -1]}))
    assert tied.radius == 0
    assert "as good as" in str(tied)
    assert kn.nearest_reversal(exact({"A": [0.3, 8], "B": [0.1 + 0.2, 8]})) is None
    assert kn.nearest_reversal(exact({"A": [4, 8], "B": [4, 4]})) is None
    assert kn.nearest_reversal(exact({"A": [4, 8]})) is None
    assert kn.nearest_reversal(exact({"A": [4, 0], "B": [3, 9], "p": [1, 0]}, weight="p")) is None


def test_a_psa_has_the_error_of_its_draws():
    rng = np.random.default_rng(0)
    common, gain = rng.normal(size=(2, 4000))
    effects = pd.DataFrame({"usual": 5 * common, "new": 5 * common + 0.5 + gain})
    found = kn.nearest_reversal(
        kn.Problem.from_psa(0 * effects, effects, 100, pd.DataFrame({"gain": gain}))
    )
    assert (found.radius, found.decision) == (approx(chernoff(0.5 + gain)), {"action": "usual"})
    assert found.worst_case.mean("gain") == approx(-0.5)
    # The radius is −log of the mean of a lognormal whose logarithm has a variance of 1/4.
    assert found.error == approx(1.96 * np.sqrt(np.expm1(0.25) / 4000), rel=0.15)


@pytest.mark.parametrize("divergence", [kn.KL, kn.ChiSquare])
def test_models_and_rows_are_bent_together(divergence):
    u, sizes = np.random.default_rng(4).normal(size=(12, 3)), [3, 4, 5]
    table = pd.DataFrame(u, columns=list("abc")).assign(m=np.repeat(list("xyz"), sizes))
    found = kn.nearest_reversal(kn.Problem.from_table(table, model="m"), divergence)
    p = np.repeat(1 / (3 * np.array(sizes)), sizes)
    assert found.radius == approx(primal(u, p, divergence).min(), abs=2e-7)
    assert found.worst_case.likelihood().divergence == approx(found.radius)
    assert "Nearest reversal" in str(found)


def bet(**layers):
    return kn.Problem(
        **layers,
        actions={"plan": kn.Choice(["bet", "hedge", "pass"])},
        utility=lambda plan, x: {"bet": x, "hedge": 0.3 + x / 2, "pass": 0.1}[plan],
    )


def test_normal_layers_reverse_at_half_the_squared_score():
    problem = bet(
        prior={"theta": stats.norm(1, 1)}, likelihood={"x": lambda theta: stats.norm(theta, 2)}
    )
    found = kn.nearest_reversal(problem)
    assert (found.radius, found.decision) == (approx(0.4**2 / 10, rel=1e-5), {"plan": "hedge"})
    assert found.worst_case.mean("theta") == approx(1 - 0.4 / 5, abs=1e-4)
    far = kn.nearest_reversal(bet(likelihood={"x": stats.norm(12.6, 1)}))
    assert far.radius == approx(12**2 / 2, rel=1e-5)
    assert kn.nearest_reversal(bet(prior={"x": stats.uniform(0.7, 1)})) is None


@pytest.mark.parametrize("gain", [0, 1])
def test_rounding_in_a_far_tail_reverses_nothing(gain):
    problem = kn.Problem(
        prior={"x": stats.norm()},
        actions={"go": kn.Choice([0, 1])},
        utility=lambda go, x: (x + go * (0.1 + gain)) - go * 0.1,
    )
    assert kn.nearest_reversal(problem) is None


def test_sampled_variables_reverse_within_the_error():
    problem = kn.Problem(
        prior={"x": stats.multivariate_normal(np.full(6, 0.25))},
        actions={"go": kn.Choice([False, True])},
        utility=lambda go, x: x.sum() if go else 0.0,
    )
    found = kn.nearest_reversal(problem)
    assert abs(found.radius - 1.5**2 / 12) < 2 * found.error + 1e-4 < 0.01


def test_a_heavy_tail_needs_chi_square():
    problem = bet(prior={"x": stats.t(5, loc=0.7)})
    with pytest.raises(kn.BreakdownError, match="ChiSquare"):
        kn.nearest_reversal(problem)
    assert kn.nearest_reversal(problem, kn.ChiSquare).radius == approx(0.01 * 0.3, rel=1e-3)


@pytest.mark.parametrize(("high", "fee"), [(1e9, 0), (40, 0), (40, 1.5)])
def test_whole_numbers(high, fee):
    def profit(order, demand):
        plain = 5 * np.minimum(order, demand) - 2 * order
        return plain - fee * (order % 4 > 0) if fee else plain

    problem = kn.Problem(
        likelihood={"demand": stats.poisson(9)},
        actions={"order": kn.Interval(0, high, integer=True)},
        utility=profit,
    )
    demand = np.arange(80)
    p, u = stats.poisson(9).pmf(demand), profit(np.arange(20), demand[:, None])
    leads = u[:, [(p @ u).argmax()]] - u
    radii = [chernoff(lead, p) if lead.min() < 0 else np.inf for lead in leads.T]
    found = kn.nearest_reversal(problem)
    assert found.radius == approx(min(radii), rel=1e-4)
    assert found.decision == {"order": np.argmin(radii)}


def test_a_rival_that_risks_ruin_needs_that_scenario_ruled_out():
    problem = kn.Problem(
        prior={"r": kn.Finite([-1.5, 0.2, 0.5], [0.01, 0.49, 0.5])},
        actions={"stake": kn.Choice([0.5, 1.0])},
        utility=lambda stake, r: np.log(1 + stake * r),
    )
    found = kn.nearest_reversal(problem)
    assert (found.radius, found.decision) == (approx(-np.log(0.99)), {"stake": 1.0})
    assert kn.nearest_reversal(problem, kn.Burg) is None
    # Where it is behind without the ruin too, the rest must be tilted as well.
    r = np.array([-0.4, 0.3])
    behind = problem.replace(prior={"r": kn.Finite([-1.5, *r], [0.01, 0.495, 0.495])})
    rest = chernoff(np.log1p(r / 2) - np.log1p(r))
    assert kn.nearest_reversal(behind).radius == approx(rest - np.log(0.99))


def test_a_signal_is_refused_until_it_is_given():
    table = pd.concat([G4.assign(day="wet"), (2 * G4[["B", "A"]]).assign(day="dry", B=0)])
    problem = exact(table, signal="day")
    with pytest.raises(kn.InputError, match=r"given\(day="):
        kn.nearest_reversal(problem)
    assert kn.nearest_reversal(problem.given(day="wet")).radius == approx(0.0520068, abs=1e-7)


def test_what_has_no_reversal_is_refused():
    for divergence in kn.CVaR, kn.CVaR(0.1), "kl":
        with pytest.raises(kn.InputError, match="to vary"):
            kn.nearest_reversal(exact(G4), divergence)
    problem = kn.Problem(
        likelihood={"x": stats.norm()},
        actions={"a": kn.Interval(0, 1e9)},
        utility=lambda a, x: x * np.sin(a) / (1 + a),
    )
    with pytest.raises(kn.InputError, match="discrete"):
        kn.nearest_reversal(problem)
    with pytest.raises(kn.InputError, match="more than 10,000"):
        kn.nearest_reversal(problem.replace(actions={"a": kn.Interval(0, 1e9, integer=True)}))
    moved = problem.replace(
        likelihood={"x": lambda a: stats.norm(a)}, actions={"a": kn.Choice([1, 2])}
    )
    with pytest.raises(kn.InputError, match="depends on an action"):
        kn.nearest_reversal(moved)
