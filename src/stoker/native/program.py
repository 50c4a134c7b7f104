"""Programs: lists of kernel calls that are made in one go, without the GIL.

A worker then gives up and retakes the GIL only once. Retaking it costs a whole switch interval,
5 ms, whenever another thread is running Python.
"""

import contextlib
import enum
import struct
import time
from array import array
from collections.abc import Callable, Iterator
from typing import Any

from stoker.native.clock import nanoseconds
from stoker.native.compile import Kernel
from stoker.native.memory import Int64s, call

_MAX_ARGUMENTS = 10
_STEP_WORDS = 2 + _MAX_ARGUMENTS
# A step is a kernel, a meter and the arguments, padded with zeros. One packer for each count.
_PACK_STEP = [
    struct.Struct(f"{2 + count}q {8 * (_MAX_ARGUMENTS - count)}x").pack
    for count in range(_MAX_ARGUMENTS + 1)
]


class Meter(enum.IntEnum):
    """One of a program's counters: nanoseconds in a stage, or how much was decoded or fetched."""

    READ = 0
    DECODE = 1
    TRANSFORM = 2
    TRANSFER = 3
    DECODED_CHUNKS = 4
    DECODED_BYTES = 5
    NETWORK = 6
    FETCHED_BYTES = 7
    REQUESTS = 8
    RETRIES = 9
    KEPT_IMAGES = 10
    KEPT_IMAGE_BYTES = 11
    REUSED_IMAGES = 12


_ZEROED_METERS = array("q", [0] * len(Meter))


class ProgramArgument(int):
    """An integer argument of a kernel that `Program.assign` can change between runs."""

    def __init__(self, value: int) -> None:
        self.places: list[int] = []


class Program:
    """A list of kernel calls, queued by `add` and made by `run`: once, unless it `repeats`."""

    def __init__(self, repeats: bool = False) -> None:
        self.repeats = repeats
        self.meters = array("q", _ZEROED_METERS)
        self._steps = array("q")
        self._arguments: list[object] = []
        self._checks: list[Callable[[], None]] = []

    @property
    def meters_address(self) -> int:
        return self.meters.buffer_info()[0]

    def add(self, meter: Meter, kernel: Kernel, *arguments: Any) -> None:
        """Queue a call, whose time goes to `meter`. Its arrays are kept alive with the program."""
        words = kernel.words(arguments)
        if len(words) > _MAX_ARGUMENTS:
            raise TypeError(
                f"the kernel {kernel.name} has {len(words)} parameters, "
                f"but a step of a program holds at most {_MAX_ARGUMENTS}"
            )
        first = len(self._steps) + 2
        self._steps.frombytes(_PACK_STEP[len(words)](kernel.address, meter, *words))
        self._arguments.append(arguments)
        if self.repeats:
            for place, argument in enumerate(arguments, first):
                if isinstance(argument, ProgramArgument):
                    argument.places.append(place)

    def assign(self, variable: ProgramArgument, value: int) -> None:
        for place in variable.places:
            self._steps[place] = value

    def zero_meters(self) -> None:
        self.meters[:] = _ZEROED_METERS

    def hold(self, memory: object) -> None:
        """Keep alive what queued calls reach by a plain address."""
        self._arguments.append(memory)

    def add_check(self, check: Callable[[], None]) -> None:
        """Have `run` call `check` after the queued calls, so that it can raise for a kernel."""
        self._checks.append(check)

    def run(self) -> None:
        """Make the queued calls, without the GIL."""
        if self._steps:
            run_steps.without_gil(*self.arguments())
        self.finish()

    def arguments(self) -> tuple[int, int, int]:
        """What `run_steps` takes to make the queued calls. `finish` must follow it."""
        return *self._steps.buffer_info(), self.meters_address

    def finish(self) -> None:
        checks = self._checks
        if not self.repeats:
            del self._steps[:]
            self._checks = []
        for check in checks:
            check()

    @contextlib.contextmanager
    def in_python(self, meter: Meter) -> Iterator[None]:
        """Time a step written in Python, once the calls queued before it have been made."""
        self.run()
        start = time.perf_counter_ns()
        try:
            yield
        finally:
            self.meters[meter] += time.perf_counter_ns() - start


@Kernel
def run_steps(steps: Int64s, words: int, meters: Int64s) -> None:
    before = nanoseconds()
    for at in range(0, words, _STEP_WORDS):
        a = at + 2
        # In C's calling conventions a function ignores arguments beyond its own.
        # fmt: off
        call(steps[at], (
            steps[a], steps[a + 1], steps[a + 2], steps[a + 3], steps[a + 4],
            steps[a + 5], steps[a + 6], steps[a + 7], steps[a + 8], steps[a + 9],
        ))
        # fmt: on
        after = nanoseconds()
        meters[steps[at + 1]] += after - before
        before = after
