"""The filters that a dataset's chunks went through, and the codec that undoes each."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import h5py

from stoker.codecs.chunks import Codec
from stoker.errors import DataError, install_hint

_BLOSC_COMPRESSORS = ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")
_BITSHUFFLE_COMPRESSORS = {0: "", 2: "lz4", 3: "zstd"}


class Filter(NamedTuple):
    """One step of a dataset's filter pipeline, as the file records it."""

    number: int
    parameters: tuple[int, ...]
    stored_name: str

    @property
    def codec(self) -> Codec | None:
        """None if Stoker has no codec for it. That never depends on what is installed."""
        return _codec_of(self.number, self.parameters)

    @property
    def name(self) -> str:
        if self.codec:
            return _KNOWN[self.number][0]
        return self.stored_name or f"filter {self.number}"


def filters_of(properties: Any) -> tuple[Filter, ...]:
    """From a dataset's creation properties."""
    return _filters(*map(properties.get_filter, range(properties.get_nfilters())))


@functools.lru_cache(maxsize=1024)
def _filters(*listed: tuple[int, int, tuple[int, ...], bytes]) -> tuple[Filter, ...]:
    return tuple(
        Filter(number, values, name.decode(errors="replace").partition(";")[0])
        for number, _, values, name in listed
    )


@functools.lru_cache(maxsize=1024)
def codecs_of(filters: tuple[Filter, ...], *, is_heap: bool) -> tuple[Codec, ...] | None:
    """The codecs that undo `filters`, or None if there is none for one of them.

    On references to the heap, HDF5 lists a shuffle but gives it no width, so that every chunk skips
    it. Any width then does.
    """
    idle = Filter(h5py.h5z.FILTER_SHUFFLE, (), "shuffle")
    codecs = [Codec("shuffle", (1,)) if is_heap and x == idle else x.codec for x in filters]
    return tuple(filter(None, codecs)) if all(codecs) else None


def require_filters(filters: Iterable[Filter], what: str) -> None:
    """Make sure that h5py can run each filter."""
    for number, _, name in filters:
        if not h5py.h5z.filter_avail(number):
            with contextlib.suppress(ImportError):
                importlib.import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(number):
            raise DataError(
                f"{what} needs the filter {name or 'number'} ({number}), which is not installed; "
                f"{install_hint('hdf5-filters')}, or point HDF5_PLUGIN_PATH at its plug-in"
            )


@functools.lru_cache(maxsize=1024)
def _codec_of(number: int, parameters: tuple[int, ...]) -> Codec | None:
    if number not in _KNOWN:
        return None
    codec = _KNOWN[number][1]
    return Codec(codec) if isinstance(codec, str) else codec(parameters)


def _shuffle(parameters: tuple[int, ...]) -> Codec | None:
    return Codec("shuffle", parameters) if len(parameters) == 1 and parameters[0] > 0 else None


def _blosc(parameters: tuple[int, ...]) -> Codec | None:
    compressor = parameters[6] if len(parameters) > 6 else 0
    if compressor >= len(_BLOSC_COMPRESSORS):
        return None
    return Codec("blosc", (_BLOSC_COMPRESSORS[compressor],))


def _blosc2(parameters: tuple[int, ...]) -> Codec | None:
    from stoker.codecs.chunks import blosc2  # Like any codec, it is imported only when needed.

    width, size, _, transform, compressor, rank = (*parameters, *[0] * 8)[2:8]
    shape = parameters[8 : 8 + rank]
    if len(shape) != rank or not blosc2.supports(width, shape, transform, compressor):
        return None
    return Codec("blosc2", (width, shape, size))


def _bitshuffle(parameters: tuple[int, ...]) -> Codec | None:
    width, block_elements, compressor = (*parameters, *[0] * 5)[2:5]
    if width < 1 or block_elements % 8 or compressor not in _BITSHUFFLE_COMPRESSORS:
        return None
    return Codec("bitshuffle", (width, block_elements, _BITSHUFFLE_COMPRESSORS[compressor]))


# By registered number: what users call the filter, and its codec's name or a function that reads
# the codec's settings from the filter's parameters. Checkpoints depend on which filters are here,
# so a filter that is added needs a new format version.
_KNOWN: dict[int, tuple[str, str | Callable[[tuple[int, ...]], Codec | None]]] = {
    1: ("gzip", "zlib"),
    2: ("shuffle", _shuffle),
    3: ("fletcher32", "fletcher32"),
    32000: ("lzf", "lzf"),
    32001: ("blosc", _blosc),
    32004: ("lz4", "hdf5-lz4"),
    32008: ("bitshuffle", _bitshuffle),
    32015: ("zstd", "zstd"),
    32026: ("blosc2", _blosc2),
}
