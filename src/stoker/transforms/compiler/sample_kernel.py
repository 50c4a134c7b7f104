"""Compiles and launches device kernels that are written with the macros of `sample_kernel.cl`."""

import functools
from pathlib import Path

import numpy as np

from stoker.devices.kernel_source import Defines
from stoker.devices.protocol import Argument, ComputeDevice, ComputeQueue
from stoker.fields import Array
from stoker.transforms.compiler.stage import DeviceStage, DeviceWork

_PRELUDE = Path(__file__).with_suffix(".cl")
_WARP = 32
_GROUP = 128
# Enough to pay for a thread's random draws, and few enough to fill a GPU from a small batch.
_ELEMENTS_PER_THREAD = 8
_FRACTION_BITS = 40  # As in `GAPS_BEFORE`.


class SampleKernel(DeviceStage):
    """A device stage that is one kernel, with threads for `elements` elements of each sample.

    `constants` is uploaded once. `largest_index` decides whether 32-bit indices suffice.
    """

    def __init__(
        self,
        device: ComputeDevice,
        sources: tuple[Path | str, ...],
        name: str,
        defines: Defines,
        constants: Array,
        elements: int,
        largest_index: int,
    ) -> None:
        if device.is_processor:  # A core does best with one long loop.
            self._threads, self._group = 1, 1
        else:
            warps = -(-elements // (_WARP * _ELEMENTS_PER_THREAD))
            self._threads, self._group = max(min(elements, warps * _WARP), 1), _GROUP
        index = "int32_t" if largest_index + self._threads < 2**31 else "int64_t"
        defines = {**defines, "THREADS": self._threads, "INDEX": index, "UINDEX": f"u{index}"}
        self._kernel = device.kernel((_PRELUDE, *sources), name, defines)
        self._tables = device.allocate(constants.shape, constants.dtype)
        queue = device.current_queue()
        queue.upload(self._tables, constants)
        queue.record().wait()

    def launch(self, queue: ComputeQueue, work: DeviceWork, *more: Argument) -> None:
        count, keys, source, target, rows, _, batch_size = work
        offsets = keys.offset, source.offset, target.offset, rows.offset if rows else 0
        has_gaps = count > batch_size and (source.gap or target.gap)
        reciprocal = _reciprocal(batch_size, count) if has_gaps else 0
        numbers = _scalars(count, reciprocal, *offsets, source.gap, target.gap)
        memories = keys.memory, source.memory, target.memory, rows.memory if rows else None
        threads = count * self._threads
        queue.launch(
            self._kernel, threads, *numbers, *memories, self._tables, *more, group=self._group
        )


def _reciprocal(batch_size: int, count: int) -> int:
    """Rounded up, it gives the exact quotient of every number below `count`."""
    assert batch_size < count <= 1 << (_FRACTION_BITS // 2)
    return -(-(1 << _FRACTION_BITS) // batch_size)


@functools.lru_cache
def _scalars(*numbers: int) -> tuple[np.int64, ...]:
    """Job after job has the same ones."""
    return tuple(map(np.int64, numbers))
