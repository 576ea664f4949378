"""The value that `solve` reports is that of the rule that it returns."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import knightian as kn

XI = 3.0
ROWS = 60


def stake(a, gain):
    return a * gain - 0.3 * a * a


ACTIONS = {
    "number": (kn.Interval(-2, 2), stake),
    "whole": (kn.Interval(-3, 3, integer=True), stake),
    "option": (kn.Choice([0, 1, 2]), stake),
    "label": (kn.Choice(["stay", "go"]), lambda a, gain: gain if a == "go" else 0.0),
    "lottery": (kn.Choice([0, 1], mixed=True), stake),
    "shares": (kn.Simplex(2), lambda a, gain: stake(a[0], gain)),
    "box": (
        kn.Interval([0, 0], 2, integer=[True, False]),
        lambda a, gain: stake(a[0] - a[1], gain),
    ),
}
CODED = {
    "number": lambda params, z: params[0] + params[1] * z,
    "whole": lambda params, z: params[0] + params[1] * z,
    "option": lambda params, z: 1 if z > params[0] else 0,
    "label": lambda params, z: "go" if z > params[0] else "stay",
    "lottery": lambda params, z: {0: 1 - params[0], 1: params[0]},
    "shares": lambda params, z: np.array([params[0] + params[1] * z, 0.5]),
    "box": lambda params, z: np.array([params[0] * z, params[1]]),
}


def table(seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows).round(1)
    return pd.DataFrame({"z": z, "gain": np.sin(2.5 * z) + rng.normal(size=rows)})


def by_hand(solution, utility, frame):
    found = []
    for z, gain in frame.itertuples(index=False):
        a = solution.decide(**{"z": z} if solution.observed else {})["a"]
        chances = a.items() if isinstance(a, dict) else [(a, 1)]
        found.append(sum(chance * utility(own, gain) for own, chance in chances))
    return -XI * np.log(np.exp(-np.array(found) / XI).mean())


@pytest.mark.parametrize("form", ["constant", "table", "linear", "spline", "coded"])
@pytest.mark.parametrize("kind", ACTIONS)
def test_solve_evaluate_and_a_plain_loop_agree(kind, form):
    (action, utility), frame = ACTIONS[kind], table(len(kind) + len(form))
    coded = kn.Rule(CODED[kind], [0.5, 0.5])
    problem = kn.Problem(
        prior={("z", "gain"): kn.Finite(frame)},
        observed=[] if form == "constant" else ["z"],
        actions={"a": action},
        utility=utility,
        rule={"linear": kn.Linear(), "spline": kn.Spline(), "coded": coded}.get(form),
    )
    solution = kn.solve(problem, kn.KL(xi=XI))
    assert solution.value == approx(by_hand(solution, utility, frame), abs=1e-12)
    assert solution.value == approx(kn.evaluate(problem, solution, kn.KL(xi=XI)).value, abs=1e-12)
    assert solution.worst_case.prior.value == approx(solution.value, abs=1e-12)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
@pytest.mark.parametrize("bounds", [(0, 1e9), (-1e9, 1e9), (0, np.inf), (-np.inf, np.inf)])
def test_a_linear_rule_is_found_whatever_the_bounds(bounds, unit):
    frame = table(0, 200).assign(gain=lambda own: own.gain + 2 * own.z + 20)
    problem = kn.Problem(
        prior={("z", "gain"): kn.Finite(frame)},
        observed=["z"],
        actions={"a": kn.Interval(*bounds)},
        utility=lambda a, gain: -((a / unit - gain) ** 2),
        rule=kn.Linear(),
    )
    residuals = frame.gain - np.polyval(np.polyfit(frame.z, frame.gain, 1), frame.z)
    assert kn.solve(problem).value == approx(-(residuals**2).mean())


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_choice_finds_the_best_threshold(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=300)
    gain = z - 0.2 + 0.5 * rng.normal(size=300)
    problem = kn.Problem(
        prior={("z", "gain"): kn.Finite(pd.DataFrame({"z": z, "gain": gain}))},
        observed=["z"],
        actions={"go": kn.Choice([0, 1])},
        utility=lambda go, gain: go * gain,
        rule=kn.Linear(),
    )
    assert kn.solve(problem).value == approx(np.cumsum(gain[np.argsort(-z)]).max() / 300)
