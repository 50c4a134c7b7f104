"""One kernel that writes whole training samples: the last rescaling, the future and the time."""

from collections.abc import Mapping

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    Float64s,
    Int64s,
    address_of,
    nth_record,
    pointer,
    prefetch,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct
from stoker.native.sample_addresses import SampleAddresses
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.rescaled import finish_stores, write_rescaled
from stoker.streams.stages.chain import ROUTE
from stoker.streams.stages.kernels import centre_and_spread

_SIZES = struct("rows", "inputs", "outputs", "depth", "span", "horizon")
_TARGETS = ("past", "loc", "scale", "future", "time")
_PAST, _LOC, _SCALE, _FUTURE, _TIME = range(len(_TARGETS))
# So many fields are measured before any is written, so that their divisions and roots overlap.
_GROUP = 8
# Only the start of a window is prefetched. The processor fetches the rest by itself.
_PREFETCHED_BYTES = 1024
# Output larger than this would leave the core's cache before use, so it bypasses the cache.
_CACHED_BYTES = 1 << 21


class SampleWriter:
    """The step of a `Program` that writes whole training samples from a feed's rows.

    `series` is (fields, rows), and `routes` say how each field of `past` is rescaled from it.
    Without routes, `past` is left for the caller to fill.
    """

    def __init__(
        self, rows: TimedRows, series: Array, routes: Array, depth: int, span: int, horizon: int
    ) -> None:
        count, fields = rows.values.shape
        sizes = Record(_SIZES, rows=count, inputs=fields, outputs=len(routes))
        sizes.set(depth=depth, span=span, horizon=horizon)
        # Only arrays are kept, since a writer may be pickled and an address would not survive that.
        self._arguments = rows.times, rows.values.T, series, routes, sizes.array

    def add_to(
        self, program: Program, firsts: Array, targets: Mapping[str, SampleAddresses]
    ) -> None:
        """Queue the samples that start at the rows `firsts`. The caller keeps `targets` alive."""
        addresses = np.zeros((len(_TARGETS), len(firsts)), np.int64)
        for index, name in enumerate(_TARGETS):
            if target := targets.get(name):
                place = target.base, target.offsets, len(firsts)
                program.add(Meter.READ, _locate, *place, addresses[index])
        program.add(Meter.READ, _write, *self._arguments, firsts, len(firsts), addresses)


@Kernel
def _locate(base: int, offsets: Int64s, count: int, addresses: Int64s) -> None:
    """Add `base` to the offsets. A kernel does it, since a repeated program gets a new base."""
    for sample in range(count):
        addresses[sample] = base + offsets[sample]


@Kernel
def _write(
    times: Int64s,
    raw: Float64s,
    series: Float64s,
    routes: Address,
    sizes_at: Address,
    firsts: Int64s,
    count: int,
    addresses: Int64s,
) -> None:
    sizes = record(sizes_at, _SIZES)
    rows, inputs, outputs = sizes.rows, sizes.inputs, sizes.outputs
    depth, span, horizon = sizes.depth, sizes.span, sizes.horizon
    centres = pointer(address_of(stack_words(_GROUP)), np.float64)
    factors = pointer(address_of(stack_words(_GROUP)), np.float64)
    bypass_cache = 4 * count * outputs * depth >= _CACHED_BYTES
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
                    later = nth_record(routes, ROUTE, field + _GROUP)
                    ahead = _from(series, later.source * rows + end - depth)
                    for line in range(0, min(8 * (depth + horizon), _PREFETCHED_BYTES), 64):
                        prefetch(address_of(ahead) + line)
                route = nth_record(routes, ROUTE, field)
                x = _from(series, route.source * rows + end - depth)
                centre, spread = centre_and_spread(route.operation, x, depth)
                centres[field - first], factors[field - first] = centre, 1 / spread
                if loc:
                    pointer(loc, np.float32)[field] = centre
                if scale:
                    pointer(scale, np.float32)[field] = spread
            for field in range(first, first + _GROUP):
                if past and field < outputs:
                    x = _from(series, nth_record(routes, ROUTE, field).source * rows + end - depth)
                    y = pointer(past + 4 * field * depth, np.float32)
                    centre, factor = centres[field - first], factors[field - first]
                    write_rescaled(x, y, depth, centre, factor, bypass_cache)
                # A field's future usually follows its past in memory, so it is in the cache now.
                if future and field < inputs:
                    y = pointer(future + 4 * field * horizon, np.float32)
                    write_rescaled(_from(raw, field * rows + end), y, horizon, 0.0, 1.0, False)
    finish_stores()


@helper
def _from(values: Float64s, index: int) -> Float64s:
    return pointer(address_of(values) + 8 * index, np.float64)
