"""LZF: runs of literal bytes, and matches with what was decoded before.

Where there is room, copies run past their end in steps of a fixed size, which outpaces liblzf.
"""

import numpy as np

from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, TOO_LARGE, TRUNCATED
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, copy_bytes, pointer

_LONGEST_LITERAL = 32
_LONG_MATCH = 7  # The length goes on in the next byte.
_STEP = 8


def build() -> Decoder:
    return Decoder("lzf", _decode, pack(0))


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    stored, decoded = pointer(source, np.uint8), pointer(target, np.uint8)
    read = done = 0
    while read < size:
        control = stored[read] & 0xFF
        read += 1
        if control < _LONGEST_LITERAL:
            length = control + 1
            if read + _LONGEST_LITERAL <= size and done + _LONGEST_LITERAL <= capacity:
                copy_bytes(target + done, source + read, _LONGEST_LITERAL)
            elif read + length > size:
                return TRUNCATED
            elif done + length > capacity:
                return TOO_LARGE
            else:
                copy_bytes(target + done, source + read, length)
            read += length
            done += length
            continue

        length = control >> 5
        if length == _LONG_MATCH and read < size:
            length += stored[read]
            read += 1
        if read >= size:
            return TRUNCATED
        distance = (control & 0x1F) * 256 + stored[read] + 1
        read += 1
        end = done + length + 2
        if distance > done:
            return DAMAGED
        if end > capacity:
            return TOO_LARGE
        if distance < _STEP or end + _STEP > capacity:
            # Repeat a short period bytewise, until a multiple of it can be copied in steps.
            stop = end if end + _STEP > capacity or end < done + _STEP else done + _STEP
            while done < stop:
                decoded[done] = decoded[done - distance]
                done += 1
            if done < end:
                distance *= (_STEP + distance - 1) // distance
        while done < end:
            copy_bytes(target + done, target + done - distance, _STEP)
            done += _STEP
        done = end
    return done
