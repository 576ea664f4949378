"""Which school's coaching to fund, from PyMC's posterior draws for Rubin's eight schools.

The draws are by the ArviZ developers (Apache-2.0; see data/README.md). The budget is invented.
"""

from pathlib import Path

import xarray as xr

import knightian as kn

path = Path(__file__).parent / "data" / "non_centered_eight.nc"
posterior = xr.load_dataset(path, group="posterior")[["theta", "mu", "tau"]]
schools = posterior["school"].values.tolist()

# theta holds each school's effect, in points on the test.
one = kn.Problem(
    prior=posterior,
    actions={"school": kn.Choice(schools)},
    utility=lambda school, theta: theta[schools.index(school)],
)
print(kn.tipping_point(one, "ambiguity"), end="\n\n")

# A budget that can be shared hedges: the adversary cannot spoil every school at once as cheaply.
shared = one.replace(
    actions={"share": kn.Simplex(schools)}, utility=lambda share, theta: share @ theta
)
solution = kn.solve(shared, ambiguity=kn.KL(radius=0.1))
print(solution)

shares = solution.decide()["share"].sort_values(ascending=False)
funded = ", ".join(f"{share:.0%} to {school}" for school, share in shares[shares > 0.005].items())
print(f"\nDecision: give {funded}.")
solution.plot().savefig("eight_schools.png", dpi=150)
