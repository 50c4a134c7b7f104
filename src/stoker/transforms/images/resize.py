"""The stage that resizes samples of one size, on the host or a device."""

import math
from pathlib import Path

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice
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
from stoker.transforms.compiler.sample_kernel import SampleKernel
from stoker.transforms.compiler.stage import DeviceStage, NativeStage, Work
from stoker.transforms.images.geometry import (
    ATTEMPTS,
    FRACTION_BITS,
    GEOMETRY_WORDS,
    QUANTILE_BITS,
    SIDE_BITS,
    GeometryKind,
    mean_side,
)
from stoker.transforms.images.resample_pass import RESAMPLE_PASS, ResamplePass
from stoker.transforms.images.resampler import SOURCE_IMAGE, SOURCE_IMAGE_WORDS, workspace_bytes
from stoker.transforms.images.taps import NEAREST, is_antialiased, is_cubic

_SOURCE = Path(__file__).with_name("resize.cl")

# `resampling` is a RESAMPLE_PASS record. The others describe a sample.
_CONSTANTS = struct("resampling", "height", "width", "planes", "row_bytes")


class ResizeStage(NativeStage):
    """The stage that resizes samples of one size, or a random box of each, to `size`."""

    constants: Record

    def __init__(self, field: Field, size: tuple[int, int], resampling: ResamplePass) -> None:
        self.input, self.output = field, Field((*field.shape[:-2], *size), field.dtype)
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
        self.scratch_bytes = sum(
            workspace_bytes(extent, scaled, scaled, 1)
            for extent, scaled in zip((height, width), size, strict=True)
        )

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
        return device.has_double or not blends_doubles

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
        }
        if resampling.method != NEAREST:
            access = dtype.name if dtype.name.endswith("float16") else "plain"
            defines |= {
                "ELEMENT": c_type(dtype),
                "REAL": c_type(resampling.working_dtype),
                "ANTIALIASED": int(is_antialiased(resampling.method)),
                "CUBIC": int(is_cubic(resampling.method)),
                "LOAD": f"load_{access}",
                "STORE": "store_rounded" if dtype.kind in "biu" else f"store_{access}",
            }
            if dtype.kind in "biu":
                defines["LARGEST"] = f"{1 if dtype.kind == 'b' else np.iinfo(dtype).max}u"
                least = np.iinfo(dtype).min if dtype.kind == "i" else 0
                defines["LEAST"] = f"{least}.0f"
        if resampling.boxes is not None:
            salt = next(op.salt for op in resampling.ops if op.kind == GeometryKind.RANDOM_BOX)
            defines |= {
                "QUANTILE_BITS": QUANTILE_BITS,
                "FRACTION_BITS": FRACTION_BITS,
                "SIDE_BITS": SIDE_BITS,
                "ATTEMPTS": ATTEMPTS,
                "BOXES": constants.add(resampling.boxes),
                "SALT": f"{salt % 2**64:#x}u",
                "MEAN_SIDE": mean_side(height, width),
            }
        largest = max(
            source_size, target_size, 12 * height * self._size[0], 12 * width * self._size[1]
        )
        return SampleKernel(
            device, (_SOURCE,), "resize", defines, constants.pack(), target_size, largest
        )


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
    ops = (compiled.ops, compiled.op_count, compiled.boxes)
    for i in range(count):
        image.pixels = source_base + source_offsets[i]
        call(compiled.find_geometry, (geometry, constants.height, constants.width, keys[i], *ops))
        target = target_base + target_offsets[i]
        call(compiled.resample, (address_of(image), geometry, compiled.options, target, workspace))
    return 0
