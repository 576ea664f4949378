"""Draws from samplers' files and objects."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

from knightian.errors import InputError
from knightian.readers import as_sample, read_draws

DATA = Path(__file__).parents[1] / "data"
NETCDF = Path(__file__).parents[2] / "examples" / "data" / "non_centered_eight.nc"
WARM = DATA / "cmdstan_eight_schools_with_warmup.csv"
THETA = np.arange(24.0).reshape(2, 4, 3)
ARRAY = xr.DataArray(
    THETA, dims=("chain", "draw", "k"), coords={"k": ["a", "b", "c"]}, name="theta"
)


def test_warm_up_is_dropped_and_components_are_gathered():
    sample = read_draws(WARM)
    kept = pd.read_csv(WARM, comment="#")[500:]
    assert list(sample.columns) == ["mu", "tau", "eta", "theta", "log_lik", "y_hat"]
    assert (sample.posterior, sample.columns["eta"].shape) == (True, (100, 2, 4))
    np.testing.assert_array_equal(sample.columns["eta"][:, 1, 2], kept["eta.2.3"])
    np.testing.assert_array_equal(sample.columns["theta"][:, 7], kept["theta.8"])


def test_thinned_warm_up_of_newer_cmdstan(tmp_path):
    settings = "stan_version_major = 2", "num_warmup = 5", "save_warmup = true", "thin = 2"
    text = "".join(f"# {line}\n" for line in settings) + "lp__,x\n0,1\n0,2\n0,3\n0,4\n0,5\n"
    (tmp_path / "run.csv").write_text(text)
    assert read_draws(tmp_path / "run.csv").columns["x"].tolist() == [4, 5]
    (tmp_path / "run.csv").write_text(text + "0,nan\n")
    with pytest.raises(InputError, match="row 11, column 'x'"):
        read_draws(tmp_path / "run.csv")


def test_chains_are_laid_end_to_end():
    paths = [DATA / f"cmdstan_eight_schools_{chain}.csv" for chain in range(1, 5)]
    mu = pd.concat(pd.read_csv(path, comment="#") for path in paths)["mu"]
    for sample in (read_draws(paths), as_sample(str(DATA / "cmdstan_eight_schools_?.csv"))):
        assert sample.chains == 4
        np.testing.assert_array_equal(sample.columns["mu"], mu)
    with pytest.raises(InputError, match="differ in"):
        read_draws([paths[0], WARM])


def test_netcdf():
    sample = read_draws(NETCDF)
    mu, tau, raw, theta = (sample.columns[name] for name in ("mu", "tau", "theta_t", "theta"))
    assert (sample.chains, sample.posterior, theta.shape) == (4, True, (2000, 8))
    assert dict(sample.axes["theta"])["school"][:2] == ("Choate", "Deerfield")
    np.testing.assert_allclose(theta, mu[:, None] + tau[:, None] * raw, atol=1e-12)


def test_a_plain_table():
    columns = read_draws(DATA / "eight_schools.csv").columns
    assert columns["y"].tolist() == [28, 8, -3, 7, -1, 1, 18, 12]


@pytest.mark.parametrize(
    "obj",
    [
        ARRAY,
        ARRAY.transpose("k", "draw", "chain").to_dataset(),
        ARRAY.stack(sample=("chain", "draw")),
        xr.DataTree.from_dict({"prior": -ARRAY.to_dataset(), "posterior": ARRAY.to_dataset()}),
    ],
)
def test_dimensions_go_by_name(obj):
    sample = as_sample(obj)
    np.testing.assert_array_equal(sample.columns["theta"], THETA.reshape(8, 3))
    assert (sample.chains, sample.axes) == (2, {"theta": (("k", ("a", "b", "c")),)})
    assert sample.posterior == isinstance(obj, xr.DataTree | xr.Dataset)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(library):
    data = {"day": ["NA", "007"], "b[1]": [1, 2], "b[2]": [3, 4], "v": [[1.0, 2.0], [3.0, 4.0]]}
    columns = as_sample(library.DataFrame(data)).columns
    assert {name: values.tolist() for name, values in columns.items()} == {
        "day": ["NA", "007"],
        "b": [[1, 3], [2, 4]],
        "v": [[1, 2], [3, 4]],
    }


def test_numpyro():
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    def model():
        numpyro.sample("mu", numpyro.distributions.Normal(3, 0.1))

    mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0))
    for sample in (as_sample(mcmc), as_sample(mcmc.get_samples())):
        assert sample.columns["mu"].dtype == np.float64
        assert sample.columns["mu"].mean() == pytest.approx(3, abs=0.05)
    assert as_sample(mcmc).posterior


@pytest.mark.parametrize("obj", [THETA, [1, 2], ["a"], {}, {"x": print}, {"x": np.float64(1)}, 3])
def test_other_things_are_not_samples(obj):
    assert as_sample(obj) is None


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (pd.DataFrame({"x": [1, None]}, dtype="Int64"), "row 1, column 'x'"),
        (pl.DataFrame({"x": ["a", None]}), "row 1, column 'x'"),
        ({"x": np.array([[1, 2], [3, np.nan]])}, "row 1, column 'x'"),
        ({"x": np.ones(2), "y": np.ones(3)}, "2 of 'x', 3 of 'y'"),
        (ARRAY.rename(draw="time"), "holds the draws"),
        (xr.DataTree.from_dict({"prior": ARRAY.to_dataset()}), "no posterior group"),
        ("absent.csv", "Cannot read absent.csv"),
    ],
)
def test_bad_draws(obj, message):
    with pytest.raises(InputError, match=message):
        as_sample(obj)
