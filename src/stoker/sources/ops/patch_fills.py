"""The values that fill out samples which are smaller than a patch."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.view import View


def parse_fills(view: View, patched: Mapping[str, FieldLayout], pad: Any) -> dict[str, Array]:
    """For each cropped field that `pad` has a value for, that value in the field's dtype."""
    if pad is None:
        return {}
    for name in pad if isinstance(pad, Mapping) else ():
        view.layout(name)
        if name not in patched:
            raise ConfigError(f"pad names {name!r}, which patches leave whole")
    given = pad if isinstance(pad, Mapping) else dict.fromkeys(patched, pad)
    return {name: _as_fill(value, name, patched[name].dtype) for name, value in given.items()}


def _as_fill(value: Any, name: str, dtype: np.dtype[Any]) -> Array:
    if dtype.kind not in "biufc":
        raise ConfigError(f"field {name!r} is {dtype}, and only numbers can be padded")
    if not isinstance(value, int | float | complex | np.generic | np.ndarray) or np.ndim(value):
        raise ConfigError(f"pad must be a number, or a dict of them by field, not {value!r}")
    given = np.asarray(value)
    if given.dtype.kind in "biufc":
        with warnings.catch_warnings(action="ignore"):
            fill = given.astype(dtype)
        # Floats may be rounded, but must not overflow.
        is_rounded = dtype.kind in "fc" and np.isfinite(fill) == np.isfinite(given)
        if fill.item() == given.item() or (is_rounded and (dtype.kind == "c" or not given.imag)):
            return fill
    raise ConfigError(
        f"pad={value!r} does not fit field {name!r}, which is {dtype}; a dict gives each field "
        "a value of its own"
    )
