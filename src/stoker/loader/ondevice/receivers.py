"""The forms in which a consumer takes device memory, and the queues on which it works."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from stoker.devices.protocol import ComputeDevice, ComputeMemory, ComputeQueue, Event
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.loader.outputs import import_framework, narrowed
from stoker.prefetch.ring import Lease

if TYPE_CHECKING:
    from stoker.devices.cuda import CudaDevice

_UNORDERED = -1  # As DLPack's `stream`: the caller has put the streams in order itself.


class Receiver:
    """Gives pyopencl or CuPy arrays."""

    def __init__(self, device: ComputeDevice) -> None:
        self._device = device

    def queues(self) -> Mapping[int, ComputeQueue]:
        """The queues that must wait for a batch which is taken now, by their driver's handle."""
        return self._device.current_queues()

    def take(
        self, lease: Lease[ComputeMemory], shape: tuple[int, ...], dtype: np.dtype[Any], offset: int
    ) -> Any:
        """The array from byte `offset` of a slot."""
        return lease.slot.view(shape, dtype, offset, lease)

    def other_work(self) -> list[Event]:
        """Events that follow the consumer's work outside `queues`. Any thread may ask."""
        return []

    def require_fit(self, name: str, values: Array) -> None:
        """Refuse values, on their way to the device, that the consumer's types cannot hold."""


class _NumPy(Receiver):
    @functools.cached_property
    def _queue(self) -> ComputeQueue:
        return self._device.new_queue()

    def queues(self) -> Mapping[int, ComputeQueue]:
        return {0: self._queue}

    def take(
        self, lease: Lease[ComputeMemory], shape: tuple[int, ...], dtype: np.dtype[Any], offset: int
    ) -> Any:
        values = np.empty(shape, dtype)
        self._queue.download(values, lease.slot, offset)
        self._queue.record().wait()
        return values


class _Torch(Receiver):
    def __init__(self, device: ComputeDevice) -> None:
        super().__init__(device)
        self._torch = import_framework("torch")
        if not self._torch.version.cuda:
            raise ConfigError(
                f'output="torch" on {device.name} needs PyTorch built for CUDA, '
                f"and this one is {self._torch.__version__}"
            )

    def take(
        self, lease: Lease[ComputeMemory], shape: tuple[int, ...], dtype: np.dtype[Any], offset: int
    ) -> Any:
        array = super().take(lease, shape, dtype, offset)
        return self._torch.from_dlpack(array.__dlpack__(stream=_UNORDERED))


class _Jax(Receiver):
    def __init__(self, device: ComputeDevice) -> None:
        super().__init__(device)
        self._jax = import_framework("jax")
        self._mark: Callable[[], Any] | None = None

    def take(
        self, lease: Lease[ComputeMemory], shape: tuple[int, ...], dtype: np.dtype[Any], offset: int
    ) -> Any:
        native = super().take(lease, shape, dtype, offset)
        # JAX then waits for CuPy's current stream, which is that of the thread's current device.
        with cast("CudaDevice", self._device).calling("hand a batch to JAX (it needs jax[cuda])"):
            array = self._jax.dlpack.from_dlpack(native)
        if self._mark is None:
            token = self._jax.device_put(np.int32(0), array.device)
            self._mark = functools.partial(self._jax.numpy.add, token, token)
        return array

    def other_work(self) -> list[Event]:
        return [JaxMarker(self._mark)] if self._mark else []

    def require_fit(self, name: str, values: Array) -> None:
        if (narrow := self._jax.dtypes.canonicalize_dtype(values.dtype)) != values.dtype:
            narrowed(name, values, narrow)


class JaxMarker(Event):
    """Follows JAX's work on one device, as a tiny computation that `mark` queues behind it.

    On a GPU, JAX lets go of an array once the work on it is queued, on a stream that it does not
    show. It may do so inside its own calls, so the computation is queued at the first question.
    """

    def __init__(self, mark: Callable[[], Any]) -> None:
        self._result = functools.cache(mark)

    def done(self) -> bool:
        return bool(self._result().is_ready())

    def wait(self) -> None:
        self._result().block_until_ready()


def receiver_for(output: str | None, device: ComputeDevice) -> Receiver:
    if output in ("torch", "jax") and device.kind != "cuda":
        raise ConfigError(
            f'output="{output}" cannot take memory of {device.name}; use device="cuda" or "cpu", '
            'or output="native" for pyopencl arrays, or "numpy" for copies on the host'
        )
    return {"numpy": _NumPy, "torch": _Torch, "jax": _Jax}.get(output or "", Receiver)(device)
