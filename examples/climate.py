"""When to reach net zero, given three rival models and a black-box simulator, on Dask.

Every figure here is invented. The example shows the method and says nothing about the climate.
"""

import math

from distributed import Client, LocalCluster

import knightian as kn

# Each model's chance, its degrees of warming for a century of today's emissions, and the share
# of output that it expects to lose at 2 degrees.
MODELS = {"mild": (0.35, 1.4, 0.010), "central": (0.5, 2.0, 0.020), "severe": (0.15, 2.8, 0.035)}


def simulate(model, net_zero, rng):
    """One century in plain Python, which knightian can only call: its warming and its losses."""
    _, sensitivity, harm = MODELS[model]
    sensitivity *= math.exp(rng.uniform(-0.3, 0.3))
    warming, lost, tipped = 1.2, 0.0, False
    for year in range(2030, 2130, 10):
        warming += sensitivity / 10 * max(0, 1 - (year - 2030) / (net_zero - 2030))
        tipped |= rng.random() < 0.1 * (warming - 1.5)
        lost += (harm * (warming / 2) ** 3 + 0.04 * tipped) / 10
    return warming, 100 * lost


problem = kn.Problem(
    prior={"model": kn.Finite(list(MODELS), [chance for chance, *_ in MODELS.values()])},
    likelihood={("warming", "damage"): simulate},
    actions={"net_zero": kn.Choice([2050, 2060, 2070, 2085, 2100])},
    utility=lambda net_zero, damage: -damage - 50 / (net_zero - 2030),  # % of output
)

if __name__ == "__main__":
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Without a dashboard the scheduler still serves HTTP, so keep that local too.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        solution = kn.solve(
            problem,
            ambiguity=kn.KL(xi=1),
            misspecification=kn.KL(xi=2),
            max_draws=3000,  # A slow simulator gets a budget, and the result states its error.
            client=client,
        )
        print(solution)
        robust, bayes = solution.decide()["net_zero"], solution.bayes.decide()["net_zero"]
        print(f"\nDecision: reach net zero in {robust}, where Bayes would wait until {bayes}.")
        solution.plot().savefig("climate.png", dpi=150)
