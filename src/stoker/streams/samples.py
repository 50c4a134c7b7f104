"""One kernel that writes whole training samples: the last rescaling, the future and the time."""

from collections.abc import Mapping

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Float64s, Int64s, address_of, pointer
from stoker.native.program import Meter, Program
from stoker.native.rows import Rows
from stoker.streams.feeds import feed
from stoker.streams.stages.kernels import rescale_field

_TARGETS = ("past", "loc", "scale", "future", "time")
_PAST, _LOC, _SCALE, _FUTURE, _TIME = range(len(_TARGETS))


class SampleWriter:
    """`routes` rescale `series`, (fields, rows), into `past`. With none, `past` is left alone."""

    def __init__(
        self, rows: feed.Rows, series: Array, routes: Array, depth: int, span: int, horizon: int
    ) -> None:
        count, fields = rows.values.shape
        sizes = np.array([count, fields, len(routes), depth, span, horizon], np.int64)
        self._arguments = rows.times, rows.values.T, series, routes, sizes

    def add_to(self, program: Program, firsts: Array, targets: Mapping[str, Rows]) -> None:
        """Queue the samples that start at the rows `firsts`. The caller keeps `targets` alive."""
        addresses = np.zeros((len(_TARGETS), len(firsts)), np.int64)
        for index, name in enumerate(_TARGETS):
            if target := targets.get(name):
                place = target.base, target.offsets, len(firsts)
                program.add(Meter.READ, _locate, *place, addresses[index])
        program.add(Meter.READ, _write, *self._arguments, firsts, len(firsts), addresses)


@Kernel
def _locate(base: int, offsets: Int64s, count: int, addresses: Int64s) -> None:
    """A program that repeats learns each `base` anew."""
    for sample in range(count):
        addresses[sample] = base + offsets[sample]


@Kernel
def _write(
    times: Int64s,
    raw: Float64s,
    series: Float64s,
    routes: Int64s,
    sizes: Int64s,
    firsts: Int64s,
    count: int,
    addresses: Int64s,
) -> None:
    rows, inputs, outputs = sizes[0], sizes[1], sizes[2]
    depth, span, horizon = sizes[3], sizes[4], sizes[5]
    for sample in range(count):
        end = firsts[sample] + span
        past, loc = addresses[_PAST * count + sample], addresses[_LOC * count + sample]
        scale, future = addresses[_SCALE * count + sample], addresses[_FUTURE * count + sample]
        pointer(addresses[_TIME * count + sample], np.int64)[0] = times[end - 1]
        # A field's future usually follows its past in memory, so it is copied while that is near.
        for field in range(max(inputs, outputs)):
            if field < outputs:
                x = _from(series, routes[2 * field + 1] * rows + end - depth)
                y = pointer(past + 4 * field * depth, np.float32)
                centre, spread = rescale_field(routes[2 * field], x, y, depth)
                if loc:
                    pointer(loc, np.float32)[field] = centre
                    pointer(scale, np.float32)[field] = spread
            if field < inputs:
                x = _from(raw, field * rows + end)
                y = pointer(future + 4 * field * horizon, np.float32)
                for column in range(horizon):
                    y[column] = x[column]


@helper
def _from(values: Float64s, index: int) -> Float64s:
    return pointer(address_of(values) + 8 * index, np.float64)
