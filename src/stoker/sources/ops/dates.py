"""Times as dates.

Each file may count in units of its own. So the stored bits are read, beside the number of the rule
that goes with each value, and are then converted rule by rule.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.sources.model.columns import Member, StoredMember
from stoker.sources.model.computed import ComputedPart
from stoker.sources.model.packing import Packing, TimeUnits
from stoker.sources.model.parts import ArrayPart, RepeatedPart
from stoker.sources.model.view import View
from stoker.sources.ops.statistics import column

_INT64, _INT32 = np.dtype(np.int64), np.dtype(np.int32)
_NOT_A_TIME = -(2**63)
_TICKS_A_SECOND = {"ns": 10**9, "us": 10**6}
# 15 October 1582. CF's standard calendar is the Julian one before it.
_FIRST_GREGORIAN_SECOND = -12_219_292_800


class _Rule(NamedTuple):
    """How some files store their times."""

    dtype: np.dtype[Any]
    packing: Packing


def as_dates(view: View, name: str) -> Array:
    """In nanoseconds, as xarray gives them, or in microseconds if those cannot hold them."""
    layout = view.layout(name)
    if layout.dtype.kind == "M":
        return column(view, name)
    if layout.boxed or layout.dtype.kind not in "iuf" or any(x.sparse for x in layout.members):
        raise ConfigError(
            f"field {name!r} is {layout.field}, so it holds no times to make dates of"
        )
    rules: dict[_Rule, tuple[int, str]] = {}  # The number of each, and the first file that has it.
    pairs = [_bits_and_rules(view, name, member, rules) for member in layout.members]

    def read(members: tuple[Member, ...]) -> Array:
        # Padding has rule 0, and is no time.
        fill = None if layout.fill is None else np.zeros((), members[0].dtype)
        changed = replace(layout, members=members, dtype=members[0].dtype, fill=fill)
        return column(view.with_layouts({name: changed}), name)

    bits, numbers = map(read, zip(*pairs, strict=True))
    known = {}
    for rule, (number, label) in rules.items():
        places, values = _real_values(bits, np.flatnonzero(numbers == number), rule)
        if len(places):
            assert rule.packing.time_units
            known[number] = places, values, rule.packing.time_units, f"{label}: field {name!r}"
    reach = max((_reach(*x[1:]) for x in known.values()), default=0.0)
    step = "ns" if reach < 2**63 / _TICKS_A_SECOND["ns"] - 1 else "us"
    dates = np.full(bits.shape, _NOT_A_TIME)
    for places, values, units, _ in known.values():
        dates.flat[places] = _ticks(values, units, _TICKS_A_SECOND[step])
    return dates.view(f"M8[{step}]")


def _bits_and_rules(
    view: View, name: str, member: Member, rules: dict[_Rule, tuple[int, str]]
) -> tuple[Member, Member]:
    """Members that give each value's stored bits, and the number of its rule."""
    own, parts, stored, numbers = member.column, [], [], []
    for part, as_stored, label in zip(
        own.parts, member.stored, view.table.labels_of(own), strict=True
    ):
        if isinstance(part, ComputedPart):
            dates = as_dates(part.view, part.name)[part.first : part.first + part.shape[0]]
            part, as_stored = _in_memory(part.values_in({part.name: dates}))
        packing = as_stored.packing
        if packing is None or (units := packing.time_units) is None:
            raise ConfigError(
                f'{label}: field {name!r} has no units of time, such as "hours since 1900-01-01", '
                "so it gives no dates"
            )
        if units.unit is None:
            raise DataError(
                f"{label}: field {name!r} is in {units.text}, which datetime64 cannot hold; pass "
                "the numbers of column() to cftime.num2date"
            )
        rule = _Rule(as_stored.dtype.newbyteorder("="), packing)
        number = rules.setdefault(rule, (len(rules) + 1, label))[0]
        as_bits = np.dtype(f"{as_stored.dtype.str[0]}i{as_stored.dtype.itemsize}")
        parts.append(part)
        stored.append(as_stored._replace(dtype=as_bits, packing=None))
        row = np.full(part.shape[1:] + member.inner_shape, number, _INT32)
        numbers.append(RepeatedPart(row, part.shape[0]))
    bits = replace(own, parts=tuple(parts))
    return (
        replace(member, column=bits, dtype=_INT64, stored=tuple(stored), unpacked=False),
        Member.whole(replace(own, parts=tuple(numbers), was_remote=None)),
    )


def _in_memory(dates: Array) -> tuple[ArrayPart, StoredMember]:
    unit = Fraction(1, _TICKS_A_SECOND[np.datetime_data(dates.dtype)[0]])
    packing = Packing(_INT64, time_units=TimeUnits("", "proleptic_gregorian", unit))
    return ArrayPart(dates.view(_INT64)), StoredMember(0, _INT64, packing)


def _real_values(bits: Array, places: Array, rule: _Rule) -> tuple[Array, Array]:
    """Those of the `places` where no time is missing, and their values."""
    dtype, packing = rule
    values = bits.flat[places].astype(f"i{dtype.itemsize}").view(dtype)
    is_known = np.isfinite(values) & ~packing.is_missing(values)
    if dtype == _INT64:
        is_known &= values != _NOT_A_TIME
    places, values = places[is_known], values[is_known]
    if packing.is_scaled or dtype.kind == "f":
        values = values.astype(np.float64) * packing.scale + packing.offset
    return places, values


def _reach(values: Array, units: TimeUnits, what: str) -> float:
    """How many seconds the furthest of the times lies from 1970."""
    assert units.unit
    ends = float(values.min()), float(values.max())
    first, last = (float(units.origin) + end * float(units.unit) for end in ends)
    if units.calendar == "standard" and first < _FIRST_GREGORIAN_SECOND:
        raise DataError(
            f"{what} is in {units.text} and has Julian dates, before 15 October 1582, which "
            "datetime64 cannot hold; pass the numbers of column() to cftime.num2date"
        )
    if max(-first, last) > 2**63 / _TICKS_A_SECOND["us"] - 1 or max(map(abs, ends)) >= 2**63:
        raise DataError(f"{what} has times too far away to be dates: {ends} in {units.text}")
    return max(-first, last)


def _ticks(values: Array, units: TimeUnits, ticks_a_second: int) -> Array:
    """Whole units are counted in integers, since a float cannot hold nanoseconds since 1970."""
    assert units.unit
    unit = units.unit * ticks_a_second
    whole = np.floor(values) if values.dtype.kind == "f" else values
    rest = np.rint((values - whole) * float(unit)).astype(np.int64)
    # The sum fits, so it is right even if its terms wrap around.
    origin = (round(units.origin * ticks_a_second) + 2**63) % 2**64 - 2**63
    ticks: Array = whole.astype(np.int64) // unit.denominator * unit.numerator + origin + rest
    return ticks
