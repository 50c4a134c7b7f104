"""From a filter's registered number to its decoder."""

import functools
import importlib

from stoker.codecs.chunks.decoder import Decoder
from stoker.codecs.chunks.symbols import Unavailable

# Each module has `build(parameters)`, and is imported only when a file uses its filter.
_MODULES = {
    1: "gzip",
    2: "shuffle",
    3: "fletcher32",
    32000: "lzf",
    32001: "blosc",
    32004: "lz4",
    32008: "bitshuffle",
    32015: "zstd",
    32026: "blosc2",
}


@functools.lru_cache(maxsize=1024)
def find_decoder(filter_id: int, parameters: tuple[int, ...]) -> Decoder | None:
    """The decoder for a filter and its stored values, or None if there is no native route."""
    if filter_id not in _MODULES:
        return None
    module = importlib.import_module(f"{__package__}.{_MODULES[filter_id]}")
    try:
        decoder: Decoder | None = module.build(parameters)
    except Unavailable:
        return None
    return decoder
