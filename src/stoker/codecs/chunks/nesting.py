"""Decoders that call other decoders, by address, so that each is compiled only once."""

from stoker.codecs.chunks.decoder import Decoder
from stoker.native.compile import helper
from stoker.native.memory import Int64s, address_of, call
from stoker.native.records import address

_LINKED: set[Decoder] = set()  # Kept for good, since their addresses are in use.


def link(decoder: Decoder) -> tuple[int, int]:
    """Two words that stand for a decoder in another's parameters."""
    _LINKED.add(decoder)
    return decoder.kernel.address, address(decoder.parameters)


@helper
def run_linked(
    parameters: Int64s, at: int, source: int, size: int, target: int, capacity: int, state: Int64s
) -> int:
    """Run the decoder whose `link` starts at `parameters[at]`."""
    arguments = (source, size, target, capacity, parameters[at + 1], address_of(state))
    decoded: int = call(parameters[at], arguments)
    return decoded
