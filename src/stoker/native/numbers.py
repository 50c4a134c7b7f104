"""Builds the LLVM instructions that convert between number types, the 16-bit floats included.

A type is named by a code such as "u1" or "f4"; "h2" is bfloat16. Values may be vectors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

_FLOATS = {"f2": ir.HalfType(), "f4": ir.FloatType(), "f8": ir.DoubleType()}


def number_code(dtype: np.dtype[Any]) -> str | None:
    """The code of a real number type, or None for any other."""
    if dtype.name == "bfloat16":
        return "h2"
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        return None
    return f"{'u' if dtype.kind == 'b' else dtype.kind}{dtype.itemsize}"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def llvm_type(code: str) -> Any:
    return _FLOATS.get(code) or ir.IntType(8 * int(code[1:]))


def convert(builder: Any, value: Any, source: str, target: str) -> Any:
    """`value` cast as NumPy's `astype` does. A float in range becomes the nearest integer."""
    if source == target:
        return value
    if source == "h2":
        widened = builder.zext(value, _like(value, "u4"))
        bits = builder.shl(widened, ir.Constant(widened.type, 16))
        return convert(builder, builder.bitcast(bits, _like(value, "f4")), "f4", target)
    if target in ("h2", "f2") and source != "f4":
        return convert(builder, convert(builder, value, source, "f4"), "f4", target)
    if target == "h2":
        return _round_to_bfloat16(builder, value)
    kind = _like(value, target)
    if source[0] == "f" and target[0] != "f":
        return (builder.fptosi if target[0] == "i" else builder.fptoui)(
            _rint(builder, value, source), kind
        )
    if source[0] == "f":
        return (builder.fpext if target > source else builder.fptrunc)(value, kind)
    if target[0] == "f":
        return (builder.sitofp if source[0] == "i" else builder.uitofp)(value, kind)
    return (builder.sext if source[0] == "i" else builder.zext)(value, kind)


def _like(value: Any, code: str) -> Any:
    if isinstance(value.type, ir.VectorType):
        return ir.VectorType(llvm_type(code), value.type.count)
    return llvm_type(code)


def _rint(builder: Any, value: Any, code: str) -> Any:
    lanes = f"v{value.type.count}" if isinstance(value.type, ir.VectorType) else ""
    kind, name = ir.FunctionType(value.type, [value.type]), f"llvm.rint.{lanes}f{8 * int(code[1:])}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


def _round_to_bfloat16(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, _like(value, "u4"))
    sixteen, one, half, nan = (ir.Constant(bits.type, n) for n in (16, 1, 0x7FFF, 0x7FC0))
    to_even = builder.add(builder.and_(builder.lshr(bits, sixteen), one), half)
    rounded = builder.lshr(builder.add(bits, to_even), sixteen)
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, nan, rounded), _like(value, "h2"))
