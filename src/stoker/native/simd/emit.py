"""Emits LLVM vector instructions, for intrinsics that build their own code.

Every vector load and store in the package goes through `load` and `store`. Number types are the
codes of `native.numbers`. An address is an int64 or a pointer, and need not be aligned.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from stoker.native.numbers import llvm_type
from stoker.native.simd.processor import SHUFFLED_BYTES, byte_shuffle

_INT = ir.IntType(32)


def vector_type(code: str, lanes: int) -> Any:
    return ir.VectorType(llvm_type(code), lanes)


def load(builder: Any, address: Any, code: str, lanes: int) -> Any:
    return builder.load(_pointer(builder, address, vector_type(code, lanes)), align=1)


def store(builder: Any, address: Any, vector: Any) -> Any:
    """Returns the instruction, so that the caller can give it metadata."""
    return builder.store(vector, _pointer(builder, address, vector.type), align=1)


def _pointer(builder: Any, address: Any, kind: Any) -> Any:
    cast = builder.inttoptr if isinstance(address.type, ir.IntType) else builder.bitcast
    return cast(address, kind.as_pointer())


def from_scalars(builder: Any, scalars: Sequence[Any]) -> Any:
    vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _INT(lane))
    return vector


def first_lane(builder: Any, vector: Any) -> Any:
    return builder.extract_element(vector, _INT(0))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """A vector with `scalar` in every lane."""
    return pick(builder, from_scalars(builder, [scalar]), [0] * lanes)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """A vector of the given lanes, which count through `first` and on through `second`."""
    picks = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(picks))(picks))


def pick(builder: Any, vector: Any, lanes: Iterable[int]) -> Any:
    """A vector of the given lanes of `vector`."""
    return shuffle(builder, vector, vector, lanes)


def join(builder: Any, parts: Sequence[Any]) -> Any:
    """Vectors of one length, end to end."""
    lanes = len(parts) * parts[0].type.count
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        pairs = itertools.zip_longest(parts[::2], parts[1::2], fillvalue=parts[0])
        parts = [shuffle(builder, first, second, both) for first, second in pairs]
    return pick(builder, parts[0], range(lanes))


def interleave(builder: Any, parts: Sequence[Any]) -> Any:
    """The first lane of each vector, then the second of each, and so on."""
    lanes = parts[0].type.count
    order = [part * lanes + lane for lane in range(lanes) for part in range(len(parts))]
    return pick(builder, join(builder, parts), order)


def transpose(builder: Any, rows: Sequence[Any]) -> list[Any]:
    """Transpose a square of vectors whose side is a power of two, or each of several side by side.

    Each round swaps one bit of the row number with the same bit of the lane number.
    """
    rows, length = list(rows), rows[0].type.count
    for power in range(len(rows).bit_length() - 1):
        bit = 1 << power
        upper = [length + lane - bit if lane & bit else lane for lane in range(length)]
        lower = [lane + bit for lane in upper]
        for row in range(len(rows)):
            if not row & bit:
                first, second = rows[row], rows[row + bit]
                rows[row] = shuffle(builder, first, second, upper)
                rows[row + bit] = shuffle(builder, first, second, lower)
    return rows


def fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Reduce a power of two of lanes to a scalar, by combining the lower half with the upper.

    The order is the same on every processor, so sums round the same. Stored results rely on it.
    """
    while half := vector.type.count // 2:
        lower = pick(builder, vector, range(half))
        upper = pick(builder, vector, range(half, 2 * half))
        vector = combine(lower, upper)
    return first_lane(builder, vector)


def permute_bytes(builder: Any, vector: Any, code: str, picks: Any) -> Any:
    """Byte `k` of the result is byte `picks[k]` of `vector`. It needs a `byte_shuffle()`."""
    nbytes = vector.type.count * int(code[1:])
    own = builder.bitcast(vector, vector_type("u1", nbytes))
    whole = pick(builder, own, [k % nbytes for k in range(SHUFFLED_BYTES)])
    permuted = call_llvm(builder, str(byte_shuffle()), whole.type, [whole, picks])
    return builder.bitcast(pick(builder, permuted, range(nbytes)), vector.type)


def math(builder: Any, name: str, *vectors: Any) -> Any:
    """One of LLVM's functions of floats, such as "floor" or "fmuladd", in each lane."""
    kind = vectors[0].type
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return call_llvm(builder, full_name, kind, vectors)


def call_llvm(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    """Call the LLVM intrinsic of that full name, which returns the type `result`."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
