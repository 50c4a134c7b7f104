"""Finds the dates of a source's rows, and where their time jumps, repeats or goes back."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.sources.formats.conventions.coordinates import other_coordinates
from stoker.sources.formats.conventions.fields import Kind, Wanted
from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.formats.conventions.times import UNIX_EPOCH
from stoker.sources.formats.conventions.units import Units, units_of
from stoker.sources.model.meanings import RowDates

_TIME_NAMES = ("time", "times", "t", "valid_time", "timestamp", "timestamps")
# Of a longer file, only this many times are read from each end.
_END_ROWS = 1 << 14
# Months differ in length by a tenth, and still count as regular steps.
_TOLERANCE = 0.25
# Dates are read from no more files than this.
_MOST_FILES = 50


class Times(NamedTuple):
    """The time coordinate of one file, as stored but for its scale and offset."""

    units: Units
    first: Fraction
    last: Fraction
    rows: Array
    steps: Array  # From the row before to each of `rows`.
    value_rows: Array
    values: Array  # Of each of `value_rows`, rounded to float64.


class TimedFiles(Protocol):
    """The files or stores of a source."""

    @property
    def starts(self) -> Array:
        """The first row of each, then the number of rows."""

    def read(self, numbers: Sequence[int]) -> Iterator[Times | None]: ...


def find_dates(files: TimedFiles, rows: Array) -> RowDates | None:
    """Reads the files of evenly spread `rows`. Rows beyond the last file have no dates."""
    spread = rows[np.linspace(0, len(rows) - 1, _MOST_FILES).astype(int)]
    numbers = np.unique(files.starts.searchsorted(spread, side="right") - 1)
    chosen, dates = numbers[numbers < len(files.starts) - 1].tolist(), None
    for number, times in zip(chosen, files.read(chosen), strict=True):
        if not times or not (scale := times.units.time_scale) or scale.clock == "duration":
            continue
        origin, unit = float(scale.origin - UNIX_EPOCH), float(scale.unit)
        show = partial(_show_date, times.units, origin, unit, scale.clock)
        dates = dates or RowDates(np.full(len(rows), np.nan), scale.clock, show)
        known = files.starts[number] + times.value_rows
        here = np.isin(rows, known) & (scale.clock == dates.clock)
        dates.seconds[here] = origin + unit * times.values[known.searchsorted(rows[here])]
    return dates


def has_dates(variable: Variable, axis: int | None) -> bool:
    """Whether a coordinate that may go with its rows counts from a date."""
    return any(" since " in x.attributes.text("units") for x in _related(variable, axis))


def find_jumps(files: Iterable[Times | None], starts: Array) -> dict[int, str]:
    """The rows whose time does not follow that of the row before, and how for each.

    `starts` has the first row of each of the `files`, then the number of rows.
    """
    found: dict[int, str] = {}
    rows, steps, before, unit = [], [], None, None
    for start, times in zip(starts[:-1].tolist(), files, strict=True):
        if times is None and not start:
            return {}
        if times is not None:
            scale = times.units.time_scale
            unit = unit or (scale.unit if scale else Fraction(1))
            rows.append(start + times.rows)
            steps.append(times.steps * float(scale.unit / unit if scale else 1))
        if times is not None and before is not None and unit:
            step = _step_between(before, times, unit)
            if step is None:
                found[start] = f"time changes from {before.units} to {times.units}"
            else:
                rows.append(np.array([start]))
                steps.append(np.array([step]))
        before = times
    all_rows, all_steps = np.concatenate(rows), np.concatenate(steps)
    return found | _odd_steps(all_rows, all_steps, np.isin(all_rows, starts))


def times_of(group: Group, label: str, fields: list[Wanted], count: int) -> Times | None:
    """The time of each of a file's `count` rows, if a variable holds it."""
    for candidate in _candidates(group, label, fields):
        if _has_one_number_a_row(candidate, count):
            return _read_times(candidate)
    return None


def _candidates(group: Group, label: str, fields: list[Wanted]) -> Iterator[Variable]:
    """Those that say that they are times, and then those that are only named so."""
    seen = []
    with_rows = (x for x in fields if x.kind is Kind.ROWS and not x.offsets)
    for path, axis in dict.fromkeys((x.path, x.sample_axis) for x in with_rows):
        if not isinstance(group.get(path), Variable):  # A categorical.
            continue
        variable = group.variable(label, path)
        yield from filter(_is_time, _related(variable, axis))
        seen.append((variable, None if axis is None else variable.axis_coordinates()[axis]))
    for variable, dimension in seen:
        for other in _named_like_times(variable.parent):
            # Where the rows' dimension is known, a time along another one is not theirs.
            if dimension is None or other.identity == dimension.identity:
                yield other


def _related(variable: Variable, axis: int | None) -> Iterator[Variable]:
    coordinates = variable.axis_coordinates()
    own = coordinates if axis is None else [coordinates[axis]]
    return filter(None, [*own, *other_coordinates(variable).values(), variable])


def _named_like_times(group: Group) -> Iterator[Variable]:
    try:
        names = [name for name in group.names() if name.lower() in _TIME_NAMES]
    except StokerError:  # A web server lists nothing.
        names = list(_TIME_NAMES)
    return (found for name in names if isinstance(found := group.peek(name), Variable))


def _is_time(variable: Variable) -> bool:
    attributes = variable.attributes
    return " since " in attributes.text("units") or attributes.text("axis") == "T"


def _has_one_number_a_row(variable: Variable, count: int) -> bool:
    is_line = variable.size == count == max(variable.shape, default=1)
    return variable.dtype.kind in "iuf" and is_line and not variable.is_placeholder


def _read_times(variable: Variable) -> Times | None:
    attributes, count = variable.attributes, variable.size
    rows = np.arange(count)
    if count > 2 * _END_ROWS and variable.ndim == 1:
        rows = np.r_[:_END_ROWS, count - _END_ROWS : count]
        ends = slice(0, _END_ROWS), slice(count - _END_ROWS, count)
        values = np.concatenate([variable.read((end,)) for end in ends])
    else:
        values = np.ravel(variable.read())
    scale = next(iter(attributes.any_numbers("scale_factor").tolist()), 1)
    offset = next(iter(attributes.any_numbers("add_offset").tolist()), 0)
    if not np.isfinite([*values[[0, -1]].tolist(), scale, offset]).all():
        return None
    first, last = (
        Fraction(x) * Fraction(scale) + Fraction(offset) for x in values[[0, -1]].tolist()
    )
    # Integers are subtracted first, since a float cannot hold nanoseconds since 1970.
    steps = np.diff(values.astype(np.float64 if values.dtype.kind == "f" else np.int64)) * scale
    known = (np.diff(rows) == 1) & np.isfinite(steps)
    floats = values.astype(np.float64)
    is_time = np.abs(floats) < 2.0**63  # Neither NaT nor netCDF's fill value.
    scaled = np.where(is_time, floats, np.nan) * scale + offset
    return Times(units_of(variable), first, last, rows[1:][known], steps[known], rows, scaled)


def _show_date(units: Units, origin: float, unit: float, clock: str, seconds: float) -> str:
    if clock == "real" and abs(seconds) < 1e12:
        return str(np.datetime64(round(seconds * 1000), "ms")).removesuffix(".000")
    return f"{(seconds - origin) / unit:.12g} {units}"


def _step_between(before: Times, after: Times, unit: Fraction) -> float | None:
    """From one file's last time to the next one's first. None if they cannot be compared."""
    one, other = before.units.time_scale, after.units.time_scale
    if one and other and one.clock == other.clock:
        seconds = other.origin + after.first * other.unit - one.origin - before.last * one.unit
        return float(seconds / unit)
    return float(after.first - before.last) if before.units.agrees_with(after.units) else None


def _odd_steps(rows: Array, steps: Array, between_files: Array) -> dict[int, str]:
    if not len(steps):
        return {}
    inside = steps[~between_files]
    # The steps inside files say what is usual. Files of one row each leave only the others.
    evidence = np.sort(inside if len(inside) else np.abs(steps))
    usual = evidence[(len(evidence) - 1) // 2]
    if usual < 0:  # The newest row comes first.
        steps, evidence, usual = -steps, -evidence[::-1], -usual
    slack = _TOLERANCE * usual
    if usual > 0 and (np.abs(evidence - usual) <= slack).mean() > 0.75:
        odd = np.abs(steps - usual) > slack
    elif not len(inside):
        odd = (steps <= 0) | (steps > (1 + 2 * _TOLERANCE) * usual)
    else:  # Where steps are uneven, one between files must only be like some inside them.
        too_short = steps <= 0 if evidence[0] > 0 else steps < evidence[0]
        odd = between_files & (too_short | (steps > (1 + 2 * _TOLERANCE) * evidence[-1]))
    pairs = zip(rows[odd].tolist(), steps[odd].tolist(), strict=True)
    return {row: _describe(step, float(usual)) for row, step in pairs}


def _describe(step: float, usual: float) -> str:
    if step <= 0:
        return "time goes back" if step else "time repeats"
    return f"time jumps by {step / usual:.3g} times its usual step" if usual else "time jumps"
