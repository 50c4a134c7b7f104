"""Emits the loop nest of a fused pass as explicit vector code.

Image rows are too short for LLVM's vectoriser, which leaves them scalar.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.native.memory import WORD, emit_prefetch, intrinsic
from stoker.native.numbers import convert
from stoker.native.simd import emit
from stoker.native.simd.processor import SHUFFLED_BYTES
from stoker.transforms.compiler.elements import ElementAccess
from stoker.transforms.compiler.loops import Loop
from stoker.transforms.compiler.nest import CACHE_LINE, LoopNest, PaddedLoads

_TRUE = ir.IntType(1)(1)


@intrinsic
def write_sample(
    typing: Any,
    nest: Any,
    target: Any,
    source: Any,
    ahead: Any,
    starts: Any,
    steps: Any,
    constants: Any,
) -> Any:
    """Write the sample at `target` from the one at `source`, and prefetch the one at `ahead`."""
    if not isinstance(nest, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _NestWriter(builder, LoopNest.parse(nest.literal_value), *args[1:]).write()

    word = types.int64
    return types.void(nest, word, word, word, starts, steps, word), generate


class _Position(NamedTuple):
    """The state of the loops around one line of the output, as LLVM values."""

    number: Any  # Of the line within the sample.
    source: Any  # In elements.
    inside: Any  # False in constant padding.
    indices: tuple[Any, ...]


class _NestWriter:
    """The generator of the LLVM instructions for one `LoopNest`."""

    def __init__(
        self,
        builder: Any,
        nest: LoopNest,
        target: Any,
        source: Any,
        ahead: Any,
        starts: Any,
        steps: Any,
        constants: Any,
    ) -> None:
        self._builder, self._nest = builder, nest
        self._target, self._source, self._ahead, self._constants = target, source, ahead, constants
        self._elements = ElementAccess(builder, nest.lanes)
        self._line = nest.loops[nest.line]
        self._short = nest.loops[-1] if nest.line < len(nest.loops) - 1 else Loop(1, 0)
        # The start and the step of each loop in the source.
        self._walks = [
            [builder.load(builder.gep(array, [WORD(k)])) for array in (starts, steps)]
            if loop.moved
            else [WORD(0), WORD(1)]
            for k, loop in enumerate(nest.loops)
        ]

    def write(self) -> None:
        nest, top = self._nest, _Position(WORD(0), WORD(0), _TRUE, ())
        if not all(loop.length for loop in nest.loops):
            return
        if not nest.line_flips or nest.padded:
            self._write_loops(top, 1)
            return
        with self._builder.if_else(self._walks_down()) as (down, up):
            with down:
                self._write_loops(top, -1)
            with up:
                self._write_loops(top, 1)

    def _write_loops(self, position: _Position, direction: int) -> None:
        builder, k = self._builder, len(position.indices)
        if k == self._nest.line:
            self._write_line(position, direction)
            return
        loop, (start, step) = self._nest.loops[k], self._walks[k]
        with cgutils.for_range(builder, WORD(loop.length)) as counter:
            place, inside = builder.add(start, builder.mul(step, counter.index)), position.inside
            if loop.places:
                place = self._look_up(loop.places, place)
            if loop.places and self._nest.fills:
                found = builder.icmp_signed(">=", place, WORD(0))
                place, inside = builder.select(found, place, WORD(0)), builder.and_(inside, found)
            within = _Position(
                self._advance(counter.index, position.number, loop.length),
                self._advance(position.source, place, loop.stride),
                inside,
                (*position.indices, counter.index),
            )
            self._write_loops(within, direction)

    def _write_line(self, position: _Position, direction: int) -> None:
        builder, nest = self._builder, self._nest
        whole, rest = divmod(self._line.length, nest.lanes)
        with cgutils.for_range(builder, WORD(whole)) as counter:
            self._prefetch(self._advance(counter.index, position.number, whole))
            self._write_vector(position, builder.mul(counter.index, WORD(nest.lanes)), direction)
        if rest:  # The last vector overlaps the one before it.
            self._write_vector(position, WORD(self._line.length - nest.lanes), direction)

    def _prefetch(self, vector_number: Any) -> None:
        ahead = self._advance(self._ahead, vector_number, self._nest.ahead_bytes)
        for offset in range(0, self._nest.ahead_bytes, CACHE_LINE):
            emit_prefetch(self._builder, self._builder.add(ahead, WORD(offset)))

    def _write_vector(self, position: _Position, index: Any, direction: int) -> None:
        nest, elements, short = self._nest, self._elements, self._short
        shown, pieces = emit.splat(self._builder, position.inside, nest.lanes), []
        if nest.padded:
            flags = elements.load(self._address(nest.padded.shown), self._entry(index), "i1")
            shown = self._builder.and_(shown, self._builder.icmp_signed("!=", flags, flags.type(0)))
        for k in range(short.length):
            row = self._advance(position.source, WORD(k), short.stride)
            if nest.padded:
                value = self._read_padded(row, index, nest.padded)
            else:
                first = self._advance(self._walks[nest.line][0], index, direction)
                value = self._read(row, first, direction, nest.lanes)
            pieces.append(self._compute(value, shown, (*position.indices, index, WORD(k))))
        pixel = self._advance(index, position.number, self._line.length)
        element = self._advance(WORD(0), pixel, short.length)
        elements.store(emit.interleave(self._builder, pieces), self._target, element, nest.target)

    def _read(self, row: Any, first: Any, direction: int, lanes: int) -> Any:
        stride, code = self._line.stride, self._nest.source
        at = self._advance(row, first, stride)
        return self._elements.gather(self._source, at, code, direction * stride, lanes)

    def _read_padded(self, row: Any, index: Any, padded: PaddedLoads) -> Any:
        elements, pieces = self._elements, []
        for lane in range(0, self._nest.lanes, padded.lanes):
            entry = self._builder.add(self._entry(index), WORD(lane))
            piece = self._read(row, self._look_up(padded.firsts, entry), 1, padded.lanes)
            if padded.lanes > 1:
                at = self._advance(WORD(padded.picks), entry, SHUFFLED_BYTES)
                picks = elements.load(self._constants, at, "i1", SHUFFLED_BYTES)
                piece = emit.permute_bytes(self._builder, piece, self._nest.source, picks)
            pieces.append(piece)
        return emit.join(self._builder, pieces)

    def _compute(self, value: Any, shown: Any, indices: tuple[Any, ...]) -> Any:
        builder, nest, elements = self._builder, self._nest, self._elements
        value = convert(builder, value, nest.source, nest.arithmetic)
        if nest.fills:
            fill = self._constant(nest.fills, [int(loop.filled) for loop in nest.loops], indices)
            value = builder.select(shown, value, fill)
        if nest.scales:
            scaled = [loop.scaled for loop in nest.loops]
            value = builder.fsub(value, self._constant(nest.shifts, scaled, indices))
            value = builder.fmul(value, self._constant(nest.scales, scaled, indices))
        elif nest.divisor != 1:
            value = builder.fdiv(value, value.type(float(nest.divisor)))
        if nest.limits:
            address = self._address(nest.limits)
            for index, keeps in enumerate("><"):
                limit = elements.load_splat(address, WORD(index), nest.arithmetic)
                value = builder.select(builder.fcmp_ordered(keeps, value, limit), value, limit)
        return convert(builder, value, nest.arithmetic, nest.target)

    def _entry(self, index: Any) -> Any:
        """The entry in the arrays of `PaddedLoads` for an index along the line."""
        builder, padded, start = self._builder, self._nest.padded, self._walks[self._nest.line][0]
        assert padded
        up, down = builder.add(WORD(padded.up), start), builder.sub(WORD(padded.down), start)
        return builder.add(builder.select(self._walks_down(), down, up), index)

    def _constant(self, offset: int, strides: list[int], indices: tuple[Any, ...]) -> Any:
        """A vector from a constant array that has one of `strides` for each loop."""
        address, code, index = self._address(offset), self._nest.arithmetic, WORD(0)
        for stride, steps in zip(strides, indices, strict=False):
            index = self._advance(index, steps, stride)
        if stride := strides[self._nest.line]:
            return self._elements.gather(address, index, code, stride, self._nest.lanes)
        return self._elements.load_splat(address, index, code)

    def _look_up(self, offset: int, index: Any) -> Any:
        return self._builder.sext(self._elements.load_one(self._address(offset), index, "i4"), WORD)

    def _address(self, offset: int) -> Any:
        return self._builder.add(self._constants, WORD(offset))

    def _walks_down(self) -> Any:
        return self._builder.icmp_signed("<", self._walks[self._nest.line][1], WORD(0))

    def _advance(self, start: Any, steps: Any, size: int) -> Any:
        return self._builder.add(start, self._builder.mul(steps, WORD(size)))
