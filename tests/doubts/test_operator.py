"""T on its own: known answers, and every divergence against its definition."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import xlogy

import knightian as kn
from tests.oracles import FAMILIES, POWERS, Doubt, divergence, every_doubt, exact, primal

A1_VALUE, A1_WEIGHTS = 0.3798854930, [0.7310585786, 0.2689414214]
U = np.array([-3, 0.5, 1, 2, 6])
P = np.array([0.05, 0.2, 0.3, 0.35, 0.1])
A10 = {
    Doubt("KL", xi=2): 0.7261325953,
    Doubt("KL", radius=0.15): 0.5675426930,
    Doubt("ChiSquare", xi=2): 0.8673611111,
    Doubt("ChiSquare", radius=0.15): 0.5800116824,
    Doubt("Burg", xi=2): 0.2365349773,
    Doubt("Burg", radius=0.15): 0.4419879052,
    Doubt("Hellinger", xi=2): 0.4700224325,
    Doubt("Hellinger", radius=0.15): 0.5175073294,
    Doubt("power 3", xi=2): 0.9099168527,
    Doubt("power 3", radius=0.15): 0.6104935110,
    Doubt("TotalVariation", xi=2): -1.1,
    Doubt("TotalVariation", radius=0.15): 0.4,
    Doubt("CVaR", tail=0.4): 0.25,
}
PHI = {
    "KL": lambda r: xlogy(r, r) - r + 1,
    "ChiSquare": lambda r: (r - 1) ** 2 / 2,
    "Burg": lambda r: r - 1 - np.log(r),
    "Hellinger": lambda r: 2 * (np.sqrt(r) - 1) ** 2,
    "TotalVariation": lambda r: np.abs(r - 1) / 2,
}
DOUBTS = every_doubt(xi=0.7, radius=0.2)
each_doubt = pytest.mark.parametrize("doubt", DOUBTS, ids=str)


def sample(seed, kind="plain"):
    rng = np.random.default_rng(seed)
    u, p = rng.normal(size=6), rng.dirichlet(np.full(6, 2.0))
    order = np.argsort(u)
    if kind == "ties":
        u[order[1]], u[order[4]] = u[order[0]], u[order[3]]
    if kind == "zero weights":
        p[order[[0, 3]]] = 0
    if kind == "tiny worst":
        p[order[0]] = 1e-300
    if kind == "tiny best":
        p[order[-1]] = 1e-300
    return u, p / p.sum()


def test_a1_two_points():
    tilt = kn.KL(xi=1).tilt([0, 1])
    assert tilt.value == approx(A1_VALUE, abs=1e-10)
    assert tilt.weights == approx(A1_WEIGHTS, abs=1e-10)
    assert tilt.divergence == approx(0.1109440717, abs=1e-10)
    assert tilt.ratio == approx(2 * np.array(A1_WEIGHTS), abs=2e-10)
    assert tilt.baseline == approx([0.5, 0.5], abs=1e-15)
    assert list(tilt.values) == [0, 1]
    assert tilt.xi == 1


@pytest.mark.parametrize("shift", [-1000, 1e8])
def test_a2_shift(shift):
    tilt = kn.KL(xi=1).tilt([shift, shift + 1])
    assert tilt.value - shift == approx(A1_VALUE, abs=1e-10 + 2 * np.spacing(abs(shift)))
    assert tilt.weights == approx(A1_WEIGHTS, abs=1e-10)


@pytest.mark.parametrize("ignored", [-1e6, -np.inf, np.nan])
def test_a3_a_point_of_no_weight(ignored):
    u, p = [0, 1, ignored], [0.5, 0.5, 0]
    tilt = kn.KL(xi=1).tilt(u, p)
    assert tilt.value == approx(A1_VALUE, abs=1e-10)
    assert tilt.weights == approx([*A1_WEIGHTS, 0], abs=1e-10)
    assert kn.KL(xi=0).tilt(u, p).value == 0


def test_a4_a_remote_disaster():
    u, p = [0, -1000], [1, 1e-300]
    assert kn.KL(xi=1).tilt(u, p).value == approx(-309.2244721018, abs=1e-10)
    assert kn.Burg(xi=1).tilt(u, p).value == approx(-992.0922447, abs=1e-7)


@pytest.mark.parametrize(("xi", "value"), [(1e12, 0.499999999999875), (1e17, 0.5), (np.inf, 0.5)])
def test_a5_near_full_trust(xi, value):
    assert kn.KL(xi=xi).tilt([0, 1]).value == approx(value, abs=1e-15)


@pytest.mark.parametrize(
    ("radius", "value", "xi"),
    [(0, 0.5, np.inf), (0.1, 0.2802053738, 1.0599473157), (np.log(2), 0, 0), (5, 0, 0)],
)
def test_a6_radius(radius, value, xi):
    tilt = kn.KL(radius=radius).tilt([0, 1])
    assert (tilt.value, tilt.xi) == approx((value, xi), abs=1e-10)


def test_a6_tied_worst_points_share_the_weight():
    tilt = kn.KL(radius=0.5).tilt([0, 0, 1])
    assert tilt.value == approx(0, abs=1e-15)
    assert tilt.weights == approx([0.5, 0.5, 0], abs=1e-15)


@each_doubt
def test_a7_constant_payoffs(doubt):
    p = np.random.default_rng(0).dirichlet(np.ones(1000))
    for weights, baseline in [(None, np.full(1000, 1e-3)), (p, p)]:
        tilt = doubt.build().tilt(np.full(1000, 7.0), weights)
        assert tilt.value == approx(7, abs=1e-12)
        assert tilt.weights == approx(baseline, abs=1e-12)


def test_a8_quantecon_lecture():
    tilt = kn.KL(radius=0.25).tilt([np.log(2), 0])
    assert (tilt.value, tilt.xi) == approx((0.112364, 0.421973), abs=1e-6)


@pytest.mark.parametrize("best", [4, 5])
def test_a9_chi_square_is_not_mean_minus_variance(best):
    tilt = kn.ChiSquare(xi=0.5).tilt([1, 2, 3, best])
    assert tilt.value == approx(1.625, abs=1e-12)
    assert tilt.weights == approx([0.75, 0.25, 0, 0], abs=1e-10)


@pytest.mark.parametrize("doubt", A10, ids=str)
def test_a10_every_divergence(doubt):
    assert doubt.build().tilt(U, P).value == approx(A10[doubt], abs=1e-10)


@pytest.mark.parametrize("doubt", A10, ids=str)
def test_the_oracles_reproduce_a10(doubt):
    assert exact(U, P, doubt).value == approx(A10[doubt], abs=1e-10)
    assert primal(U, P, doubt) == approx(A10[doubt], abs=1e-7)


@pytest.mark.parametrize("doubt", [d for d in A10 if d.family in POWERS], ids=str)
def test_cressie_read_contains_the_named_divergences(doubt):
    size = {"radius": doubt.radius} if doubt.xi is None else {"xi": doubt.xi}
    tilt = kn.CressieRead(power=POWERS[doubt.family], **size).tilt(U, P)
    assert tilt.value == approx(A10[doubt], abs=1e-10)


@each_doubt
@pytest.mark.parametrize("kind", ["plain", "ties", "zero weights"])
def test_value_matches_the_primal(doubt, kind):
    for seed in range(2):
        u, p = sample(seed, kind)
        assert doubt.build().tilt(u, p).value == approx(primal(u, p, doubt), abs=1e-6)


@each_doubt
@pytest.mark.parametrize("kind", ["plain", "ties", "zero weights"])
def test_weights_are_feasible_and_attain_the_value(doubt, kind):
    u, p = sample(2, kind)
    tilt = doubt.build().tilt(u, p)
    q = np.asarray(tilt.weights)
    assert q.min() >= 0
    assert q.sum() == approx(1, abs=1e-12)
    assert not q[p == 0].any()
    if doubt.family == "CVaR":
        assert (q <= p / doubt.tail + 1e-12).all()
        distance = 0
    else:
        distance = divergence(q, p, doubt.family)
        assert tilt.divergence == approx(distance, abs=1e-9)
        assert doubt.radius is None or distance <= doubt.radius + 1e-9
    assert q @ u + (doubt.xi or 0) * distance == approx(tilt.value, abs=1e-9)


@each_doubt
@pytest.mark.parametrize("kind", ["tiny worst", "tiny best"])
def test_weights_of_1e_minus_300(doubt, kind):
    u, p = sample(3, kind)
    tilt, truth = doubt.build().tilt(u, p), exact(u, p, doubt)
    assert tilt.value == approx(truth.value, abs=1e-9)
    assert tilt.weights == approx(truth.weights, abs=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_xi_and_payoffs_of_any_size(family, scale):
    u, p = sample(4)
    for xi in [1e-8, 1e-3, 1, 1e4, 1e8, 1e16]:
        doubt = Doubt(family, xi=xi)
        tilt, truth = doubt.build().tilt(scale * u, p), exact(scale * u, p, doubt)
        assert tilt.value == approx(truth.value, abs=1e-11 * scale), xi
        assert tilt.weights == approx(truth.weights, abs=1e-8), xi


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("radius", [1e-12, 1e-4, 0.9, 30])
def test_radius_and_payoffs_of_any_size(family, radius):
    u, p = sample(5)
    doubt = Doubt(family, radius=radius)
    truth = exact(u, p, doubt).value
    for scale in [1e-8, 1, 1e8]:
        assert doubt.build().tilt(scale * u, p).value / scale == approx(truth, abs=1e-9), scale


@pytest.mark.parametrize("family", FAMILIES)
def test_no_trust_is_the_minimum_and_full_trust_the_mean(family):
    u, p = sample(6, "zero weights")
    assert Doubt(family, xi=0).build().tilt(u, p).value == approx(u[p > 0].min(), abs=1e-15)
    for doubt in [Doubt(family, xi=np.inf), Doubt(family, radius=0)]:
        assert doubt.build().tilt(u, p).value == approx(p @ u, abs=1e-14)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_radius_is_the_penalty_at_its_implied_xi(family):
    ball = Doubt(family, radius=0.15).build().tilt(U, P)
    penalty = exact(U, P, Doubt(family, xi=float(ball.xi)))
    assert penalty.value - ball.xi * 0.15 == approx(ball.value, abs=1e-9)


@each_doubt
def test_weights_are_the_slope(doubt):
    u, p = sample(7)
    tilt, step = doubt.build().tilt, 1e-5
    slope = [(tilt(u + e, p).value - tilt(u - e, p).value) / (2 * step) for e in step * np.eye(6)]
    assert tilt(u, p).weights == approx(slope, abs=1e-7)


@pytest.mark.parametrize("doubt", [d for d in A10 if d.family in PHI], ids=str)
def test_a_users_phi_reproduces_a10(doubt):
    size = {"radius": doubt.radius} if doubt.xi is None else {"xi": doubt.xi}
    assert kn.Divergence(PHI[doubt.family], **size).tilt(U, P).value == approx(A10[doubt], abs=1e-7)


@pytest.mark.parametrize(
    ("phi", "same"),
    [
        (lambda r: (r - 1) ** 2, Doubt("ChiSquare", xi=4)),
        (lambda r: r**2 - 1, Doubt("ChiSquare", xi=4)),
        (lambda r: -np.log(r), Doubt("Burg", xi=2)),
    ],
)
def test_a_users_phi_is_used_as_given(phi, same):
    tilt, truth = kn.Divergence(phi, xi=2).tilt(U, P), exact(U, P, same)
    assert tilt.value == approx(truth.value, abs=1e-7)
    assert tilt.weights == approx(truth.weights, abs=1e-6)


@pytest.mark.parametrize(
    ("phi", "cause"),
    [
        (lambda r: -((r - 1) ** 2), "convex"),
        (lambda r: np.sqrt(np.abs(r - 1)), "convex"),
        (lambda r: (r - 1) ** 2 + 1, r"\(1\)"),
    ],
)
def test_a_users_phi_must_be_a_divergence(phi, cause):
    with pytest.raises(kn.InputError, match=cause):
        kn.Divergence(phi, xi=1).tilt(U, P)


@pytest.mark.parametrize("rare", [1e-25, 1e-40, 1e-90])
@pytest.mark.parametrize("moved", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("power", [1.5, 2, 3])
def test_a_vast_radius_moves_mass_to_a_point_that_is_as_rare(rare, moved, power):
    # The rare point takes the whole radius, and the rest of the mass goes to the next worst.
    radius = moved**power * rare ** (1 - power) / (power * (power - 1))
    tilt = kn.CressieRead(power, radius=radius).tilt([0.0, 1.0, 2.0], weights=[rare, 0.5, 0.5])
    assert tilt.value == approx(1 - moved, rel=1e-7)
    assert tilt.weights == approx([moved, 1 - moved, 0], abs=1e-6)


@pytest.mark.parametrize("rare", [1e-20, 1e-40, 1e-90])
def test_a_tiny_xi_moves_mass_to_a_point_that_is_as_rare(rare):
    # Moving q there gains q and costs xi q² / (2 rare), which is least at q = 1/4.
    tilt = kn.ChiSquare(xi=4 * rare).tilt([0.0, 1.0, 2.0], weights=[rare, 0.5, 0.5])
    assert tilt.value == approx(1 - 1 / 8, rel=1e-9)
    assert tilt.weights == approx([0.25, 0.75, 0], abs=1e-9)
