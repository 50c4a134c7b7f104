"""What a shuffling loader would do with a source, worked out without running one."""

import functools
from collections.abc import Iterator

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES, Array
from stoker.loader.order.budget import WELL_MIXED, Budget, Planner
from stoker.loader.order.deal import Deal
from stoker.loader.order.orders import Luck
from stoker.loader.order.terms import Terms
from stoker.sources.model.storage import SLAB_BYTES, Column, FilePart, ForeignPart
from stoker.sources.ops.statistics import column
from stoker.sources.reading.groups import Groups
from stoker.sources.reading.supply import route_of
from stoker.sources.source import Source, view_of
from stoker.units import format_bytes

_MEASURED_BATCHES = 1000
_WIDEST_LABEL = 4096
# Below this size, a chunk costs more to find and fetch than to decode.
_SMALL_CHUNK_BYTES = 2048
# Twice the 256 row groups that mix well, since the window is never quite full.
_GROUPS_IN_BUDGET = 512
_MANY_CHUNKS = 1000
_LARGE_GROUP_BYTES = 4 * 10**6


class Explanation:
    def __init__(self, source: Source, batch_size: int, memory: int) -> None:
        self._view = view = view_of(source)
        self._batch_size, self._memory = min(batch_size, len(source)), memory
        # The size of a batch of images or volumes depends on transforms that are not known here.
        sizes = (x.nbytes for x in view.decoded_fields.values() if VARIES not in x.shape)
        self._planner = Planner(view, self._batch_size, self._batch_size * sum(sizes), True)

    def storage(self, field: str) -> str:
        """The layout and the codecs."""
        return "image files" if field in self._view.encodings else self._column(field).storage

    def read_path(self, field: str) -> str:
        stored = self._column(field)
        if field in self._view.encodings:
            return "read and decoded for each batch"
        if stored.holds_objects and not stored.in_memory:
            return "through h5py, for each batch"
        route = route_of(stored, self._view.store, self._budget.residency).value
        if any(isinstance(part, ForeignPart) for part in stored.parts):
            return f"through h5py; {route}"
        return f"decoded on all threads; {route}" if stored.is_costly else route

    def shuffle(self) -> str:
        budget = self._budget
        if not budget.works:
            needed = self._planner.least_memory(self._memory, lambda larger: larger.works)
            return f"none: this memory is too small, and {format_bytes(needed)} is needed"
        if budget.groups is None:
            return "full"
        return (
            f"{budget.groups.mixed:,} of {len(budget.groups.costs):,} row groups mixed at once; "
            f"{format_bytes(self._planner.memory_to_hold_all())} would buy a full shuffle"
        )

    def entropies(self, label: str) -> tuple[float, float]:
        """The mean entropy of a label within a batch, in bits, and that under a full shuffle."""
        field = self._view.layout(label).field
        if label in self._view.encodings or VARIES in field.shape or field.nbytes > _WIDEST_LABEL:
            raise ConfigError(f"field {label!r} is too large to be a label")
        if not self._budget.works:
            self._planner.plan(self._memory)
        values = column(self._view, label).reshape(len(self._view.samples), -1)
        values = values.astype(object).astype(str) if values.dtype.hasobject else values
        codes = np.unique(values, axis=0, return_inverse=True)[1].ravel()
        return self._mean_entropy(codes, self._budget.groups), self._mean_entropy(codes, None)

    def advice(self) -> Iterator[str]:
        budget = self._budget
        if budget.works and not budget.mixes_well:
            needed = self._planner.least_memory(self._memory, lambda larger: larger.mixes_well)
            yield (
                f"Batches are poorly mixed; {format_bytes(needed)} of memory would mix "
                f"{WELL_MIXED} row groups, or hold all."
            )
        for name in self._view.fields:
            if VARIES in self._view.fields[name].shape:
                yield f"The samples of {name!r} differ in shape, so batches need .patches(size)."
        for stored in self._view.store.columns:
            yield from self._advice_on(stored)

    @functools.cached_property
    def _budget(self) -> Budget:
        return self._planner.divide(self._memory)

    def _column(self, field: str) -> Column:
        return self._view.layout(field).members[0].column

    def _mean_entropy(self, codes: Array, groups: Groups | None) -> float:
        size, total = self._batch_size, len(codes)
        deal = Deal(Luck(0, 0, True), Terms(1, size, 0, "drop"), groups, total)
        entropies = []
        for step in range(0, total // size, -(-(total // size) // _MEASURED_BATCHES)):
            ids = deal.take(0, np.arange(step * size, (step + 1) * size)).ids
            shares = np.unique(codes[ids], return_counts=True)[1] / size
            entropies.append(shares @ np.log2(1 / shares))
        return float(np.mean(entropies))

    def _advice_on(self, stored: Column) -> Iterator[str]:
        if not stored.is_costly or stored.holds_objects:
            return
        name = repr(stored.name)
        part = max((x for x in stored.parts if x.is_costly), key=lambda x: x.group_rows)
        rows = min(part.group_rows, part.shape[0])
        chunk_bytes = min(SLAB_BYTES, self._budget.data_bytes // _GROUPS_IN_BUDGET)
        better = max(max(chunk_bytes, _SMALL_CHUNK_BYTES) // part.row_bytes, 1)
        remedy = f"h5repack can rewrite it in chunks of {better:,} whole row{'s' * (better > 1)}."
        streamed = any(strand.column is stored for strand in self._budget.residency.streamed)
        poorly_mixed = streamed and not self._budget.mixes_well
        if rows > better and (poorly_mixed or rows * part.row_bytes > _LARGE_GROUP_BYTES):
            yield (
                f"One row of {name} costs the decoding of {rows:,} rows "
                f"({format_bytes(rows * part.row_bytes)}), which mixes poorly once the data "
                f"outgrows memory; {remedy}"
            )
        elif isinstance(part, FilePart) and _has_tiny_chunks(
            part, stored, self._view.store.columns
        ):
            yield f"The chunks of {name} hold only {format_bytes(part.chunk_bytes)}; {remedy}"
        if any(isinstance(x, ForeignPart) for x in stored.parts):
            yield (
                f"{name} is read through h5py, one thread at a time; as a plain dataset with gzip "
                "or zstd it would be decoded on all."
            )


def _has_tiny_chunks(part: FilePart, stored: Column, columns: tuple[Column, ...]) -> bool:
    """Labels are small, and so are their chunks; only the largest field is worth rewriting."""
    largest = stored.row_bytes.max() == max(x.row_bytes.max() for x in columns)
    return largest and part.chunk_bytes < _SMALL_CHUNK_BYTES and len(part.chunks) > _MANY_CHUNKS
