"""What kernels use to read and write raw memory and to call C. Addresses are plain ints."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

# A kernel's parameter that takes a contiguous array of any type, and sees only its address.
Address: TypeAlias = Annotated[int, types.int64]
# Parameters that take a contiguous array of one type, and can be indexed.
Bytes: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]
Int32s: TypeAlias = Annotated[Any, types.CPointer(types.int32)]
Int64s: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
UInt64s: TypeAlias = Annotated[Any, types.CPointer(types.uint64)]
Float32s: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Float64s: TypeAlias = Annotated[Any, types.CPointer(types.float64)]

WORD = ir.IntType(64)
_INT = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, with constant arguments known to the definition as literals."""
    return cast(Callable[..., Any], numba_intrinsic(prefer_literal=True)(definition))


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    """`address` as a pointer to `dtype`. Indexing it checks nothing and does not wrap."""
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


@intrinsic
def address_of(typing: Any, target: Any) -> Any:
    """The address of a pointer or a record."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], WORD)

    return types.int64(target), generate


@intrinsic
def record(typing: Any, address: Any, dtype: Any) -> Any:
    """The record of structured `dtype` that lies at `address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype), generate


@intrinsic
def nth_record(typing: Any, address: Any, dtype: Any, index: Any) -> Any:
    """Record `index` of the table that starts at `address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = builder.add(args[0], builder.mul(args[2], WORD(dtype.dtype.size)))
        return builder.inttoptr(at, context.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype, types.int64), generate


@intrinsic
def member_address(typing: Any, target: Any, name: Any) -> Any:
    """The address of the member of a record that the constant `name` names."""
    if not isinstance(name, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = WORD(target.offset(name.literal_value))
        return builder.add(builder.ptrtoint(args[0], WORD), offset)

    return types.int64(target, name), generate


@intrinsic
def stack_words(typing: Any, count: Any) -> Any:
    """A constant number of uninitialised int64s that live as long as the calling function."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, WORD, size=count.literal_value)

    return types.CPointer(types.int64)(count), generate


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """`memcpy`, which becomes a few moves where `count` is a constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, origin = (builder.inttoptr(address, _BYTE_POINTER) for address in args[:2])
        cgutils.raw_memcpy(builder, to, origin, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


def emit_prefetch(builder: Any, address: Any) -> None:
    """`prefetch`, for code that builds LLVM instructions itself."""
    kind = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read, keep, data = _INT(0), _INT(3), _INT(1)
    builder.call(function, [builder.inttoptr(address, _BYTE_POINTER), read, keep, data])


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading a cache line. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, args[0])

    return types.void(types.int64), generate


@intrinsic
def atomic_load(typing: Any, address: Any) -> Any:
    """Read an int64, and see all that was written before it was stored."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], WORD.as_pointer()), "acquire", 8)

    return types.int64(types.int64), generate


@intrinsic
def atomic_store(typing: Any, address: Any, value: Any) -> Any:
    """Write an int64, publishing all that was written before."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[1], builder.inttoptr(args[0], WORD.as_pointer()), "release", 8)

    return types.void(types.int64, types.int64), generate


@intrinsic
def compare_and_swap(typing: Any, address: Any, expected: Any, value: Any) -> Any:
    """Replace an int64 if it is `expected`, and say whether it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.inttoptr(args[0], WORD.as_pointer())
        outcome = builder.cmpxchg(word, args[1], args[2], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> Any:
    """Call a C function, by address or by symbol name, with a tuple of integers or addresses.

    The result is the whole return register: narrow it with `np.int32` where C returns an `int`.
    """
    by_name = isinstance(function, types.StringLiteral)
    if not by_name and not isinstance(function, types.Integer):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        words = [
            context.cast(builder, value, kind, numba.int64)
            for value, kind in zip(values, arguments, strict=True)
        ]
        kind = ir.FunctionType(WORD, [WORD] * len(words))
        if by_name:
            callee = cgutils.get_or_insert_function(builder.module, kind, function.literal_value)
        else:
            callee = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(callee, words)

    return types.int64(function if by_name else types.int64, arguments), generate


@intrinsic
def symbol(typing: Any, name: Any) -> Any:
    """The address that a name stands for in this process, which a cached kernel cannot hold."""
    if not isinstance(name, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(WORD, [])
        found = cgutils.get_or_insert_function(builder.module, kind, name.literal_value)
        return builder.ptrtoint(found, WORD)

    return types.int64(name), generate
