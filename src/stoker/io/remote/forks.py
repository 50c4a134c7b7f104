"""obstore hangs in a child that was forked after its first use, even with a new store."""

import contextlib
import os
import sys
from pathlib import Path

from stoker.errors import StokerError

_first_user: int | None = None


def require_no_fork() -> None:
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise StokerError(
            "remote data cannot be read in a process that was forked after some was read; start "
            'processes with "spawn", or open all remote sources only after the fork'
        )


def _notice_other_use() -> None:
    """The program may have used obstore itself, which shows only in the names of its threads."""
    global _first_user
    if _first_user is None and "obstore" in sys.modules:
        for name in Path("/proc/self/task").glob("*/comm"):
            with contextlib.suppress(OSError):
                if name.read_bytes().startswith(b"tokio-"):
                    _first_user = os.getpid()


os.register_at_fork(before=_notice_other_use)
