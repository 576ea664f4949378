"""Decision problems whose best value is known, for the tests and the benchmark."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import knightian as kn


def preorders():
    return kn.Problem(
        prior={"rate": stats.gamma(20, scale=5)},
        likelihood={
            "preorders": lambda rate: stats.poisson(rate / 10),
            "demand": lambda rate: stats.poisson(rate),
        },
        observed=["preorders"],
        actions={"order": kn.Interval(0, 300)},
        utility=lambda order, demand: 5 * np.minimum(order, demand) - 3 * order,
    )


def ellsberg(mixed=False):
    return kn.Problem(
        prior={"colour": kn.Finite([0, 1])},
        actions={"bet": kn.Choice([0, 1], mixed=mixed)},
        utility=lambda bet, colour: 1.0 * (bet == colour),
    )


def naming(mixed=False):
    return kn.Problem(
        prior={"theta": kn.Finite([0, 1], [0.8, 0.2])},
        likelihood={"z": lambda theta: stats.bernoulli(0.25 + 0.5 * theta)},
        observed=["z"],
        actions={"guess": kn.Choice([0, 1], mixed=mixed)},
        utility=lambda guess, theta: 1.0 * (guess == theta),
    )


def newsvendor(integer=False):
    return kn.Problem(
        prior={"demand": kn.Finite([10, 20])},
        actions={"order": kn.Interval(0, 30, integer=integer)},
        utility=lambda order, demand: 3 * np.minimum(order, demand) - order,
    )


def posted_price():
    return kn.Problem(
        prior={"value": stats.expon()},
        actions={"price": kn.Interval(0, 10)},
        utility=lambda price, value: price * (value >= price),
    )


def estimation(prior=None, signal=lambda theta: stats.norm(theta)):
    prior = prior or stats.norm()
    return kn.Problem(
        prior={"theta": prior},
        likelihood={"z": signal},
        observed=["z"],
        actions={"a": kn.Interval(*prior.support())},
        utility=lambda a, theta: -((a - theta) ** 2),
    )


def coin():
    return estimation(stats.uniform(), lambda theta: stats.binom(9, theta))


def treatment():
    return estimation(stats.uniform(-3, 6)).replace(
        actions={"treat": kn.Choice([0, 1])},
        utility=lambda treat, theta: theta * treat - np.maximum(theta, 0),
    )


def pricing():
    return kn.Problem(
        likelihood={"demand": lambda price: stats.poisson(20 * np.exp(-price))},
        actions={"price": kn.Interval(0, 5)},
        utility=lambda price, demand: price * demand,
    )


class Case(NamedTuple):
    problem: Callable
    value: float
    tolerance: float
    xi1: float | None
    xi2: float | None = None

    def doubts(self):
        sizes = {"ambiguity": self.xi1, "misspecification": self.xi2}
        return {layer: kn.KL(xi=xi) for layer, xi in sizes.items() if xi is not None}


CASES = {
    "D1": Case(preorders, 142.228356, 1e-4, 50, 100),
    "D2": Case(ellsberg, 0.3798854930, 1e-10, 1),
    "D2 mixed": Case(lambda: ellsberg(mixed=True), 0.5, 1e-6, 1),
    "D3": Case(naming, 0.75, 1e-12, 1),
    "D3 mixed": Case(lambda: naming(mixed=True), 0.757382, 1e-6, 1),
    "D4": Case(newsvendor, 20.5663301, 4e-6, 10),
    "D4 integer": Case(lambda: newsvendor(integer=True), 20.5565923, 1e-7, 10),
    "D5": Case(posted_price, 0.2429853573, 4e-7, 0.5),
    "D6 (1, 4)": Case(estimation, -0.64376166, 1e-4, 1, 4),
    "D6 (4, 4)": Case(estimation, -0.57536414, 1e-4, 4, 4),
    "D6 (4, 1.5)": Case(estimation, -0.69781085, 1e-4, 4, 1.5),
    "D7": Case(coin, -1 / 64, 1e-4, 0),
    "D8": Case(lambda: estimation(stats.uniform(-1, 2)), -0.449600, 1e-4, 0),
    "D9": Case(treatment, -0.169971, 1e-4, 0),
    "D10": Case(pricing, 160 / 27, 4e-6, None, 2),
}
