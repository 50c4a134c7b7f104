"""Running the kernels: on the host's threads, or on an OpenCL or CUDA queue."""

import abc
import math
import time
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from stoker.devices.host import HostDevice, HostMemory
from stoker.devices.protocol import ComputeDevice, ComputeMemory, Device, Memory, Queue, Timestamp
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.program import Meter, Program
from stoker.prefetch.pool import Pool
from stoker.volume.kernels import host, host_colour, optics, packets, parameters, walk
from stoker.volume.model import colours, mixtures
from stoker.volume.model.appearances import Appearance
from stoker.volume.model.visibility import Rect

_HERE = Path(__file__).parent
# The C source takes its constants from the Python modules. As text, they keep double precision.
_CONSTANTS = {
    name: repr(value)
    for module in (parameters, walk, mixtures, colours, optics)
    for name, value in vars(module).items()
    if name.isupper() and not name.startswith("_") and isinstance(value, int | float)
}

_PACKETS_PER_RUN = 32
_CELLS_PER_RUN = 4096
_MOST_ARGUMENTS = 6  # The number of arguments that `take_runs` passes on to a kernel.


class Launcher(abc.ABC):
    """The means to run the kernels on one device, with their working memory.

    One thread drives it. Memory asked for by `name` lasts until that name is asked for again.
    """

    def __init__(self, device: Device, queue: Queue) -> None:
        self.device = device
        self.queue = queue
        self.compute_seconds = 0.0
        self.transfer_seconds = 0.0

    @abc.abstractmethod
    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Memory:
        """Uninitialised memory."""

    @abc.abstractmethod
    def put(self, name: str, array: Array) -> Memory:
        """An array where kernels can read it."""

    @abc.abstractmethod
    def over_cells(self, kernel: str, count: int, *arguments: Memory) -> None: ...

    @abc.abstractmethod
    def over_pixels(self, kernel: str, rect: Rect, *arguments: Memory) -> None: ...

    @abc.abstractmethod
    def picture(self, kernel: str, rect: Rect, channels: int, *arguments: Memory) -> Array:
        """Run a kernel whose last argument is an image of the rectangle, and return that."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Wait for all kernels."""

    @abc.abstractmethod
    def close(self) -> None: ...


def _host_kernels(appearance: Appearance) -> dict[str, Kernel]:
    members = vars(host) | (vars(host_colour) if appearance.colour else {})
    return {name: value for name, value in members.items() if isinstance(value, Kernel)}


def device_source(appearance: Appearance) -> tuple[tuple[Path, ...], dict[str, str]]:
    """The files of the kernels, and their definitions."""
    model = _HERE.parent / "model"
    own = model / ("colours.cl" if appearance.colour else "mixtures.cl")
    sizes = {"CHANNELS": str(appearance.channels), "COUNTS": str(appearance.counts)}
    return (_HERE / "walk.cl", model / "records.cl", own, _HERE / "device.cl"), _CONSTANTS | sizes


def open_launcher(device: Device, threads: int, appearance: Appearance) -> Launcher:
    if isinstance(device, HostDevice):
        return _HostLauncher(device, threads, appearance)
    if not isinstance(device, ComputeDevice):
        raise ConfigError(f"{device.name} cannot trace volumes; use cpu, opencl or cuda")
    if not device.has_double:
        raise ConfigError(f"{device.name} cannot trace volumes: it has no double precision")
    return _QueueLauncher(device, appearance)


class _HostLauncher(Launcher):
    """A launcher that shares each kernel's work among the host's threads."""

    def __init__(self, device: Device, threads: int, appearance: Appearance) -> None:
        super().__init__(device, device.new_queue())
        self._kernels = _host_kernels(appearance)
        self._threads = threads
        self._helpers = Pool(threads - 1)  # The driving thread takes a share too.
        self._scratch: dict[str, Array] = {}

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Memory:
        size = math.prod(shape)
        if name not in self._scratch or self._scratch[name].size < size:
            self._scratch[name] = np.empty(size, dtype)
        return HostMemory(self._scratch[name])

    def put(self, name: str, array: Array) -> Memory:
        return HostMemory(np.ascontiguousarray(array))

    def over_cells(self, kernel: str, count: int, *arguments: Memory) -> None:
        self._share(kernel, count, _CELLS_PER_RUN, arguments)

    def over_pixels(self, kernel: str, rect: Rect, *arguments: Memory) -> None:
        self._share(kernel, packets.count(rect), _PACKETS_PER_RUN, arguments)

    def picture(self, kernel: str, rect: Rect, channels: int, *arguments: Memory) -> Array:
        image = np.empty((rect.height, rect.width, channels))
        self.over_pixels(kernel, rect, *arguments, HostMemory(image))
        return image

    def finish(self) -> None:
        return

    def close(self) -> None:
        self._helpers.close()
        self._scratch.clear()

    def _share(self, name: str, count: int, run: int, arguments: tuple[Memory, ...]) -> None:
        """Cut the work into runs, which each thread takes for as long as there are any."""
        # Compile on one thread, and before the clock starts.
        kernel = self._kernels[name]
        _ = kernel.address, host.take_runs.address
        start = time.perf_counter()
        arrays = [memory.native for memory in arguments]
        taken, addresses = np.zeros(1, np.int64), np.zeros(_MOST_ARGUMENTS, np.int64)
        addresses[: len(arrays)] = kernel.words((0, count, *arrays))[2:]

        def work() -> None:
            program = Program()
            program.add(
                Meter.TRANSFORM, host.take_runs, taken, count, run, kernel.address, addresses
            )
            program.run()

        helpers = [self._helpers.submit(work) for _ in range(1, min(self._threads, count // run))]
        try:
            work()
        finally:
            for helper in helpers:
                helper.result()
        self.compute_seconds += time.perf_counter() - start


class _QueueLauncher(Launcher):
    """A launcher that queues kernels on an OpenCL or CUDA device."""

    device: ComputeDevice

    def __init__(self, device: ComputeDevice, appearance: Appearance) -> None:
        self._source, self._defines = device_source(appearance)
        self._queue = device.new_queue()
        super().__init__(device, self._queue)
        # Allocating stalls some drivers, so working memory is kept.
        self._scratch: dict[str, ComputeMemory] = {}
        self._kernel_times: list[tuple[Timestamp, Timestamp]] = []
        self._copy_times: list[tuple[Timestamp, Timestamp]] = []
        self._uploading: list[Array] = []

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Memory:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._scratch or self._scratch[name].nbytes < nbytes:
            self._scratch.pop(name, None)
            self._scratch[name] = self.device.allocate(shape, dtype)
        return self._scratch[name]

    def put(self, name: str, array: Array) -> Memory:
        memory = self.scratch(name, array.shape, array.dtype)
        self._uploading.append(np.ascontiguousarray(array))
        start = self._queue.timestamp()
        self._queue.upload(memory, self._uploading[-1])
        self._copy_times.append((start, self._queue.timestamp()))
        return memory

    def over_cells(self, kernel: str, count: int, *arguments: Memory) -> None:
        compiled = self.device.kernel(self._source, kernel, self._defines)
        start = self._queue.timestamp()
        self._queue.launch(compiled, count, np.int64(count), *arguments)
        self._kernel_times.append((start, self._queue.timestamp()))

    def over_pixels(self, kernel: str, rect: Rect, *arguments: Memory) -> None:
        self.over_cells(kernel, rect.width * rect.height, *arguments)

    def picture(self, kernel: str, rect: Rect, channels: int, *arguments: Memory) -> Array:
        image = np.empty((rect.height, rect.width, channels))
        memory = self.scratch("image", image.shape, image.dtype)
        self.over_pixels(kernel, rect, *arguments, memory)
        start = self._queue.timestamp()
        self._queue.download(image, memory)
        self._copy_times.append((start, self._queue.timestamp()))
        self.finish()
        return image

    def finish(self) -> None:
        self.compute_seconds += _drain(self._kernel_times)
        self.transfer_seconds += _drain(self._copy_times)
        self._uploading.clear()

    def close(self) -> None:
        self._scratch.clear()


def _drain(spans: list[tuple[Timestamp, Timestamp]]) -> float:
    """Wait for these spans of a queue's work, forget them, and return their total length."""
    seconds = 0.0
    while spans:
        start, end = spans.pop()
        seconds += end.seconds_since(start)
    return seconds
