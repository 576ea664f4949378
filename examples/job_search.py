"""Which offer to accept, when the market may be weak or strong and each offer is a clue.

This is McCall's model of search, with learning. The numbers are invented.
"""

import numpy as np
from scipy import stats

import knightian as kn

# Monthly pay, in hundreds.
OFFERS, BENEFIT, DISCOUNT = np.arange(20, 61, 2), 15, 0.98
CHANCES = {
    "weak": stats.betabinom(20, 2, 5).pmf(range(21)),
    "strong": stats.betabinom(20, 4, 3).pmf(range(21)),
}
# The doubts about which market it is, and about the offers in either.
XI = 50, 200


def move(employed, accept, next_offer):
    return {"employed": True} if employed or accept else {"offer": next_offer}


problem = kn.Sequential(
    state={"offer": kn.Choice(OFFERS), "employed": kn.Choice([False, True])},
    prior={"market": kn.Finite(["weak", "strong"])},
    likelihood={"next_offer": lambda market: kn.Finite(OFFERS, CHANCES[market])},
    observed=["next_offer"],
    actions={"accept": kn.Choice([False, True])},
    utility=lambda offer, employed, accept: offer if employed or accept else BENEFIT,
    transition=move,
    discount=DISCOUNT,
    start={"offer": 20, "employed": False},
)
doubts = kn.KL(xi=XI[0]), kn.KL(xi=XI[1])
robust = kn.solve(problem, *doubts, tolerance=1e-4)
policies = {"robust": robust, "Bayes": robust.bayes}


def least_accepted(policy, strong):
    belief = {"weak": 1 - strong, "strong": strong}
    return OFFERS[policy.decide(offer=OFFERS, employed=False, belief=belief)["accept"].argmax()]


print("The least offer to accept\n  chance of a strong market   robust   Bayes")
for strong in (0, 0.25, 0.5, 0.75, 1):
    ours, theirs = (least_accepted(policy, strong) for policy in policies.values())
    print(f"  {strong:25.0%}   {ours:6}   {theirs:5}")

print("\nPolicy   months of search   value if the model is right   value under the doubts")
for name, policy in policies.items():
    paths = policy.simulate(60, paths=300)
    months = (~paths["employed"] & ~paths["accept"]).groupby(paths["path"]).sum().mean()
    trusted, doubted = (
        kn.evaluate(problem, policy, *own, tolerance=1e-3).value for own in ((), doubts)
    )
    print(f"{name:6}   {months:16.1f}   {trusted:27,.0f}   {doubted:22,.0f}")

ours, theirs = (least_accepted(policy, 0.5) for policy in policies.values())
print(f"\nDecision: at even odds, accept {ours} or more. Bayes holds out for {theirs}.")
robust.plot().savefig("job_search.png", dpi=150)
