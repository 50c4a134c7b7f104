"""Indexes archives: many at once if they are remote, with progress, and kept by `cache=`."""

import contextlib
import functools
import io
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from stoker.fields import Array
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.url import Url
from stoker.io.storage import Location, Storage, file_at
from stoker.prefetch.pool import Pool
from stoker.sources.formats.members.surveys import Notes
from stoker.sources.formats.progress import Progress

Archive: TypeAlias = File | RemoteFile
Scan: TypeAlias = Callable[[Archive, Progress], Notes]

# Each holds up to 4 MB of its shard.
_REMOTE_AT_ONCE = 64


def index_archives(
    locations: Sequence[Location], storage: Storage, name: str, scan: Scan
) -> list[tuple[Archive, Notes]]:
    """What `scan` notes of each. Change `name` whenever that changes."""

    def index(location: Location) -> tuple[Archive, Notes]:
        file = file_at(location)
        packed = storage.index(file, name, functools.partial(_packed, scan, file, progress))
        with np.load(io.BytesIO(packed.data), allow_pickle=False) as notes:
            return file, dict(notes)

    # Scanning holds the GIL, so threads help only to wait for a server.
    threads = _REMOTE_AT_ONCE if any(isinstance(x, Url) for x in locations) else 1
    others = f" and {len(locations) - 1:,} more" * (len(locations) > 1)
    with (
        contextlib.closing(Pool(threads)) as pool,
        Progress(f"Listing {locations[0]}{others}") as progress,
    ):
        tasks = [pool.submit(functools.partial(index, x)) for x in locations]
        return [progress.wait_for(task) for task in tasks]


def _packed(scan: Scan, file: Archive, progress: Progress) -> Array:
    np.savez(stream := io.BytesIO(), **scan(file, progress))  # type: ignore[arg-type]
    return np.frombuffer(stream.getbuffer(), np.uint8)
