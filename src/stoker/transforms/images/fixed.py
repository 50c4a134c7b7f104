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
    copy_bytes,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.transforms.compiler.launch import SampleKernel
from stoker.transforms.compiler.layout import Tables
from stoker.transforms.compiler.stage import DeviceStage, NativeStage, Work
from stoker.transforms.images import framing
from stoker.transforms.images.framing import FRAME_WORDS, Kind
from stoker.transforms.images.recipe import PLAN, Recipe
from stoker.transforms.images.resampler import PICTURE, PICTURE_WORDS, workspace_bytes
from stoker.transforms.images.taps import ANTIALIASED, NEAREST

_SOURCE = Path(__file__).with_name("resize.cl")


class ResizeStage(NativeStage):
    """`recipe` crops a random box, if it has boxes, and resizes to `size`."""

    def __init__(self, field: Field, size: tuple[int, int], recipe: Recipe) -> None:
        self.input, self.output = field, Field((*field.shape[:-2], *size), field.dtype)
        self._size, self._recipe = size, recipe
        *leading, height, width = field.shape
        row_bytes = width * field.dtype.itemsize
        picture = (0, row_bytes, 1, math.prod(leading), height * row_bytes, 0, 0, 1)
        self.kernel, self.tables = _resize_each, np.array([0, height, width, *picture], np.int64)
        self.scratch_bytes = sum(
            workspace_bytes(span, scaled, scaled, 1)
            for span, scaled in zip((height, width), size, strict=True)
        )

    def compile(self) -> None:
        super().compile()
        self.tables[0] = self._recipe.plan.record.ctypes.data

    def add_to(self, program: Program, work: Work) -> None:
        self.compile()
        workspace = np.empty(self.scratch_bytes, np.uint8)
        program.add(Meter.TRANSFORM, self.kernel, *work.arguments(), self.tables, workspace)

    def runs_on(self, device: ComputeDevice) -> bool:
        blends_doubles = self._recipe.method != NEAREST and self._recipe.working_dtype == "f8"
        return device.has_double or not blends_doubles

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        recipe, tables = self._recipe, Tables()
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
        if recipe.method != NEAREST:
            access = dtype.name if dtype.name.endswith("float16") else "plain"
            defines |= {
                "ELEMENT": c_type(dtype),
                "REAL": c_type(recipe.working_dtype),
                "ANTIALIASED": int(recipe.method == ANTIALIASED),
                "LOAD": f"load_{access}",
                "STORE": "store_rounded" if dtype.kind in "biu" else f"store_{access}",
            }
            if dtype.kind in "biu":
                defines["LARGEST"] = f"{1 if dtype.kind == 'b' else np.iinfo(dtype).max}u"
        if recipe.boxes is not None:
            salt = next(step.salt for step in recipe.steps if step.kind == Kind.RANDOM_BOX)
            constants = ("QUANTILE_BITS", "FRACTION_BITS", "SIDE_BITS", "ATTEMPTS")
            defines |= {name: getattr(framing, name) for name in constants} | {
                "BOXES": tables.add(recipe.boxes),
                "SALT": f"{salt % 2**64:#x}u",
                "MEAN_SIDE": framing.mean_side(height, width),
            }
        largest = max(
            source_size, target_size, 8 * height * self._size[0], 8 * width * self._size[1]
        )
        return SampleKernel(
            device, (_SOURCE,), "resize", defines, tables.pack(), target_size, largest
        )


@Kernel
def _resize_each(
    count: int,
    keys: UInt64s,
    source_base: int,
    source_offsets: Int64s,
    target_base: int,
    target_offsets: Int64s,
    tables: Int64s,
    workspace: Address,
) -> int:
    plan, height, width = record(tables[0], PLAN), tables[1], tables[2]
    frame = address_of(stack_words(FRAME_WORDS))
    picture = record(address_of(stack_words(PICTURE_WORDS)), PICTURE)
    copy_bytes(address_of(picture), address_of(tables) + 8 * 3, 8 * PICTURE_WORDS)
    for i in range(count):
        picture.pixels = source_base + source_offsets[i]
        call(plan.find_frame, (frame, height, width, keys[i], plan.steps, plan.count, plan.boxes))
        target = target_base + target_offsets[i]
        call(plan.resample, (address_of(picture), frame, plan.style, target, workspace))
    return 0
