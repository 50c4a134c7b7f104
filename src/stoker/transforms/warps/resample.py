"""The vector code that fills one row of a warped image or volume. `resample.cl` is its twin.

Coordinates are (z, y, x), and element `n` spans `n` to `n + 1`. An image is a volume of depth 1.
A *map* is 4 x 4 float32, which take homogeneous coordinates of the target to those of the source.

Every product that is added to something is a `multiply_add`, here and on devices. So all round
alike, and find the same nearest element.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from stoker.native.compile import helper
from stoker.native.memory import WORD, emit_prefetch, intrinsic
from stoker.native.numbers import convert, llvm_type, number_code
from stoker.native.records import struct
from stoker.native.simd import emit

LANES = 16
MAP_FLOATS = 16
# The order of each interpolation, as SciPy numbers them. The cubic is Pillow's, for images only.
NEAREST, LINEAR, CUBIC = 0, 1, 3
ORDERS = {"nearest": NEAREST, "bilinear": LINEAR, "trilinear": LINEAR, "bicubic": CUBIC}

RESAMPLING = struct(
    "depth",
    "height",
    "width",
    "new_depth",
    "new_height",
    "new_width",
    "planes",  # Whole images or volumes, such as channels, that lie back to back.
    "fills",  # One element for each plane.
    "blends",  # Or else it takes the nearest element, as it must unless `can_blend`.
    "fades",  # Whether a LINEAR edge is blended with zero before the fill, as torchvision's is.
    "limits",  # Two elements, between which CUBIC results are kept.
)
RESAMPLING_WORDS = RESAMPLING.itemsize // 8

_SLICES_AHEAD = 3.0
_FLOATS, _INTS = emit.vector_type("f4", LANES), emit.vector_type("i4", LANES)


def limits_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    """A cubic overshoots, which floats that stand for integers must not."""
    if dtype.kind not in "iu":
        return -math.inf, math.inf
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


@helper
def can_blend(order: int, height: int, width: int) -> bool:
    """Whether all the neighbours that are loaded together can lie inside."""
    return width > order > NEAREST and (order == LINEAR or height > order)


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """In float32, with one rounding if the processor can."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit.call_llvm(builder, "llvm.fmuladd.f32", ir.FloatType(), args)

    return types.float32(types.float32, types.float32, types.float32), generate


@intrinsic
def resample_row(
    typing: Any,
    rank: Any,
    order: Any,
    target: Any,
    source: Any,
    resampling: Any,
    matrix: Any,
    row: Any,
) -> Any:
    """Fill a row in each plane of `target`, which like `source` is a typed pointer.

    `rank` is the constant 2 or 3, and `order` the constant LINEAR or CUBIC, by which it blends.
    `resampling` is the address of a RESAMPLING, and `matrix` that of a map. `row` is (z, y,
    displacements). The last is 0, or the address of a row of float32 for each of `rank` axes,
    which are added to the source's coordinates. Each has whole vectors.
    """
    code = str(number_code(as_dtype(source.dtype)))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.ptrtoint(pointer, WORD) for pointer in args[2:4])
        emitter = _RowEmitter(builder, rank.literal_value, order.literal_value, code, args[4])
        emitter.emit(target, source, args[5], *cgutils.unpack_tuple(builder, args[6]))

    word = types.int64
    return types.void(rank, order, target, source, word, word, types.UniTuple(word, 3)), generate


class _RowEmitter:
    """An emitter of the loop over a row, for elements of the type `code`."""

    def __init__(self, builder: Any, rank: int, order: int, code: str, resampling: Any) -> None:
        self._builder, self._code, self._size = builder, code, WORD(int(code[1:]))
        self._axes, self._order = range(3 - rank, 3), order
        self._words = {
            name: self._load_one(resampling, WORD(place), "i8")
            for place, name in enumerate(RESAMPLING.names or ())
        }
        depth, height, width = self._lengths = [
            self._words[name] for name in ("depth", "height", "width")
        ]
        self._strides = [builder.mul(height, width), width, WORD(1)]
        self._plane_size = builder.mul(depth, self._strides[0])
        self._spare = cgutils.alloca_once(builder, emit.vector_type(code, LANES))

    def emit(self, target: Any, source: Any, matrix: Any, z: Any, y: Any, bends: Any) -> None:
        b, words = self._builder, self._words
        width, height = words["new_width"], words["new_height"]
        row = self._element(target, b.mul(b.add(b.mul(z, height), y), width))
        new_plane_size = b.mul(words["new_depth"], b.mul(height, width))
        lines = {k: self._line(matrix, k, z, y) for k in (*self._axes, 3)}

        def loop(locate: Any) -> None:
            with cgutils.for_range_slice(b, WORD(0), width, WORD(LANES)) as (x, _):
                read = locate(self._coordinates(lines, x, bends))
                with cgutils.for_range(b, words["planes"]) as planes:
                    plane = self._element(source, b.mul(planes.index, self._plane_size))
                    fill = self._load_one(words["fills"], planes.index, self._code)
                    values = read(plane, emit.splat(b, fill, LANES))
                    at = self._element(row, b.add(b.mul(planes.index, new_plane_size), x))
                    self._store(at, values, b.sub(width, x))

        if self._code[0] != "f":
            loop(self._nearest)
            return
        with b.if_else(cgutils.is_not_null(b, words["blends"])) as (blending, picking):
            with blending:
                if self._order == CUBIC:
                    loop(self._cubic)
                else:
                    loop(functools.partial(self._linear, self._distance_ahead(matrix)))
            with picking:
                loop(self._nearest)

    def _line(self, matrix: Any, k: int, z: Any, y: Any) -> tuple[Any, Any]:
        """Row `k` of the map, along the target's row: its slope, and its value where x is 0."""
        b = self._builder
        by_z, by_y, slope, start = (
            emit.splat(b, self._load_one(matrix, WORD(4 * k + n), "f4"), LANES) for n in range(4)
        )
        for factor, index in ((by_z, z), (by_y, y)):
            start = self._fused(factor, b.fadd(self._floats(index), _FLOATS(0.5)), start)
        return slope, start

    def _distance_ahead(self, matrix: Any) -> Any:
        """How many elements further the source of a later slice of the target lies."""
        b, steps = self._builder, []
        for k in self._axes:
            by_z = emit.splat(b, self._load_one(matrix, WORD(4 * k), "f4"), LANES)
            length = self._floats(self._lengths[k])
            step = emit.math(b, "rint", b.fmul(by_z, _FLOATS(_SLICES_AHEAD)))
            steps.append(self._clamp(step, b.fneg(length), length))
        return b.sext(emit.first_lane(b, self._places(steps)), WORD)

    def _coordinates(self, lines: dict[int, Any], x: Any, bends: Any) -> list[Any]:
        """Where LANES elements come from, as fractional indices: at most a little outside."""
        b = self._builder
        centres = b.fadd(self._floats(x), _FLOATS([lane + 0.5 for lane in range(LANES)]))
        found = {k: self._fused(slope, centres, start) for k, (slope, start) in lines.items()}
        scale = b.fdiv(_FLOATS(1.0), found[3]) if len(self._axes) == 2 else _FLOATS(1.0)
        pitch = b.and_(b.add(self._words["new_width"], WORD(LANES - 1)), WORD(-LANES))
        coordinates = []
        for number, k in enumerate(self._axes):
            index = cgutils.alloca_once_value(b, self._fused(found[k], scale, _FLOATS(-0.5)))
            with b.if_then(cgutils.is_not_null(b, bends)):
                at = b.add(bends, b.mul(b.add(b.mul(WORD(number), pitch), x), WORD(4)))
                b.store(b.fadd(b.load(index), emit.load(b, at, "f4", LANES)), index)
            length = self._floats(self._lengths[k])
            coordinates.append(self._clamp(b.load(index), _FLOATS(-1.0), length))
        return coordinates

    def _nearest(self, coordinates: list[Any]) -> Any:
        b = self._builder
        indices, tests = [emit.math(b, "rint", x) for x in coordinates], []
        for k, index in zip(self._axes, indices, strict=True):
            tests.append(b.fcmp_ordered(">=", index, _FLOATS(0.0)))
            tests.append(b.fcmp_ordered("<", index, self._floats(self._lengths[k])))
        is_inside = functools.reduce(b.and_, tests)
        places = b.select(is_inside, self._places(indices), _INTS(0))

        def read(plane: Any, fill: Any) -> Any:
            values = [emit.first_lane(b, x) for x in self._gather([plane], places, 1)[0]]
            return b.select(is_inside, emit.from_scalars(b, values), fill)

        return read

    def _linear(self, ahead: Any, coordinates: list[Any]) -> Any:
        """Each axis has two neighbours that lie inside. One that is too far has no weight."""
        b, zero, one = self._builder, _FLOATS(0.0), _FLOATS(1.0)
        firsts, weights, steps, covered = [], [], [], one
        for k, index in zip(self._axes, coordinates, strict=True):
            length = self._floats(self._lengths[k])
            last = self._greater(b.fsub(length, _FLOATS(2.0)), zero)
            firsts.append(self._clamp(emit.math(b, "floor", index), zero, last))
            past = b.fsub(index, firsts[-1])
            near, far = (
                self._greater(b.fsub(one, emit.math(b, "fabs", distance)), zero)
                for distance in (past, b.fsub(past, one))
            )
            has_two = b.icmp_signed(">", self._lengths[k], WORD(1))
            weights.append([self._real(near), self._real(b.select(has_two, far, zero))])
            steps.append(b.select(has_two, self._strides[k], WORD(0)))
            share = self._lesser(self._lesser(b.fadd(index, one), b.fsub(length, index)), one)
            covered = b.fmul(covered, share)
        places = self._places(firsts)
        is_inside, is_outside = (
            b.fcmp_ordered("==", covered, one),
            b.fcmp_ordered("==", covered, zero),
        )
        kept = self._real(b.select(cgutils.is_not_null(b, self._words["fades"]), covered, one))
        covered = self._real(covered)

        def read(plane: Any, fill: Any) -> Any:
            if len(self._axes) == 3:
                self._prefetch(self._element(plane, ahead), places)
            # Neighbours along x are one load.
            corners = []
            rows = itertools.product(*((WORD(0), step) for step in steps[:-1]))
            starts = [self._element(plane, functools.reduce(b.add, row)) for row in rows]
            for loaded in self._gather(starts, places, 2):
                pairs = emit.join(b, loaded)
                corners += [emit.pick(b, pairs, range(side, 2 * LANES, 2)) for side in (0, 1)]
            for near, far in reversed(weights):
                corners = [
                    self._fused(first, near, b.fmul(second, far))
                    for first, second in zip(corners[::2], corners[1::2], strict=True)
                ]
            edge = self._fused(corners[0], kept, self._fused(b.fneg(covered), fill, fill))
            return b.select(is_inside, corners[0], b.select(is_outside, fill, edge))

        return read

    def _cubic(self, coordinates: list[Any]) -> Any:
        """As in Pillow, the edges repeat, and a pixel whose centre is outside gets the fill."""
        b, tests, firsts, weights = self._builder, [], [], []
        for k, index in zip(self._axes, coordinates, strict=True):
            length = self._floats(self._lengths[k])
            tests.append(b.fcmp_ordered(">=", index, _FLOATS(-0.5)))
            tests.append(b.fcmp_ordered("<", index, b.fsub(length, _FLOATS(0.5))))
            first, four = self._cubic_taps(index, length)
            firsts.append(first)
            weights.append([self._real(x) for x in four])
        is_inside, places = functools.reduce(b.and_, tests), self._places(firsts)
        # A pixel's four neighbours along x are one load, and stay side by side until the end.
        down = [emit.interleave(b, [x] * 4) for x in weights[0]]
        across = emit.interleave(b, weights[1])
        least, greatest = (
            emit.splat(b, self._load_one(self._words["limits"], WORD(n), self._code), LANES)
            for n in range(2)
        )

        def read(plane: Any, fill: Any) -> Any:
            starts = [self._element(plane, b.mul(WORD(n), self._strides[1])) for n in range(4)]
            rows = [emit.join(b, loaded) for loaded in self._gather(starts, places, 4)]
            columns = b.fmul(rows[0], down[0])
            for row, weight in zip(rows[1:], down[1:], strict=True):
                columns = self._fused(row, weight, columns)
            terms = b.fmul(columns, across)
            for count in (4 * LANES, 2 * LANES):
                terms = b.fadd(*(emit.pick(b, terms, range(side, count, 2)) for side in (0, 1)))
            return b.select(is_inside, self._lesser(greatest, self._greater(least, terms)), fill)

        return read

    def _cubic_taps(self, index: Any, length: Any) -> tuple[Any, list[Any]]:
        """The first of four neighbours that lie inside, and their weights.

        The one at an edge also gets the weights of those that would lie beyond it.
        """
        b, zero, one = self._builder, _FLOATS(0.0), _FLOATS(1.0)
        whole = emit.math(b, "floor", index)
        past, wanted = b.fsub(index, whole), b.fsub(whole, one)
        rest = b.fsub(one, past)
        both = b.fmul(past, rest)
        outer = [b.fmul(b.fneg(both), x) for x in (rest, past)]
        weights = [outer[0], *(self._fused(both, x, x) for x in (rest, past)), outer[1]]
        first = self._clamp(wanted, zero, b.fsub(length, _FLOATS(4.0)))
        shift, folded = b.fsub(wanted, first), [zero] * 4
        for tap, weight in enumerate(weights):
            place = self._clamp(b.fadd(shift, _FLOATS(float(tap))), zero, _FLOATS(3.0))
            for n in range(4):
                is_here = b.fcmp_ordered("==", place, _FLOATS(float(n)))
                folded[n] = b.fadd(folded[n], b.select(is_here, weight, zero))
        return first, folded

    def _places(self, indices: list[Any]) -> Any:
        b, places = self._builder, _INTS(0)
        for k, index in zip(self._axes, indices, strict=True):
            stride = emit.splat(b, b.trunc(self._strides[k], _INTS.element), LANES)
            places = b.add(places, b.mul(b.fptosi(index, _INTS), stride))
        return places

    def _gather(self, starts: list[Any], places: Any, count: int) -> list[tuple[Any, ...]]:
        """From each start, `count` elements at each place. Plain loads beat vector gathers."""
        b, lanes = self._builder, []
        pointers = [b.inttoptr(x, llvm_type(self._code).as_pointer()) for x in starts]
        for lane in range(LANES):
            place = self._place(places, lane)
            lanes.append([emit.load(b, b.gep(x, [place]), self._code, count) for x in pointers])
        return list(zip(*lanes, strict=True))

    def _prefetch(self, start: Any, places: Any) -> None:
        """A slanted path through a volume is too irregular for the processor to foresee."""
        b = self._builder
        for lane in range(1, LANES, 2):
            emit_prefetch(b, self._element(start, self._place(places, lane)))

    def _place(self, places: Any, lane: int) -> Any:
        return self._builder.zext(self._builder.extract_element(places, _INTS.element(lane)), WORD)

    def _store(self, address: Any, values: Any, room: Any) -> None:
        b = self._builder
        with b.if_else(b.icmp_signed(">=", room, WORD(LANES)), likely=True) as (whole, part):
            with whole:
                emit.store(b, address, values)
            with part:
                b.store(values, self._spare)
                spare = b.bitcast(self._spare, cgutils.voidptr_t)
                cgutils.raw_memcpy(b, b.inttoptr(address, spare.type), spare, room, self._size)

    def _element(self, address: Any, index: Any) -> Any:
        return self._builder.add(address, self._builder.mul(index, self._size))

    def _load_one(self, address: Any, index: Any, code: str) -> Any:
        b = self._builder
        at = b.add(address, b.mul(index, WORD(int(code[1:]))))
        return emit.first_lane(b, emit.load(b, at, code, 1))

    def _floats(self, word: Any) -> Any:
        return emit.splat(self._builder, convert(self._builder, word, "i8", "f4"), LANES)

    def _real(self, floats: Any) -> Any:
        return convert(self._builder, floats, "f4", self._code)

    def _fused(self, left: Any, right: Any, addend: Any) -> Any:
        return emit.math(self._builder, "fmuladd", left, right, addend)

    def _greater(self, left: Any, right: Any) -> Any:
        return self._builder.select(self._builder.fcmp_ordered(">", left, right), left, right)

    def _lesser(self, left: Any, right: Any) -> Any:
        return self._builder.select(self._builder.fcmp_ordered("<", left, right), left, right)

    def _clamp(self, values: Any, low: Any, high: Any) -> Any:
        """A NaN becomes `low`."""
        return self._lesser(self._greater(values, low), high)
