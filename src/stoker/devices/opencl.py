"""OpenCL devices, through pyopencl. Their index counts through all platforms."""

import copy
import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from stoker.devices.driver import DriverCall, require_index
from stoker.devices.host import ALIGNMENT, aligned_within
from stoker.devices.in_flight import InFlight
from stoker.devices.opencl_launcher import OpenCLLauncher
from stoker.devices.protocol import (
    ComputeDevice,
    ComputeMemory,
    ComputeQueue,
    Device,
    DeviceKernel,
    Event,
    Timestamp,
)
from stoker.errors import DeviceError, import_extra
from stoker.fields import Array
from stoker.units import format_bytes

cl = import_extra("pyopencl", "opencl", DeviceError)
cl_array = import_extra("pyopencl.array", "opencl", DeviceError)

_COMPLETE = cl.command_execution_status.COMPLETE  # Failures lie below it.
_NO_DRIVER = (
    "no OpenCL device was found; install your GPU maker's OpenCL driver, or PoCL to run on the "
    "processor (Debian and Ubuntu: apt install pocl-opencl-icd)"
)

# Devices made from users' queues, by the queue's address. A device holds its queue.
_adopted: weakref.WeakValueDictionary[int, Device] = weakref.WeakValueDictionary()


def _calling(device: str, action: str) -> DriverCall:
    return DriverCall(device, action, (cl.Error,))


class OpenCLMemory(ComputeMemory):
    """An OpenCL buffer, shown as pyopencl arrays."""

    def _views(
        self, storage: Any, shape: tuple[int, ...], dtype: np.dtype[Any], at: range, owner: object
    ) -> Iterator[Any]:
        pattern, queue = _pattern(shape, dtype), self.device.current_queue().native
        for offset in at:
            with _calling(self.device.name, "make an array"):
                if pattern.nbytes and offset and offset % self.device.alignment == 0:
                    # pyopencl refuses `.data` on an array that starts inside its buffer.
                    handle, offset = storage.get_sub_region(offset, pattern.nbytes), 0
                else:
                    handle = cl.Buffer.from_int_ptr(storage.int_ptr)
                # Every view of the array shares this handle, and no other array has it.
                handle.stoker_owner = (storage, owner)
            array = copy.copy(pattern)
            array.queue, array.context, array.events = queue, queue.context, []
            array.base_data, array.offset = handle, offset
            yield array


@functools.lru_cache
def _pattern(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """An array with no memory. Copying it takes a tenth of the time of making one."""
    return cl_array.Array(None, shape, dtype, data=object())


class OpenCLEvent(Timestamp):
    """A marker in an OpenCL queue."""

    def __init__(self, device: ComputeDevice, native: Any, in_flight: InFlight) -> None:
        self.device = device
        self.native = native
        self._in_flight = in_flight
        self._was_awaited = False

    def done(self) -> bool:
        if self._was_awaited:
            return True
        with _calling(self.device.name, "finish its work"):
            status: int = self.native.command_execution_status
        if status < 0:
            raise DeviceError(f"work on {self.device.name} failed with OpenCL status {status}")
        return bool(status == _COMPLETE)

    def wait(self) -> None:
        with _calling(self.device.name, "finish its work"):
            self.native.wait()
            self._in_flight.release_finished()
        self._was_awaited = True

    def seconds_since(self, earlier: Timestamp) -> float:
        if not (isinstance(earlier, OpenCLEvent) and earlier.device is self.device):
            raise DeviceError("time can be measured only between events of one device")
        earlier.wait()
        self.wait()
        with _calling(self.device.name, "time its work (a queue needs PROFILING_ENABLE)"):
            return float(self.native.profile.end - earlier.native.profile.end) / 1e9


class OpenCLQueue(ComputeQueue):
    """An in-order OpenCL command queue."""

    def __init__(self, device: ComputeDevice, native: Any) -> None:
        super().__init__(device, native)
        self._in_flight = InFlight()

    def record(self) -> Event:
        return self.timestamp()

    def timestamp(self) -> Timestamp:
        with _calling(self.device.name, "record an event"):
            marker = cl.enqueue_marker(self.native)
            # Unflushed work may never start while the host polls or another queue waits.
            self.native.flush()
            self._in_flight.release_finished()
        return OpenCLEvent(self.device, marker, self._in_flight)

    def wait_for(self, event: Event) -> None:
        if isinstance(event, OpenCLEvent) and event.device is self.device:
            with _calling(self.device.name, "wait for an event"):
                cl.enqueue_barrier(self.native, wait_for=[event.native])
        else:  # Events do not cross contexts, so the host has to wait.
            event.wait()

    def _upload(self, storage: Any, source: Array, offset: int, kept: bool) -> None:
        self._transfer("upload", storage, source, dst_offset=offset)

    def _download(self, target: Array, storage: Any, offset: int) -> None:
        self._transfer("download", target, storage, src_offset=offset)

    def _copy(
        self, target: Any, source: Any, nbytes: int, target_offset: int, source_offset: int
    ) -> None:
        with _calling(self.device.name, "copy"):
            cl.enqueue_copy(
                self.native,
                target,
                source,
                byte_count=nbytes,
                dst_offset=target_offset,
                src_offset=source_offset,
            )

    def _fill(self, storage: Any, pattern: Array, offset: int, nbytes: int) -> None:
        with _calling(self.device.name, "fill memory"):
            cl.enqueue_fill_buffer(self.native, storage, pattern, offset, nbytes)

    def _launch(
        self,
        kernel: DeviceKernel,
        groups: tuple[int, ...],
        group: tuple[int, ...],
        arguments: list[Any],
    ) -> None:
        with _calling(self.device.name, f"launch {kernel.name}"):
            kernel.native.launch(self.native, groups, group, arguments)

    def _transfer(self, action: str, target: Any, source: Any, **offset: int) -> None:
        with _calling(self.device.name, action):
            event = cl.enqueue_copy(self.native, target, source, is_blocking=False, **offset)
            # The event holds the host array. Dropping it early would block, with the GIL held.
            self._in_flight.hold(event, lambda: event.command_execution_status <= _COMPLETE)


class OpenCLDevice(ComputeDevice):
    """One OpenCL device in one context."""

    kind = "opencl"

    def __init__(self, name: str, queue: Any) -> None:
        super().__init__(name)
        self._context = queue.context
        self._hardware = hardware = queue.device
        self._current = OpenCLQueue(self, queue)
        # Mapping staging memory blocks, so it must not stand behind other work.
        self._mapping_queue = cl.CommandQueue(self._context, hardware)
        self.description = f"{hardware.name.strip()} ({hardware.platform.name})"
        self.memory_bytes = hardware.global_mem_size
        self.has_double = "cl_khr_fp64" in hardware.extensions
        self.is_processor = bool(hardware.type & cl.device_type.CPU)
        self.alignment = hardware.mem_base_addr_align // 8

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> ComputeMemory:
        dtype = np.dtype(dtype)
        storage = self._new_buffer(math.prod(shape) * dtype.itemsize, cl.mem_flags.READ_WRITE)
        return OpenCLMemory(self, shape, dtype, storage)

    def allocate_staging(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        dtype = np.dtype(dtype)
        nbytes = math.prod(shape) * dtype.itemsize + ALIGNMENT
        # OpenCL has no call for pinned memory; drivers pin a mapped buffer with this flag.
        storage = self._new_buffer(nbytes, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        with _calling(self.name, f"pin {format_bytes(nbytes)} of host memory"):
            raw, _ = cl.enqueue_map_buffer(
                self._mapping_queue, storage, access, 0, (nbytes,), np.uint8
            )
        return aligned_within(raw, shape, dtype)

    def new_queue(self) -> ComputeQueue:
        with _calling(self.name, "make a queue"):
            return OpenCLQueue(self, _timed_queue(self._context, self._hardware))

    def current_queue(self) -> ComputeQueue:
        """The user's own queue, or else the one that all of the device's native arrays use."""
        return self._current

    def _new_buffer(self, nbytes: int, flags: int) -> Any:
        with _calling(self.name, f"allocate {format_bytes(nbytes)} of memory"):
            limit = self._hardware.max_mem_alloc_size
            if nbytes > limit:
                raise DeviceError(
                    f"{self.name} could not allocate {format_bytes(nbytes)} of memory: "
                    f"its largest allocation is {format_bytes(limit)}"
                )
            return cl.Buffer(self._context, flags, max(nbytes, 1))

    def _build(self, text: str) -> Any:
        # Division and square roots then round as they do on the host and in CUDA.
        exact = self._hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else []
        options.append("-cl-kernel-arg-info")
        with _calling(self.name, "compile a kernel"):
            return cl.Program(self._context, text).build(options, [self._hardware])

    def _find_kernel(self, module: Any, name: str) -> Any:
        with _calling(self.name, f"find the kernel {name!r} in its source"):
            return OpenCLLauncher(cl.Kernel(module, name))


def count_devices() -> int:
    return len(_all_hardware())


def open_device(index: int) -> Device:
    found = _all_hardware()
    require_index("opencl", index, len(found))
    name = f"opencl:{index}"
    with _calling(name, "start"):
        return OpenCLDevice(name, _timed_queue(cl.Context([found[index]]), found[index]))


def adopt_queue(queue: Any) -> Device:
    """A device in the context of a user's queue, which becomes its current queue."""
    with _calling("opencl", "use this queue"):
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise DeviceError("an out-of-order OpenCL queue cannot be used; pass an in-order one")
        if adopted := _adopted.get(queue.int_ptr):
            return adopted
        found = _all_hardware()
        # A sub-device has no index.
        name = f"opencl:{found.index(queue.device)}" if queue.device in found else "opencl"
        return _adopted.setdefault(queue.int_ptr, OpenCLDevice(name, queue))


def _timed_queue(context: Any, hardware: Any) -> Any:
    return cl.CommandQueue(context, hardware, cl.command_queue_properties.PROFILING_ENABLE)


def _all_hardware() -> list[Any]:
    with _calling("opencl", "list its devices"):
        try:
            platforms = cl.get_platforms()
        except cl.LogicError as error:
            raise DeviceError(_NO_DRIVER) from error
        found = [hardware for platform in platforms for hardware in platform.get_devices()]
    if not found:
        raise DeviceError(_NO_DRIVER)
    return found
