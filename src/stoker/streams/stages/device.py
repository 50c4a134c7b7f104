"""A moving window on an OpenCL or CUDA device. Only new rows are uploaded."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stoker.devices.buffer import Buffer
from stoker.devices.protocol import ComputeDevice, ComputeMemory, ComputeQueue, DeviceKernel, Event
from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.prefetch.ring import Ring
from stoker.streams.stages import operations
from stoker.streams.stages.chain import StageChain, StageStep
from stoker.streams.stages.moving_window import MovingWindow
from stoker.streams.stages.stage import Stage

BUILTIN_SOURCE = Path(__file__).with_name("builtin.cl")
CUSTOM_SOURCE = Path(__file__).with_name("custom.cl")
_GROUP = 64  # As in builtin.cl.
_SLOTS = 3


@dataclass(frozen=True)
class _StepResult:
    """The output of one step, which is the input of the next."""

    values: Buffer
    loc: Buffer
    scale: Buffer


@dataclass(frozen=True)
class _LoadedStep:
    """A step with its tables, its kernel and its output on the device."""

    step: StageStep
    routes: Buffer
    weights: Buffer
    kernel: DeviceKernel | None
    result: _StepResult


class DeviceMovingWindow(MovingWindow):
    """A moving window in a ring of rows on a device, where the stages run as kernels."""

    def __init__(self, chain: StageChain, device: ComputeDevice) -> None:
        super().__init__(chain.span, [])
        self.chain = chain
        if not device.has_double:
            warn(f"{device.name} has no float64, so stages lose precision on large values")
        self._device = device
        self._real = np.dtype(np.float64 if device.has_double else np.float32)
        self._defines: dict[str, int | str] = {"real": "double" if device.has_double else "float"}
        defines = self._defines | operations.DEFINES
        if chain.dtype == np.float64:
            if not device.has_double:
                raise ConfigError(
                    f'{device.name} has no float64, so it cannot give dtype="float64"'
                )
            defines["result"] = "double"
        self._kernels = {
            name: device.kernel(BUILTIN_SOURCE, name, defines)
            for name in ("unroll", "slide", "rescale", "compose", "narrow")
        }
        # The same ring of rows on both sides. Those before `_next_row` are the newest.
        self._staged = device.allocate_staging((chain.span, chain.inputs), self._real)
        self._rows = device.allocate(self._staged.shape, self._real)
        self._next_row = 0
        self._finished: Event | None = None
        self._input = self._new_result(chain.inputs, chain.span)
        self._input.loc.write_host().fill(0)
        self._input.scale.write_host().fill(1)
        self._steps = [self._load(step) for step in chain.steps]
        fields = len(chain.fields)
        shapes = [(fields, chain.depth), (fields,), (fields,)]
        self._slots = Ring(
            lambda: [device.allocate(shape, chain.dtype) for shape in shapes], _SLOTS
        )

    def start_from(self, rescaling: Array) -> None:
        """Note the loc and the scale, (2, inputs), that the rows have been through already."""
        self._input.loc.write_host()[...], self._input.scale.write_host()[...] = rescaling

    def window(self, fresh: int) -> tuple[Any, Any, Any]:
        """The values, loc and scale, in new arrays. `fresh` rows came since the last call."""
        lease, queue = self._slots.lease(), self._device.current_queue()
        self._compute(queue, fresh, lease.slot)
        # On CUDA, CuPy and PyTorch each have a current stream, and either may read the window.
        others = [x for x in self._device.current_queues().values() if x.native != queue.native]
        for other in others:
            other.wait_for(queue.record())
        lease.fence = functools.partial(_after_all, queue, others)
        values, loc, scale = (part.view(part.shape, part.dtype, owner=lease) for part in lease.slot)
        return values, loc, scale

    def window_to_host(self, values: Array, loc: Array, scale: Array) -> None:
        """Compute a window of all new rows into host arrays."""
        lease, queue = self._slots.lease(), self._device.current_queue()
        self._compute(queue, self.chain.span, lease.slot)
        for target, part in zip((values, loc, scale), lease.slot, strict=True):
            queue.download(target, part)
        queue.record().wait()

    def _append(self, columns: Array, start: int, end: int) -> None:
        if self._finished:  # The last upload may still be reading the staged rows.
            self._finished.wait()
            self._finished = None
        places = (self._next_row + np.arange(end - start)) % self.chain.span
        self._staged[places] = columns.T
        self._next_row = (self._next_row + end - start) % self.chain.span

    def _compute(self, queue: ComputeQueue, fresh: int, slot: list[ComputeMemory]) -> None:
        span, inputs = self._staged.shape
        try:
            self._upload(queue, min(fresh, span))
            result = self._input
            unrolled = result.values.write_device()
            arguments = self._rows, self._next_row, span, inputs, unrolled
            self._launch(queue, "unroll", span * inputs, *arguments)
            for loaded in self._steps:
                self._run(queue, loaded, result, fresh)
                result = loaded.result
            parts = result.values, result.loc, result.scale
            fields, depth = result.values.shape
            self._launch(queue, "narrow", fields * depth, *parts, fields, depth, *slot)
        finally:
            self._finished = queue.record()

    def _upload(self, queue: ComputeQueue, count: int) -> None:
        start = self._next_row - count
        if start < 0:  # They wrap around the ring's end.
            offset = self._staged[:start].nbytes
            queue.upload(self._rows, self._staged[start:], offset)
            start = 0
        queue.upload(self._rows, self._staged[start : self._next_row], self._staged[:start].nbytes)

    def _run(
        self, queue: ComputeQueue, loaded: _LoadedStep, given: _StepResult, fresh: int
    ) -> None:
        step, stage, result = loaded.step, loaded.step.stage, loaded.result
        fields, width = result.values.shape
        times = self._times[self._end - width - stage.history : self._end]
        if type(stage).add is not Stage.add:
            step.add(given.values.read_host(queue), times, fresh)

        if step.is_builtin or loaded.kernel:
            out, *own = (part.write_device() for part in (result.values, result.loc, result.scale))
            source = given.values, loaded.routes
            if step.is_builtin and stage.rescales:
                self._launch(queue, "rescale", fields * _GROUP, *source, width, out, *own)
            else:
                looking_back = loaded.weights, stage.history
                self._launch(
                    queue, "slide", fields * width, *source, fields, width, out, *looking_back
                )
            if loaded.kernel:
                threads = step.outputs * width
                queue.launch(loaded.kernel, threads, given.values.read_device(queue), out, *own)
        else:
            targets = (part.write_host() for part in (result.values, result.loc, result.scale))
            step.process(given.values.read_host(queue), times, *targets)

        earlier = given.loc, given.scale, loaded.routes
        rescaled = step.outputs if stage.rescales else 0
        self._launch(queue, "compose", fields, *earlier, fields, rescaled, result.loc, result.scale)

    def _launch(self, queue: ComputeQueue, name: str, threads: int, *arguments: Any) -> None:
        given = [_as_argument(argument, queue) for argument in arguments]
        queue.launch(self._kernels[name], threads, *given, group=_GROUP)

    def _load(self, step: StageStep) -> _LoadedStep:
        stage, kernel = step.stage, None
        if stage.kernel:
            defines = self._defines | custom_defines(step)
            kernel = self._device.kernel((stage.kernel, CUSTOM_SOURCE), "run_stage", defines)
        elif not step.is_builtin and not stage._runs_on_host():
            raise ConfigError(f"{stage} has neither a `process` method nor a `kernel`")
        routes, weights = (
            self._constant(step.routes),
            self._constant(step.weights.astype(self._real)),
        )
        return _LoadedStep(
            step, routes, weights, kernel, self._new_result(len(step.routes), step.width)
        )

    def _constant(self, array: Array) -> Buffer:
        buffer = Buffer(self._device, array.shape, array.dtype)
        buffer.write_host()[...] = array
        return buffer

    def _new_result(self, fields: int, width: int) -> _StepResult:
        shapes = (fields, width), (fields,), (fields,)
        return _StepResult(*(Buffer(self._device, shape, self._real) for shape in shapes))


def custom_defines(step: StageStep) -> dict[str, int]:
    history = step.stage.history
    return {
        "INPUTS": step.inputs,
        "OUTPUTS": step.outputs,
        "HISTORY": history,
        "DEPTH": step.width,
        "COLUMNS": history + step.width,
        "RESCALES": bool(step.stage.rescales),
    }


def _after_all(queue: ComputeQueue, others: list[ComputeQueue]) -> Event:
    """One event that follows the work in all these queues."""
    for other in others:
        queue.wait_for(other.record())
    return queue.record()


def _as_argument(argument: Any, queue: ComputeQueue) -> Any:
    if isinstance(argument, Buffer):
        return argument.read_device(queue)
    return argument if isinstance(argument, ComputeMemory) else np.int64(argument)
