"""Right answers by routes that share nothing with the library: CVXPY, mpmath and enumeration."""

import itertools
import warnings
from typing import NamedTuple

import cvxpy as cp
import mpmath as mp
import numpy as np
from scipy.special import logsumexp

import knightian as kn

POWERS = {
    "KL": 1,
    "ChiSquare": 2,
    "Burg": 0,
    "Hellinger": 0.5,
    "power 3": 3,
    "power 1.5": 1.5,
    "power -1": -1,
}
FAMILIES = [*POWERS, "TotalVariation"]


class Doubt(NamedTuple):
    """A doubt as plain data, so that an oracle never reads the library's objects."""

    family: str
    xi: float | None = None
    radius: float | None = None
    tail: float | None = None

    def __str__(self):
        return " ".join([self.family, *(f"{k}={v:g}" for k, v in self._size().items())])

    def _size(self):
        return {k: v for k, v in self._asdict().items() if k != "family" and v is not None}

    def build(self):
        if self.family.startswith("power"):
            return kn.CressieRead(power=POWERS[self.family], **self._size())
        return getattr(kn, self.family)(**self._size())


TRUST = Doubt("KL", xi=np.inf)
MAXMIN = Doubt("KL", xi=0)


class Worst(NamedTuple):
    value: float
    weights: np.ndarray


def every_doubt(xi, radius, tail=0.4):
    sizes = [{"xi": xi}, {"radius": radius}]
    return [Doubt(f, **size) for f in FAMILIES for size in sizes] + [Doubt("CVaR", tail=tail)]


def layers(outer, inner):
    """The keywords that hand two doubts to a verb."""
    return {"ambiguity": outer.build(), "misspecification": inner.build()}


def optimum(objective, constraints):
    problem = cp.Problem(objective, constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    assert problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE), problem.status
    return float(problem.value)


def _phi(r, k, log):
    if k == 1:
        return r * log(r) - r + 1 if r > 0 else 1
    if k == 0:
        return r - 1 - log(r)
    return (r**k - k * (r - 1) - 1) / (k * (k - 1))


def divergence(weights, baseline, family):
    """E_p[φ(q/p)], from the definition."""
    q, p = weights[baseline > 0], baseline[baseline > 0]
    if family == "TotalVariation":
        return np.abs(q - p).sum() / 2
    return sum(b * _phi(a / b, POWERS[family], np.log) for a, b in zip(q, p, strict=True))


def primal(u, p, doubt, kept=()):
    """T as the minimum that defines it, by a cone solver. Good to about 1e-7 at unit scale. The
    mean of each array in `kept` must stay as it is."""
    u, p = np.asarray(u, float), np.asarray(p, float)
    u, p, kept = u[p > 0], p[p > 0], [own[p > 0] for own in kept]
    r = cp.Variable(len(p), nonneg=True)
    mean, feasible = (p * u) @ r, [p @ r == 1, *((p * own) @ r == p @ own for own in kept)]
    if doubt.family == "CVaR":
        return optimum(cp.Minimize(mean), [*feasible, r <= 1 / doubt.tail])
    k = POWERS.get(doubt.family)
    if k is None:
        phi = cp.abs(r - 1) / 2
    elif k == 1:
        phi = cp.kl_div(r, 1)
    else:
        phi = _phi(r, k, cp.log)
    if doubt.xi is None:
        return optimum(cp.Minimize(mean), [*feasible, p @ phi <= doubt.radius])
    return optimum(cp.Minimize(mean + doubt.xi * (p @ phi)), feasible)


def exact(u, p, doubt):
    """T to the last bit of a float, at any scale."""
    u, p = np.asarray(u, float), np.asarray(p, float)
    live, weights = p > 0, np.zeros(len(p))
    u, p = u[live], p[live] / p.sum()
    if doubt.xi == np.inf or doubt.radius == 0:
        value, q = p @ u, p
    elif doubt.xi == 0:
        q = p * (u == u.min())
        value, q = u.min(), q / q.sum()
    elif doubt.family in POWERS:
        value, q = _smooth(u, p, doubt)
    else:
        value, q = _sorted(u, p, doubt)
    weights[live] = q
    return Worst(float(value), weights)


def _lowest(u, p, mass):
    """The part of p that lies in the lowest `mass` of u."""
    order, q = np.argsort(u), np.empty(len(p))
    q[order] = np.diff(np.minimum(np.cumsum(p[order]), mass), prepend=0)
    return q


def _sorted(u, p, doubt):
    if doubt.family == "CVaR":
        q = _lowest(u, p, doubt.tail) / doubt.tail
        return q @ u, q
    if doubt.xi is None:
        q = _lowest(u, p, max(1 - doubt.radius, 0))
        q[u.argmin()] += 1 - q.sum()
        return q @ u, q
    q = p * (u - u.min() <= doubt.xi)
    q[u.argmin()] += 1 - q.sum()
    return p @ np.minimum(u, u.min() + doubt.xi), q


@mp.workdps(70)
def _smooth(u, p, doubt):
    """Bisect on c: the first-order condition makes r ∝ (1 + (1 − k)·c·(u − min u))₊^(1/(k − 1))."""
    k = mp.mpf(POWERS[doubt.family])
    gaps = [mp.mpf(x) - mp.mpf(u.min()) for x in u]
    total = mp.fsum(p)
    p = [mp.mpf(x) / total for x in p]

    def ratios(log_c):
        c = mp.exp(log_c)
        if k == 1:
            g = [mp.exp(-min(c * gap, 10**6)) for gap in gaps]
        else:
            g = [max(1 + (1 - k) * c * gap, mp.mpf(0)) ** (1 / (k - 1)) for gap in gaps]
        mean = mp.fdot(p, g)
        return [x / mean for x in g], mean ** (k - 1) / c

    def distance(r):
        return mp.fdot(p, [_phi(x, k, mp.log) for x in r])

    low, high = mp.mpf(-100), mp.mpf(2000)
    for _ in range(125):
        middle = (low + high) / 2
        r, xi = ratios(middle)
        too_mild = distance(r) <= doubt.radius if doubt.xi is None else xi >= doubt.xi
        low, high = (middle, high) if too_mild else (low, middle)
    r, _ = ratios(low)
    q = [a * b for a, b in zip(p, r, strict=True)]
    value = u.min() + mp.fdot(q, gaps) + (doubt.xi or 0) * distance(r)
    return value, np.array(q, float)


def kl(u, p, xi):
    """The closed form for a KL penalty, along the last axis."""
    return -xi * logsumexp(-np.asarray(u) / xi, b=p, axis=-1)


def nested(utility, prior, likelihood, outer, inner):
    """V of utility[θ, x]."""
    risk = [exact(u, p, inner).value for u, p in zip(utility, likelihood, strict=True)]
    return exact(risk, prior, outer).value


def joint_primal(utility, prior, likelihood, xi1, xi2):
    """V under KL penalties as one minimum over n and m together, in q = π·n·ℓ·m."""
    q = cp.Variable(utility.shape, nonneg=True)
    marginal = cp.sum(q, axis=1)
    trusted = cp.diag(marginal) @ likelihood
    penalty = xi1 * cp.sum(cp.rel_entr(marginal, prior)) + xi2 * cp.sum(cp.rel_entr(q, trusted))
    return optimum(cp.Minimize(cp.sum(cp.multiply(q, utility)) + penalty), [cp.sum(q) == 1])


def concave(u, p, doubt):
    """T's dual as a CVXPY expression, concave in u. Its multipliers join the outer maximum."""
    if doubt.xi == np.inf:
        return p @ u
    if doubt.xi == 0:
        return cp.min(u)
    level = cp.Variable()
    match doubt:
        case Doubt("CVaR", tail=tail):
            return level - p @ cp.pos(level - u) / tail
        case Doubt("TotalVariation", xi=None, radius=radius):
            price = cp.Variable(nonneg=True)
            return p @ cp.minimum(u, cp.min(u) + price) - price * radius
        case Doubt("TotalVariation", xi=xi):
            return p @ cp.minimum(u, cp.min(u) + xi)
        case Doubt("KL", xi=xi, radius=None):
            return -xi * cp.log_sum_exp(np.log(p) - u / xi)
        case Doubt("ChiSquare", xi=xi, radius=None):
            return level - xi * (p @ cp.square(cp.pos(1 + (level - u) / xi)) - 1) / 2
        case Doubt("ChiSquare", radius=radius):
            return level - np.sqrt(1 + 2 * radius) * cp.norm(cp.multiply(p**0.5, cp.pos(level - u)))
        case Doubt("KL", radius=radius):
            price, mass = cp.Variable(nonneg=True), cp.Variable(len(p))
            return cp.min(u - cp.rel_entr(price, mass)) + price * (1 - radius) - p @ mass
        case Doubt("Burg", xi=xi, radius=None):
            return level + xi * (p @ cp.log(1 + (u - level) / xi))
        case Doubt("Burg", radius=radius):
            price = cp.Variable(nonneg=True)
            return level - price * radius - p @ cp.rel_entr(price, price + u - level)
        case Doubt("Hellinger", xi=xi, radius=None):
            return level + xi * (2 - 4 * p @ cp.inv_pos(2 + (u - level) / xi))
        case Doubt("Hellinger", radius=radius):
            return level + (1 - radius / 4) ** 2 * cp.harmonic_mean((u - level) / p) / len(p)
    raise NotImplementedError(str(doubt))


def best_concave(utilities, constraints, prior, likelihood, outer, inner):
    """max V, where utilities[θ] is a concave CVXPY vector over x."""
    risk = [concave(u, p, inner) for u, p in zip(utilities, likelihood, strict=True)]
    return optimum(cp.Maximize(concave(cp.hstack(risk), prior, outer)), constraints)


def best_lottery(payoffs, signal, prior, likelihood, outer, inner):
    """max V over lotteries, for payoffs[θ, x, action], when the rule sees signal[x]."""
    rule = cp.Variable((signal.max() + 1, payoffs.shape[2]), nonneg=True)
    utilities = [cp.sum(cp.multiply(u, rule[signal]), axis=1) for u in payoffs]
    return best_concave(utilities, [cp.sum(rule, axis=1) == 1], prior, likelihood, outer, inner)


def pure_rules(payoffs, signal, prior, likelihood, outer, inner):
    """V of every pure rule, keyed by its action at each signal."""
    x = np.arange(len(signal))
    return {
        rule: nested(payoffs[:, x, np.array(rule)[signal]], prior, likelihood, outer, inner)
        for rule in itertools.product(range(payoffs.shape[2]), repeat=signal.max() + 1)
    }


def random_model(seed, models=3, outcomes=4, actions=()):
    """Payoffs[θ, x, *actions], a prior and a likelihood[θ, x]."""
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(models, outcomes, *actions)),
        rng.dirichlet(np.full(models, 3.0)),
        rng.dirichlet(np.full(outcomes, 3.0), size=models),
    )


def finite_problem(prior, likelihood, **arguments):
    """A problem whose `theta` and `x` are the row and column numbers of the likelihood."""
    return kn.Problem(
        prior={"theta": kn.Finite(np.arange(len(prior)), prior)},
        likelihood={"x": lambda theta: kn.Finite(np.arange(len(likelihood[0])), likelihood[theta])},
        **arguments,
    )


def by_point(tilt, name, size):
    """A tilt's weights in the order of an integer variable, whatever order its points are in."""
    return np.bincount(np.asarray(tilt.points[name], int), tilt.weights, minlength=size)
