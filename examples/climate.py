"""When to reach net zero, and which doubt matters, with a simulator on Dask.

Every figure here is invented. The example shows the method and says nothing about the climate.
"""

import math

from distributed import Client, LocalCluster

import knightian as kn

# Degrees of warming for a century of today's emissions, and the share of output lost at 2 degrees,
# each with its chance.
SENSITIVITY = {1.4: 0.35, 2.0: 0.5, 2.8: 0.15}
HARM = {0.010: 0.35, 0.020: 0.5, 0.035: 0.15}
# A century's output in dollars, and a century of today's emissions in tonnes of CO2.
OUTPUT, EMISSIONS = 1e16, 4e12


def simulate(sensitivity, net_zero, rng):
    """One century in plain Python. It gives the mean of
    (warming / 2)³, the slope of that in the warming, and the share of years after a tipping point.
    """
    sensitivity *= math.exp(rng.uniform(-0.3, 0.3))
    warming, tipped, heat, slope, after = 1.2, False, 0.0, 0.0, 0.0
    for year in range(2030, 2130, 10):
        warming += sensitivity / 10 * max(0, 1 - (year - 2030) / (net_zero - 2030))
        tipped |= rng.random() < 0.1 * (warming - 1.5)
        heat, slope = heat + (warming / 2) ** 3 / 10, slope + 1.5 * (warming / 2) ** 2 / 10
        after += tipped / 10
    return heat, slope, after


def utility(net_zero, harm, heat, tipped):
    """In per cent of output."""
    return -100 * (harm * heat + 0.04 * tipped) - 50 / (net_zero - 2030)


def social_cost(sensitivity, harm, slope):
    """The dollars lost to one more tonne, with no discounting and no change in tipping."""
    return OUTPUT * harm * slope * sensitivity / EMISSIONS


problem = kn.Problem(
    prior={
        "sensitivity": kn.Finite(list(SENSITIVITY), list(SENSITIVITY.values())),
        "harm": kn.Finite(list(HARM), list(HARM.values())),
    },
    likelihood={("heat", "slope", "tipped"): simulate},
    actions={"net_zero": kn.Choice([2050, 2060, 2070, 2085, 2100])},
    utility=utility,
)
CHANNELS = {"physics": ["sensitivity"], "damages": ["harm"], "tipping": ["heat", "slope", "tipped"]}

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
            # The physics is trusted more than the damages.
            ambiguity={"sensitivity": kn.KL(xi=2), "harm": kn.KL(xi=0.2)},
            misspecification=kn.KL(xi=2),
            max_draws=3000,  # A slow simulator gets a budget, and the result states its error.
            client=client,
        )
        print(solution)
        print(f"\nThe cost of doubt by channel\n{solution.attribution(CHANNELS).round(3)}")
        cost = solution.worst_case.expect(social_cost)
        print(
            f"\nSocial cost of carbon: ${cost.value:.1f} ± {cost.error:.1f} a tonne in the "
            f"worst case, against ${cost.baseline:.1f} if the model is right."
        )
        robust, bayes = solution.decide()["net_zero"], solution.bayes.decide()["net_zero"]
        print(f"\nDecision: reach net zero in {robust}, where Bayes would wait until {bayes}.")
        solution.plot().savefig("climate.png", dpi=150)
