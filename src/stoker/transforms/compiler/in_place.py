"""Runs the kernel of a `KernelTransform` on the samples that its conditions let through."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from stoker.devices.kernel_source import Source, c_type
from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import Kernel, array_helper
from stoker.native.hashing import draw
from stoker.native.memory import Address, Int64s, UInt64s, pointer, record
from stoker.native.records import Record, struct
from stoker.transforms.compiler.constants import as_records
from stoker.transforms.compiler.probability import PROBABILITY, Probability, c_condition, is_chosen
from stoker.transforms.compiler.sample_kernel import SampleKernel
from stoker.transforms.compiler.stage import DeviceStage, DeviceWork, NativeStage

DEVICE_HELPERS = Path(__file__).with_name("in_place_helpers.cl")
_AFTER = Path(__file__).with_suffix(".cl")

_CONSTANTS = struct(
    "frames",
    "channels",
    "height",
    "width",
    "salt",
    "conditions",  # PROBABILITY records.
    "condition_count",
    "parameters",  # Floats of the sample's type.
    "parameter_count",
    "scratch_size",  # In floats.
)


class InPlaceOp(NamedTuple):
    """A `KernelTransform`'s kernel, with its parameters for one field."""

    label: str
    function: Callable[..., None]
    device_source: Source | None
    device_passes: int
    parameters: Array
    scratch_size: int
    salt: int
    conditions: tuple[Probability, ...]


class InPlaceStage(NativeStage):
    """The stage that runs an `InPlaceOp`, which changes samples of floats where they lie."""

    mutates_input = True

    def __init__(self, op: InPlaceOp, floats: Field) -> None:
        self.input = self.output = floats
        self.scratch_bytes = op.scratch_size * floats.dtype.itemsize
        self.kernel = _specialise(op.function, floats.dtype.name)
        self._op = op
        frames, channels, height, width = four_axes(floats)
        self.constants = Record(
            _CONSTANTS,
            frames=frames,
            channels=channels,
            height=height,
            width=width,
            salt=op.salt,
            conditions=as_records(PROBABILITY, op.conditions),
            condition_count=len(op.conditions),
            parameters=op.parameters.astype(floats.dtype),
            parameter_count=len(op.parameters),
            scratch_size=op.scratch_size,
        )

    def __str__(self) -> str:
        return self._op.label

    def compile(self) -> None:
        try:
            super().compile()
        except numba.core.errors.NumbaError as error:
            raise ConfigError(
                f"Numba cannot compile the kernel of {self}, which must take (sample, "
                f"parameters, key, scratch): {error}"
            ) from None

    def runs_on(self, device: ComputeDevice) -> bool:
        has_floats = device.has_double or self.input.dtype == np.float32
        return has_floats and self._op.device_source is not None

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return _DeviceInPlaceStage(device, self._op, self.input, capacity)


def four_axes(field: Field) -> tuple[int, int, int, int]:
    """The sample's shape as kernels see it: frames, channels, height and width."""
    *frames, channels, height, width = (1, 1, 1, *field.shape)
    return math.prod(frames), channels, height, width


class _DeviceInPlaceStage(DeviceStage):
    """The device form of an `InPlaceStage`, with one launch for each of its passes."""

    def __init__(self, device: ComputeDevice, op: InPlaceOp, floats: Field, capacity: int) -> None:
        assert op.device_source is not None
        size = math.prod(floats.shape)
        defines: dict[str, int | str] = {
            **dict(zip(("FRAMES", "CHANNELS", "HEIGHT", "WIDTH"), four_axes(floats), strict=True)),
            "SIZE": size,
            "REAL": c_type(floats.dtype),
            "PASSES": op.device_passes,
            "SCRATCH_SIZE": op.scratch_size,
            "SALT": f"{op.salt % 2**64:#x}u",
            "IS_CHOSEN": c_condition(op.conditions),
        }
        own = op.device_source if isinstance(op.device_source, tuple) else (op.device_source,)
        sources, parameters = (DEVICE_HELPERS, *own, _AFTER), op.parameters
        largest = max(size, op.scratch_size)
        self._kernel = SampleKernel(
            device,
            sources,
            "apply_in_place",
            defines,
            parameters.astype(floats.dtype),
            size,
            largest,
        )
        self._scratch = device.allocate((capacity, op.scratch_size), floats.dtype)
        self._passes = [np.int32(number) for number in range(op.device_passes)]

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        for number in self._passes:
            self._kernel.launch(queue, work, self._scratch, number)


@functools.cache
def _specialise(function: Callable[..., None], dtype: str) -> Kernel:
    """Shapes are left to run time, so that one compilation serves every field."""
    apply, real = array_helper(function), np.dtype(dtype).type

    def apply_in_place(
        count: int,
        keys: UInt64s,
        source_base: Address,
        source_offsets: Address,
        target_base: Address,
        target_offsets: Int64s,
        constants: Address,
        scratch: Address,
    ) -> int:
        op = record(constants, _CONSTANTS)
        shape = (op.frames, op.channels, op.height, op.width)
        parameters = numba.carray(pointer(op.parameters, real), op.parameter_count)
        spare = numba.carray(pointer(scratch, real), op.scratch_size)
        for i in range(count):
            if is_chosen(keys[i], op.conditions, op.condition_count):
                sample = numba.carray(pointer(target_base + target_offsets[i], real), shape)
                try:
                    apply(sample, parameters, draw(keys[i], op.salt), spare)
                except Exception:
                    return 1
        return 0

    return Kernel(apply_in_place, uses_arrays=True)
