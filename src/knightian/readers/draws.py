"""Draws from files and from the objects that samplers return."""

import glob
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from knightian.errors import InputError
from knightian.readers.delimited import decode
from knightian.readers.labelled import from_labelled, is_labelled, read_netcdf
from knightian.readers.sample import Sample, checked, from_table, summary
from knightian.readers.sources import comes_from, is_frame, load, parse, read_bytes
from knightian.readers.stan import is_stan, read_stan
from knightian.readers.table import listed

FilePath = str | os.PathLike[str]


def read_draws(path_or_paths: FilePath | Iterable[FilePath]) -> Sample:
    """Read CmdStan CSVs, NetCDF or plain tables. Several files, or a glob, are several chains."""
    given = [path_or_paths] if isinstance(path_or_paths, str | os.PathLike) else path_or_paths
    paths = [path for pattern in given for path in _expand(pattern)]
    if not paths:
        raise InputError("The list of files is empty. Give the path of at least one.")
    samples = [_read_file(path) for path in paths]
    first = samples[0]
    if len(samples) == 1:
        return first
    for path, sample in zip(paths, samples, strict=True):
        if differing := sorted({name for name, *_ in _variables(first) ^ _variables(sample)}):
            raise InputError(
                f"{paths[0]} and {path} differ in {listed(differing)}. "
                "Give chains of one model only."
            )
    columns = {
        name: np.concatenate([sample.columns[name] for sample in samples]) for name in first.columns
    }
    chains = sum(sample.chains for sample in samples)
    posterior = all(sample.posterior for sample in samples)
    read = summary(listed(map(str, paths)), columns, chains, posterior=posterior)
    details = dict.fromkeys(note for sample in samples for note in sample.notes[1:])
    return Sample(columns, chains, posterior, first.labels, (read, *details))


def as_sample(obj: object) -> Sample | None:
    """The draws in a frame, a sampler's result or a file. None if `obj` is no such thing."""
    if isinstance(obj, Sample):
        return obj
    if isinstance(obj, str | os.PathLike):
        return read_draws(obj)
    if is_frame(obj):
        return from_table(load(obj))
    if is_labelled(obj):
        return from_labelled(f"the {type(obj).__name__}", obj)
    if comes_from(obj, "numpyro", "MCMC"):
        return _from_mcmc(obj)
    if isinstance(obj, Mapping) and obj and all(map(_is_named_array, obj.items())):
        return _from_arrays("the dictionary", obj, chains=1, posterior=False)
    if isinstance(obj, list | tuple) and obj and all(isinstance(p, os.PathLike) for p in obj):
        return read_draws(obj)
    return None


def _expand(pattern: FilePath) -> list[FilePath]:
    if os.path.lexists(pattern):
        return [pattern]
    # Path.glob takes no absolute pattern. One with no match is left to fail as a missing file.
    return [*sorted(glob.glob(str(Path(pattern).expanduser())))] or [pattern]  # noqa: PTH207


def _read_file(path: FilePath) -> Sample:
    name, data = read_bytes(path)
    if data.startswith((b"\x89HDF", b"CDF\x01", b"CDF\x02")):
        return read_netcdf(name, data)
    if is_stan(data):
        return from_table(read_stan(name, decode(name, data)[0]))
    return from_table(parse(name, data))


def _variables(sample: Sample) -> set[tuple[str, object, object]]:
    return {(name, a.shape[1:], sample.labels.get(name)) for name, a in sample.columns.items()}


def _is_named_array(item: tuple[object, Any]) -> bool:
    name, value = item
    is_array = isinstance(value, np.ndarray) or comes_from(value, "jax", "Array")
    is_array = is_array or comes_from(value, "jaxlib", "ArrayImpl")
    return isinstance(name, str) and is_array and value.ndim > 0


def _from_mcmc(mcmc: Any) -> Sample:
    if mcmc.last_state is None:
        raise InputError("The MCMC object has no draws yet. Call its run method first.")
    return _from_arrays("NumPyro", mcmc.get_samples(), chains=mcmc.num_chains, posterior=True)


def _from_arrays(source: str, arrays: Mapping[str, Any], *, chains: int, posterior: bool) -> Sample:
    columns = {name: checked(source, name, values) for name, values in arrays.items()}
    lengths = {len(values): name for name, values in columns.items()}
    if len(lengths) > 1:
        found = ", ".join(f"{length:,} of {name!r}" for length, name in lengths.items())
        raise InputError(
            f"The numbers of draws in {source} differ: {found}. Joint draws need the same "
            "length along their first axis."
        )
    notes = (summary(source, columns, chains, posterior=posterior),)
    return Sample(columns, chains, posterior, notes=notes)
