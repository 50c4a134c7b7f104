"""The stage that warps images or volumes, on the host or a device."""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    Int64s,
    UInt64s,
    address_of,
    call,
    copy_bytes,
    pointer,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct
from stoker.transforms.compiler.constants import Constants
from stoker.transforms.compiler.in_place import DEVICE_HELPERS
from stoker.transforms.compiler.sample_kernel import SampleKernel
from stoker.transforms.compiler.stage import DeviceStage, DeviceWork, NativeStage, Work
from stoker.transforms.warps.bends import bend_record, bend_row, draw_bend
from stoker.transforms.warps.maps import DRAWN_FLOATS, c_factors, draw_map
from stoker.transforms.warps.resample import (
    LINEAR,
    MAP_FLOATS,
    NEAREST,
    RESAMPLING,
    can_blend,
    resample_row,
)
from stoker.transforms.warps.warp import Warp

_SOURCES = (
    DEVICE_HELPERS,
    *(Path(__file__).with_name(f"{x}.cl") for x in ("resample", "maps", "warp")),
)
# Coordinates are float32, and places in a plane int32.
_LONGEST_SIDE, _LARGEST_PLANE = 2**16, 2**31 - 1
_DRAWN_WORDS = DRAWN_FLOATS // 2

_CONSTANTS = struct(
    "picking",  # The RESAMPLING for a map that takes centres to centres.
    "resampling",  # That for any other. It starts with the source's three lengths.
    "copied_bytes",  # Of a sample, if the target has the source's shape. Else 0.
    "draw_map",
    "factors",
    "factor_count",
    "bend",  # A BEND record, or 0.
    "draw_bend",
    "bend_row",
)


class Values(NamedTuple):
    """How a warp treats one field's values. RESAMPLING explains the last two."""

    fill: Array  # One value, or one for each channel.
    order: int
    fades: bool = False
    limits: tuple[float, float] = (-math.inf, math.inf)


class WarpStage(NativeStage):
    """The stage that resamples the last axes of `field` to `size`. To blend, it needs floats."""

    constants: Record

    def __init__(self, warp: Warp, field: Field, size: tuple[int, ...], values: Values) -> None:
        leading, old_size = field.shape[: -warp.rank], field.shape[-warp.rank :]
        for sides in (old_size, size):
            if (
                not 0 < min(sides) <= max(sides) <= _LONGEST_SIDE
                or math.prod(sides) > _LARGEST_PLANE
            ):
                raise ConfigError(
                    f"a warp needs sides of 1 to {_LONGEST_SIDE:,}, and at most "
                    f"{_LARGEST_PLANE:,} elements in a channel, not {sides}"
                )
        self.input, self.output = field, Field((*leading, *size), field.dtype)
        self.warp, self.values = warp, values
        self.blends = can_blend(values.order, *old_size[-2:])
        self.lengths, self.new_lengths = (1, *old_size)[-3:], (1, *size)[-3:]
        self.fills = np.resize(values.fill.astype(field.dtype), math.prod(leading))
        is_real = field.dtype in (np.float32, np.float64)
        self.element = field.dtype if is_real else np.dtype(f"u{field.dtype.itemsize}")
        self.limits = np.array(values.limits, field.dtype if self.blends else np.float32)
        self.kernel = _specialise(warp.rank, max(values.order, LINEAR), self.element.name)
        self.constants = Record(
            _CONSTANTS,
            picking=self._resampling(False),
            resampling=self._resampling(self.blends),
            copied_bytes=field.nbytes * (size == old_size),
            factors=warp.records,
            factor_count=len(warp.factors),
        )
        if warp.bend:
            bend, self.scratch_bytes = bend_record(warp.bend, warp.rank, self.new_lengths)
            self.constants.set(bend=bend)

    def compile(self) -> None:
        super().compile()
        self.constants.set(draw_map=draw_map)
        if self.warp.bend:
            self.constants.set(draw_bend=draw_bend, bend_row=bend_row)

    def add_to(self, program: Program, work: Work) -> None:
        self.compile()
        scratch = np.empty(self.scratch_bytes, np.uint8)
        program.add(Meter.TRANSFORM, self.kernel, *work.arguments(), self.constants, scratch)

    def runs_on(self, device: ComputeDevice) -> bool:
        return device.has_double or not (self.blends and self.element == np.float64)

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return _DeviceWarpStage(device, self, capacity)

    def _resampling(self, blends: bool) -> Record:
        numbers = (*self.lengths, *self.new_lengths, len(self.fills), self.fills)
        options = (blends, self.values.fades, self.limits)
        members = zip(RESAMPLING.names or (), (*numbers, *options), strict=True)
        return Record(RESAMPLING, **dict(members))


class _DeviceWarpStage(DeviceStage):
    """The device form of a `WarpStage`, with a launch for each pass of `warp.cl`."""

    def __init__(self, device: ComputeDevice, stage: WarpStage, capacity: int) -> None:
        warp, constants, scratch_size = stage.warp, Constants(), DRAWN_FLOATS + 2
        names = ("DEPTH", "HEIGHT", "WIDTH")
        defines: dict[str, Any] = {
            **dict(zip(names[-warp.rank :], stage.lengths[-warp.rank :], strict=True)),
            **{f"NEW_{x}": n for x, n in zip(names, stage.new_lengths, strict=True)},
            "REAL": c_type(stage.limits.dtype),
            "PLANES": len(stage.fills),
            "FILLS": constants.add(stage.fills),
            "ORDER": stage.values.order if stage.blends else NEAREST,
            "LIMITS": constants.add(stage.limits),
            "FADES": stage.values.fades,
            "FACTORS": c_factors(warp.factors),
        }
        if not stage.blends:
            defines["WORD"] = c_type(f"u{stage.element.itemsize}")
        if warp.bend:
            smoothings = warp.bend.smoothings(stage.new_lengths)
            for name, (knots, firsts, weights) in zip("ZYX", smoothings, strict=True):
                defines[f"{name}_KNOTS"], defines[f"{name}_TAPS"] = knots, weights.shape[1]
                defines[f"{name}_FIRSTS"] = constants.add(firsts)
                defines[f"{name}_WEIGHTS"] = constants.add(weights)
            defines["REACHES"] = constants.add(np.array(warp.bend.reaches, np.float32))
            defines["BEND_SALT"] = f"{warp.bend.salt % 2**64:#x}u"
            rows = smoothings[0].knots * smoothings[1].knots
            scratch_size += warp.rank * rows * stage.new_lengths[2]
        defines["SCRATCH_SIZE"] = scratch_size
        largest = max(math.prod(stage.input.shape), math.prod(stage.output.shape), scratch_size)
        elements = math.prod(stage.new_lengths)
        self._kernel = SampleKernel(
            device, _SOURCES, "warp", defines, constants.pack(), elements, largest
        )
        self._scratch = device.allocate((capacity, scratch_size), np.float32)
        self._passes = [np.int32(number) for number in ((0, 1, 2) if warp.bend else (0, 2))]

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        for number in self._passes:
            self._kernel.launch(queue, work, self._scratch, number)


@helper
def _classify(matrix: Any) -> tuple[bool, bool]:
    """Whether a map is the identity, and whether it takes centres to centres.

    Blending would then change nothing, but for spreading each NaN to its neighbours.
    """
    is_identity = is_whole = True
    for i in range(MAP_FLOATS):
        value, is_same = matrix[i], matrix[i] == (i % 5 == 0)
        if i % 4 == 3:  # Where the first centre goes.
            value += (matrix[i - 3] + matrix[i - 2] + matrix[i - 1] - np.float32(1)) / np.float32(2)
        is_identity &= is_same
        is_whole &= value == np.rint(value) if i < 12 else is_same
    return is_identity, is_whole


@functools.cache
def _specialise(rank: int, order: int, dtype: str) -> Kernel:
    """Shapes and factors are left to run time, so that one compilation serves every warp."""
    element = np.dtype(dtype).type

    def warp_each(
        count: int,
        keys: UInt64s,
        source_base: Address,
        source_offsets: Int64s,
        target_base: Address,
        target_offsets: Int64s,
        constants: Address,
        scratch: Address,
    ) -> int:
        warp, drawn = record(constants, _CONSTANTS), address_of(stack_words(_DRAWN_WORDS))
        sizes = record(warp.resampling, RESAMPLING)
        for i in range(count):
            source, target = source_base + source_offsets[i], target_base + target_offsets[i]
            factors = (warp.factors, warp.factor_count)
            is_bent = call(warp.draw_map, (drawn, keys[i], warp.resampling, *factors))
            is_identity, is_whole = _classify(pointer(drawn, np.float32))
            if is_bent:
                call(warp.draw_bend, (warp.bend, keys[i], drawn, scratch))
            elif is_identity and warp.copied_bytes:
                copy_bytes(target, source, warp.copied_bytes)
                continue
            resampling = warp.picking if is_whole and not is_bent else warp.resampling
            to, origin = pointer(target, element), pointer(source, element)
            for z in range(sizes.new_depth):
                for y in range(sizes.new_height):
                    bends = call(warp.bend_row, (warp.bend, z, y, scratch)) if is_bent else 0
                    resample_row(rank, order, to, origin, resampling, drawn, (z, y, bends))
        return 0

    return Kernel(warp_each)
