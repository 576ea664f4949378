"""Doubt on chosen variables and kept means, on finite problems."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import knightian as kn
from tests import oracles
from tests.oracles import Doubt

KL = kn.KL
ROWS, WEIGHTS = [(2, 1), (2, 2), (2, 3), (4, 1), (4, 2), (4, 3)], [0.05, 0.15, 0.3, 0.2, 0.2, 0.1]
DEMAND = kn.Finite([0, 10, 20, 30, 40, 60], [0.05, 0.2, 0.3, 0.25, 0.15, 0.05])


def farm(layer="likelihood"):
    return kn.Problem(
        **{layer: {("price", "crop"): kn.Finite(ROWS, WEIGHTS)}},
        actions={"a": kn.Interval(0, 10)},
        utility=lambda a, price, crop: a * (price * crop - 2) - a**2 / 2,
    )


def newsvendor(demand=DEMAND):
    return kn.Problem(
        likelihood={"demand": demand},
        actions={"q": kn.Interval(0, 60)},
        utility=lambda q, demand: 5 * min(q, demand) - 3 * q,
    )


@pytest.mark.parametrize(
    ("layer", "title"), [("likelihood", "misspecification"), ("prior", "ambiguity")]
)
@pytest.mark.parametrize(
    ("doubt", "value", "action"),
    [
        (KL(xi=5), 4.27305828, 2.244163),
        ({("price", "crop"): KL(xi=5)}, 4.27305828, 2.244163),
        ({"price": KL(xi=5)}, 6.87501810, 3.402315),
        ({"crop": KL(xi=5)}, 5.50302572, 2.684764),
        ({"price": None, "crop": KL(xi=5)}, 4.43934406, 2.299503),
        ({"price": KL(xi=5), "crop": KL(xi=20)}, 6.00914154, 3.036448),
        ({"crop": KL(xi=20), "price": KL(xi=5)}, 5.00893151, 2.630493),
    ],
    ids=repr,
)
def test_g1_the_columns_of_a_joint_table(layer, title, doubt, value, action):
    solution = kn.solve(farm(layer), **{title: doubt})
    assert solution.value == approx(value, abs=1e-8)
    assert solution.decide()["a"] == approx(action, abs=1e-6)
    assert solution.error == 0
    assert solution.gap < 1e-8
    assert getattr(solution, title) == doubt


def test_a_column_is_bent_and_the_others_keep_their_law_given_it():
    worst = kn.solve(farm(), None, {"price": KL(xi=5)}).worst_case.weights()
    ratios = (worst.worst_weight / worst.baseline_weight).groupby(worst.price)
    assert ratios.std().max() < 1e-12
    assert ratios.mean()[2] > 1 > ratios.mean()[4]


def test_g2_a_kept_mean():
    plain = kn.solve(newsvendor(), None, KL(xi=10))
    assert (plain.value, plain.decide()["q"]) == approx((5.56057219, 5.07795), abs=1e-5)
    kept = kn.solve(newsvendor(), None, KL(xi=10, keep=lambda demand: demand))
    assert kept.value == approx(8.91971311, abs=1e-8)
    assert kept.decide()["q"] == approx(9.607168, abs=1e-6)
    assert kept.worst_case.mean("demand") == approx(24.5, abs=1e-9)
    ball = kn.evaluate(newsvendor(), 20, None, KL(radius=0.1, keep=lambda demand: demand))
    assert ball.value == approx(15.75044939, abs=1e-8)


@pytest.mark.parametrize("doubt", [{"xi": 0}, {"radius": 50}])
def test_two_moments_and_no_trust_give_scarfs_order(doubt):
    mean, sd = 100, 20
    points = np.linspace(0, 400, 1601)
    weights = stats.norm.pdf(points, mean, sd) + 1e-14
    problem = newsvendor(kn.Finite(points, weights)).replace(actions={"q": kn.Interval(0, 400)})
    solution = kn.solve(problem, None, KL(**doubt, keep=lambda demand: [demand, demand**2]))
    # Scarf (1958), for a margin of 2 and a cost of 3.
    assert solution.value == approx(2 * mean - sd * np.sqrt(6), rel=1e-4)
    assert solution.decide()["q"] == approx(mean + sd / 2 * (2 - 3) / np.sqrt(6), abs=0.2)


SMOOTH = ["KL", "ChiSquare", "Hellinger", "Burg", "power 3"]


class Case:
    """Three dependent variables, each a level with a doubt of its own."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        shape = rng.integers(3, 5, 3)
        self.values = [np.sort(rng.normal(size=n)) for n in shape]
        self.p = rng.dirichlet(np.full(shape.prod(), 3.0)).reshape(shape)
        self.mix = rng.normal(size=4)
        self.order, self.doubts, self.kept = rng.permutation(3), [], []
        for _ in range(3):
            family = rng.choice([*SMOOTH, *SMOOTH, "TotalVariation", "CVaR", "trust"])
            size = {"xi": rng.uniform(0.3, 2)} if rng.random() < 0.6 else {"radius": 0.05}
            own = Doubt("CVaR", tail=0.6) if family == "CVaR" else Doubt(family, **size)
            self.doubts.append(None if family == "trust" else own)
            self.kept.append(family in SMOOTH and rng.random() < 0.5)

    def payoff(self, a, x, y, z):
        return a * (1 + self.mix[:3] @ np.array([x, y, z])) + self.mix[3] * abs(a - x * y) ** 2 / 9

    def utility(self, a, x, y, z):
        return np.minimum(self.payoff(0, x, y, z) + a * (1 + x + y * z), 1 + z * z) - a**2 / 2

    def problem(self, layer):
        rows = list(itertools.product(*self.values))
        return kn.Problem(
            **{layer: {("x", "y", "z"): kn.Finite(rows, self.p.ravel())}},
            actions={"a": kn.Interval(-5, 5)},
            utility=self.utility,
        )

    def mapping(self):
        keeps = [lambda x: x, lambda y: y, lambda z: z]
        return {
            "xyz"[i]: doubt and (doubt.build().keeping(keeps[i]) if kept else doubt.build())
            for i, doubt, kept in zip(self.order, self.doubts, self.kept, strict=True)
        }

    def value(self, a):
        u = np.array([self.utility(a, *row) for row in itertools.product(*self.values)])
        u, p = (own.reshape(self.p.shape).transpose(self.order) for own in (u, self.p))
        for i, doubt, kept in zip(
            self.order[::-1], self.doubts[::-1], self.kept[::-1], strict=True
        ):
            given = p / p.sum(-1, keepdims=True)
            rows = zip(u.reshape(-1, u.shape[-1]), given.reshape(-1, u.shape[-1]), strict=True)
            own = [
                q @ v if doubt is None else oracles.primal(v, q, doubt, [self.values[i]] * kept)
                for v, q in rows
            ]
            u, p = np.reshape(own, u.shape[:-1]), p.sum(-1)
        return float(u)


def check(seed):
    case = Case(seed)
    layer, title = [("prior", "ambiguity"), ("likelihood", "misspecification")][seed % 2]
    solution = kn.solve(case.problem(layer), **{title: case.mapping()})
    best = solution.decide()["a"]
    assert solution.value == approx(case.value(best), abs=2e-6)
    assert solution.gap < 1e-5
    assert max(case.value(best + step) for step in (-0.02, 0.02)) < solution.value + 2e-6


@pytest.mark.parametrize("seed", range(10))
def test_three_levels_and_kept_means_match_the_primal(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(6))
def test_doubting_more_never_raises_the_value(seed):
    case, xi = Case(seed), 0.7
    problem = case.problem("prior")

    def value(doubt):
        return kn.solve(problem, doubt).value

    chain = [
        None,
        {"x": KL(xi=xi, keep=lambda x: [x, x * x])},
        {"x": KL(xi=xi, keep=lambda x: x)},
        {"x": KL(xi=xi)},
        {"x": KL(xi=xi), "y": KL(xi=5 * xi)},
        {("x", "y"): KL(xi=xi)},
        KL(xi=xi),
    ]
    assert (np.diff([value(doubt) for doubt in chain]) <= 1e-9).all()
    # The chain rule of relative entropy.
    assert value(dict.fromkeys("zxy", KL(xi=xi))) == approx(value(KL(xi=xi)), abs=1e-9)


def entropic(u, p, xi):
    return -xi * np.log(np.sum(np.asarray(p * np.exp(-u / xi)), -1))


@pytest.mark.parametrize("actions", [kn.Interval(0, 3), kn.Interval(0, 3, integer=True)])
def test_a_rule_under_levels_in_both_layers(actions):
    rate, cost, noise = np.array([0.3, 0.7]), np.array([0.2, 0.5, 0.9]), np.array([0.5, 1.5])
    problem = kn.Problem(
        prior={"cost": kn.Finite(cost), "rate": kn.Finite(rate)},
        likelihood={
            "noise": kn.Finite(noise),
            "seen": lambda rate: stats.bernoulli(rate),
            "sold": lambda rate: stats.binom(3, rate),
        },
        observed=["seen"],
        actions={"a": actions},
        utility=lambda a, sold, cost, noise: 2 * noise * np.minimum(a, sold) - cost * a**2 / 2,
    )
    solution = kn.solve(problem, {"rate": KL(xi=0.5)}, {"sold": KL(xi=1)})

    def value(rule):
        sold, risks = np.arange(4), []
        for r in rate:
            u = [
                sum(
                    w * (2 * np.minimum(a, sold) - c * a**2 / 2)
                    for a, w in zip(rule, (1 - r, r), strict=True)
                )
                for c in cost
            ]
            risks.append(entropic(np.array(u), stats.binom.pmf(sold, 3, r), 1).mean())
        return entropic(np.array(risks), 0.5, 0.5)

    rule = solution.decide(seen=[0, 1])["a"]
    assert solution.value == approx(value(rule), abs=1e-9)
    grid = np.arange(4) if actions.whole.all() else np.linspace(0, 3, 31)
    assert max(map(value, itertools.product(grid, grid))) <= solution.value + 1e-9


def test_an_unnamed_parent_is_trusted_outside_its_child():
    p, means = np.array([0.25, 0.75]), np.array([0.0, 3.0])
    problem = kn.Problem(
        likelihood={
            "other": kn.Finite([-2, 2]),
            "mean": kn.Finite(means, p),
            "x": lambda mean: kn.Finite([mean - 1, 2 * mean + 1]),
        },
        utility=lambda x, other: x + other * x,
    )
    expected = p @ entropic(np.array([means - 1, 2 * means + 1]).T, 0.5, 1)
    assert kn.evaluate(problem, {}, None, {"x": KL(xi=1)}).value == approx(expected, abs=1e-12)


def test_a_portfolio_doubts_the_regime_alone():
    rng = np.random.default_rng(0)
    regime = rng.choice(["boom", "calm", "bust"], 600, p=[0.3, 0.6, 0.1])
    shift = {"boom": 0.05, "calm": 0.01, "bust": -0.08}
    r = np.array([shift[own] for own in regime])[:, None] * np.linspace(0, 1.5, 8)
    r = r + rng.normal(0.002, 0.02, r.shape)
    problem = kn.Problem(
        prior={"regime": regime, "r": r},
        actions={"w": kn.Simplex(8)},
        utility=lambda w, r: np.log(1 + r @ w),
    )
    solution = kn.solve(problem, {"regime": KL(xi=0.1)})
    w = cp.Variable(8, nonneg=True)
    parts = [(regime == own) for own in shift]
    terms = [np.log(own.mean()) - cp.sum(cp.log(1 + r[own] @ w)) / own.sum() / 0.1 for own in parts]
    best = oracles.optimum(cp.Maximize(-0.1 * cp.log_sum_exp(cp.hstack(terms))), [cp.sum(w) == 1])
    assert solution.value == approx(best, abs=1e-8)


def test_a_table_of_models_doubts_one_column_of_their_rows():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"model": np.repeat([0, 1, 2], [100, 150, 200])})
    rows["shock"] = rng.integers(3, size=450)
    rows["gain"] = rows.model + rows.shock + rng.normal(size=450)
    problem = kn.Problem(
        prior={"model": kn.Finite([0, 1, 2])}, likelihood=rows, utility=lambda gain: gain
    )
    risks = [
        entropic(own.groupby("shock").gain.mean(), own.groupby("shock").size() / len(own), 0.5)
        for _, own in rows.groupby("model")
    ]
    found = kn.evaluate(problem, {}, KL(xi=2), {"shock": KL(xi=0.5)})
    assert found.value == approx(entropic(np.array(risks), 1 / 3, 2), abs=1e-12)
    assert found.worst_case.likelihood(1).value == approx(risks[1], abs=1e-12)


def test_a_lottery_under_levels():
    u = np.array([[[3, 0], [0, 0]], [[0, 0], [1, 2]]])
    problem = kn.Problem(
        prior={"x": kn.Finite([0, 1]), "y": kn.Finite([0, 1])},
        actions={"bet": kn.Choice([0, 1], mixed=True)},
        utility=lambda bet, x, y: u[bet, x, y],
    )
    doubts = {"x": KL(xi=0.2), "y": KL(xi=3)}

    def loss(s):
        return -entropic(entropic(s * u[0] + (1 - s) * u[1], 0.5, 3), 0.5, 0.2)

    best = optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-10})
    assert kn.solve(problem, doubts).value == approx(-best.fun, abs=1e-9)


def test_a_frontier_takes_mappings():
    doubts = [None, {"price": KL(xi=5)}, {"crop": KL(xi=5)}, KL(xi=5)]
    values = kn.frontier(farm(), misspecification=doubts).to_frame()["value"]
    assert list(values)[1:] == approx([6.87501810, 5.50302572, 4.27305828], abs=1e-8)


def test_options_take_mappings_in_a_frontier():
    problem = farm("prior").replace(actions={"a": kn.Choice([1, 2, 3, 4])})
    doubts = [{"price": KL(xi=5)}, {"crop": KL(xi=5)}]
    values = kn.frontier(problem, ambiguity=doubts).to_frame()["value"]
    p, gain = np.reshape(WEIGHTS, (2, 3)), np.outer([2, 4], [1, 2, 3]) - 2
    for value, axis in zip(values, (1, 0), strict=True):
        means, chances = (p * gain).sum(axis) / p.sum(axis), p.sum(axis)
        assert value == approx(
            max(entropic(a * means, chances, 5) - a * a / 2 for a in range(1, 5))
        )


def test_a_saved_solution_keeps_its_levels(tmp_path):
    doubts = {"price": None, "crop": KL(xi=5)}
    kn.solve(farm(), None, doubts).save(tmp_path / "rule.json")
    loaded = kn.load(tmp_path / "rule.json")
    assert loaded.misspecification == doubts
    again = kn.evaluate(farm(), loaded, loaded.ambiguity, loaded.misspecification)
    assert again.value == approx(4.43934406, abs=1e-8)


def test_a_saved_keep_is_not_lost_in_silence(tmp_path):
    kn.solve(newsvendor(), None, KL(xi=10, keep=lambda demand: demand)).save(tmp_path / "rule.json")
    loaded = kn.load(tmp_path / "rule.json")
    assert loaded.value == approx(8.91971311, abs=1e-8)
    with pytest.raises(kn.InputError, match="holds no code"):
        kn.evaluate(newsvendor(), loaded, None, loaded.misspecification)


CHAIN = kn.Problem(
    prior={"theta": kn.Finite([0.2, 0.6])},
    likelihood={
        "x": lambda theta: stats.bernoulli(theta),
        "y": lambda x: stats.bernoulli(0.2 + x / 2),
        "z": lambda y: stats.bernoulli(0.2 + y / 2),
        "total": lambda x, z: x + z,
    },
    actions={"a": kn.Interval(0, 1)},
    utility=lambda a, total: a * total,
)


@pytest.mark.parametrize(
    ("doubt", "message"),
    [
        ({"xx": KL(xi=1)}, "'xx', which is not a known name"),
        ({"theta": KL(xi=1)}, "'theta', which is in the prior. Give its doubt as ambiguity"),
        ({"a": KL(xi=1)}, "'a', which is an action"),
        ({"z": KL(xi=1), "x": KL(xi=1)}, "'z' comes before 'x', on which it depends"),
        ({("x", "z"): KL(xi=1)}, "'z' depends on 'x' through 'y'"),
        ({"x": KL(xi=1), ("x", "y"): KL(xi=1)}, "'x' twice"),
        ({"total": KL(xi=1)}, "no effect, because it is computed from 'x', 'z'"),
        ({"x": 5}, r"misspecification\['x'\] must be a doubt"),
        ({3: KL(xi=1)}, "must be a name or a tuple"),
        ({"x": KL(xi=1, keep=lambda z: z)}, "keep takes 'z', which this doubt does not bend"),
        ({"x": KL(xi=1, keep=lambda a: a)}, "keep takes 'a'"),
        ({"x": KL(xi=1, keep=lambda x: np.log(x))}, "keep is not finite at x=0"),
    ],
    ids=str,
)
def test_a_bad_mapping_names_its_cause(doubt, message):
    with pytest.raises(kn.InputError, match=message):
        kn.solve(CHAIN, misspecification=doubt)


def test_keep_needs_a_smooth_divergence_and_a_problem():
    with pytest.raises(kn.InputError, match="needs a smooth divergence"):
        kn.TotalVariation(radius=0.1, keep=lambda x: x)
    with pytest.raises(kn.InputError, match="keep must be a function"):
        KL(xi=1, keep=5)
    with pytest.raises(kn.InputError, match="variables"):
        KL(xi=1, keep=lambda x: x).tilt([1, 2])


def test_too_many_levels_are_refused_at_once():
    names = [f"x{i}" for i in range(40)]
    problem = kn.Problem(
        prior=dict.fromkeys(names, kn.Finite([0, 1])), utility=lambda **x: sum(x.values())
    )
    with pytest.raises(kn.InputError, match="Put several names in one level"):
        kn.evaluate(problem, {}, dict.fromkeys(names, KL(xi=1)))


def bet():
    """The bet gains 0.5 ± 1 from x, and ± 2 from y."""
    return kn.Problem(
        prior={"x": kn.Finite([-1, 1]), "y": kn.Finite([-2, 2])},
        actions={"bet": kn.Choice([0, 1])},
        utility=lambda bet, x, y: bet * (0.5 + x + y),
    )


def test_the_tipping_point_of_one_variable():
    xi = optimize.brentq(lambda xi: 0.5 - xi * np.log(np.cosh(1 / xi)), 0.1, 10)
    assert kn.tipping_point(bet(), divergence={"x": KL(xi=1)}).xi == approx(xi, rel=1e-6)


def test_the_nearest_reversal_of_one_variable():
    found = kn.nearest_reversal(bet(), {"x": KL(xi=1)})
    assert found.radius == approx(stats.entropy([0.75, 0.25], [0.5, 0.5]), rel=1e-6)


@pytest.mark.parametrize(("unit", "high"), [(1, 1e12), (1e-6, 1e9)])
def test_generous_bounds_leave_a_kept_answer_alone(unit, high):
    demand, p = np.array([0, 10, 20, 30, 40, 60]), np.array([0.05, 0.2, 0.3, 0.25, 0.15, 0.05])
    problem = kn.Problem(
        prior={"d": kn.Finite(unit * demand, p)},
        actions={"q": kn.Interval(0, high)},
        utility=lambda q, d: (5 * min(q, d) - 3 * q) / unit,
    )
    solution = kn.solve(problem, KL(xi=0, keep=lambda d: [d, d * d]))
    powers = np.vander(demand, 3).T
    best = max(
        optimize.linprog(5 * np.minimum(q, demand) - 3 * q, A_eq=powers, b_eq=powers @ p).fun
        for q in range(40)
    )
    assert solution.value == approx(best, abs=1e-6)
