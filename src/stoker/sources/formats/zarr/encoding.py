"""How an array's chunks are encoded, and whether kernels can undo that."""

import math
from typing import Any, NamedTuple

import numpy as np

from stoker.codecs.chunks import Codec, delta
from stoker.native.numbers import number_code
from stoker.sources.formats.zarr.metadata import NUMCODECS, Document, Metadata

_WITHOUT_SETTINGS = {
    "fletcher32": Codec("fletcher32"),
    "gzip": Codec("deflate", ("gzip",)),
    "lz4": Codec("sized-lz4"),
    "zlib": Codec("zlib"),
    "zstd": Codec("zstd"),
}


class ChunkEncoding(NamedTuple):
    """What kernels need to know of a chunk."""

    dtype: np.dtype[Any]  # In the stored byte order.
    order: tuple[int, ...]  # The axes of a decoded chunk, from the slowest to the fastest.
    codecs: tuple[Codec, ...]

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        faster = (self.order[self.order.index(axis) + 1 :] for axis in range(len(shape)))
        return tuple(math.prod(shape[x] for x in axes) * self.dtype.itemsize for axes in faster)


def encoding_of(metadata: Metadata, codecs: list[Document]) -> ChunkEncoding | None:
    """None if only zarr-python can decode a chunk that went through `codecs`."""
    dtype, axes = metadata.dtype, tuple(range(len(metadata.shape)))
    order, steps = axes[::-1] if metadata.order == "F" else axes, list[Codec]()
    is_array = metadata.zarr_format == 3  # In version 2, every codec works on bytes.
    for codec in codecs:
        name, settings = short_name(codec), codec.get("configuration") or {}
        if name == "transpose":
            if steps:  # What a delta then runs over depends on how the writer held the chunk.
                return None
            order = tuple(order[axis] for axis in settings["order"])
        elif name == "bytes":
            is_array = False
            if settings.get("endian") == "big":
                if steps or dtype.names:
                    return None
                dtype = dtype.newbyteorder(">")
        elif (step := _steps_for(name, settings, dtype, is_array)) is None:
            return None
        else:
            steps += step
    return ChunkEncoding(dtype, order, tuple(steps)) if _is_verbatim(dtype) else None


def short_name(codec: Document) -> str:
    return str(codec["name"]).removeprefix(NUMCODECS)


def _steps_for(
    name: str, settings: Document, dtype: np.dtype[Any], is_array: bool
) -> list[Codec] | None:
    if name in _WITHOUT_SETTINGS:
        return [_WITHOUT_SETTINGS[name]]
    if name == "blosc" and isinstance(inner := settings.get("cname", "lz4"), str):
        return [Codec("blosc", (inner,))]
    if name == "crc32c" and settings.get("location") in (None, "end"):
        return [Codec("crc32c")]
    if name == "shuffle" and type(width := settings.get("elementsize")) is int and width < 1 << 31:
        return [Codec("shuffle", (width,))] if width > 1 else []
    if name == "bitround" and dtype.kind == "f":  # The rounded numbers are stored as they are.
        return []
    if name == "delta":
        try:
            values = np.dtype(settings["dtype"])
            differences = np.dtype(settings.get("astype") or values)
        except (KeyError, TypeError, ValueError):
            return None
        fits = not is_array or (values == dtype and differences.isnative)
        if fits and delta.can_decode(values, differences):
            return [Codec("delta", (values.str, differences.str))]
    return None


def _is_verbatim(dtype: np.dtype[Any]) -> bool:
    """Whether kernels can give its values. They swap the bytes of real numbers only."""
    if dtype.names:
        return all(_is_verbatim(dtype[name].base) for name in dtype.names)
    return dtype.kind not in "OSTU" and bool(number_code(dtype) or dtype.isnative)
