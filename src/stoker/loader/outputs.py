"""Hands host arrays to a framework, without a copy."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.native.numbers import number_code

# Takes a field's name and its batch.
HandOver = Callable[[str, Array], Any]

OUTPUTS = ("numpy", "torch", "jax", "native")


def hand_over(output: str) -> HandOver | None:
    """None where the array is what is wanted. Text, ragged rows and dates stay NumPy arrays.

    JAX has `jax_arrays.py`.
    """
    return functools.partial(_to_torch, import_framework(output)) if output == "torch" else None


def import_framework(name: str, asker: str | None = None) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        asker, missing = asker or f'output="{name}"', (error.name or name).partition(".")[0]
        raise ConfigError(f"{asker} needs {missing}; run: pip install {missing}") from error


@functools.cache
def tensor_kind(dtype: np.dtype[Any]) -> str | None:
    """None for a type that frameworks and devices lack."""
    return dtype.str[1:] if dtype.kind == "c" and dtype.itemsize <= 16 else number_code(dtype)


def _to_torch(torch: Any, name: str, values: Array) -> Any:
    kind = tensor_kind(values.dtype)
    if kind == "h2":
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values) if kind else values


def narrowed(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    """`values` in JAX's 32-bit type, which JAX itself would let wrap or overflow silently."""
    if dtype.kind in "iu":
        narrow = values.astype(dtype)
        lost = narrow != values
    else:
        with np.errstate(over="ignore"):
            narrow = values.astype(dtype)
        lost = np.isinf(narrow) & np.isfinite(values)
    if np.count_nonzero(lost):
        raise DataError(
            f"field {name!r} holds {values[lost][0]}, which does not fit {dtype}; "
            'call jax.config.update("jax_enable_x64", True)'
        )
    return narrow
