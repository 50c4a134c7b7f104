"""Compares the units of a field's files, and brings their times onto one scale."""

import re
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.sources.formats.conventions.nodes import Variable
from stoker.sources.formats.conventions.times import (
    UNIX_EPOCH,
    TimeScale,
    calendar_name,
    parse_time_scale,
)
from stoker.sources.model.columns import StoredMember
from stoker.sources.model.packing import Packing, TimeUnits

_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)
# More times than this in one file are not read to see which type holds them.
_MOST_TIMES_READ = 1 << 20
_ALIASES = {
    "kelvin": "K",
    "degk": "K",
    "celsius": "degC",
    "degc": "degC",
    "degcelsius": "degC",
    "°c": "degC",
    "meter": "m",
    "meters": "m",
    "metre": "m",
    "metres": "m",
    "mb": "hPa",
    "mbar": "hPa",
    "millibar": "hPa",
    "millibars": "hPa",
    "percent": "%",
    "degn": "degnorth",
    "dege": "degeast",
}


class Units(NamedTuple):
    """The attributes that say what one of a variable's numbers stands for."""

    text: str = ""
    calendar: str = ""

    def __str__(self) -> str:
        return repr(self.text) + f" ({self.calendar} calendar)" * bool(self.calendar)

    @property
    def time_scale(self) -> TimeScale | None:
        return parse_time_scale(self.text, self.calendar)

    def agrees_with(self, other: "Units") -> bool:
        """Whether they mean the same, as far as both are given."""
        if self == other or not self.text or not other.text:
            return True
        if self.time_scale and other.time_scale:
            return self.time_scale == other.time_scale
        same_calendar = calendar_name(self.calendar) == calendar_name(other.calendar)
        return same_calendar and _spelling(self.text) == _spelling(other.text)


def time_units_of(variable: Variable, path: str) -> TimeUnits | None:
    """None unless its numbers count from a date."""
    may_inherit = path.endswith(("bnds", "bounds"))
    if variable.dtype.kind not in "iuf" or not (may_inherit or _own_units(variable).text):
        return None
    if " since " not in (units := units_of(variable, path)).text:
        return None
    found, scale = TimeUnits(str(units), calendar_name(units.calendar)), units.time_scale
    if scale is None or found.calendar not in ("standard", "proleptic_gregorian"):
        return found
    return found._replace(unit=scale.unit, origin=scale.origin - UNIX_EPOCH)


def _own_units(variable: Variable) -> Units:
    attributes = variable.attributes
    text = next(filter(None, map(attributes.text, ("units", "unit", "Units", "UNITS"))), "")
    return Units(text, attributes.text("calendar"))


def units_of(variable: Variable, path: str = "") -> Units:
    """A variable that holds the bounds of a coordinate takes what it lacks from that."""
    own = _own_units(variable)
    text = own.text
    may_inherit = not text or (" since " in text and not own.calendar)
    if may_inherit and variable.shape[-1:] == (2,):
        for other in variable.may_bound(path):
            found = other.attributes
            if variable.name in (found.text("bounds"), found.text("climatology")):
                return Units(text or found.text("units"), own.calendar or found.text("calendar"))
    return own


class CommonUnits:
    """The units of one field's first file, and what brings the times of the others onto them."""

    def __init__(self, decode: bool) -> None:
        self._decode = decode
        self._first: tuple[Units, str] | None = None
        self._changed: dict[int, StoredMember] = {}
        self._parts_with_units = 0

    def add(
        self, number: int, label: str, variable: Variable, units: Units, as_stored: StoredMember
    ) -> str:
        """Take in the field's part `number`. Returns what remains in disagreement, if anything."""
        if not units.text:
            return ""
        self._parts_with_units += 1
        first, first_label = self._first = self._first or (units, label)
        if units.agrees_with(first):
            return ""
        problem = f"is in {first} in {first_label} but {units} in {label}"
        ours, theirs = units.time_scale, first.time_scale
        if (
            not ours
            or not theirs
            or ours.clock != theirs.clock
            or as_stored.dtype.kind not in "iuf"
        ):
            return f"{problem}; its values are not converted"
        if not self._decode:
            return f"{problem}; decode=True puts all times on the first scale"
        packing = (as_stored.packing or Packing(as_stored.dtype))._replace(
            rescale=ours.rescale_to(theirs)
        )
        dtype = _dtype_for(packing, _stored_times(variable, as_stored))
        self._changed[number] = as_stored._replace(packing=packing._replace(dtype=dtype))
        return ""

    def lacking(self, parts: int) -> str:
        """What to say if these are times, and some of the `parts` do not say since when."""
        if not self._first or " since " not in self._first[0].text:
            return ""
        missing = parts - self._parts_with_units
        found = f"is in {self._first[0]} in {self._first[1]}, but has no units in {missing} more"
        return f"{found}; their values are not converted" if missing else ""

    def apply(self, by_part: list[StoredMember]) -> list[StoredMember]:
        by_part = [self._changed.get(number, as_stored) for number, as_stored in enumerate(by_part)]
        if not (self._decode and self._first and self._first[0].time_scale):
            return by_part
        # Writers choose int64 or float64 for each file by whether its times are whole.
        dtypes = {
            as_stored.packing.dtype if as_stored.packing else as_stored.dtype
            for as_stored in by_part
        }
        if {dtype.kind for dtype in dtypes} - set("iuf") or np.result_type(*dtypes) != _FLOAT64:
            return by_part
        return [_as_float64(as_stored) for as_stored in by_part]


def _as_float64(as_stored: StoredMember) -> StoredMember:
    packing = as_stored.packing or Packing(as_stored.dtype)
    if packing.dtype.kind == "f":
        return as_stored
    return as_stored._replace(packing=packing._replace(dtype=_FLOAT64))


def read_all_times(variable: Variable) -> Array | None:
    """What shows which type holds them on another scale. None if they are too many, or damaged."""
    return None if variable.size > _MOST_TIMES_READ else variable.try_read()


def _stored_times(variable: Variable, as_stored: StoredMember) -> Array | None:
    """The values that are not missing, or None if they are not read."""
    if (values := read_all_times(variable)) is None:
        return None
    values = np.ravel(values).astype(variable.dtype.newbyteorder("="))
    values = values.view(as_stored.dtype.newbyteorder("="))
    return values[~as_stored.packing.is_missing(values)] if as_stored.packing else values


def _dtype_for(packing: Packing, stored: Array | None) -> np.dtype[Any]:
    """The file's own type if it holds the rescaled times exactly; else int64, or float64."""
    factor, shift, divisor = packing.rescale
    if packing.dtype.kind == "f":
        if stored is None or packing.is_scaled:
            return _FLOAT64
        times = (stored.astype(np.float64) * float(factor) + float(shift)) / float(divisor)
        with np.errstate(over="ignore"):
            is_exact = np.array_equal(times.astype(packing.dtype), times, equal_nan=True)
        return packing.dtype if is_exact else _FLOAT64

    limits = np.iinfo(packing.dtype)
    if stored is None:  # Times of 64 bits lie nowhere near the limits of their type.
        ends = [0] if limits.bits == 64 and factor == 1 else [limits.min, limits.max]
    else:
        ends = [int(stored.min()), int(stored.max())] if stored.size else [0]
    ends = [end * factor + shift for end in ends]
    if max(*map(abs, ends), abs(shift), factor, divisor) >= 2**63:
        return _FLOAT64
    if divisor > 1:
        is_whole = (
            stored is not None and not ((stored.astype(int) * factor + shift) % divisor).any()
        )
        if not is_whole:
            return _FLOAT64
    fits = all(limits.min <= end // divisor <= limits.max for end in ends)
    return packing.dtype if fits else _INT64


def _spelling(units: str) -> list[str]:
    """The same for "m/s", "m s-1" and "m s**-1", and for a few common synonyms."""
    plain = re.sub(r"degrees?|deg_", "deg", units.lower()).replace("_", "").replace(" ", "")
    if plain in _ALIASES or plain.startswith("deg"):
        return [_ALIASES.get(plain, plain)]
    units = re.sub(r"\*\*|\^", "", units)
    units = re.sub(r"/\s*([A-Za-z]+)(\d*)", lambda x: f" {x[1]}-{x[2] or 1}", units)
    return sorted(re.split(r"[\s*]+|\.(?=[A-Za-z])", units.strip()))
