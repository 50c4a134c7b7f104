"""What the cache keeps about many local files together, for as long as none of them changes."""

import functools
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stoker.fields import Array
from stoker.io.cache.folder import FolderCache
from stoker.io.versions import SETTLED_NANOSECONDS, is_recent, tick_of
from stoker.io.watched_files import summary

_SECOND = 1_000_000_000


class FileSet:
    """The files as they are now. Make it before reading them; it raises `OSError` for one missing.

    Each is known by its name, size, inode and two times. No program can set the time at which a
    file's status last changed, so any write gives the set another identity.
    """

    def __init__(self, cache: FolderCache, names: Sequence[str], purpose: object) -> None:
        self._cache, self._names = cache, names
        self._folder = "" if all(x.startswith("/") for x in names) else str(Path.cwd())
        summaries = self._summaries()
        changed, now = summaries[:, 2], time.time_ns()
        # A file that changed within this tick of the clock could change again, and keep its time.
        recent = changed[is_recent(changed, now)]
        wait = int((recent + tick_of(recent) - now).max(initial=0))
        self._is_settled = wait <= 2 * SETTLED_NANOSECONDS
        if self._is_settled:
            time.sleep(wait / _SECOND)
        self._state = _digest(summaries.tobytes())
        listed = _digest("\0".join(names).encode(errors="surrogatepass"))
        self._identity = (purpose, self._folder, listed, self._state, _own_code())

    def recall(self, name: object) -> Array | None:
        return self._cache.recall((name, self._identity))

    def note(self, name: object, array: Array) -> None:
        """Keep what was made of the files, unless they may have changed meanwhile."""
        try:
            is_sound = self._is_settled and _digest(self._summaries().tobytes()) == self._state
        except OSError:
            return
        if is_sound:
            self._cache.note((name, self._identity), array)

    def _summaries(self) -> Array:
        paths = self._names
        if self._folder:
            paths = [x if x.startswith("/") else f"{self._folder}/{x}" for x in paths]
        return np.fromiter(map(summary, map(os.stat, paths)), (np.int64, 4), len(paths))


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


@functools.cache
def _own_code() -> str:
    """What a file is taken to mean may differ between any two states of Stoker's source."""
    package = Path(__file__).parents[2]
    files = [package / "__init__.py", package / "fields.py"]
    files += sorted(
        x for name in ("codecs", "io", "sources") for x in package.glob(f"{name}/**/*.py")
    )
    return _digest(b"".join(map(Path.read_bytes, files)))
