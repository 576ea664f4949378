"""Sequential problems with known answers, typed as a user would."""

import math

import numpy as np
from scipy import stats

import knightian as kn

CONDITIONS = ["good", "worn", "broken"]
WEAR = {"good": [0.7, 0.25, 0.05], "worn": [0, 0.9, 0.1], "broken": [0, 0, 1]}


def machine():
    def moves(condition, action):
        return kn.Finite(CONDITIONS, WEAR[condition] if action == "run" else [0.9, 0.1, 0])

    def profit(condition, action):
        if action == "run":
            return {"good": 10, "worn": 7, "broken": 0}[condition]
        return -12 if condition == "broken" else -1

    return kn.Sequential(
        state={"condition": kn.Choice(CONDITIONS)},
        likelihood={"after": moves},
        actions={"action": kn.Choice(["run", "repair"])},
        utility=profit,
        transition=lambda after: {"condition": after},
        discount=0.9,
        start={"condition": "good"},
    )


def job_search():
    def move(wage, employed, accept, offer):
        if employed or accept:
            return {"employed": True}
        return {"wage": offer}

    return kn.Sequential(
        state={"wage": kn.Interval(0, 10), "employed": kn.Choice([False, True])},
        likelihood={"offer": stats.uniform(0, 10)},
        actions={"accept": kn.Choice([False, True])},
        utility=lambda wage, employed, accept: wage if employed or accept else 2,
        transition=move,
        discount=0.95,
        start={"wage": 0, "employed": False},
    )


def shop():
    def profit(stock, level, demand):
        costs = 2 * (level - stock) + 4 * (level > stock) + 0.5 * max(level - demand, 0)
        return 5 * min(level, demand) - costs

    return kn.Sequential(
        state={"stock": kn.Interval(0, 12, integer=True)},
        likelihood={"demand": stats.binom(8, 0.5)},
        actions={"level": kn.Interval(0, 12, integer=True)},
        constraints=[kn.Always(lambda stock, level: level - stock, low=0)],
        utility=profit,
        transition=lambda level, demand: {"stock": max(level - demand, 0)},
        discount=0.9,
        start={"stock": 0},
    )


def bandit():
    return kn.Sequential(
        prior={"theta": kn.Finite([0.25, 0.75])},
        likelihood={"win": lambda theta, arm: stats.bernoulli(theta) if arm == "risky" else 0},
        observed=["win"],
        actions={"arm": kn.Choice(["safe", "risky"])},
        utility=lambda arm, win: win if arm == "risky" else 0.42,
        discount=0.95,
        horizon=4,
    )


def saving():
    def grow(log_wealth, spent, risky, gross):
        later = log_wealth + math.log(1 - spent) + math.log(1.02 + risky * (gross - 1.02))
        return {"log_wealth": min(max(later, -15), 15)}

    return kn.Sequential(
        state={"log_wealth": kn.Interval(-15, 15)},
        likelihood={"gross": kn.Finite([1.3, 0.85])},
        actions={"spent": kn.Interval(0, 1), "risky": kn.Interval(0, 1)},
        utility=lambda log_wealth, spent: log_wealth + np.log(spent),
        transition=grow,
        discount=0.95,
        start={"log_wealth": 0},
    )


def regulator(bound=20):
    return kn.Sequential(
        state={"x": kn.Interval(-bound, bound)},
        likelihood={"w": stats.norm()},
        actions={"a": kn.Interval(-bound, bound)},
        utility=lambda x, a: -(x**2) - a**2,
        transition=lambda x, a, w: {"x": np.clip(x + a + w, -bound, bound)},
        discount=0.95,
        start={"x": 1},
    )
