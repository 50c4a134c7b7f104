"""One LZ4 block after four bytes that give its decoded size, as numcodecs writes it."""

from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, TOO_LARGE, TRUNCATED
from stoker.codecs.chunks.integers import little_endian
from stoker.codecs.chunks.lz4 import block_decoder
from stoker.codecs.chunks.nesting import link, run_linked
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s

_HEADER = 4


def build() -> Decoder:
    return Decoder("lz4", _decode, pack(*link(block_decoder())))


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    if size < _HEADER:
        return TRUNCATED
    declared: int = little_endian(source, 4)
    if declared > capacity:
        return TOO_LARGE
    decoded = run_linked(parameters, 0, source + _HEADER, size - _HEADER, target, declared, state)
    return declared if decoded == declared else DAMAGED
