"""An array's metadata document, as zarr-python understands it."""

import copy
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError, import_extra
from stoker.fields import Array

Document: TypeAlias = dict[str, Any]

MAX_CHUNKS = 100_000_000
MAX_CHUNK_BYTES = 1 << 32
MAX_ITEM_BYTES = 1 << 28

SHARDING = "sharding_indexed"
NUMCODECS = "numcodecs."
_OWN_CODECS = (
    *("blosc", "bytes", "cast_value", "crc32c", "endian", "gzip", "scale_offset", SHARDING),
    *("transpose", "vlen-bytes", "vlen-utf8", "zstd"),
)


def import_zarr() -> Any:
    zarr = import_extra("zarr", "zarr", ConfigError)
    if zarr.__version__.startswith("2."):
        raise ConfigError(f"zarr-python 3 is needed, but {zarr.__version__} is installed")
    return zarr


class Metadata:
    """A document that zarr-python has accepted, and that is safe to give it.

    Parsing does not start zarr-python's event loop, but `decode` does.
    """

    def __init__(self, document: Document, what: str) -> None:
        self.document, self.what = document, what
        zarr = import_zarr()
        try:
            _refuse_unsafe(document, what)
            given = copy.deepcopy(document)
            # The axes of a shard's index, from the slowest to the fastest.
            self.index_order = _move_transposes_into_shards(given)
            with warnings.catch_warnings(action="ignore"):  # They are meant for writers.
                nowhere = zarr.storage.StorePath(zarr.storage.MemoryStore())
                self._parsed = parsed = zarr.AsyncArray(given, nowhere).metadata
            self.dtype: np.dtype[Any] = parsed.dtype.to_native_dtype()
            self.zarr_format: int = parsed.zarr_format
            self.shape: tuple[int, ...] = tuple(map(int, parsed.shape))
            # Of a chunk, or of a shard if there are shards.
            self.entry_shape = checked_sides(_declared_sides(document), self.shape, what)
        except DataError:
            raise
        except Exception as error:  # zarr-python refuses documents in many ways.
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:300]
            raise DataError(f"{what} has metadata that zarr-python refuses: {cause}") from error
        if (size := self.dtype.itemsize) > MAX_ITEM_BYTES:
            raise DataError(f"{what} has items of {size:,} bytes; the limit is {MAX_ITEM_BYTES:,}")
        if (separator := self.key_encoding[0]) not in (".", "/"):
            raise DataError(f"{what} has the separator {separator!r}, which Zarr refuses")
        self.fill_value: Any = parsed.fill_value

    def __reduce__(self) -> tuple[Any, ...]:
        return Metadata, (self.document, self.what)

    @property
    def fill(self) -> Array:
        """What an absent chunk holds, with no axes."""
        value = self._parsed.dtype.default_scalar() if self.fill_value is None else self.fill_value
        return np.array(value, self.dtype)

    @property
    def order(self) -> str:
        return str(self._parsed.order) if self.zarr_format == 2 else "C"

    @property
    def key_encoding(self) -> tuple[str, tuple[str, ...]]:
        """The separator in keys, and what comes before their numbers."""
        if self.zarr_format == 2:
            return self._parsed.dimension_separator, ()
        encoding = self._parsed.chunk_key_encoding
        return encoding.separator, ("c",) if encoding.name == "default" else ()

    @property
    def codecs(self) -> list[Document]:
        """In the order of writing, with their defaults, and spelt as in version 3."""
        if self.zarr_format == 3:
            return [codec.to_dict() for codec in self._parsed.codecs]
        listed = [*(self._parsed.filters or ()), self._parsed.compressor]
        settings = [codec.get_config() for codec in listed if codec is not None]
        return [{"name": NUMCODECS + x["id"], "configuration": x} for x in settings]

    def of_one_chunk(self, shape: tuple[int, ...], codecs: list[Document]) -> "Metadata":
        """That of an array which is a single chunk of this one."""
        if codecs == self.codecs and self.index_order != tuple(range(len(shape))):
            raise DataError(f"{self.what} has transposed shards, which zarr-python cannot decode")
        document = self.document | {"shape": list(shape), "attributes": {}}
        if self.zarr_format == 3:
            grid = {"name": "regular", "configuration": {"chunk_shape": list(shape)}}
            document |= {"chunk_grid": grid, "codecs": json.loads(json.dumps(codecs))}
        return Metadata(document, self.what)

    def decode(self, stored: bytes) -> Array:
        """The values of an array that is a single chunk. It raises whatever its codecs raise."""
        from zarr.buffer.cpu import Buffer

        zarr = import_zarr()
        key = self._parsed.encode_chunk_key((0,) * len(self.shape))
        place = zarr.storage.StorePath(zarr.storage.MemoryStore({key: Buffer.from_bytes(stored)}))
        values = zarr.Array(zarr.AsyncArray(self._parsed, place))[...]
        return np.asarray(values, self.dtype)


def checked_sides(sides: Sequence[int], shape: tuple[int, ...], what: str) -> tuple[int, ...]:
    """The shape of the chunks that `shape` is cut into, if there are not absurdly many."""
    if len(sides) != len(shape) or any(x < 1 <= n for x, n in zip(sides, shape, strict=True)):
        raise DataError(f"{what} has shape {shape}, so it cannot have chunks {tuple(sides)}")
    sides = tuple(max(int(side), 1) for side in sides)
    if (count := math.prod(max(x, 1) for x in grid_of(shape, sides))) > MAX_CHUNKS:
        raise DataError(f"{what} has {count:,} chunks; the limit is {MAX_CHUNKS:,}")
    return sides


def grid_of(shape: tuple[int, ...], sides: tuple[int, ...]) -> tuple[int, ...]:
    """The number of chunks along each axis."""
    return tuple(-(-length // side) for length, side in zip(shape, sides, strict=True))


def _declared_sides(document: Document) -> list[int]:
    """As they are written: newer versions of zarr-python take a side of 0 for 1."""
    if document["zarr_format"] == 2:
        return list(document["chunks"])
    return list(document["chunk_grid"]["configuration"]["chunk_shape"])


def _move_transposes_into_shards(document: Document) -> tuple[int, ...]:
    """zarr-python misjudges transposed shards, so transpose each of their chunks instead.

    All that this changes is the order of the axes in the index, which is returned.
    """
    order = tuple(range(len(document["shape"])))
    codecs: list[Any] = document["codecs"] if document["zarr_format"] == 3 else [""]
    *before, last = codecs
    if _name_of(last) == SHARDING and {*map(_name_of, before)} == {"transpose"}:
        for codec in before:
            order = tuple(order[axis] for axis in codec["configuration"]["order"])
        settings = last["configuration"]
        sides = sorted(zip(order, settings["chunk_shape"], strict=True))
        settings["chunk_shape"] = [side for _, side in sides]
        settings["codecs"] = [*before, *settings["codecs"]]
        document["codecs"] = [last]
    return order


def _refuse_unsafe(document: Document, what: str) -> None:
    """Refuse what would have zarr-python unpickle data, import a plug-in, or misread the array."""
    from numcodecs.registry import codec_registry

    if document.get("zarr_format") == 2:
        codecs = [x for x in [*(document.get("filters") or ()), document.get("compressor")] if x]
        names = [NUMCODECS + codec["id"] for codec in codecs]
    else:
        codecs, names = document["codecs"], list(_codec_names(document["codecs"]))
        for key, known in [("chunk_grid", ["regular"]), ("chunk_key_encoding", ["default", "v2"])]:
            if (name := _name_of(document[key])) not in known:
                raise DataError(f"{what} has the {key} {name!r}, which Stoker cannot read")
        if document.get("storage_transformers"):
            raise DataError(f"{what} has storage transformers, which Stoker cannot read")
    if "pickle" in json.dumps(codecs).lower():
        raise DataError(f"{what} is pickled, and unpickling can run any code, so it is not read")
    for name in names:
        short = name.removeprefix(NUMCODECS)
        if name not in _OWN_CODECS and (short == name or short not in codec_registry):
            raise DataError(
                f"{what} needs the codec {short!r}, which zarr-python lacks"
                + "; if a package has it, register it with numcodecs first" * (short != name)
            )


def _codec_names(codecs: Any) -> Iterator[str]:
    for codec in codecs:
        yield (name := _name_of(codec))
        if name == SHARDING:
            for key in ("codecs", "index_codecs"):
                yield from _codec_names(codec["configuration"].get(key, ()))


def _name_of(named: Any) -> str:
    return named if isinstance(named, str) else str(named["name"])
