"""The stage that resizes samples of one size, on the host or a device."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice
from stoker.errors import ConfigError
from stoker.fields import Field
from stoker.native.compile import Kernel
from stoker.native.memory import (
    Address,
    Int64s,
    UInt64s,
    address_of,
    call,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct
from stoker.transforms.compiler.constants import Constants
from stoker.transforms.compiler.probability import Probability, c_condition
from stoker.transforms.compiler.sample_kernel import SampleKernel
from stoker.transforms.compiler.stage import DeviceStage, NativeStage, Work
from stoker.transforms.images.extremes import extreme_passes
from stoker.transforms.images.geometry import (
    ATTEMPTS,
    FRACTION_BITS,
    GEOMETRY_WORDS,
    QUANTILE_BITS,
    SIDE_BITS,
    GeometryKind,
    GeometryOp,
    mean_side,
)
from stoker.transforms.images.passes import geometry_of
from stoker.transforms.images.resample_pass import RESAMPLE_PASS, ResamplePass
from stoker.transforms.images.resampler import SOURCE_IMAGE, SOURCE_IMAGE_WORDS, workspace_bytes
from stoker.transforms.images.taps import NEAREST, is_antialiased, is_cubic

_SOURCES = (Path(__file__).with_name("geometry.cl"), Path(__file__).with_name("resize.cl"))
# Those that `geometry.cl` knows.
_KINDS = (
    GeometryKind.FLIP,
    GeometryKind.RESIZE,
    GeometryKind.RANDOM_BOX,
    GeometryKind.CENTER_CROP,
    GeometryKind.RANDOM_CROP,
    GeometryKind.EXPECT,
    GeometryKind.CONDITION,
    GeometryKind.PAD,
    GeometryKind.ZOOM_OUT,
    GeometryKind.SCALE_JITTER,
    GeometryKind.CHOSEN_SHORTER,
)

# `resampling` is a RESAMPLE_PASS record. The others describe a sample.
_CONSTANTS = struct("resampling", "height", "width", "planes", "row_bytes")


def fits_one_stage(resampling: ResamplePass, sides: Sequence[int]) -> bool:
    """Whether a `ResizeStage` can run it. That has no way to report a sample's size or fault."""
    if any(op.kind not in _KINDS for op in resampling.ops):
        return False
    try:
        _resized_lengths(resampling, sides)
    except ConfigError:
        return False
    return True


def _resized_lengths(resampling: ResamplePass, sides: Sequence[int]) -> list[tuple[int, int]]:
    """The least and the most that each axis is resized to."""
    if any(op.kind == GeometryKind.RESIZE for op in resampling.ops):
        return [(op.size, op.size) for op in resampling.ops if op.kind == GeometryKind.RESIZE]
    found = [geometry_of(x, sides, 0)["scaled"].tolist() for x in extreme_passes(resampling)]
    return [(min(lengths), max(lengths)) for lengths in zip(*found, strict=True)]


class ResizeStage(NativeStage):
    """The stage that takes samples of one size through one pass, which ends at `size`."""

    constants: Record

    def __init__(self, field: Field, size: tuple[int, int], resampling: ResamplePass) -> None:
        self.input, self.output = field, Field((*field.shape[:-2], *size), resampling.output_dtype)
        self._size, self._resampling = size, resampling
        *leading, height, width = field.shape
        self.kernel = _resize_each
        self.constants = Record(
            _CONSTANTS,
            height=height,
            width=width,
            planes=math.prod(leading),
            row_bytes=width * field.dtype.itemsize,
        )
        lengths = _resized_lengths(resampling, (height, width))
        axes = list(zip((height, width), lengths, size, strict=True))
        self.scratch_bytes = sum(workspace_bytes(x, least, end, 1) for x, (least, _), end in axes)
        # The centres of taps are counted in steps this fine.
        self._largest_centre = max(12 * extent * most for extent, (_, most), _ in axes)

    def compile(self) -> None:
        super().compile()
        self.constants.set(resampling=self._resampling.compiled.record)

    def add_to(self, program: Program, work: Work) -> None:
        self.compile()
        workspace = np.empty(self.scratch_bytes, np.uint8)
        program.add(Meter.TRANSFORM, self.kernel, *work.arguments(), self.constants, workspace)

    def runs_on(self, device: ComputeDevice) -> bool:
        blends_doubles = (
            self._resampling.method != NEAREST and self._resampling.working_dtype == "f8"
        )
        return not self._resampling.values and (device.has_double or not blends_doubles)

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        resampling, constants = self._resampling, Constants()
        (height, width), dtype = self.input.shape[-2:], self.input.dtype
        source_size, target_size = math.prod(self.input.shape), math.prod(self.output.shape)
        defines: dict[str, int | str] = {
            "SOURCE_SIZE": source_size,
            "TARGET_SIZE": target_size,
            "HEIGHT": height,
            "WIDTH": width,
            "NEW_HEIGHT": self._size[0],
            "NEW_WIDTH": self._size[1],
            "ELEMENT": c_type(f"u{dtype.itemsize}"),
            "OPS": _c_statements(resampling.ops),
            "TABLE": 0 if resampling.table is None else constants.add(resampling.table),
            "QUANTILE_BITS": QUANTILE_BITS,
            "FRACTION_BITS": FRACTION_BITS,
            "SIDE_BITS": SIDE_BITS,
            "ATTEMPTS": ATTEMPTS,
            "MEAN_SIDE": mean_side(height, width),
            **{kind.name: kind.value for kind in _KINDS},
        }
        if resampling.method != NEAREST:
            access = dtype.name if dtype.name.endswith("float16") else "plain"
            defines |= {
                "ELEMENT": c_type(dtype),
                "REAL": c_type(resampling.working_dtype),
                "ANTIALIASED": int(is_antialiased(resampling.method)),
                "ACROSS_FIRST": int(resampling.is_across_first),
                "CUBIC": int(is_cubic(resampling.method)),
                "LOAD": f"load_{access}",
                "STORE": "store_rounded" if dtype.kind in "biu" else f"store_{access}",
            }
            if dtype.kind in "biu":
                defines["LARGEST"] = f"{1 if dtype.kind == 'b' else np.iinfo(dtype).max}u"
                least = np.iinfo(dtype).min if dtype.kind == "i" else 0
                defines["LEAST"] = f"{least}.0f"
        if not any(op.kind == GeometryKind.RESIZE for op in resampling.ops):
            defines |= {
                f"PADDING_{resampling.padding.upper()}": 1,
                "FILLS": constants.add(resampling.fill.astype(dtype)),
                "FILL_COUNT": len(resampling.fill),
            }
        largest = max(source_size, target_size, self._largest_centre)
        return SampleKernel(
            device, _SOURCES, "resize", defines, constants.pack(), target_size, largest
        )


def _c_statements(ops: Sequence[GeometryOp]) -> str:
    """The calls of `apply_op` in `geometry.cl`."""
    statements, conditions = [], []
    for kind, axis, size, low, high, _, salt in ops:
        if kind == GeometryKind.CONDITION:
            conditions.append(Probability(high, salt, low))
            continue
        op = f"{kind.name}, {axis}, {size}, {low}, {high}, {salt % 2**64:#x}u"
        statements.append(f"if ({c_condition(conditions)}) apply_op(axes, key, table, {op});")
        conditions = []
    return " ".join(statements)


@Kernel
def _resize_each(
    count: int,
    keys: UInt64s,
    source_base: int,
    source_offsets: Int64s,
    target_base: int,
    target_offsets: Int64s,
    constants_at: Address,
    workspace: Address,
) -> int:
    constants = record(constants_at, _CONSTANTS)
    compiled = record(constants.resampling, RESAMPLE_PASS)
    geometry = address_of(stack_words(GEOMETRY_WORDS))
    image = record(address_of(stack_words(SOURCE_IMAGE_WORDS)), SOURCE_IMAGE)
    image.row_bytes, image.channels = constants.row_bytes, 1
    image.planes, image.plane_bytes = constants.planes, constants.height * constants.row_bytes
    image.top, image.left, image.reduction = 0, 0, 1
    ops = (compiled.ops, compiled.op_count, compiled.table)
    for i in range(count):
        image.pixels = source_base + source_offsets[i]
        call(compiled.find_geometry, (geometry, constants.height, constants.width, keys[i], *ops))
        target = target_base + target_offsets[i]
        call(compiled.resample, (address_of(image), geometry, compiled.options, target, workspace))
    return 0
