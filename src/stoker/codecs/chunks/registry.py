"""From a codec's name to its decoder."""

import functools
import importlib
from typing import NamedTuple

from stoker.codecs.chunks.decoder import Decoder
from stoker.codecs.chunks.symbols import Unavailable
from stoker.errors import warn_once

# Each module has `build(*settings)`, and is imported only when a file uses its codec.
_MODULES = {
    "bitshuffle": "bitshuffle",
    "blosc": "blosc",
    "blosc2": "blosc2",
    "crc32c": "crc32c",
    "deflate": "deflate",
    "delta": "delta",
    "fletcher32": "fletcher32",
    "hdf5-lz4": "lz4",
    "lzf": "lzf",
    "shuffle": "shuffle",
    "sized-lz4": "sized_lz4",
    "zip-entry": "zip_entry",
    "zlib": "zlib",
    "zstd": "zstd",
}
_FAMILIAR_NAMES = {
    "deflate": "gzip",
    "hdf5-lz4": "lz4",
    "sized-lz4": "lz4",
    "zip-entry": "zip",
    "zlib": "gzip",
}


class Codec(NamedTuple):
    """One step of a chunk's encoding: a name, and what that codec's `build` takes."""

    name: str
    settings: tuple[int | str | tuple[int, ...], ...] = ()


def find_decoder(codec: Codec) -> Decoder | None:
    """None, with one warning, if the library behind the codec cannot be reached in this process."""
    found = _build(codec)
    if isinstance(found, Decoder):
        return found
    warn_once(f"{found}, so such chunks are read through their format's library, on one thread")
    return None


def why_missing(codec: Codec) -> str | None:
    """Why the codec has no decoder in this process, or None if it has one."""
    found = _build(codec)
    return found if isinstance(found, str) else None


@functools.lru_cache(maxsize=1024)
def _build(codec: Codec) -> Decoder | str:
    module = importlib.import_module(f"{__package__}.{_MODULES[codec.name]}")
    try:
        decoder: Decoder = module.build(*codec.settings)
    except Unavailable as error:
        return error.reason(f"the {_FAMILIAR_NAMES.get(codec.name, codec.name)} codec")
    return decoder
