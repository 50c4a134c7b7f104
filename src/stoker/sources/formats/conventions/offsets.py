"""The offsets that cut flat values into ragged rows."""

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.nodes import Group, Rows


def read_offsets(group: Group, label: str, path: str, name: str) -> Array:
    """Those of the field `name`, as int64. n rows have n + 1."""
    try:
        variable = group.variable(label, path)
    except DataError as error:
        raise DataError(f"the offsets of field {name!r}: {error}") from error
    what = f"{label}: the offsets {path!r} of field {name!r}"
    if variable.dtype.kind not in "iu" or variable.ndim != 1:
        raise DataError(
            f"{what} must be integers along one axis, but are {variable.dtype} {variable.shape}"
        )
    offsets = variable.load(what) if variable.size else np.zeros(1, np.int64)
    if (falls := offsets[1:] < offsets[:-1]).any():
        row = int(falls.argmax())
        raise DataError(
            f"{what} fall from {offsets[row]} to {offsets[row + 1]} at row {row}; if they are "
            "the rows' lengths, store np.cumsum([0, *lengths]) and name that"
        )
    if offsets[0] < 0 or offsets[-1] >= 2**63:
        raise DataError(f"{what} run from {offsets[0]} to {offsets[-1]}, outside any data")
    return offsets.astype(np.int64)


def require_inside(offsets: Array, rows: Rows, name: str) -> None:
    if offsets[-1] > rows.shape[0]:
        raise DataError(
            f"{rows.what} has {rows.shape[0]:,} values, but the offsets of field {name!r} end at "
            f"{offsets[-1]:,}"
        )


def doubt_of_ends(offsets: Array, rows: Rows, name: str) -> str:
    """What to warn of, if these may be only the rows' starts or only their ends."""
    before, after = int(offsets[0]), rows.shape[0] - int(offsets[-1])
    if len(offsets) < 2 or bool(before) == bool(after):
        return ""
    end, kind = ("first", "ends") if before else ("last", "starts")
    return (
        f"{rows.what}: its {end} {before or after:,} values are in no row of field {name!r}. If "
        f"the offsets are only the rows' {kind}, the {end} row is lost; n rows need n + 1 offsets"
    )
