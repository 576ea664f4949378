"""Optional libraries, imported on first use."""

import importlib
from types import ModuleType

from knightian.errors import InputError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra of this package brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0].replace("_", "-")
        raise InputError(
            f"This needs {library}, which could not be imported ({error}). Install it with "
            f'`pip install {library}`, or with `pip install ".[{extra}]"` in a checkout of '
            "knightian."
        ) from error
