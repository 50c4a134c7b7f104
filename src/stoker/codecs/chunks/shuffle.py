"""The byte shuffle: all first bytes of the elements are stored first, then all second bytes."""

import functools
from typing import Any

import numpy as np
from numba import types

from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import TOO_LARGE
from stoker.native.compile import Kernel
from stoker.native.memory import WORD, Address, Int64s, copy_bytes, intrinsic, pointer
from stoker.native.simd import emit

_WIDEST_VECTORISED = 16
_LANES = 32


@functools.cache
def build(width: int) -> Decoder:
    """For elements of `width` bytes."""
    return Decoder("shuffle", _kernel(width if width <= _WIDEST_VECTORISED else 0), pack(width))


@functools.cache
def _kernel(vector_width: int) -> Kernel:
    """The kernel for elements of `vector_width` bytes, or with 0 for elements of any size."""

    def unshuffle(
        source: Address,
        size: int,
        target: Address,
        capacity: int,
        parameters: Int64s,
        state: Int64s,
    ) -> int:
        if size > capacity:
            return TOO_LARGE
        width = parameters[0]
        count = size // width
        element = 0
        while vector_width and element + _LANES <= count:
            _interleave(target + element * width, source + element, count, vector_width)
            element += _LANES
        planes, elements = pointer(source, np.uint8), pointer(target, np.uint8)
        while element < count:
            stop = element + _LANES if element + _LANES < count else count
            byte = 0
            while byte < width:
                i = element
                while i < stop:
                    elements[i * width + byte] = planes[byte * count + i]
                    i += 1
                byte += 1
            element = stop
        whole = count * width
        copy_bytes(target + whole, source + whole, size - whole)
        return size

    return Kernel(unshuffle)


@intrinsic
def _interleave(typing: Any, target: Any, source: Any, stride: Any, width: Any) -> Any:
    """Assemble `_LANES` elements from `width` planes of bytes that lie `stride` apart.

    Written as vectors, this compiles much sooner than a loop that LLVM must vectorise.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        planes = []
        for plane in range(width.literal_value):
            address = builder.add(args[1], builder.mul(args[2], WORD(plane)))
            planes.append(emit.load(builder, address, "u1", _LANES))
        emit.store(builder, args[0], emit.interleave(builder, planes))

    return types.void(types.int64, types.int64, types.int64, width), generate
