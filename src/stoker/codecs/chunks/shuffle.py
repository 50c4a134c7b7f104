"""The byte shuffle: all first bytes of the elements are stored first, then all second bytes."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import TOO_LARGE
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import WORD, Address, Int64s, copy_bytes, intrinsic, pointer

_WIDEST_VECTORISED = 16
_LANES = 32


def build(parameters: tuple[int, ...]) -> Decoder | None:
    if len(parameters) != 1 or parameters[0] < 1:
        return None
    return for_width(parameters[0])


@functools.cache
def for_width(width: int) -> Decoder:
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
        plane_pointer = ir.VectorType(ir.IntType(8), _LANES).as_pointer()
        vectors = []
        for plane in range(width.literal_value):
            address = builder.add(args[1], builder.mul(args[2], WORD(plane)))
            vectors.append(builder.load(builder.inttoptr(address, plane_pointer), align=1))
        while len(vectors) & (len(vectors) - 1):
            vectors.append(vectors[0])  # Up to a power of two; the spare bytes are dropped below.
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [_alternate(builder, first, second) for first, second in pairs]
        (padded,) = vectors
        wanted = np.arange(padded.type.count).reshape(_LANES, -1)[:, : width.literal_value]
        elements = _select(builder, padded, padded, wanted)
        builder.store(elements, builder.inttoptr(args[0], elements.type.as_pointer()), align=1)

    return types.void(types.int64, types.int64, types.int64, width), generate


def _alternate(builder: Any, first: Any, second: Any) -> Any:
    """Each of the `_LANES` parts of `first`, followed by the same part of `second`."""
    order = np.arange(2 * first.type.count).reshape(2, _LANES, -1).transpose(1, 0, 2)
    return _select(builder, first, second, order)


def _select(builder: Any, first: Any, second: Any, positions: Array) -> Any:
    mask = ir.VectorType(ir.IntType(32), positions.size)(positions.ravel().tolist())
    return builder.shuffle_vector(first, second, mask)
