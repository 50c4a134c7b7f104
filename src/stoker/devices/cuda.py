"""CUDA devices, through CuPy, in the primary context that PyTorch and JAX use too."""

import itertools
import math
import sys
import threading
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from stoker.devices.cuda_extra import cuda_extra
from stoker.devices.driver import DriverCall, require_index
from stoker.devices.host import ALIGNMENT, aligned_within
from stoker.devices.in_flight import InFlight
from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import (
    ComputeDevice,
    ComputeMemory,
    ComputeQueue,
    Device,
    DeviceKernel,
    Event,
    Timestamp,
)
from stoker.errors import DeviceError, import_extra, warn
from stoker.fields import Array
from stoker.launchers import find_ranks
from stoker.native.records import address
from stoker.units import format_bytes

cupy = import_extra("cupy", cuda_extra(), DeviceError)
runtime = cupy.cuda.runtime

_FILL = Path(__file__).with_name("fill.cl")
_FILL_GROUP = 256
_SUCCESS, _NOT_READY = 0, 600  # cudaSuccess, cudaErrorNotReady

# CuPy's runtime and driver errors, and a library that it cannot load, are all RuntimeErrors.
# Compiling also touches files and starts a process, which looks for CUDA's headers.
_ERRORS = (RuntimeError, OSError, MemoryError, OverflowError, cupy.cuda.compiler.CompileException)


class CudaMemory(ComputeMemory):
    """An allocation on a CUDA device, shown as CuPy arrays."""

    device: "CudaDevice"

    def _views(
        self, storage: Any, shape: tuple[int, ...], dtype: np.dtype[Any], at: range, owner: object
    ) -> Iterator[Any]:
        # Views and DLPack tensors hold the array's memory object, and so what that holds.
        held = cupy.cuda.UnownedMemory(
            storage.ptr, self.nbytes, (storage, owner), storage.device_id
        )
        pointers = map(cupy.cuda.MemoryPointer, itertools.repeat(held), at)
        return map(cupy.ndarray, itertools.repeat(shape), itertools.repeat(dtype), pointers)


class CudaEvent(Timestamp):
    """A CUDA event."""

    def __init__(self, device: "CudaDevice", native: Any) -> None:
        self.device = device
        self.native = native
        self._is_done = False

    def done(self) -> bool:
        if not self._is_done:
            with self.device.watching("finish its work"):
                # The event's own `done` would take a failure for work that is still running.
                status = runtime.eventQuery(self.native.ptr)
                if status not in (_SUCCESS, _NOT_READY):
                    self.native.synchronize()  # It raises that failure.
            self._is_done = status != _NOT_READY
        return self._is_done

    def wait(self) -> None:
        if not self._is_done:
            with self.device.watching("finish its work"):
                self.native.synchronize()
            self._is_done = True
        self.device.in_flight.release_finished()

    def seconds_since(self, earlier: Timestamp) -> float:
        if not (isinstance(earlier, CudaEvent) and earlier.device is self.device):
            raise DeviceError("time can be measured only between events of one device")
        earlier.wait()
        self.wait()
        with self.device.watching("time its work"):
            return float(cupy.cuda.get_elapsed_time(earlier.native, self.native)) / 1e3


class CudaQueue(ComputeQueue):
    """A CUDA stream."""

    device: "CudaDevice"

    def record(self) -> Event:
        return self._record(timed=False)

    def timestamp(self) -> Timestamp:
        return self._record(timed=True)

    def wait_for(self, event: Event) -> None:
        if isinstance(event, CudaEvent):
            with self.device.calling("wait for an event"):
                self.native.wait_event(event.native)
        else:  # Another driver's event, so the host has to wait.
            event.wait()

    def _record(self, timed: bool) -> CudaEvent:
        with self.device.calling("record an event"):
            # A blocking event sleeps while it waits, leaving the core to the workers.
            event = cupy.cuda.Event(block=True, disable_timing=not timed)
            event.record(self.native)
        return CudaEvent(self.device, event)

    def _upload(self, storage: Any, source: Array, offset: int, kept: bool) -> None:
        self._memcpy("upload", storage.ptr + offset, address(source), source.nbytes)
        if not kept:
            self.device.in_flight.hold(source, self.record().done)

    def _download(self, target: Array, storage: Any, offset: int) -> None:
        self._memcpy("download", address(target), storage.ptr + offset, target.nbytes)
        self.device.in_flight.hold(target, self.record().done)

    def _copy(
        self, target: Any, source: Any, nbytes: int, target_offset: int, source_offset: int
    ) -> None:
        self._memcpy("copy", target.ptr + target_offset, source.ptr + source_offset, nbytes)

    def _memcpy(self, action: str, target: int, source: int, nbytes: int) -> None:
        with self.device.calling(action):
            runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, self.native.ptr)

    def _fill(self, storage: Any, pattern: Array, offset: int, nbytes: int) -> None:
        distinct_bytes = set(pattern.tobytes())
        if len(distinct_bytes) == 1:
            with self.device.calling("fill memory"):
                (storage + offset).memset_async(distinct_bytes.pop(), nbytes, self.native)
            return
        kernel = self.device.kernel(_FILL, "fill", {"ELEMENT": c_type(pattern.dtype)})
        count = nbytes // pattern.itemsize
        arguments = [storage + offset, np.int64(count), pattern[0]]
        self._launch(kernel, (-(-count // _FILL_GROUP),), (_FILL_GROUP,), arguments)

    def _launch(
        self,
        kernel: DeviceKernel,
        groups: tuple[int, ...],
        group: tuple[int, ...],
        arguments: list[Any],
    ) -> None:
        values = [
            x if isinstance(x, np.generic) else np.uintp(x.ptr if x else 0) for x in arguments
        ]
        with self.device.calling(f"launch {kernel.name}"):
            kernel.native(groups, group, tuple(values), stream=self.native)


class _CallOnGpu(DriverCall):
    """A `DriverCall` during which GPU `index` is the thread's device."""

    __slots__ = ("_index", "_previous")

    def __init__(self, device: str, action: str, index: int) -> None:
        self._device, self._action, self._errors = device, action, _ERRORS
        self._index = self._previous = index

    def __enter__(self) -> None:
        super().__enter__()
        try:
            if not _this_thread.has_called:
                _give_thread_a_context(self._index)
            if (previous := runtime.getDevice()) != self._index:
                runtime.setDevice(self._index)
                self._previous = previous
        except _ERRORS as error:
            raise self.failure(error) from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._previous != self._index:
            with DriverCall(self._device, self._action, _ERRORS):
                runtime.setDevice(self._previous)
        if error is not None:
            super().__exit__(kind, error, traceback)


class _Thread(threading.local):
    """Whether the running thread has called the driver yet."""

    has_called = False


_this_thread = _Thread()


def _give_thread_a_context(index: int) -> None:
    """A new thread is on GPU 0, and going back there would give each rank a context on it."""
    is_worker = threading.current_thread() is not threading.main_thread()
    if not cupy.cuda.driver.ctxGetCurrent() and (is_worker or runtime.getDevice() == index):
        runtime.setDevice(index)
    _this_thread.has_called = True


class _TorchStream:
    """PyTorch's stream under the CUDA stream protocol, which its older versions lack."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._stream.cuda_stream


class CudaDevice(ComputeDevice):
    """One NVIDIA GPU."""

    kind = "cuda"
    has_double = True
    alignment = 256

    def __init__(self, index: int) -> None:
        super().__init__(f"cuda:{index}")
        self._index = index
        self.in_flight = InFlight()
        # Kept for good, since a CuPy stream may destroy what it wraps. PyTorch has a fixed few.
        self._torch_queues: dict[int, CudaQueue] = {}
        self._wrapping = threading.RLock()
        with DriverCall(self.name, "start", _ERRORS):
            properties = runtime.getDeviceProperties(index)
        self.description = properties["name"].decode()
        self.memory_bytes = properties["totalGlobalMem"]

    def calling(self, action: str) -> DriverCall:
        """Make this the thread's device for a few driver calls."""
        return _CallOnGpu(self.name, action, self._index)

    def watching(self, action: str) -> DriverCall:
        """For calls that only look at events, which they can do from any GPU's context."""
        if _this_thread.has_called:
            return DriverCall(self.name, action, _ERRORS)
        return self.calling(action)

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> ComputeMemory:
        dtype = np.dtype(dtype)
        nbytes = math.prod(shape) * dtype.itemsize
        # CuPy's pool would reuse memory that other streams still work on; cudaFree waits for them.
        with self.calling(f"allocate {format_bytes(nbytes)} of memory"):
            storage = cupy.cuda.MemoryPointer(cupy.cuda.Memory(max(nbytes, 1)), 0)
        return CudaMemory(self, shape, dtype, storage)

    def allocate_staging(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        dtype = np.dtype(dtype)
        nbytes = math.prod(shape) * dtype.itemsize + ALIGNMENT
        with self.calling(f"pin {format_bytes(nbytes)} of host memory"):
            pinned = cupy.cuda.PinnedMemory(nbytes, runtime.hostAllocPortable)
        raw = np.frombuffer(cupy.cuda.PinnedMemoryPointer(pinned, 0), np.uint8, nbytes)
        return aligned_within(raw, shape, dtype)

    def new_queue(self) -> ComputeQueue:
        with self.calling("make a stream"):
            return CudaQueue(self, cupy.cuda.Stream(non_blocking=True))

    def current_queue(self) -> ComputeQueue:
        """The stream chosen in PyTorch, or else in CuPy. Both have the same default stream."""
        in_cupy, *in_torch = self.current_queues().values()
        return in_torch[0] if in_torch and in_torch[0].native.ptr else in_cupy

    def current_queues(self) -> Mapping[int, ComputeQueue]:
        torch = sys.modules.get("torch")
        with DriverCall(self.name, "find the current stream", _ERRORS):
            stream = cupy.cuda.get_current_stream(self._index)
            if stream.ptr == runtime.streamPerThread:
                # That handle means another stream on each thread. This one orders them all.
                stream = cupy.cuda.Stream.null
            queues = {stream.ptr: CudaQueue(self, stream)}
            if torch and torch.cuda.is_initialized():
                stream = torch.cuda.current_stream(self._index)
                if stream.cuda_stream not in queues:
                    queues[stream.cuda_stream] = self._torch_queue(stream)
        return queues

    def current_handles(self) -> Hashable:
        handle: int = cupy.cuda.get_current_stream(self._index).ptr
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            return handle, torch.cuda.current_stream(self._index).cuda_stream
        return handle

    def _torch_queue(self, stream: Any) -> CudaQueue:
        if not stream.cuda_stream:
            return CudaQueue(self, cupy.cuda.Stream.null)
        with self._wrapping:
            if stream.cuda_stream not in self._torch_queues:
                wrapped = cupy.cuda.Stream.from_external(_TorchStream(stream))
                self._torch_queues[stream.cuda_stream] = CudaQueue(self, wrapped)
            return self._torch_queues[stream.cuda_stream]

    def _build(self, text: str) -> Any:
        with self.calling("compile a kernel"):
            module = cupy.RawModule(code=text)
            module.compile()
        return module

    def _find_kernel(self, module: Any, name: str) -> Any:
        with self.calling(f"find the kernel {name!r} in its source"):
            return module.get_function(name).kernel


def count_devices() -> int:
    action = "find an NVIDIA GPU (install its driver, so that nvidia-smi lists it)"
    with DriverCall("cuda", action, _ERRORS):
        return int(runtime.getDeviceCount())


def warn_if_on_another_gpu() -> None:
    """A plain "cuda" is GPU 0 here, but in PyTorch it is the current GPU."""
    for index, evidence in _chosen_gpus():
        if index != 0:
            warn(
                f'device="cuda" means "cuda:0", but {evidence}; '
                f'pass "cuda:{index}", or "cuda:0" if that is the GPU you want'
            )
            return


def _chosen_gpus() -> Iterator[tuple[int, str]]:
    """Each sign of the GPU that this process works on, and the words for that sign."""
    count = count_devices()
    torch = sys.modules.get("torch")
    with DriverCall("cuda", "find the current device", _ERRORS):
        in_torch = torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0
        in_cupy = runtime.getDevice()
    yield in_torch, f"PyTorch's current device is {in_torch}"
    yield in_cupy, f"CuPy's current device is {in_cupy}"
    # Where each rank is shown only its own GPU, that one is GPU 0.
    if (rank := find_ranks().local_rank) is not None:
        yield rank % count, f"the local rank is {rank}"


def open_device(index: int) -> Device:
    require_index("cuda", index, count_devices())
    return CudaDevice(index)
