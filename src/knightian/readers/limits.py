"""The sizes past which a table is refused before it can exhaust the memory."""

from knightian.errors import InputError

LIMITS = {
    "bytes": 8_000_000_000,
    "rows": 100_000_000,
    "columns": 100_000,
    "cells": 1_000_000_000,
}


def check_size(name: str, **sizes: int) -> None:
    """Refuse a source whose `bytes`, `rows`, `columns` or `cells` pass their limit."""
    for unit, size in sizes.items():
        if size > LIMITS[unit]:
            raise InputError(
                f"{name} has {size:,} {unit}, and the limit is {LIMITS[unit]:,}. "
                "Use a random sample of its rows, or fewer columns."
            )
