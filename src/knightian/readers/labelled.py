"""Draws in xarray's and ArviZ's containers, whose dimensions go by name."""

import io
import math
from dataclasses import replace
from typing import Any

import numpy as np

from knightian.errors import InputError
from knightian.extras import require
from knightian.labels import Axes
from knightian.readers.limits import check_size
from knightian.readers.sample import Sample, checked, collected
from knightian.readers.sources import comes_from
from knightian.readers.table import Array, listed

_DRAW_DIMS = (("chain", "draw"), ("sample",), ("__sample__",), ("draw",))
_POSTERIOR_GROUPS = ("posterior", "posterior_predictive", "predictions")


def is_labelled(obj: object) -> bool:
    """Whether `obj` is one of the containers that `from_labelled` reads."""
    return comes_from(obj, "xarray", "DataTree", "Dataset", "DataArray") or comes_from(
        obj, "arviz", "InferenceData"
    )


def read_netcdf(name: str, data: bytes) -> Sample:
    """The posterior group of a NetCDF-4 file, or its root if it has no groups."""
    xarray = require("xarray", "netcdf")
    require("h5netcdf", "netcdf")
    require("h5py", "netcdf")
    # A number whose units are "days" is a number. Only what was saved as a duration is one.
    durations = xarray.coders.CFTimedeltaCoder(decode_via_units=False, decode_via_dtype=True)
    try:
        tree = xarray.open_datatree(io.BytesIO(data), engine="h5netcdf", decode_timedelta=durations)
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a valid NetCDF-4 file ({error}). Save it again.") from None
    with tree:
        return from_labelled(name, tree)


def from_labelled(source: str, obj: Any) -> Sample:
    """Flatten the dimensions of the draws, and keep the others in their order."""
    dataset, posterior = _dataset(source, obj)
    dims = next((dims for dims in _DRAW_DIMS if set(dims) <= set(dataset.dims)), None)
    if dims is None:
        raise InputError(
            f"Cannot tell which of the dimensions {listed(map(str, dataset.dims))} of {source} "
            "holds the draws. Call it 'draw', with 'chain' if there are several, or 'sample'."
        )
    check_size(source, cells=sum(array.size for array in dataset.data_vars.values()))
    arrays = {str(k): a for k, a in dataset.data_vars.items() if set(dims) <= set(a.dims)}
    counters = {
        role: _along(dataset, dims, dataset[role])
        for role in ("chain", "draw")
        if role in dims or (role in dataset.coords and set(dataset[role].dims) <= set(dims))
    }
    numbered = "draw" in dataset.coords
    sample = collected(
        source,
        arrays,
        lambda name: checked(source, name, _along(dataset, dims, arrays[name])),
        counters=counters,
        posterior=posterior,
    )
    notes = sample.notes
    if left_out := [str(key) for key in dataset.data_vars if str(key) not in arrays]:
        notes += (f"Left out, as they do not vary by draw: {listed(left_out, whole=True)}.",)
    axes = {name: _axes(arrays[name], dims) for name in sample.columns}
    return replace(sample, axes=axes, numbered=numbered, notes=notes)


def _along(dataset: Any, dims: tuple[str, ...], array: Any) -> Array:
    """The values with the draws along the first axis."""
    sizes = {dim: dataset.sizes[dim] for dim in dims}
    sizes |= {dim: size for dim, size in array.sizes.items() if dim not in dims}
    values = array.variable.set_dims(sizes).to_numpy()
    draws = math.prod(values.shape[: len(dims)])
    return np.asarray(values.reshape(draws, *values.shape[len(dims) :]))


def _axes(array: Any, dims: tuple[str, ...]) -> Axes:
    return tuple(
        (str(dim), tuple(array.get_index(dim)) if dim in array.coords else None)
        for dim in array.dims
        if dim not in dims
    )


def _dataset(source: str, obj: Any) -> tuple[Any, bool]:
    """The variables to read, and whether they are known to be a posterior."""
    if comes_from(obj, "xarray", "DataArray"):
        if obj.name is None:
            raise InputError("The DataArray has no name. Give it one with .rename('theta').")
        return obj.to_dataset(), False
    if comes_from(obj, "xarray", "Dataset"):
        # A prior group has the same dimensions, but one chain, and no sampler has tuned on it.
        tuned = "tuning_steps" in obj.attrs or "sampling_time" in obj.attrs
        return obj, tuned or obj.sizes.get("chain", 1) > 1
    is_tree = comes_from(obj, "xarray", "DataTree")
    groups = list(obj.children if is_tree else obj.groups())
    if "posterior" in groups:
        return (obj["posterior"].to_dataset() if is_tree else obj["posterior"]), True
    if is_tree and obj.data_vars:
        return obj.to_dataset(), obj.name in _POSTERIOR_GROUPS
    raise InputError(
        f"There is no posterior group in {source}, only {listed(groups) or 'nothing'}. "
        "Pass the group that holds the draws."
    )
