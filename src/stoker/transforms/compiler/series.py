"""Several stages run as one, handing over through scratch memory."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.errors import StokerError
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import (
    Address,
    Int64s,
    address_of,
    call,
    nth_record,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct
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

# Samples go through all stages in rounds of about this size, which stay in a core's own cache.
_ROUND_BYTES = 96 * 1024
# The buffers that a stage can read and write. 0 and 1 are scratch memory.
_SOURCE, _TARGET = 2, 3
_BUFFERS = 4
_WORD_BYTES = 8

_SERIES = struct(
    "round_samples",
    "scratch_offsets",  # Of a round's samples in a scratch buffer.
    "buffer_bytes",  # Of one scratch buffer.
    "buffer_count",
    "calls",  # One _CALL for each stage.
    "call_count",
)
# `source` and `target` are numbers of buffers.
_CALL = struct("kernel", "constants", "source", "target")


def join_stages(stages: Sequence[Stage]) -> list[Stage]:
    """The same work, with each run of native stages as one stage that is not in place."""
    joined: list[Stage] = []
    for is_native, group in itertools.groupby(stages, lambda s: isinstance(s, NativeStage)):
        run = list(group)
        if is_native and run[0].mutates_input:
            run.insert(0, copying_stage(run[0].input))
        natives = [stage for stage in run if isinstance(stage, NativeStage)]
        joined += [SeriesStage(natives)] if len(natives) > 1 else run
    return joined


def _assign_buffers(stages: Sequence[Stage]) -> tuple[list[tuple[int, int]], list[int]]:
    """The buffers that each stage reads and writes, and a sample's bytes in each scratch buffer."""
    last = max(k for k, stage in enumerate(stages) if not stage.mutates_input)
    buffers, sizes = [_SOURCE], [0, 0]
    for k, stage in enumerate(stages):
        if stage.mutates_input:
            buffer = buffers[-1]
        elif k == last:
            buffer = _TARGET
        else:
            buffer = 1 if buffers[-1] == 0 else 0
        if buffer < _SOURCE:
            sizes[buffer] = max(sizes[buffer], stage.output.nbytes)
        buffers.append(buffer)
    return list(itertools.pairwise(buffers)), sizes


class SeriesStage(Stage):
    """Several native stages run as one, a few samples at a time, so that those stay in cache."""

    is_repeatable = True

    def __init__(self, stages: Sequence[NativeStage]) -> None:
        self.stages = stages
        self.input, self.output = stages[0].input, stages[-1].output
        self._buffers, sizes = _assign_buffers(stages)
        pitch = _whole_lines(max(stage.output.nbytes for stage in stages))
        self._offsets = np.arange(max(_ROUND_BYTES // pitch, 1), dtype=np.int64) * pitch
        self._buffer_bytes = len(self._offsets) * pitch
        self._buffer_count = sum(size > 0 for size in sizes)
        own_bytes = max(stage.scratch_bytes for stage in stages)
        self.scratch_bytes = self._buffer_count * self._buffer_bytes + own_bytes + 2 * CACHE_LINE

    def compile(self) -> None:
        _ = self._series, _run_series.address

    def add_to(self, program: Program, work: Work) -> None:
        scratch = np.empty(self.scratch_bytes // 8, np.int64)
        program.add(Meter.TRANSFORM, _run_series, *work.arguments(), self._series, scratch)
        program.add_check(lambda: self._raise_failure(scratch))

    def runs_on(self, device: ComputeDevice) -> bool:
        return all(stage.runs_on(device) for stage in self.stages)

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return DeviceSeries(device, self.stages, capacity)

    def _raise_failure(self, scratch: Array) -> None:
        if failed := scratch[0]:
            raise StokerError(f"the kernel of {self.stages[failed - 1]} raised an exception")

    @functools.cached_property
    def _series(self) -> Record:
        calls = Record(_CALL, len(self.stages))
        for k, (stage, (source, target)) in enumerate(zip(self.stages, self._buffers, strict=True)):
            stage.compile()
            calls.set(
                k, kernel=stage.kernel, constants=stage.constants, source=source, target=target
            )
        return Record(
            _SERIES,
            round_samples=len(self._offsets),
            scratch_offsets=self._offsets,
            buffer_bytes=self._buffer_bytes,
            buffer_count=self._buffer_count,
            calls=calls,
            call_count=len(calls),
        )


def _whole_lines(nbytes: int) -> int:
    return max(-(-nbytes // CACHE_LINE), 1) * CACHE_LINE


@Kernel
def _run_series(
    count: int,
    keys: Address,
    source_base: int,
    source_offsets: Address,
    target_base: int,
    target_offsets: Address,
    series_at: Address,
    memory: Int64s,
) -> None:
    """The first word of `memory` gets the number, from 1, of a stage that failed, or else 0."""
    series = record(series_at, _SERIES)
    memory[0] = 0
    scratch = (address_of(memory) // CACHE_LINE + 1) * CACHE_LINE
    bases, offsets = stack_words(_BUFFERS), stack_words(_BUFFERS)
    bases[0], bases[1] = scratch, scratch + series.buffer_bytes
    bases[_SOURCE], bases[_TARGET] = source_base, target_base
    offsets[0] = offsets[1] = series.scratch_offsets
    own_scratch = scratch + series.buffer_count * series.buffer_bytes
    for first in range(0, count, series.round_samples):
        skipped = first * _WORD_BYTES
        offsets[_SOURCE], offsets[_TARGET] = source_offsets + skipped, target_offsets + skipped
        samples = (min(series.round_samples, count - first), keys + skipped)
        for number in range(series.call_count):
            stage = nth_record(series.calls, _CALL, number)
            source, target = stage.source, stage.target
            rows = (bases[source], offsets[source], bases[target], offsets[target])
            if call(stage.kernel, (*samples, *rows, stage.constants, own_scratch)):
                memory[0] = number + 1
                return


class DeviceSeries(DeviceStage):
    """Several device stages launched in turn, which hand over through scratch memory."""

    def __init__(self, device: ComputeDevice, stages: Sequence[Stage], capacity: int) -> None:
        self._stages = [stage.on_device(device, capacity) for stage in stages]
        self._buffers, sizes = _assign_buffers(stages)
        self._scratch = [
            DevicePointer(device.allocate((capacity, size), np.uint8)) for size in sizes
        ]

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        count, keys, _, _, rows, tables, batch_size = work
        buffers = [*self._scratch, work.source, work.target]
        for stage, (source, target) in zip(self._stages, self._buffers, strict=True):
            own = DeviceWork(
                count, keys, buffers[source], buffers[target], rows, tables, batch_size
            )
            stage.launch(queue, own)
            rows = None
