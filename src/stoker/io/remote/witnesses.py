"""Notices that a folder was rewritten or deleted, where no listing told what it held."""

import math
import threading
import time

from stoker.io.failures import ChangedError
from stoker.io.remote.client import Client, RefusedError, Status


class Witnesses:
    """A few objects of a folder that were seen earlier, and that a rewrite would change too."""

    def __init__(self, client: Client, seen: list[Status]) -> None:
        self._client, self.seen = client, seen
        self._lock, self._checked_at = threading.Lock(), -math.inf
        self._change = ""

    def __reduce__(self) -> tuple[type, tuple[Client, list[Status]]]:
        return Witnesses, (self._client, self.seen)

    def require_unchanged(self) -> None:
        """Threads that wait for their turn together share one check."""
        called_at = time.monotonic()
        with self._lock:
            if self._checked_at < called_at and not self._change:
                started_at = time.monotonic()
                self._change = next(filter(None, map(self._change_of, self.seen)), "")
                self._checked_at = started_at
        if self._change:
            raise ChangedError(f"{self._change} after opening; make the source again")

    def _change_of(self, status: Status) -> str:
        name = f"{self._client.name}/{status.key}"
        try:
            version = self._client.head(status.key).version
        except RefusedError as error:
            if not error.refusal.is_absent:
                raise
            return f"{name} was deleted"
        return "" if version == status.version else f"{name} was replaced"
