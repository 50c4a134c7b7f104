"""All rows of a feed in memory, and the stages' output for any window over them."""

import collections
import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from stoker.devices.protocol import ComputeDevice, Device
from stoker.fields import Array
from stoker.streams.feeds.feed import Rows
from stoker.streams.stages import kernels
from stoker.streams.stages.chain import Chain, Stages, parse_stages
from stoker.streams.stages.device import DeviceEngine
from stoker.streams.stages.engine import require_room, stage_device
from stoker.streams.stages.host import HostSteps, head_over_history
from stoker.streams.stages.operations import copy_routes

# Fills (values, loc, scale) for the windows whose first rows it is given.
_Worker: TypeAlias = Callable[[Array, tuple[Array, Array, Array]], None]


class History:
    """Any number of threads may read it. Each gets stages of its own while it does."""

    def __init__(
        self, rows: Rows, fields: tuple[str, ...], depth: int, stages: Stages, device: str | Device
    ) -> None:
        self.times = rows.times
        self._raw = np.ascontiguousarray(rows.values.T)
        self._make_chain = functools.partial(
            Chain, [copy.copy(stage) for stage in parse_stages(stages)], fields, depth
        )
        self._device = stage_device(device)
        self._start_idle()
        chain = self._open_chain()
        require_room(chain)
        self.fields, self.depth, self.span = chain.fields, chain.depth, chain.span
        self.rescales = chain.rescales
        if not isinstance(self._device, ComputeDevice):
            self._series = head_over_history(chain, self.times, self._raw.T)
        self._idle.append(self._make_worker(chain))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_device": self._device.name, "_idle": None, "_chains": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._device = stage_device(state["_device"])
        self._start_idle()

    def past(self, firsts: Array, values: Array, loc: Array, scale: Array) -> None:
        """The stages' output for the `span` rows from each of `firsts`."""
        with self._worker() as work:
            work(firsts, (values, loc, scale))

    def raw(self, firsts: Array, out: Array) -> None:
        """Fill float32 (windows, fields, rows) with the rows from each of `firsts`."""
        unused = np.empty(out.shape[:2], np.float32)
        kernels.rescale(self._raw, firsts, copy_routes(len(self._raw)), out, unused, unused)

    def _start_idle(self) -> None:
        self._idle: collections.deque[_Worker] = collections.deque()
        self._chains = contextlib.ExitStack()
        weakref.finalize(self, self._chains.close)

    def _open_chain(self) -> Chain:
        return self._chains.enter_context(contextlib.closing(self._make_chain()))

    @contextlib.contextmanager
    def _worker(self) -> Iterator[_Worker]:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = self._make_worker(self._open_chain())
        try:
            yield worker
        finally:
            self._idle.append(worker)

    def _make_worker(self, chain: Chain) -> _Worker:
        if isinstance(self._device, ComputeDevice):
            engine = DeviceEngine(chain, self._device)
            return functools.partial(_on_device, engine, self.times, self._raw.T)
        return functools.partial(_on_host, HostSteps(chain), chain.span, self.times, self._series)


def _on_host(
    steps: HostSteps,
    span: int,
    times: Array,
    series: Array,
    firsts: Array,
    out: tuple[Array, Array, Array],
) -> None:
    steps.run_tail(series, times, firsts + (span - steps.width), span, out)


def _on_device(
    engine: DeviceEngine, times: Array, values: Array, firsts: Array, out: tuple[Array, ...]
) -> None:
    for first, *targets in zip(firsts.tolist(), *out, strict=True):
        rows = slice(first, first + engine.chain.span)
        engine.add(times[rows], values[rows])
        engine.window_to_host(*targets)
