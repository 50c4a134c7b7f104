"""Runs a function in a process of its own, with memory checks, and caps on memory and time.

`STOKER_STRESS=10` makes every stress test ten times as large.
"""

import contextlib
import faulthandler
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

SCALE = int(os.environ.get("STOKER_STRESS", "1"))
MEMORY_CAP = 2 << 30
# A case may have to compile its kernels first, on a busy machine.
CASE_SECONDS = 240

_ROOT = Path(__file__).parents[2]


def run_capped(function, *arguments):
    """`function(*arguments)`, through JSON. Paths arrive as text.

    A failure, crash or hang shows the `case` that was under way.
    """
    with tempfile.TemporaryDirectory() as folder:
        log, diary, result = (Path(folder, name) for name in ("log", "diary", "result"))
        diary.touch()
        call = json.dumps([function.__module__, function.__name__, arguments], default=str)
        command = [sys.executable, "-m", __name__, call, result]
        paths = os.pathsep.join(map(str, (_ROOT / "src", _ROOT)))
        settings = {"STOKER_CHECKED": "1", "STOKER_STRESS_DIARY": str(diary), "PYTHONPATH": paths}
        with log.open("w") as output:
            child = subprocess.Popen(
                command, env=os.environ | settings, stdout=output, stderr=output
            )
        try:
            fault = _watch(child)
        finally:
            child.kill()
            child.wait()
        if fault:
            said = log.read_text(errors="replace")[-20_000:]
            raise AssertionError(f"{said}\nThe process {fault}, in this case:\n{diary.read_text()}")
        return json.loads(result.read_text())


def _watch(child):
    """What went wrong, if anything. No limit of the system's counts the checked mode's heap."""
    while child.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(child.pid).memory_info().rss > MEMORY_CAP:
                return f"took more than {MEMORY_CAP >> 20} MiB"
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
    return child.returncode and f"ended with {child.returncode}"


def case(description, size=1):
    """Start the next case, which has `size` times `CASE_SECONDS`. Say in it how to replay it."""
    Path(os.environ["STOKER_STRESS_DIARY"]).write_text(f"{description}\n")
    faulthandler.dump_traceback_later(size * CASE_SECONDS, exit=True)


def note(line):
    """Add to the description of this case."""
    with Path(os.environ["STOKER_STRESS_DIARY"]).open("a") as diary:
        diary.write(f"{line}\n")


def description():
    """All that was said of this case."""
    return Path(os.environ["STOKER_STRESS_DIARY"]).read_text()


def _main(call, result):
    faulthandler.enable()
    case("before the first")
    module, name, arguments = json.loads(call)
    importlib.import_module("stoker.native.compile")  # It reserves the checked mode's heap.
    importlib.import_module("stoker.prefetch.pool")._PATIENCE_SECONDS = 30  # As in conftest.py.
    function = getattr(importlib.import_module(module), name)
    # This one refuses a huge request at once. It also counts threads' stacks, and unused arenas.
    cap = psutil.Process().memory_info().data + 4 * MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    Path(result).write_text(json.dumps(function(*arguments)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
