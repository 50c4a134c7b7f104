"""One job's batches, whose upload and kernels are queued, ready to be handed over."""

import functools
import itertools
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.devices.protocol import ComputeMemory, ComputeQueue, Event
from stoker.errors import StokerError
from stoker.fields import Array
from stoker.loader.device.outputs import DeviceOutput, Run
from stoker.prefetch.ring import Lease


class FieldSlot(NamedTuple):
    """The device memory that holds one field of a job."""

    runs: list[Run]
    lease: Lease[ComputeMemory]


class DeviceBatches:
    """One job's batches in device memory, which are complete once `ready` is done.

    A field that stays on the host is a list of its batches. `error` is raised after the last of
    `sizes`.
    """

    def __init__(
        self,
        fields: dict[str, FieldSlot | list[Array]],
        sizes: list[int],
        error: StokerError | None,
        ready: Event,
        output: DeviceOutput,
    ) -> None:
        self._sizes, self._error = sizes, error
        self._ready, self._output = ready, output
        self._queues: dict[int, ComputeQueue] = {}
        leases = [x.lease for x in fields.values() if isinstance(x, FieldSlot)]
        fences = _Fences(leases, ready, self._queues, output)
        for number, lease in enumerate(leases):
            lease.fence = functools.partial(_Fence, fences, number)
        self._columns = [(name, self._batches_of(field)) for name, field in fields.items()]

    def batches(self, with_ids: bool, with_valid: bool) -> Iterator[tuple[int, dict[str, Any]]]:
        """Like `HostBatches.batches`, except that the added fields were uploaded already."""
        columns, current_handles, waiting = self._columns, self._output.handles, None
        for size in self._sizes:
            if (handles := current_handles()) != waiting:
                self._make_queues_wait()
                waiting = handles
            batch = {}
            for name, column in columns:
                batch[name] = next(column)
            yield size, batch
        if self._error:
            raise self._error

    def _batches_of(self, field: FieldSlot | list[Array]) -> Iterator[Any]:
        if not isinstance(field, FieldSlot):
            return iter(field)
        return itertools.chain(
            *[self._output.take(field.lease, x, self._ready) for x in field.runs]
        )

    def _make_queues_wait(self) -> None:
        for handle, queue in self._output.queues().items():
            if handle not in self._queues:
                if not self._ready.done():
                    queue.wait_for(self._ready)
                self._queues[handle] = queue


class _Fences:
    """The events after which no queued work can still touch the slots of one job.

    A lease may end on any thread, and inside a framework's own calls. So the events are recorded
    later, when a ring first asks. They then serve all the leases that have ended.
    """

    def __init__(
        self,
        leases: list[Lease[ComputeMemory]],
        ready: Event,
        queues: dict[int, ComputeQueue],
        output: DeviceOutput,
    ) -> None:
        self._leases = list(map(weakref.ref, leases))
        self._ready, self._queues, self._output = ready, queues, output
        self._events: dict[int, list[Event]] = {}

    def after(self, number: int) -> list[Event]:
        """Those of a lease that has ended."""
        if number not in self._events:
            ended = [k for k, lease in enumerate(self._leases) if lease() is None]
            recorded = [queue.record() for queue in self._queues.values()]
            events = [*recorded, *self._output.other_work(), self._ready]
            self._events = dict.fromkeys(ended, events) | self._events
        return self._events[number]


class _Fence(Event):
    """An event that is done once one slot that was let go can be written again."""

    def __init__(self, fences: _Fences, number: int) -> None:
        self._fences, self._number = fences, number

    def done(self) -> bool:
        return all(event.done() for event in self._fences.after(self._number))

    def wait(self) -> None:
        for event in self._fences.after(self._number):
            event.wait()
