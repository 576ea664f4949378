"""Draws keep their partners, their weights and their dimensions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pytest import approx

import knightian as kn

NETCDF = Path(__file__).parents[2] / "examples" / "data" / "non_centered_eight.nc"
STAN = "# stan_version_major = 2\n# method = {}\n"


def groups(chains=3, draws=40):
    rng, dims = np.random.default_rng(0), ("chain", "draw")
    coords = {"chain": range(chains), "draw": range(draws)}
    theta = rng.normal(size=(chains, draws))
    return (
        xr.Dataset({"theta": (dims, theta)}, coords),
        xr.Dataset({"y": (dims, theta + rng.normal(size=theta.shape))}, coords),
    )


def product(prior, likelihood):
    problem = kn.Problem(prior=prior, likelihood=likelihood, utility=lambda theta, y: theta * y)
    return kn.evaluate(problem)


def shuffled(data):
    rng = np.random.default_rng(len(str(list(data))))
    return data.isel({dim: rng.permutation(size) for dim, size in data.sizes.items()})


def as_r(data):
    frame = data.to_dataframe().reset_index().sample(frac=1, random_state=len(str(list(data))))
    frame[["chain", "draw"]] += 1
    return frame.rename(columns={"chain": ".chain", "draw": ".iteration"})


CONTAINERS = {
    "datasets": lambda data: data,
    "transposed": lambda data: data.transpose("draw", "chain"),
    "stacked": lambda data: data.stack(sample=("chain", "draw")),
    "arrays": lambda data: dict(data.data_vars),
    "indexed frames": lambda data: data.to_dataframe(),
    "frames": lambda data: data.to_dataframe().reset_index(),
    "series": lambda data: dict(data.to_dataframe()),
    "R": as_r,
}
CHANGES = {
    "whole": lambda draws, predicted: (draws, predicted),
    "thinned": lambda draws, predicted: (draws, predicted.isel(draw=slice(2, None, 5))),
    "thinned prior": lambda draws, predicted: (draws.isel(draw=slice(2, None, 5)), predicted),
    "one of the chains": lambda draws, predicted: (draws, predicted.sel(chain=[1])),
    "shuffled": lambda draws, predicted: (shuffled(draws), shuffled(predicted)),
    "one chain": lambda draws, predicted: tuple(map(shuffled, groups(chains=1))),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("change", CHANGES)
def test_predictions_keep_their_own_draw(container, change):
    draws, predicted = CHANGES[change](*groups())
    found = product(*map(CONTAINERS[container], (draws, predicted)))
    # xarray's own arithmetic joins on the coordinates.
    assert found.value == approx(float((draws.theta * predicted.y).mean()))


def test_shuffling_leaves_the_error_alone():
    draws, predicted = (data.cumsum("draw").assign_coords(data.coords) for data in groups())
    assert product(as_r(draws), as_r(predicted)).error == approx(product(draws, predicted).error)


def test_a_table_with_no_counters_pairs_with_the_rows_as_they_were_given():
    frame = as_r(xr.merge(groups()))
    found = product(frame.drop(columns="y"), frame[["y"]])
    assert found.value == approx((frame.theta * frame.y).mean())


def test_several_predictions_from_each_draw_can_be_doubted():
    draws = pd.DataFrame({"theta": [0.0, 1], ".draw": [1, 2]})
    predicted = pd.DataFrame({"y": [4.0, 0, 6, 2], ".chain": np.nan, ".draw": [2, 1, 2, 1]})
    problem = kn.Problem(prior=draws, likelihood=predicted, utility=lambda theta, y: theta * y)
    assert kn.evaluate(problem, {}, None, kn.KL(xi=0)).value == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, p: (d, p.assign_coords(draw=p.draw + 1)), "chain 0, draw 40, which the prior"),
        (lambda d, p: (d, p.isel(draw=slice(9)).drop_vars("draw")), "no coordinates to pair"),
        (lambda d, p: (d, p.sel(chain=0, drop=True)), "draw 0 more than once"),
    ],
)
def test_draws_that_cannot_be_paired(change, message):
    with pytest.raises(kn.InputError, match=message):
        product(*change(*groups()))


@pytest.mark.parametrize("where", ["prior", "likelihood", "both", "argument", "both ways"])
def test_a_draws_weight_counts_once(where):
    draws, predicted = groups()
    weights = np.exp(draws.theta)
    logs = {".log_weight": draws.theta - 900}
    prior = draws.assign(logs) if where in ("prior", "both", "both ways") else draws
    prior = (
        kn.Draws(prior, shuffled(weights.to_dataset()).theta)
        if where in ("argument", "both ways")
        else prior
    )
    likelihood = predicted.assign(logs) if where in ("likelihood", "both") else predicted
    expected = (draws.theta * predicted.y).weighted(weights).mean()
    assert product(prior, shuffled(likelihood)).value == approx(float(expected))


def test_log_weights_in_several_files_and_beside_a_vector(tmp_path):
    for i, weight in enumerate([9, 1]):
        frame = pd.DataFrame(
            {"a": [10.0 * i] * 2, "b": 1.0, ".log_weight": np.log(weight), ".chain": 1}
        )
        frame.to_csv(tmp_path / f"{i}.csv", index=False)
    problem = kn.Problem(prior={"v": kn.Draws(str(tmp_path / "?.csv"))}, utility=lambda v: v.sum())
    assert kn.evaluate(problem).value == approx(2)
    with pytest.raises(kn.InputError, match="every log-weight must be a number"):
        kn.Draws(frame.assign(**{".log_weight": np.inf}))


@pytest.mark.parametrize(
    "cells",
    [
        [np.nan, 1],
        [-np.inf, np.inf],
        [None, "a"],
        [[1], [1, 2]],
        [{"a": 1}, {2}],
        [1, "a"],
        [1j, 2],
    ],
    ids=str,
)
def test_a_column_that_nothing_uses_may_hold_anything(cells, tmp_path):
    problem = kn.Problem(
        prior=pd.DataFrame({"mu": [0.0, 2], "other": cells}), utility=lambda mu: mu
    )
    solution = kn.evaluate(problem, {}, kn.KL(xi=1))
    assert solution.value == approx(-np.log((1 + np.exp(-2)) / 2))
    assert "Where uncertainty bites" in str(solution)
    solution.save(tmp_path / "s.json")
    solution.report(tmp_path / "s.html")
    assert solution.plot().axes


@pytest.mark.parametrize(
    "use",
    [
        lambda path: kn.Problem(prior=path, utility=lambda log_lik: log_lik[0]),
        lambda path: kn.Problem(
            prior=path, likelihood={"x": lambda log_lik: 0}, utility=lambda x: x
        ),
        lambda path: kn.Problem(prior=path, observed=["log_lik"], utility=lambda mu: mu),
        lambda path: kn.Problem(prior=path, utility=lambda mu: mu).given(log_lik=[0, 0]),
        lambda path: kn.Problem(prior={"log_lik": kn.Draws(path)}, utility=lambda: 0),
        lambda path: kn.Problem(prior={"all": kn.Draws(path)}, utility=lambda: 0),
    ],
)
def test_a_bad_cell_is_named_once_its_column_is_used(use, tmp_path):
    for chain, cell in enumerate(["0", "nan"]):
        text = STAN.format("sample") + f"lp__,mu,log_lik.1,log_lik.2\n-1,{chain},0,{cell}\n"
        (tmp_path / f"{chain}.csv").write_text(text)
    path = str(tmp_path / "?.csv")
    assert kn.evaluate(kn.Problem(prior=path, utility=lambda mu: mu)).value == 0.5
    with pytest.raises(kn.InputError, match=r"1\.csv, row 4, column 'log_lik\.2'"):
        use(path)


def test_stans_laplace_draws_with_quoted_names(tmp_path):
    text = STAN.format("laplace") + 'log_p__,log_q__,"m[1,1]","m[1,2]"\n-1,-1,1,2\n-1,-1,3,5\n'
    (tmp_path / "fit.csv").write_text(text)
    problem = kn.Problem(
        prior=tmp_path / "fit.csv",
        likelihood=pd.DataFrame({"y": [1, -1]}),
        utility=lambda m, y: m[0, 1] * y,
    )
    assert kn.evaluate(problem).value == -1.5


@pytest.mark.parametrize(
    "body", ["lp__;mu\n;\n0;1,5\n0;2,5\n", 'lp__ , mu\n"# a, b"\n#N/A,1.5\n0,2.5\n']
)
def test_stans_file_after_a_spreadsheet_has_saved_it(body, tmp_path):
    (path := tmp_path / "fit.csv").write_text(STAN.format("sample") + body)
    assert kn.evaluate(kn.Problem(prior=path, utility=lambda mu: mu)).value == 2
    path.write_text(STAN.format("sample") + "Title,,\nlp__,a,b\n0,1,2\n")
    with pytest.raises(kn.InputError, match="row 3 should be the header"):
        kn.Draws(path)


def test_a_slip_in_a_short_column_of_numbers_is_named(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,kids\n1.5,1\nabout 2,2\n2.5,3+\n")
    assert kn.evaluate(kn.Problem(prior=path, utility=lambda kids: len(kids))).value == approx(
        4 / 3
    )
    with pytest.raises(kn.InputError, match="row 3, column 'x': 'about 2' is not a number"):
        kn.Problem(prior=path, utility=lambda x: x)


def test_worst_case_draws_keep_every_dimension():
    values = np.random.default_rng(0).normal(size=(2, 50, 2, 3))
    coords = {"site": ["n", "s"], "year": [2022, 2023, 2024]}
    posterior = xr.Dataset({"m": (("chain", "draw", *coords), values)}, coords)
    worst = kn.evaluate(kn.Problem(prior=posterior, utility=lambda m: m[1, 2])).worst_case
    found = worst.draws(100).m
    assert found.dims == posterior.m.dims
    assert float(found.sel(site="s", year=2023).mean()) == approx(values[..., 1, 1].mean())
    assert worst.to_frame().loc["m[s,2023]", "worst_mean"] == approx(values[..., 1, 1].mean())


# ArviZ 0.x announces its successor when it is imported.
@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
def test_arviz_summarises_the_worst_case():
    az = pytest.importorskip("arviz")
    data = az.from_netcdf(NETCDF, engine="h5netcdf")
    problem = kn.Problem(
        prior=data, likelihood={"sky": kn.Finite(["sun", "rain"])}, utility=lambda theta: theta[0]
    )
    draws = kn.evaluate(problem, ambiguity=kn.KL(xi=10)).worst_case.draws(20_000)
    theta = data["posterior"]["theta"]
    expected = theta.weighted(np.exp(-theta.sel(school="Choate", drop=True) / 10)).mean(
        ("chain", "draw")
    )
    means = az.summary(draws, kind="stats", round_to=4)["mean"]
    for school in theta.school.values:
        assert means[f"theta[{school}]"] == approx(float(expected.sel(school=school)), abs=0.05)
    assert float((draws["sky"] == "sun").mean()) == approx(0.5, abs=0.01)
    # The draws are in random order, so ArviZ must find them all but independent.
    assert float(az.ess(draws)["theta"].sel(school="Choate")) == approx(20_000, rel=0.1)


def test_a_layer_may_be_a_list_of_paths_as_cmdstanpy_gives_them(tmp_path):
    def chains(header, *rows):
        paths = [tmp_path / f"{header}{i}.csv" for i in range(len(rows))]
        for path, own in zip(paths, rows, strict=True):
            path.write_text("\n".join(["# stan_version_major = 2", header, *own.split()]))
        return list(map(str, paths))

    problem = kn.Problem(
        prior=chains("lp__,theta", "0,1 0,2", "0,3 0,4"),
        likelihood=chains("y", "2 3", "4 5"),
        utility=lambda theta, y: (y - theta) ** 2,
    )
    assert kn.evaluate(problem).value == approx(1)


@pytest.mark.parametrize("doubt", [None, kn.CVaR(0.05)])
def test_a_sample_with_no_mean_seldom_gets_an_error_and_one_with_a_variance_does(doubt):
    def finite(freedom):
        samples = np.random.default_rng(0).standard_t(freedom, (40, 1000))
        problems = (kn.Problem(prior={"x": kn.Draws(x)}, utility=lambda x: x) for x in samples)
        return sum(np.isfinite(kn.evaluate(own, ambiguity=doubt).error) for own in problems)

    # An error is at 95%, so it may mislead in 2 samples of 40.
    assert finite(1) <= 2
    assert finite(4) >= 38


def test_a_rare_loss_of_a_fixed_size_is_no_heavy_tail():
    noise, shock = np.random.default_rng(0).normal(size=(2, 4000))
    sample = noise / 10 - 10.0 * (shock > 1.8)
    problem = kn.Problem(prior={"x": kn.Draws(sample)}, utility=lambda x: x)
    assert kn.evaluate(problem).error == approx(1.96 * sample.std() / np.sqrt(4000), rel=0.01)
