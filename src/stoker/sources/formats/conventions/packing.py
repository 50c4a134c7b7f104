"""CF's attributes for packed and missing values, read as xarray and netCDF4 read them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.numbers import number_code
from stoker.sources.formats.conventions.attributes import Attributes
from stoker.sources.formats.conventions.nodes import Variable
from stoker.sources.model.columns import StoredMember
from stoker.sources.model.packing import Packing

_FILL_NAMES = ("_FillValue", "missing_value")
_LIMIT_NAMES = ("valid_range", "valid_min", "valid_max")
_NO_LIMITS = (-math.inf, math.inf)
NOT_A_TIME = -(2**63)  # xarray writes NaT as this, and declares no fill.


def member_with_packing(
    variable: Variable, what: str, stored: np.dtype[Any], decode: bool
) -> StoredMember:
    """How the values of a variable that is not compound are stored."""
    attributes = variable.attributes
    if (not attributes.follow_conventions and variable.ndim) or number_code(stored) is None:
        return StoredMember(0, stored)
    meant = meant_dtype(variable, stored)
    dtype = meant if decode else stored
    scale, offset = _term(attributes, "scale_factor", 1), _term(attributes, "add_offset", 0)
    if max(scale.size, offset.size) > 1 and decode:
        raise DataError(f"{what}: decode takes one scale and one offset")

    # As in xarray, only these make floats of integers. The other marks leave the type alone.
    declared = [x for name in _FILL_NAMES for x in attributes.numbers(name) if not np.isnan(x)]
    becomes_float = scale.size or offset.size or declared
    packing = Packing(
        _real_dtype(stored, scale, offset) if becomes_float else dtype,
        float(scale[0]) if scale.size else 1.0,
        float(offset[0]) if offset.size else 0.0,
        _as_stored(_fills(variable, meant), dtype, wraps=meant != stored),
        _limits(attributes, stored, meant, dtype),
    )
    return StoredMember(0, dtype, packing if becomes_float or packing.marks_missing else None)


def meant_dtype(variable: Variable, stored: np.dtype[Any]) -> np.dtype[Any]:
    """The stored type, with the sign that `_Unsigned` gives it."""
    if variable.holds_booleans:
        return np.dtype(bool)
    unsigned = variable.attributes.text("_Unsigned").lower()
    kind = {"true": "u", "false": "i"}.get(unsigned, stored.kind)
    if stored.kind not in "iu" or kind == stored.kind:
        return stored
    return np.dtype(stored.str.replace(stored.kind, kind))


def declares_missing(attributes: Attributes) -> bool:
    """Whether the writer has named values that are missing, other than NaN."""
    names = (*_FILL_NAMES, *_LIMIT_NAMES)
    return any(not np.isnan(attributes.any_numbers(name)).all() for name in names)


def has_unclear_limits(attributes: Attributes, stored: np.dtype[Any]) -> bool:
    """Writers disagree on whether float limits of packed integers bound stored or real values."""
    packed = stored.kind in "iu" and ("scale_factor" in attributes or "add_offset" in attributes)
    limits = (attributes.numbers(name) for name in _LIMIT_NAMES)
    return packed and any(x.size and x.dtype.kind == "f" for x in limits)


def _term(attributes: Attributes, name: str, neutral: int) -> Array:
    """A scale or offset. One that is text and changes nothing makes no floats of integers."""
    found = attributes.any_numbers(name)
    return attributes.numbers(name) if (found == neutral).all() else found


def _fills(variable: Variable, meant: np.dtype[Any]) -> list[float]:
    attributes = variable.attributes
    fills = [x for name in _FILL_NAMES for x in attributes.any_numbers(name).tolist()]
    return fills if "_FillValue" in attributes else fills + variable.implied_fills(meant)


def _as_stored(values: Iterable[float], dtype: np.dtype[Any], wraps: bool) -> tuple[float, ...]:
    """Those of `values` that `dtype` can hold. With `wraps`, they may have the other sign."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            held = [float(dtype.type(x)) for x in values if not math.isnan(x)]
    else:
        low, high = _range_of(dtype)
        whole = [int(x) for x in values if float(x).is_integer()]
        held = [_wrapped(x, dtype) if wraps else x for x in whole]
        held = [x for x in held if low <= x <= high]
    return tuple(dict.fromkeys(held))


def _limits(
    attributes: Attributes, stored: np.dtype[Any], meant: np.dtype[Any], dtype: np.dtype[Any]
) -> tuple[float, float]:
    """The valid range, for values that are read as `dtype`."""
    both, lows, highs = (attributes.any_numbers(name).tolist() for name in _LIMIT_NAMES)
    if not (both or lows or highs) or has_unclear_limits(attributes, stored):
        return _NO_LIMITS
    least, most = _range_of(meant)

    def usable(limit: float) -> float | None:
        if meant.kind == "f":
            return next(iter(_as_stored([limit], meant, False)), None)
        limit = _wrapped(limit, meant) if meant != stored else limit
        return limit if least <= limit <= most else None

    low, high = map(usable, both) if len(both) == 2 else (None, None)
    if low is None or high is None:
        low, high = (usable(x[0]) if x else None for x in (lows, highs))
    low, high = least if low is None else low, most if high is None else high
    if low > high or (low, high) == (least, most):
        return _NO_LIMITS
    return (low, high) if dtype == meant else (_wrapped(low, dtype), _wrapped(high, dtype))


def _range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else _NO_LIMITS


def _wrapped(value: float, dtype: np.dtype[Any]) -> float:
    """The integer of `dtype` with the same bits, if `value` is one of the other sign."""
    count = 1 << 8 * dtype.itemsize
    if dtype.kind == "u":
        return value + count if -count // 2 <= value < 0 else value
    return value - count if count // 2 <= value < count else value


def _real_dtype(stored: np.dtype[Any], scale: Array, offset: Array) -> np.dtype[Any]:
    if not scale.size and not offset.size:
        narrow = stored.itemsize <= (4 if stored.kind == "f" else 2)
    elif not offset.size:
        narrow = scale.dtype.name == "float32"
    else:
        both = bool(scale.size) and scale.dtype.name == offset.dtype.name == "float32"
        narrow = both and not (stored.kind in "iu" and stored.itemsize == 4)
    return np.dtype(np.float32 if narrow else np.float64)
