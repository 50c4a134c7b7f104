"""One array of a store, and the part that it makes."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.sources.formats.conventions.sample_axis import checked_axis, sample_first
from stoker.sources.formats.zarr.chunks import Chunks
from stoker.sources.formats.zarr.fallback import BoxReader, ZarrFallback
from stoker.sources.formats.zarr.metadata import Document, Metadata
from stoker.sources.formats.zarr.places import Place, each
from stoker.sources.formats.zarr.shards import describe_codecs, sharding_of
from stoker.sources.model.parts import Box, ChunkIndex, Part, check_shape


class ZarrArray:
    """An array, with its own axes.

    All but `path`, `attrs`, `zarr_format` and `dimension_names` need metadata that can be read, so
    an array that nobody asks for is in nobody's way.
    """

    def __init__(self, place: Place, path: str, document: Document, attrs: Document) -> None:
        self.path, self.attrs, self._place, self._document = path, attrs, place, document
        self.zarr_format: int = document["zarr_format"]
        self.what = f"{path!r} in {place.label}" if path else place.label
        self._chunks: Chunks | None = None
        self._has_warned = False

    @functools.cached_property
    def _metadata(self) -> Metadata:
        return Metadata(self._document, self.what)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._metadata.shape

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of a chunk, also of one inside a shard."""
        sharding = sharding_of(self._metadata)
        return sharding.chunk_shape if sharding else self._metadata.entry_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """As zarr-python gives it."""
        return self._metadata.dtype

    @property
    def fill_value(self) -> Any:
        """None where version 2 declares none."""
        return self._metadata.fill_value

    @property
    def dimension_names(self) -> tuple[str | None, ...] | None:
        """Those of version 3. Version 2 has only conventions for them, in `attrs`."""
        names = self._document.get("dimension_names") if self.zarr_format == 3 else None
        return tuple(names) if isinstance(names, list) else None

    @property
    def storage(self) -> str:
        """The layout and the codecs, in words."""
        metadata = self._metadata
        shards = f" in shards {metadata.entry_shape}" if sharding_of(metadata) else ""
        words = [f"chunks {self.chunks}{shards}", *["F order"] * (metadata.order == "F")]
        return ", ".join(words + describe_codecs(metadata.codecs))

    @property
    def absent(self) -> tuple[int, int]:
        """How many chunks are known to be absent, and how many there should be."""
        return self._find_chunks().absent

    @property
    def repacking(self) -> bytes:
        return self._find_chunks().repacking

    def read(self, box: Box = ()) -> Array:
        """The values in slices of the first axes, here and now, through zarr-python."""
        return self.reader()(box)

    def reader(self) -> Callable[[Box], Array]:
        """What does the work of `read`. Once it is made, any thread may call it."""
        return functools.partial(_read_box, BoxReader(self._find_chunks(), as_objects=False))

    def part(self, sample_axis: int | None) -> Part:
        """The array with its sample axis first. Text is `str` objects."""
        axis = checked_axis(self.shape, sample_axis, self.what)
        shape = sample_first(self.shape, axis, 1)
        check_shape(shape, self.what)
        chunks, is_variable = self._find_chunks(), self.dtype.kind in "OSTU"
        self._warn_of_lost_chunks(chunks)
        fallback = ZarrFallback(chunks, axis, is_variable)
        if not (chunks.encoding and chunks.index):
            dtype = np.dtype(object) if is_variable else self.dtype.newbyteorder("=")
            return _ZarrPart(shape, dtype, fallback=fallback)
        index = _sample_first_index(chunks.index, chunks, axis)
        return _ZarrPart(shape, chunks.encoding.dtype, index, fallback=fallback)

    def _find_chunks(self) -> Chunks:
        if self._chunks is None:
            self._chunks = Chunks(self._place, self.path, self._metadata)
        return self._chunks

    def _warn_of_lost_chunks(self, chunks: Chunks) -> None:
        (absent, total), entries = chunks.absent, chunks.entries
        if self._has_warned or not absent:
            return
        self._has_warned = True
        if entries.stray:
            warn(
                f"{self.what} has chunks under another separator: {entries.stray!r} is there, but "
                f"its metadata asks for keys such as {entries.keys[0]!r}. So {absent:,} of "
                f"{total:,} chunks are not found, and read as the fill value"
            )
        elif absent == total:
            warn(
                f"{self.what} has no chunk at all, so every value is the fill value; the store "
                "may have been copied only in part"
            )


def index_all(arrays: Iterable[ZarrArray]) -> None:
    """Find the chunks of all the arrays at once, which saves round trips at a URL."""
    remote = [x for x in dict.fromkeys(arrays) if not x._place.is_local]
    for array in remote:
        _ = array._metadata  # Parsing is not safe on other threads.
    each(lambda x: x._find_chunks().index, remote, is_local=False)


def _read_box(reader: BoxReader, box: Box) -> Array:
    if any(side.step not in (None, 1) for side in box):
        raise ValueError(f"a box has no steps, unlike {box}")
    (values,) = reader.read([box])
    if isinstance(values, DataError):
        raise values
    return values


class _ZarrPart(Part):
    """A part that is told apart without its index, which depends on where the store lies."""

    def excerpts(self) -> Iterator[bytes]:
        fallback = cast(ZarrFallback, self.fallback)
        yield repr(fallback.sample_axis).encode()
        yield from fallback.chunks.excerpts()


def _sample_first_index(index: ChunkIndex, chunks: Chunks, axis: int | None) -> ChunkIndex:
    return index._replace(
        chunks=np.moveaxis(index.chunks.reshape(chunks.grid or 1), axis or 0, 0).ravel(),
        chunk_shape=sample_first(index.chunk_shape, axis, 1),
        strides=sample_first(index.strides, axis, chunks.nbytes),
    )
