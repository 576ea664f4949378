"""How often `error` covers the true value over many seeds: `python -m benchmarks.coverage`.

The targets are 90% coverage and, where the tilt is mild, a median error at most 4× the actual one.
"""

import argparse
import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, stats

import knightian as kn

# Each study takes a generator for its fixed draws, and returns a problem, its ξs and its value.


def sobol(xi, rng):
    laws = [stats.norm(), stats.norm(1, 0.5), stats.gamma(3), stats.expon(), stats.uniform()]
    problem = kn.Problem(
        prior=dict(zip("abcdef", [*laws, stats.laplace(scale=0.2)], strict=True)),
        utility=lambda a, b, c, d, e, f: a + b + c + d + e + f,
    )
    t = 1 / xi
    log_means = [
        t**2 / 2,
        t**2 / 8 - t,
        -4 * np.log1p(t),
        np.log(-np.expm1(-t) / t),
        -np.log1p(-((0.2 * t) ** 2)),
    ]
    return problem, {"ambiguity": xi}, -xi * sum(log_means)


def two_normal_layers(problem):
    """For θ ~ N(0, 1) and u = x ~ N(θ, 4)."""
    return problem, {"ambiguity": 3, "misspecification": 6}, -1 / 6 - 4 / 12


def simulator(rng):
    return two_normal_layers(
        kn.Problem(
            prior={"theta": lambda rng: rng.normal()},
            likelihood={"x": lambda theta, rng: rng.normal(theta, 2)},
            utility=lambda x: x,
        )
    )


def nested_draws(models, draws, rng):
    x = rng.normal(size=(models, 1)) + 2 * rng.normal(size=(models, draws))
    table = pd.DataFrame({"model": np.repeat(np.arange(models), draws), "x": x.ravel()})
    return two_normal_layers(kn.Problem.from_table(table, actions=["x"], model="model"))


def draws(xi, correlation, rng):
    # The first 500 steps let the chain forget that it started at zero.
    noise = np.sqrt(1 - correlation**2) * rng.normal(size=4500)
    chain = signal.lfilter([1], [1, -correlation], noise)[500:]
    problem = kn.Problem(prior={"x": kn.Draws(chain)}, utility=lambda x: x)
    return problem, {"ambiguity": xi}, -1 / (2 * xi)


STUDIES = {
    "sobol": partial(sobol, 5),
    "sobol-far": partial(sobol, 0.5),
    "simulator": simulator,
    "draws": partial(draws, 2, 0),
    "draws-far": partial(draws, 0.25, 0),
    "draws-autocorrelated": partial(draws, 2, 0.9),
    "draws-two-layers": partial(nested_draws, 200, 50),
    "draws-two-layers-few-inner": partial(nested_draws, 2000, 5),
}


def trial(study, seed):
    """The error claimed and the actual one."""
    problem, xis, truth = study(np.random.default_rng(seed))
    doubts = {layer: kn.KL(xi=xi) for layer, xi in xis.items()}
    solution = kn.evaluate(problem, {"action": "x"} if problem.actions else {}, seed=seed, **doubts)
    return solution.error, abs(solution.value - truth)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"default: all of {', '.join(STUDIES)}")
    parser.add_argument("--seeds", type=int, default=200)
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"no study {unknown.pop()!r}")

    print("| study | coverage | median error | median actual | ratio | error is ∞ | targets |")
    print("|---" * 7 + "|")
    missed = False
    for name in options.studies or STUDIES:
        claimed, actual = np.array([trial(STUDIES[name], s) for s in range(options.seeds)]).T
        coverage, ratio = np.mean(actual <= claimed), np.median(claimed) / np.median(actual)
        met = coverage >= 0.9 and (name.endswith("far") or ratio <= 4)
        missed |= not met
        print(
            f"| {name} | {coverage:.1%} | {np.median(claimed):.2g} | {np.median(actual):.2g} "
            f"| {ratio:.1f} | {np.isinf(claimed).mean():.0%} | {'met' if met else '**missed**'} |",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
