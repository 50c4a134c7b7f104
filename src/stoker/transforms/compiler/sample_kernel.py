"""Compiles and launches device kernels that are written with the macros of `sample_kernel.cl`."""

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
        count, keys, source, target, rows, _ = work
        queue.launch(
            self._kernel,
            count * self._threads,
            np.int64(count),
            keys.memory,
            np.int64(keys.offset),
            source.memory,
            np.int64(source.offset),
            target.memory,
            np.int64(target.offset),
            rows.memory if rows else None,
            np.int64(rows.offset if rows else 0),
            self._tables,
            *more,
            group=self._group,
        )
