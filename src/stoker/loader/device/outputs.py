"""The forms in which a consumer takes device memory, and the queues on which it works."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np

from stoker.devices.protocol import ComputeDevice, ComputeMemory, ComputeQueue, Event
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.loader.outputs import import_framework, narrowed
from stoker.prefetch.ring import Lease

if TYPE_CHECKING:
    from stoker.devices.cuda import CudaDevice
    from stoker.devices.opencl import OpenCLEvent

_Slot: TypeAlias = Lease[ComputeMemory]

_UNORDERED = -1  # As DLPack's `stream`: the caller has put the streams in order itself.


class Run(NamedTuple):
    """Consecutive batches of one field that have the same shape."""

    offsets: range  # Where each starts in its slot.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class DeviceOutput:
    """The form in which a consumer takes device memory: by default, the back end's own arrays."""

    def __init__(self, device: ComputeDevice) -> None:
        self._device = device
        # What changes whenever `queues` does.
        self.handles: Callable[[], Hashable] = device.current_handles

    def queues(self) -> Mapping[int, ComputeQueue]:
        """The queues that must wait for a batch which is taken now, by their driver's handle."""
        return self._device.current_queues()

    def take(self, lease: _Slot, run: Run, ready: Event) -> Iterator[Any]:
        """The batches of `run`. Each is asked for only once `queues` wait for it."""
        return lease.slot.views(run.shape, run.dtype, run.offsets, lease)

    def other_work(self) -> list[Event]:
        """Events that follow the consumer's work outside `queues`."""
        return []

    def require_fit(self, name: str, values: Array) -> None:
        """Refuse values, on their way to the device, that the consumer's types cannot hold."""


class _PyOpenCL(DeviceOutput):
    """PyOpenCL arrays, which carry the event that makes them ready."""

    def take(self, lease: _Slot, run: Run, ready: Event) -> Iterator[Any]:
        # They are slow to make, so that is done now, on the loader's thread.
        arrays = list(super().take(lease, run, ready))
        for array in arrays:
            array.add_event(cast("OpenCLEvent", ready).native)  # For `finish`, and other queues.
        return iter(arrays)


class _NumPy(DeviceOutput):
    """Copies back on the host."""

    @functools.cached_property
    def _queue(self) -> ComputeQueue:
        return self._device.new_queue()

    def queues(self) -> Mapping[int, ComputeQueue]:
        return {0: self._queue}

    def take(self, lease: _Slot, run: Run, ready: Event) -> Iterator[Any]:
        for offset in run.offsets:
            values = np.empty(run.shape, run.dtype)
            self._queue.download(values, lease.slot, offset)
            self._queue.record().wait()
            yield values


class _Torch(DeviceOutput):
    """PyTorch tensors on the slot's own memory."""

    def __init__(self, device: ComputeDevice) -> None:
        super().__init__(device)
        self._torch = import_framework("torch")
        if not self._torch.version.cuda:
            raise ConfigError(
                f'output="torch" on {device.name} needs PyTorch built for CUDA, '
                f"and this one is {self._torch.__version__}"
            )

    def queues(self) -> Mapping[int, ComputeQueue]:
        self._torch.cuda.init()  # Until then it has no current stream to wait for the batch.
        return super().queues()

    def take(self, lease: _Slot, run: Run, ready: Event) -> Iterator[Any]:
        for array in super().take(lease, run, ready):
            yield self._torch.from_dlpack(array.__dlpack__(stream=_UNORDERED))


class _Jax(DeviceOutput):
    """JAX arrays on the slot's own memory."""

    def __init__(self, device: ComputeDevice) -> None:
        super().__init__(device)
        self._jax = import_framework("jax")
        self._token: Any = None

    def take(self, lease: _Slot, run: Run, ready: Event) -> Iterator[Any]:
        return map(self._adopt, super().take(lease, run, ready))

    def _adopt(self, native: Any) -> Any:
        # JAX then waits for CuPy's current stream, which is that of the thread's current device.
        with cast("CudaDevice", self._device).calling("hand a batch to JAX (it needs jax[cuda])"):
            array = self._jax.dlpack.from_dlpack(native)
        if self._token is None:
            self._token = self._jax.device_put(np.int32(0), array.device)
        return array

    def other_work(self) -> list[Event]:
        """On a GPU, JAX lets go of an array as soon as the work on it is queued.

        It does not show that stream, but a later computation ends after all earlier ones.
        """
        return [] if self._token is None else [_JaxResult(self._token + self._token)]

    def require_fit(self, name: str, values: Array) -> None:
        if (narrow := self._jax.dtypes.canonicalize_dtype(values.dtype)) != values.dtype:
            narrowed(name, values, narrow)


class _JaxResult(Event):
    """The event of a JAX array becoming ready."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def done(self) -> bool:
        return bool(self._array.is_ready())

    def wait(self) -> None:
        self._array.block_until_ready()


def device_output(output: str | None, device: ComputeDevice) -> DeviceOutput:
    if output in ("torch", "jax") and device.kind != "cuda":
        raise ConfigError(
            f'output="{output}" cannot take memory of {device.name}; use device="cuda" or "cpu", '
            'or output="native" for pyopencl arrays, or "numpy" for copies on the host'
        )
    native = _PyOpenCL if device.kind == "opencl" else DeviceOutput
    return {"numpy": _NumPy, "torch": _Torch, "jax": _Jax}.get(output or "", native)(device)
