"""Makes several equal channels of one."""

import math
from pathlib import Path

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice
from stoker.fields import Field
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, copy_bytes, record
from stoker.native.records import Record, struct
from stoker.transforms.compiler.sample_kernel import SampleKernel
from stoker.transforms.compiler.stage import DeviceStage, NativeStage

_SOURCE = Path(__file__).with_suffix(".cl")
_SIZES = struct("planes", "plane_bytes", "copies")


class RepeatingStage(NativeStage):
    """The stage that gives images of one channel `copies` of it."""

    def __init__(self, field: Field, copies: int) -> None:
        self.input, self.kernel, self._copies = field, _repeat, copies
        self.output = Field((*field.shape[:-3], copies, *field.shape[-2:]), field.dtype)
        self._plane_bytes = math.prod(field.shape[-2:]) * field.dtype.itemsize
        planes = math.prod(self.output.shape[:-2])
        self.constants = Record(_SIZES, planes=planes, plane_bytes=self._plane_bytes, copies=copies)

    def runs_on(self, device: ComputeDevice) -> bool:
        return self._plane_bytes > 0

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        word = math.gcd(self._plane_bytes, 8)
        size = self.input.nbytes // word
        defines: dict[str, int | str] = {
            "WORD": c_type(f"u{word}"),
            "SIZE": size,
            "PLANE": self._plane_bytes // word,
            "COPIES": self._copies,
        }
        largest = size * self._copies
        return SampleKernel(device, (_SOURCE,), "repeat", defines, np.empty(0), size, largest)


@Kernel
def _repeat(
    count: int,
    keys: Address,
    source_base: Address,
    source_offsets: Int64s,
    target_base: Address,
    target_offsets: Int64s,
    constants: Address,
) -> int:
    sizes = record(constants, _SIZES)
    for i in range(count):
        for plane in range(sizes.planes):
            source = source_base + source_offsets[i] + plane // sizes.copies * sizes.plane_bytes
            target = target_base + target_offsets[i] + plane * sizes.plane_bytes
            copy_bytes(target, source, sizes.plane_bytes)
    return 0
