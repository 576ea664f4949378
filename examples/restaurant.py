"""How many steaks to prepare: fit a model, calibrate a doubt, and try both rules on later days.

The demand is real: the restaurant YAZ in Stuttgart, by the ddop developers (d3group/ddop, BSD-3).
The price and the cost are invented.
"""

from importlib.resources import files

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import knightian as kn

PRICE, COST = 12, 5
WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]

days = pd.read_csv(files("knightian") / "data" / "yaz.csv", index_col="date", parse_dates=True)
days = days[days["is_closed"] == 0]
past, later = days.loc[:"2014-09"], days.loc["2014-10":]

# A negative binomial with a mean for each weekday, whose variance is `spread` times its mean.
# Refitting it to resampled days stands in for a posterior.
fits = []
for seed in range(100):
    again = past.sample(frac=1, replace=True, random_state=seed).groupby("weekday")["steak"]
    fits.append((again.mean()[WEEKDAYS], (again.var() / again.mean()).mean()))
means, spreads = map(np.array, zip(*fits, strict=True))


def demand(weekday, mean, spread):
    return stats.nbinom(mean[WEEKDAYS.index(weekday)] / (spread - 1), 1 / spread)


def profit(steaks, demand):
    return PRICE * np.minimum(steaks, demand) - COST * steaks


problem = kn.Problem(
    prior={"mean": means, "spread": spreads},
    likelihood={"weekday": kn.Finite(WEEKDAYS), "demand": demand},
    observed=["weekday"],
    actions={"steaks": kn.Interval(0, 60, integer=True)},
    utility=profit,
)

# Guard against models that a test on these days would confuse with ours one time in ten.
doubt = kn.calibrate(problem, detection_error=0.1, observations=len(past))
robust = kn.solve(problem, misspecification=doubt)
rules = {"Bayes": robust.bayes, "robust": robust}
plans = pd.DataFrame({k: r.decide(weekday=WEEKDAYS)["steaks"] for k, r in rules.items()}, WEEKDAYS)
print(f"Fitted to {len(past)} days, which calibrate the doubt to {doubt}.\n\n{plans.T}\n")

earned = pd.DataFrame(
    {
        k: profit(r.decide(weekday=later["weekday"])["steaks"], later["steak"])
        for k, r in rules.items()
    }
)
lead = earned["robust"] - earned["Bayes"]
# Slow days come in runs, so the error treats months as independent, not days.
error = 2 * lead.resample("MS").mean().sem()
print(f"Daily profit on the next {len(later)} days:")
print(earned.describe(percentiles=[0.05]).loc[["mean", "std", "5%"]].round(1))
print(f"\nThe robust rule earned {lead.mean():+.1f} ± {error:.1f} a day against Bayes.")
print(f"Mean demand went from {past['steak'].mean():.1f} to {later['steak'].mean():.1f}.")
print("Doubt leans toward fewer steaks, so it pays when demand falls and costs when it rises.")
print(f"\nDecision: prepare {', '.join(f'{n} on {day}' for day, n in plans['robust'].items())}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plans.plot.bar(ax=left, rot=0, color=["#56789a", "#c8501e"], title="Steaks to prepare")
lead.cumsum().plot(ax=right, color="#c8501e", xlabel="", title="Robust less Bayes: total profit")
right.axhline(0, color="grey", linewidth=0.8)
figure.savefig("restaurant.png", dpi=150)
