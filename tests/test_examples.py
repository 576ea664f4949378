"""Each example runs from another folder, and its answer survives an independent computation."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script in this process, and gives its variables and what it printed."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")

    def run(name):
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        text = capsys.readouterr().out
        assert text.splitlines()[-1].startswith("Decision: ")
        assert plt.imread(f"{name}.png").std() > 0.05
        return names, text

    yield run
    plt.close("all")


def launch(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "MPLBACKEND": "agg"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def penalised(u, xi, weights=None):
    """KL's T along the last axis."""
    weights = 1 / u.shape[-1] if weights is None else weights
    return -xi * special.logsumexp(-u / xi, b=weights, axis=-1)


def in_ball(u, radius):
    """The least mean within a KL ball, from its dual."""
    return -optimize.minimize_scalar(
        lambda xi: xi * radius - penalised(u, xi),
        bounds=(1e-3 * u.std(), 1e3 * u.std()),
        options={"xatol": 1e-8},
    ).fun


def assert_best_shares(value, shares):
    """No small move toward any corner does better, which is enough for a concave value."""
    for corner in np.eye(len(shares)):
        assert value(0.99 * shares + 0.01 * corner) <= value(shares) + 1e-7


def test_the_readme_lists_every_example():
    listed = re.findall(r"^\| \[(.*?)\]", (EXAMPLES / "README.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(
        p.name for p in EXAMPLES.glob("*") if p.suffix in {".py", ".sh"}
    )


def test_tour(run):
    _, text = run("tour")
    pairs = np.array(re.findall(r"(-?\d\.\d{6})   .* = (-?\d\.\d{6})$", text, re.MULTILINE), float)
    assert len(pairs) == 17
    assert pairs[:, 0] == approx(pairs[:, 1], abs=1e-5)
    assert f"stake {4 / 7:.3f}" in text


def test_restaurant(run):
    names, text = run("restaurant")
    past, later, plans, xi = names["past"], names["later"], names["plans"], names["doubt"].xi
    assert past.index.max() < later.index.min()

    demand, spreads = np.arange(250), names["spreads"][:, None, None]
    chances = stats.nbinom.pmf(demand, names["means"][..., None] / (spreads - 1), 1 / spreads)
    assert plans["Bayes"].tolist() == (chances.mean(0).cumsum(-1) < 7 / 12).sum(-1).tolist()

    def profit(steaks, demand):
        return 12 * np.minimum(steaks, demand) - 5 * steaks

    def tilted(plan):
        return chances / 7 * np.exp(-profit(plan[:, None], demand) / xi)

    def value(plan):
        return -xi * np.log(tilted(plan).sum((1, 2))).mean()

    robust = plans["robust"].to_numpy()
    assert names["robust"].value == approx(value(robust), rel=1e-6)
    assert all(value(robust) > value(robust + step) for step in np.r_[np.eye(7), -np.eye(7)])

    # Over hundreds of days the test's statistic is nearly normal.
    worst = tilted(robust) / tilted(robust).sum((1, 2), keepdims=True)
    divergence = special.rel_entr(worst, chances / 7).sum((1, 2))
    assert stats.norm.cdf(-np.sqrt(len(past) * divergence / 2)).mean() == approx(0.1, abs=0.005)

    earned = profit(plans.loc[later["weekday"]].to_numpy(), later[["steak"]].to_numpy()).mean(0)
    assert f"earned {earned[1] - earned[0]:+.1f} " in text
    assert earned[1] / earned[0] == approx(1.01, abs=0.005)


def test_eight_schools(run):
    names, text = run("eight_schools")
    theta, solution = names["posterior"]["theta"].values.reshape(-1, 8), names["solution"]
    shares = solution.decide()["share"].to_numpy()
    assert solution.value == approx(in_ball(theta @ shares, 0.1), rel=1e-6)
    assert_best_shares(lambda shares: in_ball(theta @ shares, 0.1), shares)

    xi = float(re.search(r"grows to ξ = ([\d.]+)", text)[1])
    before, after = (penalised(theta.T, xi * factor).argmax() for factor in (1.001, 0.999))
    assert theta.mean(0).argmax() == before != after


def test_health(tmp_path):
    text = launch(["sh", EXAMPLES / "health.sh"], tmp_path)
    cost, effect = (pd.read_csv(EXAMPLES / f"data/savi_{x}.csv").values for x in ("cost", "effect"))
    gain = np.diff(10_000 * effect - cost)[:, 0]
    assert gain.mean() > 0 > in_ball(gain, 0.05)
    assert text.splitlines()[-1].startswith("Decision: fund costs1.")

    radius = float(re.search(r"a radius of ([\d.]+)", text)[1])
    assert in_ball(gain, 0.999 * radius) > 0 > in_ball(gain, 1.001 * radius)
    page = (tmp_path / "health.html").read_text("utf-8")
    assert "<svg" in page
    assert "net benefit relative to costs1 is 0 " in page
    # The pictures are of what bears on the gain, though the chosen treatment's own gain is 0.
    links = pd.read_csv(EXAMPLES / "data/savi_params.csv").corrwith(pd.Series(gain)).abs()
    pictured = set(re.findall(r"<figcaption>(theta\d+)", page))
    assert links.idxmax() in pictured
    assert links[list(pictured)].min() > 0.1


def test_portfolio(run):
    names, _ = run("portfolio")
    means, shocks, solution = names["means"], names["shocks"].to_numpy(), names["solution"]

    def value(weights):
        growth = 1200 * np.log1p((means @ weights)[:, None] + shocks @ weights)
        return in_ball(penalised(growth, 400), 0.5)

    weights = solution.decide()["weights"].to_numpy()
    assert solution.value == approx(value(weights), rel=1e-6)
    assert_best_shares(value, weights)
    growth = names["growth"].mean()
    assert growth["Bayes"] < growth["robust"] < growth["equal"]


def test_climate(tmp_path):
    text = launch([sys.executable, EXAMPLES / "climate.py"], tmp_path)
    assert plt.imread(tmp_path / "climate.png").std() > 0.05
    model, years = runpy.run_path(str(EXAMPLES / "climate.py")), [2050, 2060, 2070, 2085, 2100]

    (warm, warmer), (harm, harmful) = (
        np.transpose([*model[name].items()]) for name in ("SENSITIVITY", "HARM")
    )

    def centuries(sensitivity, year):
        rng = np.random.default_rng(1)
        return [model["simulate"](sensitivity, year, rng) for _ in range(5000)]

    # The axes are the year, the sensitivity, the harm and the draw.
    runs = np.array([[centuries(own, year) for own in warm] for year in years])
    heat, slope, tipped = np.moveaxis(runs, -1, 0)[:, :, :, None]
    u = model["utility"](np.reshape(years, (-1, 1, 1, 1)), harm[:, None], heat, tipped)
    risks = penalised(u, 2)
    robust, bayes = (
        penalised(penalised(risks, 0.2, harmful), 2, warmer),
        u.mean(-1) @ harmful @ warmer,
    )
    chosen = [years.index(int(year)) for year in re.findall(r"\d{4}", text.splitlines()[-1])]
    assert chosen[0] == robust.argmax() < chosen[1]
    assert chosen[1] == bayes.argmax()
    value, error = map(float, re.search(r"robust value +(\S+) +± (\S+)", text).groups())
    assert value == approx(robust.max(), abs=2 * error)

    best = chosen[0]
    shares = re.findall(r"^(physics|damages|tipping) +(\S+) +(\S+)", text, re.MULTILINE)
    assert sum(float(own[2]) for own in shares) == approx(bayes[best] - robust[best], abs=2 * error)
    damages = bayes[best] - penalised(warmer @ u[best].mean(-1), 0.2, harmful)
    assert float(shares[1][1]) == approx(damages, abs=error)

    def tilted(values, xi, chances):
        weights = chances * np.exp(-values / xi)
        return weights / weights.sum(-1, keepdims=True)

    costs = model["social_cost"](warm[:, None, None], harm[:, None], slope[best])
    costs = (tilted(risks[best], 0.2, harmful) * (tilted(u[best], 2, 1) * costs).sum(-1)).sum(-1)
    expected = tilted(penalised(risks[best], 0.2, harmful), 2, warmer) @ costs
    cost, margin = map(float, re.search(r"carbon: \$(\S+) ± (\S+)", text).groups())
    assert cost == approx(expected, abs=2 * margin)
    assert margin < 0.05 * cost
