"""One job's batches, whose upload and kernels are queued, ready to be handed over."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.devices.protocol import ComputeMemory, ComputeQueue, Event
from stoker.errors import StokerError
from stoker.fields import Array, Field
from stoker.loader.device.outputs import DeviceOutput
from stoker.prefetch.ring import Lease


class FieldSlot(NamedTuple):
    """The device memory that holds one field of a job."""

    places: list[tuple[int, Field]]  # Where each batch starts, and its samples' type.
    lease: Lease[ComputeMemory]


class DeviceBatches:
    """One job's batches in device memory, which are complete once `ready` is done.

    `on_host` has each batch's size and its fields that stay on the host. `error` is raised after
    the last batch.
    """

    def __init__(
        self,
        fields: dict[str, FieldSlot | None],
        on_host: list[tuple[int, dict[str, Array]]],
        error: StokerError | None,
        ready: Event,
        output: DeviceOutput,
    ) -> None:
        self._fields, self._on_host, self._error = fields, on_host, error
        self._ready, self._output = ready, output
        self._queues: dict[int, ComputeQueue] = {}
        fence = functools.partial(_Fence, ready, self._queues, output)
        for field in filter(None, fields.values()):
            field.lease.fence = fence

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Any]]]:
        """Like `HostBatches.batches`, except that the added fields were uploaded already."""
        take, ready = self._output.take, self._ready
        for index, (size, on_host) in enumerate(self._on_host):
            for handle, queue in self._output.queues().items():
                if handle not in self._queues:
                    if not ready.done():
                        queue.wait_for(ready)
                    self._queues[handle] = queue
            batch = {}
            for name, field in self._fields.items():
                if field is None:
                    batch[name] = on_host[name]
                else:
                    offset, kind = field.places[index]
                    batch[name] = take(field.lease, offset, size, kind, ready)
            yield size, batch
        if self._error:
            raise self._error


class _Fence(Event):
    """An event that is done once no queued work can still touch a slot that was let go.

    A lease may end on any thread, and inside a framework's own calls. So the events are recorded
    later, when the ring first asks.
    """

    def __init__(self, ready: Event, queues: dict[int, ComputeQueue], output: DeviceOutput) -> None:
        self._ready, self._queues, self._output = ready, queues, output

    def done(self) -> bool:
        return all(event.done() for event in self._events)

    def wait(self) -> None:
        for event in self._events:
            event.wait()

    @functools.cached_property
    def _events(self) -> list[Event]:
        recorded = [queue.record() for queue in self._queues.values()]
        return [*recorded, *self._output.other_work(), self._ready]
