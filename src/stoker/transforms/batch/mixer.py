"""The kernels that mix each image of a batch with another."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import types

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.fields import Array, Field
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int32s, copy_bytes, intrinsic
from stoker.native.numbers import convert, is_float, number_code
from stoker.native.program import Meter, Program
from stoker.native.simd import emit
from stoker.native.simd.vectors import LANES
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.compiler.sample_kernel import SampleKernel
from stoker.transforms.compiler.stage import DeviceStage, DeviceWork, Stage, Work

_SOURCE = Path(__file__).with_suffix(".cl")
# `mixer.cl` repeats these. A weight counts steps so fine that float32 just holds it and its rest.
WHOLE = 2**24
_WEIGHT, _TOP, _LEFT, _BOTTOM, _RIGHT, _PARTNERS = range(6)  # Places in a batch's table.


class Mixture(NamedTuple):
    """In one box, each image keeps `weight` / WHOLE of itself, and takes the rest from another."""

    weight: int
    top: int
    left: int
    bottom: int
    right: int

    def own_share(self, height: int, width: int) -> float:
        area = (self.bottom - self.top) * (self.right - self.left) / (height * width)
        return 1 - area * (1 - self.weight / WHOLE)

    def table(self, partners: Array) -> Array:
        """A sample that is its own partner stays as it is."""
        return np.concatenate([self, partners], dtype=np.int32)


class Mixer(Stage):
    """The stage that mixes one whole batch, by the table that the work has for it.

    On the host, source and target are one array, and only one sample has a later partner.
    """

    def __init__(self, field: Field) -> None:
        self.input = self.output = field
        self.scratch_bytes = field.nbytes
        # Other types are only copied, which any of the kernels can do.
        self._kernel = _specialise(number_code(field.dtype) if is_float(field.dtype) else "f4")

    def compile(self) -> None:
        _ = self._kernel.address

    def add_to(self, program: Program, work: Work) -> None:
        table, images = work.tables[self], work.target.as_array(self.input, work.count)
        later = table[_PARTNERS:][table[_PARTNERS:] > np.arange(work.count)]
        frames, channels, height, width = four_axes(self.input)
        shape = (work.count, frames * channels, height, width, images.itemsize)
        program.add(Meter.TRANSFORM, self._kernel, images, images[later], table, *shape)

    def runs_on(self, device: ComputeDevice) -> bool:
        return device.has_double or self.input.dtype != np.float64

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return _DeviceMixer(device, self, capacity)


class _DeviceMixer(DeviceStage):
    """The device form of a `Mixer`. Each launch first uploads its batch's table."""

    def __init__(self, device: ComputeDevice, mixer: Mixer, capacity: int) -> None:
        *_, height, width = four_axes(mixer.input)
        size = math.prod(mixer.input.shape)
        defines = {"SIZE": size, "HEIGHT": height, "WIDTH": width, **_types(mixer.input.dtype)}
        self._mixer = mixer
        self._kernel = SampleKernel(
            device, (_SOURCE,), "mix_batch", defines, np.empty(0), size, size
        )
        self._table = device.allocate((_PARTNERS + capacity,), np.int32)

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        queue.upload(self._table, work.tables[self._mixer])
        self._kernel.launch(queue, work, self._table)


def _types(dtype: np.dtype[Any]) -> Mapping[str, int | str]:
    if not is_float(dtype):
        return {"ELEMENT": c_type(f"u{dtype.itemsize}")}
    access = dtype.name if dtype.itemsize == 2 else "plain"
    return {
        "ELEMENT": c_type(dtype),
        "REAL": "double" if dtype.itemsize == 8 else "float",
        "LOAD": f"load_{access}",
        "STORE": f"store_{access}",
    }


@functools.cache
def _specialise(code: str) -> Kernel:
    def mix_batch(
        images: Address,
        saved: Address,
        table: Int32s,
        count: int,
        planes: int,
        height: int,
        width: int,
        itemsize: int,
    ) -> None:
        """Going backwards, it finds each partner unchanged, but for the one that was `saved`."""
        weight, plane_bytes = table[_WEIGHT] / WHOLE, height * width * itemsize
        corner = (table[_TOP] * width + table[_LEFT]) * itemsize
        rows, length = table[_BOTTOM] - table[_TOP], table[_RIGHT] - table[_LEFT]
        if length == width:
            rows, length = 1, rows * width
        whole_vectors = length - length % LANES
        for i in range(count - 1, -1, -1):
            partner = table[_PARTNERS + i]
            own = images + i * planes * plane_bytes
            other = saved if partner > i else images + partner * planes * plane_bytes
            for run in range(0 if partner == i else planes * rows):
                at = corner + run // rows * plane_bytes + run % rows * width * itemsize
                if weight == 0:
                    copy_bytes(own + at, other + at, length * itemsize)
                    continue
                for x in range(0, whole_vectors, LANES):
                    _blend(own + at + x * itemsize, other + at + x * itemsize, weight, code, LANES)
                for x in range(whole_vectors, length):
                    _blend(own + at + x * itemsize, other + at + x * itemsize, weight, code, 1)

    return Kernel(mix_batch)


@intrinsic
def _blend(typing: Any, own: Any, other: Any, weight: Any, code: Any, lanes: Any) -> Any:
    """The `lanes` floats at `own` keep `weight` of themselves, and take the rest from `other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored, count = code.literal_value, lanes.literal_value
        real, terms = "f8" if stored == "f8" else "f4", []
        rest = builder.fsub(args[2].type(1), args[2])
        for address, share in [(args[0], args[2]), (args[1], rest)]:
            values = convert(builder, emit.load(builder, address, stored, count), stored, real)
            shares = emit.splat(builder, convert(builder, share, "f8", real), count)
            terms.append(builder.fmul(values, shares))
        emit.store(builder, args[0], convert(builder, builder.fadd(*terms), real, stored))

    return types.void(types.int64, types.int64, types.float64, code, lanes), generate
