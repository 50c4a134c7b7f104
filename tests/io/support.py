"""What the tests of remote objects share."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from stoker.io.objects import ABSENT, EXTENT
from stoker.io.remote.objects import RemoteObjects
from stoker.io.storage import Storage

ROOT = Path(__file__).resolve().parents[2]


def write(path, size, seed=0):
    """A file of random bytes. Writing it again gives a new object, even within a clock's tick."""
    data, previous = np.random.default_rng(seed).bytes(size), path.exists() and path.stat()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if previous:
        os.utime(path, (previous.st_mtime + 2,) * 2)
    return data


def opened(server, url, **arguments):
    return Storage(server.storage_options, **arguments).locate(url).file()


def unseen(server, keys, **arguments):
    """Objects whose versions no listing has told."""
    return RemoteObjects(
        Storage(server.storage_options, **arguments).locate(server.url()).client, "", keys
    )


def fetch(objects, extents):
    return objects.fetch(np.array([*map(tuple, extents)], EXTENT)).result(60)


def contents(fetched):
    """Each extent's bytes, or None if it is absent. An error is raised."""
    for error in fetched.errors.values():
        raise error
    pairs = zip(fetched.addresses.tolist(), fetched.sizes.tolist(), strict=True)
    return [None if size == ABSENT else ctypes.string_at(at, size) for at, size in pairs]


def check_fetch(file, data, extents):
    fetched = fetch(file, extents)
    assert contents(fetched) == [data[offset : offset + size] for _, offset, size in extents]
    return fetched.traffic


def start_python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT}"}
    command, pipe = [sys.executable, "-c", code, *map(str, arguments)], subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True)
