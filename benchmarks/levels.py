"""A doubt on chosen variables, against one on their whole layer."""

import numpy as np
import pandas as pd
from scipy import stats

import knightian as kn
from benchmarks.measure import Row, timed


def _portfolio(rows, assets, models=1):
    """Returns with a market factor, and the regime that it falls in."""
    rng = np.random.default_rng(0)
    market = rng.normal(0.01, 0.04, rows * models)
    r = market[:, None] * np.linspace(0.2, 1.4, assets) + rng.normal(0, 0.03, (len(market), assets))
    draws = {"market": market, "regime": np.digitize(market, [-0.04, 0, 0.04]), "r": r}
    layers = {"prior": draws}
    if models > 1:
        draws["model"] = np.arange(models).repeat(rows)
        layers = {"prior": {"model": kn.Finite(np.arange(models))}, "likelihood": draws}
    return kn.Problem(
        **layers, actions={"w": kn.Simplex(assets)}, utility=lambda w, r: np.log(1 + r @ w)
    )


def _analysis(rows):
    rng = np.random.default_rng(0)
    parameters = {f"p{i}": own for i, own in enumerate(rng.normal(size=(12, rows)))}
    drawn = np.array(list(parameters.values()))
    costs, effects = (
        {f"s{j}": mean + size * rng.normal(size=12) @ drawn for j in range(4)}
        for mean, size in ((5000, 200), (1, 0.02))
    )
    return kn.Problem.from_psa(
        *map(pd.DataFrame, (costs, effects)), 20_000, pd.DataFrame(parameters)
    )


def _harvest(**layer):
    return kn.Problem(
        likelihood=layer,
        actions={"a": kn.Interval(0, 50)},
        utility=lambda a, price, crop: np.sum(price * np.minimum(a, crop)) - 2 * a,
    )


def cases(small):
    """Each problem, the doubts on whole layers, and the names that the last is narrowed to."""
    rows, doubt = 2000 if small else 100_000, kn.KL(xi=0.05)
    yield "a column of draws, 30 assets", _portfolio(rows, 30), [doubt], "market"
    yield "a label among draws, 30 assets", _portfolio(rows, 30), [doubt], "regime"
    yield "a label under 100 models", _portfolio(rows // 50, 20, 100), [doubt, doubt], "regime"
    yield "a parameter of a PSA", _analysis(rows // 10), [kn.KL(xi=2000)], "p0"
    pair = _harvest(price=stats.gamma(16, scale=0.25), crop=stats.gamma(9, scale=2))
    yield "one of two distributions", pair, [None, kn.KL(xi=20)], "crop"
    vectors = _harvest(price=stats.norm(np.ones(4), 0.2), crop=stats.norm(np.full(4, 20), 4))
    yield "one of two sampled vectors", vectors, [None, kn.KL(xi=20)], "crop"


def run(small):
    for work, problem, (*outer, doubt), name in cases(small):
        whole, chosen = (
            timed(lambda own=own, p=problem, o=outer: kn.solve(p, *o, own).value, warm=True)
            for own in (doubt, {name: doubt})
        )
        row = Row(work, "the whole layer", chosen.seconds, whole.seconds, at_most=2)
        yield row._replace(failed=chosen.value < whole.value)
