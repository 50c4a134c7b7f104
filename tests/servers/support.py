"""What the servers share."""

import contextlib
import socket
import time
from datetime import timedelta
from pathlib import Path

HOST = "127.0.0.1"
BUCKET = "bucket"
BACKLOG = 4096
QUICK_RETRIES = {
    "max_retries": 3,
    "backoff": {
        "init_backoff": timedelta(milliseconds=1),
        "max_backoff": timedelta(milliseconds=5),
        "base": 2,
    },
}


def key_of(path, folder):
    """A path may be inside the served folder, or relative to it."""
    path = Path(path)
    return "/".join((path.relative_to(folder) if path.is_absolute() else path).parts)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [x.getsockname()[1] for x in sockets]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def wait_until(is_ready, process, log, seconds=120):
    deadline = time.monotonic() + seconds
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-3000:]}")
        time.sleep(0.02)
