"""Draws from files and from the objects that samplers return."""

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from knightian.errors import InputError
from knightian.readers.delimited import decode
from knightian.readers.ids import LOG_WEIGHT
from knightian.readers.labelled import from_labelled, is_labelled, read_netcdf
from knightian.readers.mappings import from_arrays, from_mapping, is_column
from knightian.readers.sample import Sample, collected, from_table
from knightian.readers.sources import comes_from, is_frame, load, parse, read_bytes
from knightian.readers.stan import is_stan, read_stan
from knightian.readers.table import Array, listed

FilePath = str | os.PathLike[str]


def read_draws(path_or_paths: FilePath | Iterable[FilePath]) -> Sample:
    """Read CmdStan CSVs, NetCDF or plain tables. Several files, or a glob, are several chains."""
    given = [path_or_paths] if isinstance(path_or_paths, str | os.PathLike) else path_or_paths
    paths = [path for pattern in given for path in _expand(pattern)]
    if not paths:
        raise InputError("The list of files is empty. Give the path of at least one.")
    samples = [_read_file(path) for path in paths]
    return samples[0] if len(samples) == 1 else _end_to_end(paths, samples)


def _end_to_end(paths: list[FilePath], samples: list[Sample]) -> Sample:
    first = samples[0]
    faults = {name: fault for sample in samples[::-1] for name, fault in sample.faults.items()}
    for path, sample in zip(paths, samples, strict=True):
        differing = {name for name, *_ in _variables(first) ^ _variables(sample)}
        if differing := differing - faults.keys():
            raise InputError(
                f"{paths[0]} and {path} differ in {listed(sorted(differing))}. "
                "Give chains of one model only."
            )

    def read(name: str) -> Array:
        if name in faults:
            raise InputError(faults[name])
        return np.concatenate([s.logw if name == LOG_WEIGHT else s.columns[name] for s in samples])

    joined = collected(
        listed(map(str, paths)),
        [*{**first.columns, **faults}, *[LOG_WEIGHT] * (first.logw is not None)],
        read,
        counters=_counters(samples),
        posterior=all(sample.posterior for sample in samples),
        chains=sum(sample.chains for sample in samples),
    )
    details = dict.fromkeys(note for sample in samples for note in sample.notes[1:])
    numbered = all(sample.numbered for sample in samples)
    return replace(joined, axes=first.axes, notes=(*joined.notes, *details), numbered=numbered)


def _counters(samples: list[Sample]) -> dict[str, Array]:
    """The files' own counters, unless they cannot tell one file's chains from another's."""
    roles = set.intersection(*(set(sample.counters) for sample in samples))
    counters = {role: np.concatenate([s.counters[role] for s in samples]) for role in roles}
    apart = "chain" in roles and len(set(counters["chain"])) == sum(s.chains for s in samples)
    return counters if apart else {}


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
    if isinstance(obj, Mapping) and obj and all(map(is_column, obj, obj.values())):
        return from_mapping(obj)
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
    found = {(name, a.shape[1:], sample.axes.get(name)) for name, a in sample.columns.items()}
    return {*found, *[(LOG_WEIGHT, (), None)] * (sample.logw is not None)}


def _from_mcmc(mcmc: Any) -> Sample:
    if mcmc.last_state is None:
        raise InputError("The MCMC object has no draws yet. Call its run method first.")
    return from_arrays("NumPyro", mcmc.get_samples(), chains=mcmc.num_chains, posterior=True)
