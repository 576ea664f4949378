"""Seeded integrals with known values: modes, hazards, bands and kinks, in 1 to 20 dimensions.

A utility is a sum of terms in independent standard normal scores, which are the coordinates
themselves or orthonormal forms of them. Each term is straight between its breaks, or is a set of
events whose chances multiply, so its value under KL or trust is a sum of normal integrals. With
two layers, θ shifts the scores by a known amount, and the prior is a short list or one normal,
which is integrated on a fine grid.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import knightian as kn

LAYOUTS = ["prior", "prior", "likelihood", "models", "both"]
DIMENSIONS = [1, 1, 2, 2, 3, 4, 5, 6, 8, 10, 15, 20]
NODES, WEIGHTS = np.polynomial.legendre.leggauss(48)


class Term(NamedTuple):
    """`text` is in the scores t[0], t[1] and so on. `worth` takes their means and ξ."""

    text: str
    size: int
    worth: Callable


class Integral(NamedTuple):
    description: str
    problem: kn.Problem
    doubts: dict
    value: float


def log_chance(low, high):
    low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
    upper = special.log_ndtr(high)
    return upper + np.log(-np.expm1(special.log_ndtr(low) - upper))


def straight(text, breaks, lines):
    """The term that is a + b·t between its breaks, for each (a, b) of `lines`."""
    edges, (a, b) = np.r_[-np.inf, breaks, np.inf], np.array(lines, float).T

    def worth(means, xi):
        low, high, level = edges[:-1] - means, edges[1:] - means, a + b * means
        if xi is None:
            density = stats.norm.pdf(low) - stats.norm.pdf(high)
            parts = level * np.exp(log_chance(low, high)) + b * density
        else:
            parts = -level / xi + (b / xi) ** 2 / 2 + log_chance(low + b / xi, high + b / xi)
        # In a steep and narrow piece those terms cancel to about 1e-8, and Gauss's rule is exact.
        for i in np.flatnonzero(np.diff(edges) < 0.2):
            half = (edges[i + 1] - edges[i]) / 2
            t = edges[i] + half * (NODES + 1)
            logp, u = stats.norm.logpdf(t - means) + np.log(half * WEIGHTS), a[i] + b[i] * t
            parts[..., i] = np.exp(logp) @ u if xi is None else special.logsumexp(logp - u / xi, -1)
        return parts.sum(-1) if xi is None else -xi * special.logsumexp(parts, -1)

    return Term(text, 1, worth)


def event(text, size, loss, log_of):
    def worth(means, xi):
        chance = np.exp(log_of(means))
        return -loss * chance if xi is None else -xi * np.log1p(chance * np.expm1(loss / xi))

    return Term(f"-{loss} * ({text})", size, worth)


def telling(rng, log_of_chance, xi):
    """A loss that is large enough for so rare an event to move the value."""
    effect = 10 ** rng.uniform(-1.3, 1.3) / np.exp(log_of_chance)
    return float(f"{effect if xi is None else xi * np.log1p(effect / xi):.4g}")


def number(rng, low, high):
    return round(float(rng.uniform(low, high)), 3)


def slope(rng, xi, room):
    b = round(number(rng, -1.5, 1.5) * (xi or 1), 4)
    return straight(f"{b} * t[0]", [], [(0, b)])


def kink(rng, xi, room):
    c, b = number(rng, -2, 2), round(number(rng, 0.3, 2) * (xi or 1), 4)
    return straight(f"{b} * min(t[0], {c})", [c], [(0, b), (b * c, 0)])


def far_kink(rng, xi, room):
    c = number(rng, 3, 5)
    b = round(xi * (2 * c + number(rng, -1, 1)), 4) if xi else telling(rng, -c * c / 2 - 4, None)
    return straight(f"-{b} * np.maximum(t[0] - {c}, 0)", [c], [(0, 0), (b * c, -b)])


def modes(rng, xi, room):
    size = int(rng.integers(1, room + 1))
    c, b = number(rng, -0.2, 0.2), round(number(rng, 1, 6) * (xi or 1), 4)
    one = straight("", [c], [(-b * c, b), (b * c, -b)])
    return Term(
        f"-{b} * np.abs(t[:{size}] - {c}).sum()",
        size,
        lambda means, xi: one.worth(means[..., None], xi).sum(-1),
    )


def hazard(rng, xi, room):
    c, size = number(rng, 2.5, 6), int(rng.integers(1, min(room, 8) + 1))
    spellings = [f"t[:{size}].max() > {c}", f"np.any(t[:{size}] > {c})"]
    return event(
        spellings[rng.integers(2)],
        size,
        telling(rng, special.log_ndtr(-c) + np.log(size), xi),
        lambda means: np.log(-np.expm1(special.log_ndtr(c - means).sum(-1))),
    )


def coincidence(rng, xi, room):
    size = int(rng.integers(min(room, 2), min(room, 4) + 1))
    c = round(number(rng, 3, 5) / size**0.5, 3)
    spellings = [f"t[:{size}].max() < -{c}", " and ".join(f"t[{i}] < -{c}" for i in range(size))]
    return event(
        spellings[rng.integers(2)],
        size,
        telling(rng, size * special.log_ndtr(-c), xi),
        lambda means: special.log_ndtr(-c - means).sum(-1),
    )


def band(rng, xi, room):
    size = int(rng.integers(1, min(room, 2) + 1))
    c, w = number(rng, -3, 3), float(f"{10 ** rng.uniform(-4, -1):.2g}")
    spellings = [f"abs(t[I] - {c}) < {w}", f"{c - w} < t[I] < {c + w}", f"(t[I] - {c})**2 < {w}**2"]
    spelling = spellings[rng.integers(3)]
    return event(
        " and ".join(spelling.replace("I", str(i)) for i in range(size)),
        size,
        telling(rng, size * log_chance(c - w, c + w), xi),
        lambda means: log_chance(c - w - means, c + w - means).sum(-1),
    )


def spike(rng, xi, room):
    c, w = number(rng, -2, 2), float(f"{10 ** rng.uniform(-3, -1):.2g}")
    b = telling(rng, log_chance(c - w / 4, c + w / 4), xi) / w
    lines = [(0, 0), (b * (c - w), -b), (-b * (c + w), b), (0, 0)]
    return straight(f"-{b} * max({w} - abs(t[0] - {c}), 0)", [c - w, c, c + w], lines)


def sphere(rng, xi, room):
    size = int(rng.integers(1, room + 1))
    chance = 10 ** rng.uniform(-7, -2)
    r = round(float(stats.chi2.isf(chance, size)), 2)
    return event(
        f"(t[:{size}] ** 2).sum() > {r}",
        size,
        telling(rng, np.log(chance), xi),
        lambda means: np.log(stats.ncx2.sf(r, size, (means**2).sum(-1) + 1e-12)),
    )


KINDS = [
    slope,
    kink,
    far_kink,
    modes,
    modes,
    hazard,
    hazard,
    coincidence,
    band,
    band,
    spike,
    sphere,
]


def integral(seed):
    rng = np.random.default_rng([seed, 13])
    size, layout = int(rng.choice(DIMENSIONS)), str(rng.choice(LAYOUTS))
    xi = None if rng.random() < 0.25 else float(f"{10 ** rng.uniform(-1, 1):.2g}")
    terms, names, used = [], [], 0
    while used < size and len(terms) < 3 and (not terms or rng.random() < 0.7):
        kind = KINDS[rng.integers(len(KINDS))]
        terms.append((used, kind(rng, xi, size - used)))
        names.append(kind.__name__)
        used += terms[-1][1].size
    across = size > 1 and rng.random() < 0.5
    forms = stats.ortho_group.rvs(size, random_state=rng) if across else np.eye(size)
    loc, scale = rng.normal(0, 3, size), 10 ** rng.uniform(-1, 1, size)
    logarithmic = layout == "prior" and rng.random() < 0.25
    scores = f"({'np.log(x)' if logarithmic else 'x'} - loc) / scale"
    source = f"def utility(x):\n    s = {'forms @ ' * across}({scores})\n    u = 0.0\n"
    source += "".join(f"    t = s[{at}:]\n    u = u + {term.text}\n" for at, term in terms)
    scope = {"np": np, "forms": forms, "loc": loc, "scale": scale}
    exec(f"{source}    return u", scope)

    pull = rng.normal(size=size)
    pull *= 0.4 / np.linalg.norm(pull)
    theta, logp = np.zeros(1), np.zeros(1)
    doubt = None if xi is None else kn.KL(xi=xi)
    if layout in ("prior", "likelihood"):
        x = stats.lognorm(scale, scale=np.exp(loc)) if logarithmic else stats.norm(loc, scale)
        layers = {layout: {"x": x}}
        doubts = {"ambiguity" if layout == "prior" else "misspecification": doubt}
    else:
        theta = rng.normal(size=5) if layout == "models" else np.linspace(-12, 12, 4801)
        logp = special.log_softmax(-(theta**2) / 2 * (layout == "both"))
        layers = {
            "prior": {"m": kn.Finite(theta) if layout == "models" else stats.norm()},
            "likelihood": {"x": lambda m: stats.norm(loc + m * scale * pull, scale)},
        }
        doubts = {"misspecification": doubt}
    means = theta[:, None] * (forms @ pull)
    with np.errstate(divide="ignore"):
        risks = sum(term.worth(means[:, at : at + term.size], xi) for at, term in terms)
    where = f"{'across' if across else 'along'} {size} {'log' * logarithmic}normals"
    return Integral(
        f"{' + '.join(names)} {where}, {layout}, ξ = {xi}\n{source}",
        kn.Problem(**layers, utility=scope["utility"]),
        doubts,
        float(np.exp(logp) @ risks),
    )


def verdict(one, solution):
    """An error is at 95%, so a value is wrong only when it is off by more than three of them."""
    if not np.isfinite(solution.error):
        return "unsure"
    allowed = 3 * solution.error + 1e-9 * (1 + abs(one.value))
    return "right" if abs(solution.value - one.value) <= allowed else "wrong"
