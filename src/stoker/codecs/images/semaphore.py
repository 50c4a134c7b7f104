"""Memory that threads share for the images that they are decoding."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator

from stoker.errors import warn
from stoker.threads import Condition
from stoker.units import format_bytes

# What each thread may use without asking: enough for a photo's region, or for a small image.
OWN_BYTES = 8 << 20
_COMMON_BYTES = 1 << 30


class ByteSemaphore:
    """Memory that threads take turns with. Images wait until they fit `capacity` together.

    One that is larger than that is decoded alone. `lent` tells how much is used otherwise for now.
    """

    def __init__(
        self, capacity: int, *, warns: bool, lent: Callable[[], int] | None = None
    ) -> None:
        self._whole, self._warns, self._lent = capacity, warns, lent
        self._taken = 0
        self._changed = Condition()

    @property
    def _capacity(self) -> int:
        return self._whole - (self._lent() if self._lent else 0)

    @contextlib.contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(
                lambda: not self._taken or self._taken + nbytes <= self._capacity
            )
            self._taken += nbytes
        try:
            if self._warns and nbytes > self._capacity:
                self._warns = False
                warn(
                    f"an image takes up to {format_bytes(nbytes)} to decode, but memory leaves "
                    f"{format_bytes(self._capacity)} for that; such images are decoded one at a "
                    "time, beyond the budget, unless you raise memory"
                )
            yield
        finally:
            with self._changed:
                self._taken -= nbytes
                self._changed.notify_all()


@contextlib.contextmanager
def one_image(semaphore: ByteSemaphore | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that waits for that many bytes, in place of any that it was given before.

    They are held until the block ends. Reads outside a loader need no `semaphore` of their own.
    """
    with contextlib.ExitStack() as held:

        def reserve(nbytes: int) -> None:
            held.close()
            if nbytes > OWN_BYTES:
                held.enter_context((semaphore or _common(os.getpid())).holding(nbytes))

        yield reserve


@functools.cache
def _common(pid: int) -> ByteSemaphore:
    """By process, because a fork may copy bytes that are held."""
    return ByteSemaphore(_COMMON_BYTES, warns=False)
