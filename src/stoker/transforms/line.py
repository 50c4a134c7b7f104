"""The fused kernel's innermost loop, as explicit vector code.

Image rows are too short for LLVM's vectoriser, which leaves them scalar.
"""

import ast
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.native.memory import WORD, intrinsic
from stoker.native.numbers import convert, llvm_type

_LANES = 16
_WIDEST_SHUFFLED_STRIDE = 4


class Line(NamedTuple):
    """How one output row is made. Types are codes of `native.numbers`."""

    length: int
    stride: int  # Between source elements, in elements.
    source: str
    target: str
    arithmetic: str
    divisor: int
    scaled: bool
    scaled_by_element: bool

    def literal(self) -> str:
        """The form in which a kernel hands the line to `write_line` at compile time."""
        return repr(tuple(self))


@intrinsic
def write_line(
    typing: Any, line: Any, target: Any, source: Any, backwards: Any, shift: Any, scale: Any
) -> Any:
    """Write a row at `target`, walking up or down from `source`. The rest are addresses too."""
    if not isinstance(line, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        writer = _Writer(
            builder, Line(*ast.literal_eval(line.literal_value)), *args[1:3], *args[4:]
        )
        with builder.if_else(args[3]) as (down, up):
            with down:
                writer.write(-1)
            with up:
                writer.write(1)

    word = types.int64
    return types.void(line, word, word, types.boolean, word, word), generate


class _Writer:
    def __init__(
        self, builder: Any, line: Line, target: Any, source: Any, shift: Any, scale: Any
    ) -> None:
        self._builder = builder
        self._line = line
        self._lanes = min(line.length, _LANES)
        self._target, self._source, self._shift, self._scale = target, source, shift, scale

    def write(self, direction: int) -> None:
        whole, rest = divmod(self._line.length, self._lanes)
        with cgutils.for_range(self._builder, WORD(whole)) as loop:
            self._write_vector(self._builder.mul(loop.index, WORD(self._lanes)), direction)
        if rest:  # The last vector overlaps the one before it.
            self._write_vector(WORD(self._line.length - self._lanes), direction)

    def _write_vector(self, index: Any, direction: int) -> None:
        builder, line = self._builder, self._line
        value = self._gather(index, direction * line.stride)
        if line.scaled or line.divisor != 1:
            value = convert(builder, value, line.source, line.arithmetic)
            if line.scaled:
                value = builder.fsub(value, self._parameter(self._shift, index))
                value = builder.fmul(value, self._parameter(self._scale, index))
            else:
                value = builder.fdiv(value, ir.Constant(value.type, float(line.divisor)))
            value = convert(builder, value, line.arithmetic, line.target)
        else:
            value = convert(builder, value, line.source, line.target)
        builder.store(value, self._at(self._target, index, line.target, self._lanes), align=1)

    def _gather(self, index: Any, stride: int) -> Any:
        builder, code, lanes = self._builder, self._line.source, self._lanes
        first = builder.mul(index, WORD(stride))
        if abs(stride) <= _WIDEST_SHUFFLED_STRIDE:
            lowest = min(0, stride * (lanes - 1))
            span = abs(stride) * (lanes - 1) + 1
            loaded = self._load(self._source, builder.add(first, WORD(lowest)), code, span)
            return self._shuffle(loaded, [stride * lane - lowest for lane in range(lanes)])
        vector = ir.Constant(ir.VectorType(llvm_type(code), lanes), ir.Undefined)
        for lane in range(lanes):
            loaded = self._load(self._source, builder.add(first, WORD(stride * lane)), code, 1)
            element = builder.extract_element(loaded, WORD(0))
            vector = builder.insert_element(vector, element, WORD(lane))
        return vector

    def _parameter(self, address: Any, index: Any) -> Any:
        if self._line.scaled_by_element:
            return self._load(address, index, self._line.arithmetic, self._lanes)
        scalar = self._load(address, WORD(0), self._line.arithmetic, 1)
        return self._shuffle(scalar, [0] * self._lanes)

    def _shuffle(self, vector: Any, picks: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
        return self._builder.shuffle_vector(vector, vector, mask)

    def _load(self, address: Any, index: Any, code: str, lanes: int) -> Any:
        return self._builder.load(self._at(address, index, code, lanes), align=1)

    def _at(self, address: Any, index: Any, code: str, lanes: int) -> Any:
        builder = self._builder
        element = builder.add(address, builder.mul(index, WORD(int(code[1:]))))
        return builder.inttoptr(element, ir.VectorType(llvm_type(code), lanes).as_pointer())
