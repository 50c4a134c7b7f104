"""A lot of batches whose upload and kernels are queued, ready to be handed over."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.devices.protocol import ComputeMemory, ComputeQueue, Event
from stoker.errors import StokerError
from stoker.fields import Array
from stoker.loader.device.lane import Lane
from stoker.loader.device.receivers import Receiver
from stoker.prefetch.ring import Lease


class Parcel(NamedTuple):
    """One field of a shipment."""

    lane: Lane
    lease: Lease[ComputeMemory]


class Shipment:
    """`on_host` has each batch's size and its other fields. `error` follows the last batch."""

    def __init__(
        self,
        fields: dict[str, Parcel | None],
        on_host: list[tuple[int, dict[str, Array]]],
        error: StokerError | None,
        ready: Event,
        receiver: Receiver,
    ) -> None:
        self._fields, self._on_host, self._error = fields, on_host, error
        self._ready, self._receiver = ready, receiver
        self._queues: dict[int, ComputeQueue] = {}
        fence = functools.partial(_Fence, ready, self._queues, receiver)
        for parcel in filter(None, fields.values()):
            parcel.lease.fence = fence

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Any]]]:
        """As a job's. The added fields were settled when it was shipped."""
        take, ready = self._receiver.take, self._ready
        for index, (size, on_host) in enumerate(self._on_host):
            for handle, queue in self._receiver.queues().items():
                if handle not in self._queues:
                    if not ready.done():
                        queue.wait_for(ready)
                    self._queues[handle] = queue
            batch = {}
            for name, parcel in self._fields.items():
                if parcel is None:
                    batch[name] = on_host[name]
                else:
                    lane, lease = parcel
                    batch[name] = take(lease, index * lane.pitch, size, lane.output, ready)
            yield size, batch
        if self._error:
            raise self._error


class _Fence(Event):
    """Follows all that may still touch a slot which nobody holds any more.

    A lease may end on any thread, and inside a framework's own calls. So the events are recorded
    later, when the ring first asks.
    """

    def __init__(self, ready: Event, queues: dict[int, ComputeQueue], receiver: Receiver) -> None:
        self._ready, self._queues, self._receiver = ready, queues, receiver

    def done(self) -> bool:
        return all(event.done() for event in self._events)

    def wait(self) -> None:
        for event in self._events:
            event.wait()

    @functools.cached_property
    def _events(self) -> list[Event]:
        recorded = [queue.record() for queue in self._queues.values()]
        return [*recorded, *self._receiver.other_work(), self._ready]
