"""What every back end provides: memory, in-order queues, and events between them.

OpenCL and CUDA also run kernels. Their `Compute` classes check arguments here, once, and leave
the driver calls to the back end's underscored methods.
"""

import abc
import functools
import math
import threading
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from stoker.devices.kernel_source import Defines, Source, assemble, define_lines
from stoker.errors import DeviceError
from stoker.fields import Array

# By the number of axes. Fixed, because some drivers compile again for each group shape.
_DEFAULT_GROUPS = {1: (128,), 2: (16, 8), 3: (16, 8, 1)}
_SCALARS = (np.number, np.bool_)


class Memory(abc.ABC):
    """An array's storage on a device."""

    @property
    @abc.abstractmethod
    def native(self) -> Any:
        """The back end's own object for it: an array, or the textures."""

    @abc.abstractmethod
    def free(self) -> None:
        """Give the storage back now."""


class Event(abc.ABC):
    """A point in a queue's work."""

    @abc.abstractmethod
    def done(self) -> bool:
        """Whether all work before that point has finished. It never blocks."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Block the host until it has."""


class Queue(abc.ABC):
    """Work that runs in order, possibly after the call that queued it has returned."""

    @abc.abstractmethod
    def upload(self, target: Memory, source: Array) -> None:
        """Queue a copy. `source` must stay unchanged until a later event is done."""

    @abc.abstractmethod
    def download(self, target: Array, source: Memory) -> None:
        """Queue a copy. `target` is complete once a later event is done."""

    @abc.abstractmethod
    def record(self) -> Event:
        """An event that follows everything queued so far."""

    @abc.abstractmethod
    def wait_for(self, event: Event) -> None:
        """Make later work in this queue wait for `event`. The host does not wait."""


class Device(abc.ABC):
    """A place where arrays live. `stoker.device(name)` makes one."""

    kind: ClassVar[str]
    name: str
    description: str = ""

    def __repr__(self) -> str:
        return f"stoker.device({self.name!r})"

    @abc.abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Memory:
        """Uninitialised storage on the device."""

    @abc.abstractmethod
    def allocate_staging(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Uninitialised host memory, 64-byte aligned, of the kind that transfers fastest."""

    @abc.abstractmethod
    def new_queue(self) -> Queue:
        """A queue that runs beside all others."""

    @abc.abstractmethod
    def current_queue(self) -> Queue:
        """The queue on which the calling thread's own work runs."""


class ComputeMemory(Memory):
    """Contiguous bytes that kernels can address. `native` is a pyopencl or CuPy array.

    Native arrays and queued work keep the storage, even past `free()`.
    """

    def __init__(
        self, device: "ComputeDevice", shape: tuple[int, ...], dtype: np.dtype[Any], storage: Any
    ) -> None:
        self.device = device
        self.shape = shape
        self.dtype = dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._storage = storage

    @property
    def native(self) -> Any:
        return self.view(self.shape, self.dtype)

    def free(self) -> None:
        self._storage = None

    def view(
        self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0, owner: object = None
    ) -> Any:
        """A native array from byte `offset`. It and every view or tensor of it hold `owner`."""
        return next(self.views(shape, dtype, range(offset, offset + 1), owner))

    def views(
        self, shape: tuple[int, ...], dtype: DTypeLike, offsets: range, owner: object = None
    ) -> Iterator[Any]:
        """A `view` from each of the rising `offsets`, which is made when it is asked for."""
        dtype, first, last = np.dtype(dtype), offsets[0], offsets[-1]
        for offset in offsets[:2]:
            _require_aligned(offset, dtype)
        storage = self._reach(self.device, first, last - first + math.prod(shape) * dtype.itemsize)
        return self._views(storage, shape, dtype, offsets, owner)

    def _reach(self, device: "ComputeDevice", offset: int = 0, nbytes: int = 0) -> Any:
        """The driver's storage, if `device` may touch these bytes of it."""
        if device is not self.device:
            raise DeviceError(
                f"memory of {self.device.name} cannot be used by another device ({device.name})"
            )
        if self._storage is None:
            raise DeviceError(f"this memory on {device.name} has been freed")
        if not 0 <= offset <= offset + nbytes <= self.nbytes:
            raise DeviceError(
                f"bytes {offset} to {offset + nbytes} lie outside the {self.nbytes} bytes "
                f"of this memory on {device.name}"
            )
        return self._storage

    @abc.abstractmethod
    def _views(
        self, storage: Any, shape: tuple[int, ...], dtype: np.dtype[Any], at: range, owner: object
    ) -> Iterator[Any]: ...


class Timestamp(Event):
    """An event that also notes the device's time."""

    @abc.abstractmethod
    def seconds_since(self, earlier: "Timestamp") -> float:
        """Wait for both events, which are of one device, and give the time between them."""


class DeviceKernel:
    """A compiled kernel. Any queue of its device can launch it, from any thread."""

    def __init__(self, device: "ComputeDevice", name: str, native: Any) -> None:
        self.device = device
        self.name = name
        self.native = native


# Memory is a GLOBAL pointer and None a null one. A scalar has exactly the parameter's type.
Argument: TypeAlias = Memory | np.generic | None


class ComputeQueue(Queue):
    """A queue that also runs kernels. Threads may share one. Offsets are in bytes.

    `native` is the pyopencl queue or the CuPy stream.
    """

    def __init__(self, device: "ComputeDevice", native: Any) -> None:
        self.device = device
        self.native = native

    def upload(self, target: Memory, source: Array, offset: int = 0, kept: bool = False) -> None:
        """Queue a copy of the bytes of `source`, which must not change until it is done.

        If the caller has `kept` it alive until then, the queue need not watch for that time.
        """
        storage = self._storage(target, offset, source.nbytes)
        if source.nbytes:
            contiguous = np.ascontiguousarray(source)
            self._upload(storage, _bytes_of(contiguous), offset, kept and contiguous is source)

    def download(self, target: Array, source: Memory, offset: int = 0) -> None:
        """Queue a copy that fills `target`, which is complete once a later event is done."""
        storage = self._storage(source, offset, target.nbytes)
        if not (target.flags.c_contiguous and target.flags.writeable):
            raise DeviceError("a download needs a contiguous, writable array as its target")
        if target.nbytes:
            self._download(_bytes_of(target), storage, offset)

    def copy(
        self,
        target: Memory,
        source: Memory,
        nbytes: int,
        target_offset: int = 0,
        source_offset: int = 0,
    ) -> None:
        """Queue a copy within the device."""
        target_storage = self._storage(target, target_offset, nbytes)
        source_storage = self._storage(source, source_offset, nbytes)
        if target is source and abs(target_offset - source_offset) < nbytes:
            raise DeviceError("a copy's source and target must not overlap")
        if nbytes:
            self._copy(target_storage, source_storage, nbytes, target_offset, source_offset)

    def fill(
        self, target: Memory, value: float = 0, offset: int = 0, nbytes: int | None = None
    ) -> None:
        """Queue setting elements to `value`, in the memory's dtype; by default, to its end."""
        memory = _compute_memory(target)
        if nbytes is None:
            nbytes = memory.nbytes - offset
        storage = memory._reach(self.device, offset, nbytes)
        _require_aligned(offset, memory.dtype)
        _require_aligned(offset + nbytes, memory.dtype)
        if memory.dtype.itemsize not in (1, 2, 4, 8):
            raise DeviceError(f"only elements of 1, 2, 4 or 8 bytes can be filled: {memory.dtype}")
        try:
            pattern = np.array([value], memory.dtype).view(f"u{memory.dtype.itemsize}")
        except (OverflowError, ValueError) as error:
            raise DeviceError(f"{memory.dtype} memory cannot be filled with {value!r}") from error
        if nbytes:
            self._fill(storage, pattern, offset, nbytes)

    def launch(
        self,
        kernel: DeviceKernel,
        threads: int | tuple[int, ...],
        *arguments: Argument,
        group: int | tuple[int, ...] | None = None,
    ) -> None:
        """Queue `kernel` over up to three axes of `threads`, axis 0 being the fastest.

        Threads are rounded up to whole groups, so a kernel checks its own bounds. CUDA allows
        65,535 groups along axes 1 and 2.
        """
        if kernel.device is not self.device:
            raise DeviceError(f"kernel {kernel.name} was compiled for another device")
        groups, group = _launch_shape(kernel.name, threads, group)
        values = [x if isinstance(x, _SCALARS) else self._pointer(kernel, x) for x in arguments]
        if all(groups):
            self._launch(kernel, groups, group, values)

    @abc.abstractmethod
    def timestamp(self) -> Timestamp:
        """Like `record`, for timing the work between two events."""

    def _storage(self, memory: Memory, offset: int, nbytes: int) -> Any:
        return _compute_memory(memory)._reach(self.device, offset, nbytes)

    def _pointer(self, kernel: DeviceKernel, argument: Argument) -> Any:
        if argument is None:
            return None
        if isinstance(argument, ComputeMemory):
            return argument._reach(self.device)
        raise DeviceError(
            f"kernel {kernel.name} takes device memory and NumPy scalars such as np.int32(1), "
            f"not {type(argument).__name__}"
        )

    @abc.abstractmethod
    def _upload(self, storage: Any, source: Array, offset: int, kept: bool) -> None: ...

    @abc.abstractmethod
    def _download(self, target: Array, storage: Any, offset: int) -> None: ...

    @abc.abstractmethod
    def _copy(
        self, target: Any, source: Any, nbytes: int, target_offset: int, source_offset: int
    ) -> None: ...

    @abc.abstractmethod
    def _fill(self, storage: Any, pattern: Array, offset: int, nbytes: int) -> None: ...

    @abc.abstractmethod
    def _launch(
        self,
        kernel: DeviceKernel,
        groups: tuple[int, ...],
        group: tuple[int, ...],
        arguments: list[Any],
    ) -> None: ...


class ComputeDevice(Device):
    """A device that runs C kernels written in the dialect of `dialect.cl`."""

    memory_bytes: int
    has_double: bool
    # Whether it is the host's own processor, which wants few threads with long loops.
    is_processor = False
    # A view whose offset is a multiple of this is an array like any other to its library.
    alignment: int

    def __init__(self, name: str) -> None:
        self.name = name
        self._modules: dict[Hashable, Any] = {}
        self._kernels: dict[Hashable, DeviceKernel] = {}
        self._compiling = threading.Lock()

    def kernel(self, source: Source, name: str, defines: Defines | None = None) -> DeviceKernel:
        """The kernel `name` in `source`, which is compiled once for each set of `defines`."""
        definitions = define_lines(defines or {})
        module_key = (source, definitions)
        kernel_key = (module_key, name)
        if kernel_key not in self._kernels:
            with self._compiling:
                if module_key not in self._modules:
                    self._modules[module_key] = self._build(assemble(source, definitions))
                if kernel_key not in self._kernels:
                    native = self._find_kernel(self._modules[module_key], name)
                    self._kernels[kernel_key] = DeviceKernel(self, name, native)
        return self._kernels[kernel_key]

    def current_queues(self) -> Mapping[int, ComputeQueue]:
        """The current queue of each library that has its own, by a number that tells them apart."""
        return {0: self.current_queue()}

    def current_handles(self) -> Hashable:
        """What changes whenever `current_queues` does. It is cheap enough to ask for each batch."""
        return 0

    @abc.abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> ComputeMemory: ...

    @abc.abstractmethod
    def allocate_staging(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    @abc.abstractmethod
    def new_queue(self) -> ComputeQueue: ...

    @abc.abstractmethod
    def current_queue(self) -> ComputeQueue: ...

    @abc.abstractmethod
    def _build(self, text: str) -> Any: ...

    @abc.abstractmethod
    def _find_kernel(self, module: Any, name: str) -> Any: ...


def _compute_memory(memory: Memory) -> ComputeMemory:
    if not isinstance(memory, ComputeMemory):
        raise DeviceError(f"OpenCL or CUDA memory is needed here, not {type(memory).__name__}")
    return memory


def _require_aligned(offset: int, dtype: np.dtype[Any]) -> None:
    if offset % dtype.itemsize:
        raise DeviceError(f"byte {offset} is not a boundary between elements of {dtype}")


def _bytes_of(array: Array) -> Array:
    if array.dtype.hasobject:
        raise DeviceError("an array of Python objects cannot move to or from a device")
    return array.reshape(-1).view(np.uint8)


@functools.lru_cache
def _launch_shape(
    name: str, threads: int | tuple[int, ...], group: int | tuple[int, ...] | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The number of groups along each axis, and the threads of one group."""
    threads = _axes(threads)
    group = _DEFAULT_GROUPS.get(len(threads), ()) if group is None else _axes(group)
    if not 1 <= len(threads) == len(group) <= 3 or min(threads) < 0 or min(group) < 1:
        raise DeviceError(f"kernel {name} cannot run {threads} threads in {group}")
    return tuple(-(-count // size) for count, size in zip(threads, group, strict=True)), group


def _axes(counts: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, counts)) if isinstance(counts, tuple) else (int(counts),)
