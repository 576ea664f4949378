"""The plots, and that every kind of decision has a report."""

import io
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import knightian as kn

matplotlib.use("agg")

RISKY, SAFE = "<img src=x onerror=alert(1)>", r"$\oops$ </script>"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def two_layers():
    """The risky option is worth 5 − 2/ξ1 − 4.5/ξ2 for weak doubts, against a sure 4."""
    table = pd.DataFrame({"m": ["low", "low", "high", "high"], RISKY: [0, 6, 4, 10], SAFE: 4})
    return kn.Problem.from_table(table, model="m", exact=True)


def psa():
    costs = pd.DataFrame({"usual": [16000, 16000], "new": [21000, 21000]})
    return kn.Problem.from_psa(costs, pd.DataFrame({"new": [1.1, 1.5], "usual": [1, 1]}), 20000)


def portfolio():
    returns = np.random.default_rng(0).normal([0.05, 0.03, 0.01], [0.2, 0.1, 0.01], (200, 3))
    return kn.Problem(
        prior={"r": kn.Draws(returns)},
        actions={"w": kn.Simplex(["shares", "bonds", "cash"])},
        utility=lambda w, r: np.log1p(r @ w),
    )


def signalled(observed):
    return kn.Problem(
        prior={"theta": kn.Finite([0, 1], [0.7, 0.3])},
        likelihood={
            "z": lambda theta: kn.Finite([theta, 1 - theta], [0.75, 0.25]),
            "sky": kn.Finite(["wet", "dry"]),
        },
        observed=observed,
        actions={"guess": kn.Choice(["no", "yes"])},
        utility=lambda guess, theta: 1.0 * (theta == (guess == "yes")),
    )


def unbounded():
    return kn.Problem(
        prior={"r": kn.Finite([0.2, -0.1])},
        actions={"a": kn.Interval(0, np.inf)},
        utility=lambda a, r: a * r,
    )


def test_the_plotted_densities_are_the_normal_and_its_tilt():
    problem = kn.Problem(prior={"x": stats.norm()}, utility=lambda x: x)
    (axes,) = kn.solve(problem, kn.KL(xi=1)).plot("worst case").axes
    for line, mean in zip(axes.lines, (0, -1), strict=True):
        x, y = line.get_data()
        np.testing.assert_allclose(y, stats.norm.pdf(x, mean), atol=0.008)


def test_b5_the_plotted_decision_is_in_proportion_to_xi():
    (axes,) = kn.frontier(unbounded(), [0.3, 0.2, 0.1]).plot("decision").axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 0.2310490602 * np.r_[3, 2, 1], rtol=1e-5)


def test_a_plot_has_every_holding_and_whole_names():
    names = [f"A fund with a very long name, number {i} of the twenty on offer" for i in range(20)]
    problem = kn.Problem(
        prior={"r": kn.Draws(np.eye(20))},
        actions={"w": kn.Simplex(names)},
        utility=lambda w, r: np.log1p(r @ w),
    )
    (axes,) = kn.solve(problem, kn.KL(xi=1)).plot("rule").axes
    shown = [" ".join(text.get_text().split()) for text in axes.get_yticklabels()]
    assert shown == [f"w[{name}]" for name in names]
    np.testing.assert_allclose([bar.get_width() for bar in axes.patches], 1 / 20, atol=1e-5)


CASES = {
    "two layers": lambda: kn.solve(two_layers(), kn.KL(radius=0.1), kn.CVaR(0.9)),
    "psa": lambda: kn.solve(psa(), misspecification=kn.KL(xi=0)),
    "portfolio": lambda: kn.solve(portfolio(), kn.KL(xi=0.3)),
    "one signal": lambda: kn.solve(signalled(["z"])),
    "two signals": lambda: kn.evaluate(signalled(["z", "sky"]), "no", kn.KL(xi=1)),
    "unbounded": lambda: kn.solve(unbounded(), kn.KL(xi=0.1)),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_decision_can_be_drawn_and_reported(case, tmp_path):
    solution = CASES[case]()
    second = [None, 9] if solution.problem.layers.likelihood else None
    found = kn.frontier(solution.problem, [5, 1, 0.2], second)
    for figure in (solution.plot(), found.plot()):
        figure.savefig(io.BytesIO(), dpi=30)
    solution.report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    assert text.index('class="headline"') < text.index('type="range"')
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'href="[^"]*"', "", text))
    with pytest.raises(kn.InputError, match="kind"):
        solution.plot("pie")
