"""All rows of a feed in memory, and the stages' output for any window over them."""

import collections
import contextlib
import copy
import functools
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from stoker.devices.protocol import ComputeDevice, Device
from stoker.fields import Array, Field
from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.view import View
from stoker.sources.reading.reader import Reader, ReadPlan
from stoker.streams.feeds.feed import Feed
from stoker.streams.reader import open_reader
from stoker.streams.samples import SampleWriter
from stoker.streams.stages.chain import StageChain, Stages, parse_stages
from stoker.streams.stages.device import DeviceMovingWindow
from stoker.streams.stages.host import HostSteps
from stoker.streams.stages.moving_window import require_room, stage_device
from stoker.units import parse_count

_Runner: TypeAlias = HostSteps | DeviceMovingWindow


class History:
    """Any number of threads may read it. Each gets stages of its own while it does."""

    def __init__(
        self, feed: Feed, depth: int, horizon: int, stages: Stages, device: str | Device
    ) -> None:
        self.horizon = parse_count(horizon, "horizon", minimum=0)
        self._make_chain = functools.partial(
            StageChain, [copy.copy(stage) for stage in parse_stages(stages)], feed.fields, depth
        )
        self._device = stage_device(device)
        self._start_idle()
        chain = self._open_chain()
        require_room(chain)
        self.past_fields, self.span = chain.fields, chain.span
        self.fields = {"past": Field((len(chain.fields), chain.depth), np.float32)}
        if self.horizon:
            self.fields["future"] = Field((len(feed.fields), self.horizon), np.float32)
        self.fields["time"] = Field((), np.int64)
        if chain.rescales:
            self.fields["loc"] = self.fields["scale"] = Field((len(chain.fields),), np.float32)
        self._idle.append(runner := self._make_runner(chain))
        # Only now, since a Push gives its rows once. Each field's values lie side by side.
        self.rows = rows = feed._load()
        rows.values = np.asfortranarray(rows.values)
        self._series, routes = rows.values.T, None
        if isinstance(runner, HostSteps):
            self._series = runner.head_over(chain.columns(rows.times, rows.values))
            routes = runner.plain_routes
        self._writer_does_past = routes is not None
        routes = np.empty((0, 2), np.int64) if routes is None else routes
        self._writer = SampleWriter(rows, self._series, routes, depth, self.span, self.horizon)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_device": self._device.name, "_idle": None, "_chains": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._device = stage_device(state["_device"])
        self._start_idle()

    def read(self, firsts: Array, out: dict[str, Array]) -> None:
        """Fill `fields` for the windows that start at the rows `firsts`."""
        program = Program()
        self._writer.add_to(
            program, firsts, {name: SampleAddresses.of(x) for name, x in out.items()}
        )
        program.run()
        if not self._writer_does_past:
            unused = np.empty(out["past"].shape[:2], np.float32)
            self._past(firsts, out["past"], out.get("loc", unused), out.get("scale", unused))

    def open_reader(self, view: View, plan: ReadPlan | None) -> Reader:
        """A quicker reader than `read` serves where one kernel does all the work."""
        return open_reader(self.read, self._writer if self._writer_does_past else None, view, plan)

    def _past(self, firsts: Array, values: Array, loc: Array, scale: Array) -> None:
        times, span = self.rows.times, self.span
        with self._runner() as runner:
            if isinstance(runner, HostSteps):
                starts = firsts + (span - runner.width)
                runner.run_tail(self._series, times, starts, span, (values, loc, scale))
                return
            for first, *targets in zip(firsts.tolist(), values, loc, scale, strict=True):
                runner.add(times[first : first + span], self.rows.values[first : first + span])
                runner.window_to_host(*targets)

    def _start_idle(self) -> None:
        self._idle: collections.deque[_Runner] = collections.deque()
        self._chains = contextlib.ExitStack()
        weakref.finalize(self, self._chains.close)

    def _open_chain(self) -> StageChain:
        return self._chains.enter_context(contextlib.closing(self._make_chain()))

    @contextlib.contextmanager
    def _runner(self) -> Iterator[_Runner]:
        try:
            runner = self._idle.pop()
        except IndexError:
            runner = self._make_runner(self._open_chain())
        try:
            yield runner
        finally:
            self._idle.append(runner)

    def _make_runner(self, chain: StageChain) -> _Runner:
        if isinstance(self._device, ComputeDevice):
            return DeviceMovingWindow(chain, self._device)
        return HostSteps(chain)
