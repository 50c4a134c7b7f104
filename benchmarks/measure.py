"""Timing that survives a noisy machine: contenders take turns, and medians are compared."""

import compileall
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import llvmlite.binding

import stoker
from stoker.prefetch.pool import usable_cores

# Peers decode in every epoch, so Stoker does too, except where a benchmark is about kept images.
os.environ["STOKER_KEEP_IMAGES"] = "0"

# Does some work, such as an epoch, and returns how many items that was.
Contender = Callable[[], float]

# The rates of each race so far, by its title.
results: dict[str, dict[str, float]] = {}
# The single figures so far, by their names. A name that comes again adds to its list.
figures: dict[str, list[float]] = {}


def machine() -> str:
    processor = llvmlite.binding.get_host_cpu_name()
    return f"{usable_cores()} cores ({processor}), Python {platform.python_version()}"


def race(
    title: str, contenders: Mapping[str, Contender], rounds: int = 5, seconds: float = 0.4
) -> dict[str, float]:
    """Print and return each contender's median items per second, after one warm-up call."""
    for contender in contenders.values():
        contender()
    turns = [{name: _rate(c, seconds) for name, c in contenders.items()} for _ in range(rounds)]
    rates = {name: statistics.median(turn[name] for turn in turns) for name in contenders}
    report(title, rates)
    return rates


def report(title: str, rates: dict[str, float]) -> None:
    results[title] = rates
    print(f"\n{title}")
    for name, rate in rates.items():
        print(f"  {name:<48}{rate:>16,.1f} /s")


def figure(what: str, value: float, remark: str = "") -> None:
    figures.setdefault(what, []).append(float(value))
    print(f"  {what:<48}{value:>16,.3f}{remark}")


def verdict(
    what: str, value: float, *, at_least: float | None = None, at_most: float | None = None
) -> None:
    """Print a figure beside its target."""
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = f">= {at_least}" if at_least is not None else f"<= {at_most}"
    figure(what, value, f"    target {target}: {'met' if met else 'MISSED'}")


def first_batch(program: str, data: Path, cache: Path, limits: tuple[float, float]) -> None:
    """Time a program up to its first line of output: with an empty kernel `cache`, then again."""
    compileall.compile_dir(Path(stoker.__file__).parent, quiet=1)  # As pip does on installing.
    waits, environment = [], os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    for _ in range(4):
        command, start = [sys.executable, "-c", program, data], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            if not process.stdout.readline():
                raise RuntimeError("no batch came")
            waits.append(time.perf_counter() - start)
    verdict("with no kernel compiled", waits[0], at_most=limits[0])
    verdict("with kernels cached", statistics.median(waits[1:]), at_most=limits[1])


def _rate(contender: Contender, seconds: float) -> float:
    items, start = 0.0, time.perf_counter()
    while True:
        items += contender()
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return items / elapsed
