"""What every back end provides: memory, in-order queues, and events between them."""

import abc
from typing import Any, ClassVar

import numpy as np

from stoker.fields import Array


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
