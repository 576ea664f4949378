"""A portfolio of Fama and French's 12 industries, doubting both the means and the shocks.

The monthly returns come from `linearmodels` (pip install linearmodels). The doubt about the
shocks is chosen by validation on months in time order. This is not investment advice.
"""

import numpy as np
import pandas as pd
from linearmodels.datasets import french

import knightian as kn

months = french.load().set_index("dates").loc[:, "NoDur":"Other"]
past, later = months.loc["1970":"1999"], months.loc["2000":]

# Thirty years pin the means down only this well.
rng = np.random.default_rng(0)
means = rng.multivariate_normal(past.mean(), past.cov() / len(past), size=1000)
shocks = past - past.mean()

problem = kn.Problem(
    prior={"mean": kn.Draws(pd.DataFrame(means, columns=past.columns))},
    likelihood={"shock": kn.Draws(shocks)},
    actions={"weights": kn.Simplex(past.columns)},
    utility=lambda weights, mean, shock: 1200 * np.log1p(weights @ (mean + shock)),  # % a year
)
# A radius of 1/2 moves the portfolio's mean by one standard error.
ambiguity = kn.KL(radius=0.5)
grid = kn.frontier(problem, [ambiguity], misspecification=[None, 1600, 400, 100, 25])

# Fit on the months so far and score the next five years, as scikit-learn's TimeSeriesSplit would.
# Mean plus shock is centred on the month's own return, so no later mean reaches an earlier fit.
folds = [(range(start), range(start, start + 60)) for start in range(120, len(past), 60)]
scores = grid.validate(folds)
print("Growth in months that the fit had not seen, in percent a year:")
print(scores[["xi2", "mean", "standard_error", "tail"]].round(1).to_string(index=False), end="\n\n")

solution = grid[scores["mean"].idxmax()]
print(solution)

weights = pd.DataFrame(
    {
        "Bayes": solution.bayes.decide()["weights"],
        "robust": solution.decide()["weights"],
        "equal": 1 / past.shape[1],
    }
)
growth = 100 * np.log1p(later @ weights)
record = {"growth a year": 12 * growth.mean(), "volatility": 12**0.5 * growth.std()}
print(f"\nWhat followed, from 2000 to {later.index[-1].year}, in percent:")
print(pd.DataFrame(record | {"worst month": growth.min()}).round(1))

held = weights["robust"][lambda w: w > 0.005].sort_values(ascending=False)
print(f"\nDecision: hold {', '.join(f'{share:.0%} {name}' for name, share in held.items())}.")
solution.plot().savefig("portfolio.png", dpi=150)
