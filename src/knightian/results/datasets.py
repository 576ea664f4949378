"""The worst case as draws that ArviZ reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from knightian.extras import require
from knightian.labels import Axes, as_index
from knightian.model.functions import Columns
from knightian.results.marginals import Sample, stratified
from knightian.rules.signals import is_label


def as_dataset(sample: Sample, axes: Mapping[str, Axes], count: int, seed: int) -> Any:
    xarray, rng = require("xarray", "netcdf"), np.random.default_rng(seed)
    chosen = rng.permutation(stratified(sample.worst, count, rng))
    variables: dict[str, Any] = {}
    coordinates: dict[str, Any] = {"chain": [0], "draw": np.arange(count)}
    dimensions = _dimensions(sample.columns, axes)
    for name, values in sample.columns.items():
        coordinates |= {dim: as_index(own) for dim, own in dimensions[name].items() if own}
        among = coordinates if is_label(values) else variables
        among[name] = (["chain", "draw", *dimensions[name]], values[chosen][None])
    return xarray.Dataset(variables, coordinates)


def _dimensions(columns: Columns, axes: Mapping[str, Axes]) -> dict[str, dict[str, Any]]:
    """Each variable's dimensions with their labels. One keeps its source's name, unless that has
    been taken by something else."""
    taken: dict[str, Any] = dict.fromkeys(["chain", "draw", *columns])
    found: dict[str, dict[str, Any]] = {name: {} for name in columns}
    for name, values in columns.items():
        own = axes.get(name) or [(None, None)] * (values.ndim - 1)
        for axis, ((dim, labels), size) in enumerate(zip(own, values.shape[1:], strict=True)):
            if dim is None or taken.setdefault(dim, (labels, size)) != (labels, size):
                dim = f"{name}_dim_{axis}"
            found[name][dim] = labels
    return found
