"""From a codec's name to its decoder."""

import functools
import importlib
from typing import NamedTuple

from stoker.codecs.chunks.decoder import Decoder
from stoker.codecs.chunks.symbols import Unavailable

# Each module has `build(*settings)`, and is imported only when a file uses its codec.
_MODULES = {
    "bitshuffle": "bitshuffle",
    "blosc": "blosc",
    "blosc2": "blosc2",
    "fletcher32": "fletcher32",
    "hdf5-lz4": "lz4",
    "lzf": "lzf",
    "shuffle": "shuffle",
    "zlib": "zlib",
    "zstd": "zstd",
}


class Codec(NamedTuple):
    """One step of a chunk's encoding: a name, and what that codec's `build` takes."""

    name: str
    settings: tuple[int | str | tuple[int, ...], ...] = ()


@functools.lru_cache(maxsize=1024)
def find_decoder(codec: Codec) -> Decoder | None:
    """None if the library behind the codec cannot be reached in this process."""
    module = importlib.import_module(f"{__package__}.{_MODULES[codec.name]}")
    try:
        decoder: Decoder = module.build(*codec.settings)
    except Unavailable:
        return None
    return decoder
