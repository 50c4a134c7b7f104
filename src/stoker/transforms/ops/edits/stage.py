"""Runs the kernel of a `KernelTransform` on the samples that its gates let through."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import Kernel, array_helper
from stoker.native.hashing import draw
from stoker.native.memory import Address, Int64s, UInt64s, pointer, record
from stoker.transforms.compiler.gates import Gate, c_condition, passes_gates
from stoker.transforms.compiler.launch import SampleKernel
from stoker.transforms.compiler.layout import Tables
from stoker.transforms.compiler.stage import DeviceStage, DeviceWork, NativeStage

_BEFORE, _AFTER = Path(__file__).with_name("common.cl"), Path(__file__).with_name("stage.cl")

# The first table. `gates` and `parameters` are offsets of others.
_COUNTS = "frames channels height width salt gate_count parameter_count scratch_size"
_HEADER = np.dtype([(name, np.int64) for name in (*_COUNTS.split(), "gates", "parameters")])


class Edit(NamedTuple):
    """A `KernelTransform`, fitted to one field."""

    label: str
    function: Callable[..., None]
    device_source: str | Path | None
    device_passes: int
    parameters: Array
    scratch_size: int
    salt: int
    gates: tuple[Gate, ...]


class EditStage(NativeStage):
    in_place = True

    def __init__(self, edit: Edit, floats: Field) -> None:
        self.input = self.output = floats
        self.scratch_bytes = edit.scratch_size * floats.dtype.itemsize
        self.kernel = _specialise(edit.function, floats.dtype.name)
        self._edit = edit
        tables = Tables(reserved=_HEADER.itemsize)
        gates = tables.add(np.array(edit.gates, np.int64))
        parameters = tables.add(edit.parameters.astype(floats.dtype))
        self.tables = tables.pack()
        counts = (edit.salt, len(edit.gates), len(edit.parameters), edit.scratch_size)
        header = self.tables[: _HEADER.itemsize].view(_HEADER)
        header[0] = (*four_axes(floats), *counts, gates, parameters)

    def __str__(self) -> str:
        return self._edit.label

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
        return has_floats and self._edit.device_source is not None

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return _DeviceEdit(device, self._edit, self.input, capacity)


def four_axes(field: Field) -> tuple[int, int, int, int]:
    """The sample's shape as kernels see it: frames, channels, height and width."""
    *frames, channels, height, width = (1, 1, 1, *field.shape)
    return math.prod(frames), channels, height, width


class _DeviceEdit(DeviceStage):
    def __init__(self, device: ComputeDevice, edit: Edit, floats: Field, capacity: int) -> None:
        assert edit.device_source is not None
        size = math.prod(floats.shape)
        defines: dict[str, int | str] = {
            **dict(zip(("FRAMES", "CHANNELS", "HEIGHT", "WIDTH"), four_axes(floats), strict=True)),
            "SIZE": size,
            "REAL": c_type(floats.dtype),
            "PASSES": edit.device_passes,
            "SCRATCH_SIZE": edit.scratch_size,
            "SALT": f"{edit.salt % 2**64:#x}u",
            "PASSES_GATES": c_condition(edit.gates),
        }
        sources, parameters = (_BEFORE, edit.device_source, _AFTER), edit.parameters
        largest = max(size, edit.scratch_size)
        self._kernel = SampleKernel(
            device, sources, "edit_samples", defines, parameters.astype(floats.dtype), size, largest
        )
        self._scratch = device.allocate((capacity, edit.scratch_size), floats.dtype)
        self._passes = [np.int32(number) for number in range(edit.device_passes)]

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        for number in self._passes:
            self._kernel.launch(queue, work, self._scratch, number)


@functools.cache
def _specialise(function: Callable[..., None], dtype: str) -> Kernel:
    """Shapes are left to run time, so that one compilation serves every field."""
    edit, real = array_helper(function), np.dtype(dtype).type

    def edit_samples(
        count: int,
        keys: UInt64s,
        source_base: Address,
        source_offsets: Address,
        target_base: Address,
        target_offsets: Int64s,
        tables: Address,
        scratch: Address,
    ) -> int:
        header = record(tables, _HEADER)
        shape = (header.frames, header.channels, header.height, header.width)
        parameters = numba.carray(pointer(tables + header.parameters, real), header.parameter_count)
        spare = numba.carray(pointer(scratch, real), header.scratch_size)
        for i in range(count):
            if passes_gates(keys[i], pointer(tables + header.gates, np.int64), header.gate_count):
                sample = numba.carray(pointer(target_base + target_offsets[i], real), shape)
                try:
                    edit(sample, parameters, draw(keys[i], header.salt), spare)
                except Exception:
                    return 1
        return 0

    return Kernel(edit_samples, uses_arrays=True)
