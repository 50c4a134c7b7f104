"""One kernel that writes whole training samples: the last rescaling, the future and the time."""

from collections.abc import Mapping

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Float64s, Int64s, address_of, pointer, prefetch, stack_words
from stoker.native.program import Meter, Program
from stoker.native.rows import Rows
from stoker.streams.feeds import feed
from stoker.streams.stages.kernels import centre_and_spread
from stoker.streams.stores import finish_stores, write_rescaled

_TARGETS = ("past", "loc", "scale", "future", "time")
_PAST, _LOC, _SCALE, _FUTURE, _TIME = range(len(_TARGETS))
# Fields measured before any is written, so that their divisions and roots overlap.
_GROUP = 8
# From there on the processor fetches ahead by itself.
_PREFETCHED_BYTES = 1024
# Windows that fill more than this at once would leave a core's cache before they are used.
_CACHED_BYTES = 1 << 21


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
    centres = pointer(address_of(stack_words(_GROUP)), np.float64)
    factors = pointer(address_of(stack_words(_GROUP)), np.float64)
    around_cache = 4 * count * outputs * depth >= _CACHED_BYTES
    for sample in range(count):
        end = firsts[sample] + span
        past, loc = addresses[_PAST * count + sample], addresses[_LOC * count + sample]
        scale, future = addresses[_SCALE * count + sample], addresses[_FUTURE * count + sample]
        time = addresses[_TIME * count + sample]
        if time:
            pointer(time, np.int64)[0] = times[end - 1]
        for first in range(0, max(inputs, outputs), _GROUP):
            for field in range(first, min(first + _GROUP, outputs)):
                if field + _GROUP < outputs:
                    ahead = _from(series, routes[2 * (field + _GROUP) + 1] * rows + end - depth)
                    for line in range(0, min(8 * (depth + horizon), _PREFETCHED_BYTES), 64):
                        prefetch(address_of(ahead) + line)
                x = _from(series, routes[2 * field + 1] * rows + end - depth)
                centre, spread = centre_and_spread(routes[2 * field], x, depth)
                centres[field - first], factors[field - first] = centre, 1 / spread
                if loc:
                    pointer(loc, np.float32)[field] = centre
                if scale:
                    pointer(scale, np.float32)[field] = spread
            for field in range(first, first + _GROUP):
                if past and field < outputs:
                    x = _from(series, routes[2 * field + 1] * rows + end - depth)
                    y = pointer(past + 4 * field * depth, np.float32)
                    centre, factor = centres[field - first], factors[field - first]
                    write_rescaled(x, y, depth, centre, factor, around_cache)
                # A field's future usually follows its past in memory, so it is near now.
                if future and field < inputs:
                    y = pointer(future + 4 * field * horizon, np.float32)
                    write_rescaled(_from(raw, field * rows + end), y, horizon, 0.0, 1.0, False)
    finish_stores()


@helper
def _from(values: Float64s, index: int) -> Float64s:
    return pointer(address_of(values) + 8 * index, np.float64)
