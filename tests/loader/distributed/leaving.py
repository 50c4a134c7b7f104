"""Lets a rank leave its process group without the abort that gloo's threads can cause.

Such a thread takes the GIL to drop a collective's tensors, after the collective has returned.
If Python is ending by then, the process aborts: "terminate called without an active exception".
It happens without Stoker too (https://github.com/pytorch/pytorch/pull/179291).

As a program, it runs the script that is its first argument, and that script leaves in this way.
"""

import contextlib
import re
import runpy
import sys
import time
from pathlib import Path

import torch.distributed as dist


def gloo_threads():
    """The state of each, and how often it has stopped running."""
    found = []
    for path in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # Other threads may end.
            if "pt_gloo_runloop" in (status := (path / "status").read_text()):
                found.append(re.findall(r"(?:State|ctxt_switches):\s(\w+)", status))
    return found


def leave_group(destroy=dist.destroy_process_group):
    """A thread that stays asleep while the GIL is free is not waiting for the GIL."""
    before = None
    while (now := gloo_threads()) != before or any(state != "S" for state, *_ in now):
        before = now
        time.sleep(0.05)
    destroy()


if __name__ == "__main__":
    dist.destroy_process_group = leave_group
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
