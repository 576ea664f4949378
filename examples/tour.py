"""A student's tour: one bet under each attitude to doubt, with every answer beside its formula.

A stake a wins a·x and costs a²/2. The likelihood is x ~ N(θ, 1), and the prior is θ ~ N(1, 1).
A KL doubt values a normal utility at its mean less its variance over 2ξ, so

    v(θ) = a·θ − a²/2 − a²/(2·ξ2)
    V(a) = a − k·a²/2,   where k = 1 + 1/ξ1 + 1/ξ2.

The best stake is 1/k, and it is worth 1/(2k).
"""

from scipy import stats

import knightian as kn

XI1, XI2 = 2, 4

problem = kn.Problem(
    prior={"theta": stats.norm(1, 1)},
    likelihood={"x": lambda theta: stats.norm(theta, 1)},
    actions={"stake": kn.Interval(0, 3)},
    utility=lambda stake, x: stake * x - stake**2 / 2,
)


def show(what, computed, formula, exact):
    print(f"  {what:<22}{computed:9.6f}   {formula} = {exact:.6f}")


def attitude(title, formula, k, ambiguity=None, misspecification=None):
    solution = kn.solve(problem, ambiguity, misspecification)
    print(f"\n{title}: k = {formula}")
    show("stake", solution.decide()["stake"], "1/k", 1 / k)
    show("value", solution.value, "1/(2k)", 1 / (2 * k))
    return solution


print("Wald's risk of staking 1: its expected utility at each θ, with no prior")
wald = kn.evaluate(problem, {"stake": 1})
for theta in (0, 1, 2):
    show(f"v({theta})", wald.risk(theta=theta), "θ − 1/2", theta - 1 / 2)

attitude("Bayes averages that risk over the prior", "1", 1)
attitude("Doubting the prior", "1 + 1/ξ1", 1 + 1 / XI1, ambiguity=kn.KL(xi=XI1))
attitude("Doubting the likelihood", "1 + 1/ξ2", 1 + 1 / XI2, misspecification=kn.KL(xi=XI2))

k = 1 + 1 / XI1 + 1 / XI2
both = attitude("Doubting both", "1 + 1/ξ1 + 1/ξ2", k, kn.KL(xi=XI1), kn.KL(xi=XI2))
show("worst-case mean of θ", both.worst_case.mean("theta"), "1 − a/ξ1", 1 - 1 / k / XI1)
show("worst-case mean of x", both.worst_case.mean("x"), "1 − a/ξ1 − a/ξ2", 1 / k)

attitude("As both ξ grow, Bayes returns", "1", 1, kn.KL(xi=1e9), kn.KL(xi=1e9))

# A normal θ has no worst value, so max-min would stake nothing.
print("\nAt ξ1 = 0 only the worst θ counts: max-min, here with θ between 1/2 and 3/2")
bounded = problem.replace(prior={"theta": stats.uniform(0.5, 1)})
maxmin = kn.solve(bounded, ambiguity=kn.KL(xi=0))
show("stake", maxmin.decide()["stake"], "least θ", 1 / 2)
show("value", maxmin.value, "(least θ)²/2", 1 / 8)

print(f"\nDecision: with ξ1 = {XI1} and ξ2 = {XI2}, stake {both.decide()['stake']:.3f}.")
both.plot().savefig("tour.png", dpi=150)
