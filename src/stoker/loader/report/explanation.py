"""What a shuffling loader would do with a source, worked out without running one."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES, Array
from stoker.io.open_files import OpenFiles
from stoker.loader.budget import (
    WELL_MIXED,
    checked_plan,
    least_memory,
    mixed_groups,
    mixes_well,
    works,
)
from stoker.loader.order.epoch import Epoch, EpochConfig
from stoker.loader.order.memory_plan import MemoryPlanner
from stoker.loader.order.row_groups import RowGroups
from stoker.loader.order.sampler import ShardedSampler
from stoker.sources.model.columns import Column
from stoker.sources.model.parts import PLAIN_GROUP_BYTES, Part
from stoker.sources.ops.statistics import column
from stoker.sources.reading.column_info import usable_index
from stoker.sources.reading.routes import route_of
from stoker.sources.reading.variable_column import VariableColumnReader, open_variable_columns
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
    """What `stoker inspect` says of a source: how it would be read, and how well shuffled."""

    def __init__(self, source: Source, batch_size: int, memory: int) -> None:
        self._view = view = view_of(source)
        self._batch_size, self._memory = min(batch_size, len(source)), memory
        # The size of a batch of images or volumes depends on transforms that are not known here.
        sizes = (x.nbytes for x in view.decoded_fields.values() if VARIES not in x.shape)
        self._planner = MemoryPlanner(view, self._batch_size, self._batch_size * sum(sizes), True)
        self._plan = self._planner.divide(memory)

    def storage(self, field: str) -> str:
        """The layout and the codecs."""
        stored = self._column(field)
        is_files = field in self._view.encodings and stored.storage == Column.storage
        return "image files" if is_files else stored.storage

    def read_path(self, field: str) -> str:
        stored = self._column(field)
        if groups := next((x.groups for x in stored.parts if x.groups), None):
            route = route_of(stored, self._view.table, self._plan.for_reader).value
            return f"through {groups.library}, on all threads; {route}"
        if field in self._view.encodings:
            return "read and decoded for each batch"
        if stored.is_variable and not stored.in_memory:
            if (reader := self._variable_columns[stored]).uses_fallback:
                return f"through {_library(stored.parts)}, for each batch"
            return reader.indexed[0].route.value
        route = route_of(stored, self._view.table, self._plan.for_reader).value
        if library := _library(x for x in stored.parts if not usable_index(x)):
            return f"through {library}; {route}"
        return f"decoded on all threads; {route}" if stored.needs_whole_group else route

    def shuffle(self) -> str:
        if not works(self._plan, self._batch_size):
            needed = least_memory(self._planner, self._memory, works)
            return f"none: this memory is too small, and {format_bytes(needed)} is needed"
        if (groups := self._plan.streaming) is None:
            return "full"
        return (
            f"{mixed_groups(groups):,} of {len(groups.costs):,} row groups mixed at once; "
            f"{format_bytes(self._planner.memory_to_hold_all())} would buy a full shuffle"
        )

    def entropies(self, label: str) -> tuple[float, float]:
        """The mean entropy of a label within a batch, in bits, and that under a full shuffle."""
        field = self._view.layout(label).field
        if label in self._view.encodings or VARIES in field.shape or field.nbytes > _WIDEST_LABEL:
            raise ConfigError(f"field {label!r} is too large to be a label")
        if not works(self._plan, self._batch_size):
            checked_plan(self._planner, self._memory)  # It raises, with the memory that is needed.
        values = column(self._view, label).reshape(len(self._view.samples), -1)
        values = values.astype(object).astype(str) if values.dtype.hasobject else values
        codes = np.unique(values, axis=0, return_inverse=True)[1].ravel()
        return self._mean_entropy(codes, self._plan.streaming), self._mean_entropy(codes, None)

    def advice(self) -> Iterator[str]:
        if works(self._plan, self._batch_size) and not mixes_well(self._plan, self._batch_size):
            needed = least_memory(self._planner, self._memory, mixes_well)
            yield (
                f"Batches are poorly mixed; {format_bytes(needed)} of memory would mix "
                f"{WELL_MIXED} row groups, or hold all."
            )
        for name, layout in self._view.layouts.items():
            if layout.varies and not layout.dtype.hasobject:
                yield (
                    f"The samples of {name!r} differ in shape, so batches need .patches(size), or "
                    "the transform PadTo or Resize."
                    + " If each file is one sample, such as a volume, pass sample_axis=None."
                    * bool(layout.members[0].column.shapes[:, 0].max() > 1)
                )
            elif layout.content:
                yield (
                    f'The rows of {name!r} arrive as an array each; PadTo("longest") makes one of '
                    f"a batch, and bucket_by={name!r} keeps its padding small."
                )
        yield from self._advice_on_row_groups()
        for stored in self._view.table.columns:
            yield from () if stored.has_group_index else self._advice_on(stored)

    @functools.cached_property
    def _variable_columns(self) -> dict[Column, VariableColumnReader]:
        return open_variable_columns(self._view, self._plan.for_reader, OpenFiles(holds=False))

    def _column(self, field: str) -> Column:
        return self._view.layout(field).members[0].column

    def _mean_entropy(self, codes: Array, groups: RowGroups | None) -> float:
        size, total = self._batch_size, len(codes)
        sampler = ShardedSampler(Epoch(0, 0, True), EpochConfig(1, size, 0, "drop"), groups, total)
        entropies = []
        for step in range(0, total // size, -(-(total // size) // _MEASURED_BATCHES)):
            ids = sampler.ids_at(0, np.arange(step * size, (step + 1) * size))
            shares = np.unique(codes[ids], return_counts=True)[1] / size
            entropies.append(shares @ np.log2(1 / shares))
        return float(np.mean(entropies))

    def _advice_on_row_groups(self) -> Iterator[str]:
        """A table's columns share their row groups, so the advice is for all of them."""
        groups = self._plan.streaming
        streamed = (span.column for span in self._plan.residency.streamed)
        if not (groups and any(x.has_group_index for x in streamed)):
            return
        if not mixes_well(self._plan, self._batch_size):
            better = max(int(self._plan.data_bytes // _GROUPS_IN_BUDGET / groups.sample_bytes), 1)
            yield (
                f"A row group takes up to {format_bytes(int(groups.costs.max()))}; files written "
                f"with row_group_size={better} would mix well in this memory."
            )

    def _advice_on(self, stored: Column) -> Iterator[str]:
        if not any(x.needs_whole_group for x in stored.parts) or stored.is_variable:
            return
        name = repr(stored.name)
        part = max((x for x in stored.parts if x.needs_whole_group), key=lambda x: x.group_rows)
        rows = min(part.group_rows, part.shape[0])
        chunk_bytes = min(PLAIN_GROUP_BYTES, self._plan.data_bytes // _GROUPS_IN_BUDGET)
        better = max(max(chunk_bytes, _SMALL_CHUNK_BYTES) // part.row_bytes, 1)
        tool = part.fallback.rechunker if part.fallback else "its writer"
        # A stored row of a ragged or sparse column is only one of a sample's values.
        unit, whole = ("value", "") if stored.offsets else ("row", "whole ")
        remedy = f"{tool} can rewrite it in chunks of {better:,} {whole}{unit}{'s' * (better > 1)}."
        is_shared = rows > stored.starts[-1] / stored.row_starts[-1]
        streamed = stored.name in self._plan.for_reader.streamed
        poorly_mixed = streamed and not mixes_well(self._plan, self._batch_size)
        is_costly = poorly_mixed or rows * part.row_bytes > _LARGE_GROUP_BYTES
        if rows > better and is_shared and is_costly:
            yield (
                f"One row of {name} costs the decoding of {rows:,} {unit}s "
                f"({format_bytes(rows * part.row_bytes)}), which mixes poorly once the data "
                f"outgrows memory; {remedy}"
            )
        elif _has_tiny_chunks(part, stored, self._view.table.columns):
            yield f"The chunks of {name} hold only {format_bytes(part.chunk_bytes)}; {remedy}"
        if library := _library(x for x in stored.parts if not x.index):
            yield (
                f"{name} is read through {library}, one thread at a time; as a plain dataset with "
                "gzip or zstd it would be decoded on all."
            )


def _library(parts: Iterable[Part]) -> str | None:
    """The name of the library behind the parts' fallback."""
    return next((part.fallback.library for part in parts if part.fallback), None)


def _has_tiny_chunks(part: Part, stored: Column, columns: tuple[Column, ...]) -> bool:
    """Labels are small, and so are their chunks; only the largest field is worth rewriting."""
    largest = _sample_bytes(stored) == max(map(_sample_bytes, columns))
    is_many = part.index is not None and len(part.index.chunks) > _MANY_CHUNKS
    return largest and is_many and part.chunk_bytes < _SMALL_CHUNK_BYTES


def _sample_bytes(stored: Column) -> float:
    return float(stored.row_bytes.max() * (stored.starts[-1] / stored.row_starts[-1]))
