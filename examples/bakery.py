"""How much to bake for three shops, with one oven and a promise on how often each sells out.

The demand is real: a German bakery chain, by the ddop developers (d3group/ddop, BSD-3). The prices,
the costs and the oven are invented.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import knightian as kn

OVEN, SERVICE = 1335, 0.6
PRICE, COST, SPACE = np.tile([[0.5, 1.6, 1.2], [0.15, 0.5, 0.4], [1, 2, 1.5]], 3)

days = pd.read_csv(
    Path(__file__).parent / "data" / "bakery.csv", index_col="date", parse_dates=True
)
days = days[(days > 0).all(axis=1) & (days.index.day_of_week < 5)]
past, later = days.loc[:"2017"], days.loc["2018":]


def profit(bake, demand):
    return PRICE @ np.minimum(bake, demand) - COST @ bake


problem = kn.Problem(
    likelihood={"demand": kn.Draws(past.to_numpy())},
    actions={"bake": kn.Interval(0, np.inf, names=days.columns)},
    utility=profit,
    constraints={
        "oven": kn.Always(lambda bake: SPACE @ bake, high=OVEN),
        "in stock": kn.Expected(lambda bake, demand: demand <= bake, low=SERVICE),
    },
)
solution = kn.solve(problem, misspecification=kn.KL(xi=300))
print(solution)

bake = solution.decide()["bake"]
trial = kn.evaluate(problem.replace(likelihood={"demand": kn.Draws(later.to_numpy())}), solution)
service = pd.DataFrame({"fitted": (past <= bake).mean(), "later": (later <= bake).mean()})
print(f"\nOn the {len(later)} later days it earns {trial.value:.0f} a day.")
print(trial.constraints[["value", "bound", "violation"]].round(3))

axes = service.plot.barh(xlabel="share of days on which nobody is turned away")
axes.axvline(SERVICE, color="black")
plt.savefig("bakery.png", bbox_inches="tight")

worth = solution.constraints.shadow_price["oven"]
print(f"Decision: bake {bake.sum():.0f} pieces. One more unit of oven is worth {worth:.2f} a day.")
