"""Several stages run as one, handing over through scratch memory."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.errors import StokerError
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, address_of, call, stack_words
from stoker.native.program import Meter, Program
from stoker.transforms.compiler.fused import copying_stage
from stoker.transforms.compiler.nest import CACHE_LINE
from stoker.transforms.compiler.stage import (
    DevicePointer,
    DeviceStage,
    DeviceWork,
    NativeStage,
    Stage,
    Work,
)

# Samples go through all stages in blocks of about this size, which stay in a core's own cache.
_BLOCK_BYTES = 96 * 1024
# Where samples lie. The two scratch places are 0 and 1.
_SOURCE, _TARGET = 2, 3


def join_stages(stages: Sequence[Stage]) -> list[Stage]:
    """The same work, with each run of native stages as one stage that is not in place."""
    joined: list[Stage] = []
    for is_native, group in itertools.groupby(stages, lambda s: isinstance(s, NativeStage)):
        run = list(group)
        if is_native and run[0].in_place:
            run.insert(0, copying_stage(run[0].input))
        natives = [stage for stage in run if isinstance(stage, NativeStage)]
        joined += [SeriesStage(natives)] if len(natives) > 1 else run
    return joined


def _route(stages: Sequence[Stage]) -> tuple[list[tuple[int, int]], list[int]]:
    """Where each stage reads and writes, and the bytes of a sample in each scratch place."""
    last = max(k for k, stage in enumerate(stages) if not stage.in_place)
    places, sizes = [_SOURCE], [0, 0]
    for k, stage in enumerate(stages):
        place = places[-1] if stage.in_place else _TARGET if k == last else int(places[-1] == 0)
        if place < _SOURCE:
            sizes[place] = max(sizes[place], stage.output.nbytes)
        places.append(place)
    return list(itertools.pairwise(places)), sizes


class SeriesStage(Stage):
    """On the host, a sample leaves the cache only once, after the last of `stages`."""

    is_repeatable = True

    def __init__(self, stages: Sequence[NativeStage]) -> None:
        self.stages = stages
        self.input, self.output = stages[0].input, stages[-1].output
        self._route, sizes = _route(stages)
        pitch = _whole_lines(max(stage.output.nbytes for stage in stages))
        self._block = max(_BLOCK_BYTES // pitch, 1)
        self._offsets = np.arange(self._block, dtype=np.int64) * pitch
        self._place_bytes = self._block * pitch
        self._places = sum(size > 0 for size in sizes)
        own_bytes = max(stage.scratch_bytes for stage in stages)
        self.scratch_bytes = self._places * self._place_bytes + own_bytes + 2 * CACHE_LINE

    def compile(self) -> None:
        _ = self._plan, _run_blocks.address

    def add_to(self, program: Program, work: Work) -> None:
        scratch = np.empty(self.scratch_bytes // 8, np.int64)
        program.add(Meter.TRANSFORM, _run_blocks, *work.arguments(), self._plan, scratch)
        program.add_check(lambda: self._raise_failure(scratch))

    def runs_on(self, device: ComputeDevice) -> bool:
        return all(stage.runs_on(device) for stage in self.stages)

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return DeviceSeries(device, self.stages, capacity)

    def _raise_failure(self, scratch: Array) -> None:
        if failed := scratch[0]:
            raise StokerError(f"the kernel of {self.stages[failed - 1]} raised an exception")

    @functools.cached_property
    def _plan(self) -> Array:
        words = [self._block, self._offsets.ctypes.data, self._place_bytes, self._places]
        words.append(len(self.stages))
        for stage, places in zip(self.stages, self._route, strict=True):
            stage.compile()
            words += [stage.kernel.address, stage.constants.ctypes.data, *places]
        return np.array(words, np.int64)


def _whole_lines(nbytes: int) -> int:
    return max(-(-nbytes // CACHE_LINE), 1) * CACHE_LINE


@Kernel
def _run_blocks(
    count: int,
    keys: Address,
    source_base: int,
    source_offsets: Address,
    target_base: int,
    target_offsets: Address,
    plan: Int64s,
    memory: Int64s,
) -> None:
    """The first word of `memory` gets the number, from 1, of a stage that failed, or else 0."""
    block, block_offsets, place_bytes, places, stages = plan[0], plan[1], plan[2], plan[3], plan[4]
    memory[0] = 0
    scratch = (address_of(memory) // CACHE_LINE + 1) * CACHE_LINE
    bases, offsets = stack_words(4), stack_words(4)
    bases[0], bases[1] = scratch, scratch + place_bytes
    bases[_SOURCE], bases[_TARGET] = source_base, target_base
    offsets[0] = offsets[1] = block_offsets
    own_scratch = scratch + places * place_bytes
    for first in range(0, count, block):
        offsets[_SOURCE], offsets[_TARGET] = source_offsets + 8 * first, target_offsets + 8 * first
        samples = (min(block, count - first), keys + 8 * first)
        for stage in range(stages):
            at = 5 + 4 * stage
            kernel, constants, source, target = plan[at], plan[at + 1], plan[at + 2], plan[at + 3]
            rows = (bases[source], offsets[source], bases[target], offsets[target])
            if call(kernel, (*samples, *rows, constants, own_scratch)):
                memory[0] = stage + 1
                return


class DeviceSeries(DeviceStage):
    def __init__(self, device: ComputeDevice, stages: Sequence[Stage], capacity: int) -> None:
        self._stages = [stage.on_device(device, capacity) for stage in stages]
        self._route, sizes = _route(stages)
        self._scratch = [
            DevicePointer(device.allocate((capacity, size), np.uint8)) for size in sizes
        ]

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        count, keys, rows = work.samples, work.keys, work.rows
        buffers = [*self._scratch, work.source, work.target]
        for stage, (source, target) in zip(self._stages, self._route, strict=True):
            stage.launch(queue, DeviceWork(count, keys, buffers[source], buffers[target], rows))
            rows = None
