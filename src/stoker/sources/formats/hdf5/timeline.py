"""Finds where the time of a source's rows jumps, repeats or goes back."""

import contextlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import h5py
import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.storage import Location
from stoker.sources.formats.hdf5.access import open_file
from stoker.sources.formats.hdf5.attributes import Attributes
from stoker.sources.formats.hdf5.dimensions import other_coordinates, scales_of
from stoker.sources.formats.hdf5.fields import Wanted, find_dataset
from stoker.sources.formats.hdf5.netcdf import is_bare_dimension
from stoker.sources.formats.hdf5.units import Units, units_of

_TIME_NAMES = ("time", "times", "t", "valid_time", "timestamp", "timestamps")
# Of a longer file, only this many times are read from each end.
_END_ROWS = 1 << 14
# Months differ in length by a tenth, and still count as regular steps.
_TOLERANCE = 0.25


class _Times(NamedTuple):
    """The time coordinate of one file, as stored but for its scale and offset."""

    units: Units
    first: Fraction
    last: Fraction
    rows: Array
    steps: Array  # From the row before to each of `rows`.


@dataclass(frozen=True, eq=False)
class Timeline:
    """The files of a source, whose times are read only when windows cross between them."""

    files: tuple[tuple[Location, str], ...]  # With their labels.
    fields: list[Wanted]
    starts: Array

    def jumps(self) -> dict[int, str]:
        """The rows whose time does not follow that of the row before, and how for each."""
        found: dict[int, str] = {}
        rows, steps, before, unit = [], [], None, None
        for number, start in enumerate(self.starts[:-1].tolist()):
            times = self._read(number)
            if times is None and not number:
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
        return found | _odd_steps(all_rows, all_steps, np.isin(all_rows, self.starts))

    def _read(self, number: int) -> _Times | None:
        (path, label), count = (
            self.files[number],
            int(self.starts[number + 1] - self.starts[number]),
        )
        # Damage is reported when samples are read, and need not stop those that are sound.
        with contextlib.suppress(DataError), open_file(path) as file:
            dataset = _find_times(file, label, self.fields, count)
            return None if dataset is None else _read_times(dataset)
        return None


def _find_times(file: Any, label: str, fields: list[Wanted], count: int) -> Any:
    """The dataset that holds the time of each of the file's `count` rows, or None."""
    named, unnamed = [], []
    for path, axis in dict.fromkeys((x.path, x.sample_axis) for x in fields):
        dataset = find_dataset(file, label, path)
        attributes = Attributes(dataset)
        scales = scales_of(dataset, attributes)
        own = scales if axis is None else [scales[axis]]
        unnamed += [*own, *other_coordinates(dataset, attributes).values()]
        beside = [dataset.parent.get(x) for x in dataset.parent if str(x).lower() in _TIME_NAMES]
        # Where the rows' dimension is known, a time along another one is not theirs.
        named += [x for x in beside if own[-1:] == [None] or x in own or axis is None]
        unnamed.append(dataset)
    for candidate in [*(x for x in unnamed if _is_time(x)), *named]:
        if _has_one_number_a_row(candidate, count):
            return candidate
    return None


def _is_time(dataset: Any) -> bool:
    if dataset is None:
        return False
    attributes = Attributes(dataset)
    return " since " in attributes.text("units") or attributes.text("axis") == "T"


def _has_one_number_a_row(dataset: Any, count: int) -> bool:
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "iuf":
        return False
    is_line = dataset.size == count == max(dataset.shape or (), default=1)
    return is_line and not is_bare_dimension(dataset)


def _read_times(dataset: Any) -> _Times | None:
    attributes, count = Attributes(dataset), dataset.size
    rows = np.arange(count)
    if count > 2 * _END_ROWS and dataset.ndim == 1:
        rows = np.r_[:_END_ROWS, count - _END_ROWS : count]
        values = np.concatenate([dataset[:_END_ROWS], dataset[-_END_ROWS:]])
    else:
        values = np.ravel(dataset[()])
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
    return _Times(units_of(dataset, attributes), first, last, rows[1:][known], steps[known])


def _step_between(before: _Times, after: _Times, unit: Fraction) -> float | None:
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
