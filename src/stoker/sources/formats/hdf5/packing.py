"""netCDF's attributes for packed and missing values, read as xarray reads them."""

from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.native.numbers import number_code
from stoker.sources.model.storage import Packing, Pick
from stoker.sources.reading.converters import MAX_FILLS

_NAMES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def pick_with_packing(dataset: Any, stored: np.dtype[Any], decode: bool, what: str) -> Pick:
    """How the values of a dataset that is not compound are stored."""
    found = {name: np.ravel(dataset.attrs[name]) for name in _NAMES if name in dataset.attrs}
    if not found or number_code(stored) is None:
        return Pick(0, stored)
    numbers = {name: x for name, x in found.items() if x.size and x.dtype.kind in "iuf"}
    fills = [fill for name in _NAMES[2:4] for fill in numbers.get(name, ())]
    dtype = stored
    if decode and stored.kind == "i" and list(found.get("_Unsigned", ())) in ([b"true"], ["true"]):
        dtype = np.dtype(stored.str.replace("i", "u"))
        fills = [int(fill) % 2 ** (8 * stored.itemsize) for fill in fills]
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            fills = [stored.type(fill) for fill in fills]
    distinct = tuple(dict.fromkeys(float(fill) for fill in fills if not np.isnan(fill)))
    scale, offset = (numbers.get(name) for name in _NAMES[:2])
    if scale is None and offset is None and not distinct:
        return Pick(0, dtype)
    if len(distinct) > MAX_FILLS or any(x is not None and x.size > 1 for x in (scale, offset)):
        if not decode:
            return Pick(0, dtype)
        raise DataError(f"{what}: decode takes one scale, one offset and {MAX_FILLS} fill values")
    packing = Packing(
        _real_dtype(stored, scale, offset),
        1.0 if scale is None else float(scale[0]),
        0.0 if offset is None else float(offset[0]),
        distinct,
    )
    return Pick(0, dtype, packing)


def _real_dtype(stored: np.dtype[Any], scale: Any, offset: Any) -> np.dtype[Any]:
    if scale is None and offset is None:
        narrow = stored.itemsize <= (4 if stored.kind == "f" else 2)
    elif offset is None:
        narrow = scale.dtype.name == "float32"
    else:
        both = scale is not None and scale.dtype.name == offset.dtype.name == "float32"
        narrow = both and not (stored.kind in "iu" and stored.itemsize == 4)
    return np.dtype(np.float32 if narrow else np.float64)
