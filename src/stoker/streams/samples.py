"""One kernel that writes whole training samples: the last rescaling, and all that is copied."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper, inline_helper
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
from stoker.streams.panel import Panel
from stoker.streams.rescaled import finish_stores, write_rescaled
from stoker.streams.stages.chain import ROUTE, StageChain
from stoker.streams.stages.kernels import centre_and_spread

# The table of a writer begins with these. Its picks follow, then its routes, then each series' id.
_SIZES = struct(
    *("rows", "outputs", "depth", "span", "horizon", "future", "known", "static", "item"),
    *("is_fitted", "future_is_by_row"),
)
_TARGETS = ("past", "loc", "scale", "future", "time", "id", "known", "static")
_PAST, _LOC, _SCALE, _FUTURE, _TIME, _ID, _KNOWN, _STATIC = range(len(_TARGETS))
# So many fields are measured before any is written, so that their divisions and roots overlap.
_GROUP = 8
# Only the start of a window is prefetched. The processor fetches the rest by itself.
_PREFETCHED_BYTES = 1024
# More than this does not stay in the core's cache. Such output bypasses it.
_CACHED_BYTES = 1 << 21
_ROWS_AT_ONCE = 1 << 14
_SIZE_WORDS = _SIZES.itemsize // 8


class Picks(NamedTuple):
    """The raw fields that these fields of a sample are copied from."""

    future: list[int]
    known: list[int]
    static: list[int]


class SampleWriter:
    """The step of a `Program` that writes whole training samples from a feed's rows.

    `raw` and `series` are (fields, rows), and `routes` say how each field of `past` is rescaled
    from the latter. Without routes, `past`, `loc` and `scale` are left for the caller to fill.
    `rescalings` are those that each series has been through already.
    """

    def __init__(
        self,
        panel: Panel,
        raw: Array,
        picks: Picks,
        series: Array,
        routes: Array | None,
        rescalings: Array | None,
        chain: StageChain,
        horizon: int,
    ) -> None:
        routes = np.empty((0, 2), np.int64) if routes is None else routes
        sizes = Record(_SIZES, rows=raw.shape[1], outputs=len(routes), item=chain.dtype.itemsize)
        sizes.set(depth=chain.depth, span=chain.span, horizon=horizon)
        sizes.set(future=len(picks.future), known=len(picks.known), static=len(picks.static))
        futures = _futures_by_row(raw, picks.future, series, chain.dtype)
        sizes.set(is_fitted=int(rescalings is not None), future_is_by_row=int(futures.size > 0))
        parts = sizes.array.view(np.int64), *picks, routes, panel.labels()
        table = np.concatenate([np.asarray(part, np.int64).ravel() for part in parts])
        rescalings = np.empty(0) if rescalings is None else np.ascontiguousarray(rescalings)
        # Only arrays are kept, since a writer may be pickled and an address would not survive that.
        rows = panel.rows
        self._arguments = rows.times, rows.series, raw, series, futures, rescalings, table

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


def _futures_by_row(raw: Array, targets: list[int], series: Array, dtype: np.dtype[Any]) -> Array:
    """(rows, targets), if a future cannot be fetched along with its past; otherwise empty.

    One piece of memory comes far sooner than a piece for each field.
    """
    if len(targets) < 2 or np.may_share_memory(raw, series):
        targets = []
    futures = np.empty((raw.shape[1], len(targets)), dtype)
    with np.errstate(over="ignore"):
        for first in range(0, len(futures), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            futures[rows] = raw[targets, rows].T
    return futures


@Kernel
def _locate(base: int, offsets: Int64s, count: int, addresses: Int64s) -> None:
    """Add `base` to the offsets. A kernel does it, since a repeated program gets a new base."""
    for sample in range(count):
        addresses[sample] = base + offsets[sample]


@Kernel
def _write(
    times: Int64s,
    numbers: Int64s,
    raw: Float64s,
    series: Float64s,
    futures: Address,
    rescalings: Float64s,
    table: Address,
    firsts: Int64s,
    count: int,
    addresses: Int64s,
) -> None:
    sizes = record(table, _SIZES)
    rows, outputs, targets, item = sizes.rows, sizes.outputs, sizes.future, sizes.item
    depth, span, horizon = sizes.depth, sizes.span, sizes.horizon
    picks = pointer(table + 8 * _SIZE_WORDS, np.int64)
    routes = address_of(picks) + 8 * (targets + sizes.known + sizes.static)
    ids = pointer(routes + 16 * outputs, np.int64)
    by_field = 0 if sizes.future_is_by_row else targets
    centres = pointer(address_of(stack_words(_GROUP)), np.float64)
    factors = pointer(address_of(stack_words(_GROUP)), np.float64)
    bypass_cache = 4 * count * outputs * depth >= _CACHED_BYTES
    ahead = _GROUP // max(min(outputs, _GROUP), 1) if 8 * rows * outputs >= _CACHED_BYTES else count
    for sample in range(count):
        # Shuffled windows lie anywhere in memory, so those of a later sample are asked for now.
        if sample + ahead < count:
            end = firsts[sample + ahead] + span
            prefetch(address_of(times) + 8 * (end - 1))
            prefetch(address_of(numbers) + 8 * (end - 1))
            for field in range(min(outputs, _GROUP)):
                source = nth_record(routes, ROUTE, field).source
                _fetch(_from(series, source * rows + end - depth), depth)
            for field in range(min(by_field, _GROUP)):
                _fetch(_from(raw, picks[field] * rows + end), horizon)
            if sizes.future_is_by_row:
                x = pointer(futures + item * targets * end, np.float64)
                _fetch(x, item * targets * horizon // 8)
            for field in range(min(sizes.known, _GROUP)):
                _fetch(_from(raw, picks[targets + field] * rows + end - depth), depth + horizon)
        end = firsts[sample] + span
        past, loc = addresses[_PAST * count + sample], addresses[_LOC * count + sample]
        scale, future = addresses[_SCALE * count + sample], addresses[_FUTURE * count + sample]
        time, id = addresses[_TIME * count + sample], addresses[_ID * count + sample]
        known, static = addresses[_KNOWN * count + sample], addresses[_STATIC * count + sample]
        number = numbers[end - 1] if id or sizes.is_fitted else 0
        if time:
            pointer(time, np.int64)[0] = times[end - 1]
        if id:
            pointer(id, np.int64)[0] = ids[number]
        for first in range(0, max(by_field, outputs), _GROUP):
            for field in range(first, min(first + _GROUP, outputs)):
                if field + _GROUP < outputs:
                    later = nth_record(routes, ROUTE, field + _GROUP)
                    _fetch(_from(series, later.source * rows + end - depth), depth + horizon)
                route = nth_record(routes, ROUTE, field)
                x = _from(series, route.source * rows + end - depth)
                centre, spread = centre_and_spread(route.operation, x, depth)
                centres[field - first], factors[field - first] = centre, 1 / spread
                if sizes.is_fitted:  # As `after_rescaling` does it.
                    at = 2 * number * outputs + field
                    centre = rescalings[at] + rescalings[at + outputs] * _rounded(centre, item)
                    spread = rescalings[at + outputs] * _rounded(spread, item)
                if loc:
                    _store(centre, loc + item * field, item)
                if scale:
                    _store(spread, scale + item * field, item)
            for field in range(first, first + _GROUP):
                if past and field < outputs:
                    x = _from(series, nth_record(routes, ROUTE, field).source * rows + end - depth)
                    centre, factor = centres[field - first], factors[field - first]
                    _write_row(
                        x, past + item * field * depth, item, depth, centre, factor, bypass_cache
                    )
                # A field's future usually follows its past in memory, so it is in the cache now.
                if future and field < by_field:
                    x = _from(raw, picks[field] * rows + end)
                    _write_row(x, future + item * field * horizon, item, horizon, 0.0, 1.0, False)
        if future and sizes.future_is_by_row:
            _transpose(futures + item * targets * end, future, item, horizon, targets)
        for field in range(sizes.known if known else 0):
            x, width = _from(raw, picks[targets + field] * rows + end - depth), depth + horizon
            _write_row(x, known + item * field * width, item, width, 0.0, 1.0, False)
        for field in range(sizes.static if static else 0):
            _store(
                raw[picks[targets + sizes.known + field] * rows + end - 1],
                static + item * field,
                item,
            )
    finish_stores()


@helper
def _from(values: Float64s, index: int) -> Float64s:
    return pointer(address_of(values) + 8 * index, np.float64)


@inline_helper
def _fetch(values: Float64s, count: int) -> None:
    for line in range(0, min(8 * count + 56, _PREFETCHED_BYTES), 64):
        prefetch(address_of(values) + line)


@helper
def _transpose(source: int, target: int, item: int, rows: int, fields: int) -> None:
    for field in range(fields):
        for row in range(rows):
            old, new = row * fields + field, field * rows + row
            if item == 4:
                pointer(target, np.float32)[new] = pointer(source, np.float32)[old]
            else:
                pointer(target, np.float64)[new] = pointer(source, np.float64)[old]


@inline_helper
def _rounded(value: float, item: int) -> float:
    """`item` is the bytes of a number in the output."""
    return float(np.float64(np.float32(value))) if item == 4 else value


@inline_helper
def _store(value: float, address: int, item: int) -> None:
    if item == 4:
        pointer(address, np.float32)[0] = value
    else:
        pointer(address, np.float64)[0] = value


@inline_helper
def _write_row(
    x: Float64s, address: int, item: int, count: int, centre: float, factor: float, bypass: bool
) -> None:
    if item == 4:
        write_rescaled(x, pointer(address, np.float32), count, centre, factor, bypass)
    else:
        y = pointer(address, np.float64)
        for column in range(count):
            y[column] = (x[column] - centre) * factor
