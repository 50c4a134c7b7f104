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
from stoker.streams.names import find_fields
from stoker.streams.panel import Panel
from stoker.streams.reader import open_reader
from stoker.streams.recipe import Recipe
from stoker.streams.samples import Picks, SampleWriter
from stoker.streams.stages.chain import StageChain, after_rescaling
from stoker.streams.stages.device import DeviceMovingWindow
from stoker.streams.stages.host import HostSteps
from stoker.streams.stages.moving_window import require_room, stage_device

_Runner: TypeAlias = HostSteps | DeviceMovingWindow


class History:
    """Any number of threads may read it. Each gets stages of its own while it does."""

    def __init__(
        self, feed: Feed, recipe: Recipe, target: tuple[str, ...], device: str | Device
    ) -> None:
        self.depth, self.horizon = recipe.depth, recipe.horizon
        stages = [copy.copy(stage) for stage in recipe.stages]
        self._make_chain = functools.partial(
            StageChain, stages, feed.fields, self.depth, recipe.dtype
        )
        self._device = stage_device(device)
        self._start_idle()
        chain = self._open_chain()
        require_room(chain)
        self.past_fields, self.span = chain.fields, chain.span
        self._idle.append(runner := self._make_runner(chain))
        future, known, static = (
            find_fields(feed.fields, names, feed._name)
            for names in (target, recipe.known.read, recipe.static)
        )
        # Only now, since a Push gives its rows once.
        self.panel = panel = Panel.load(feed)
        rows = panel.rows
        # Each field's values lie side by side. The known calendar's come after the feed's.
        features, count = recipe.known.features(rows.times), len(feed.fields)
        self.raw = np.empty((count + len(features), len(rows.times)))
        self.raw[:count], self.raw[count:] = rows.values.T, features
        rows.values = self.raw[:count].T
        known = [[*known, *range(count, len(self.raw))][place] for place in recipe.known.places]
        self.picks = Picks(future if self.horizon else [], known, static)
        self.fields = self._fields(chain)

        self._series = chain.columns(rows, panel.keys)
        self._rescalings = chain.output_rescalings(panel.keys)
        self._routes = None
        if isinstance(runner, HostSteps):
            self._series, self._routes = runner.head_over(self._series), runner.plain_routes
        self._writer = SampleWriter(
            panel,
            self.raw,
            self.picks,
            self._series,
            self._routes,
            self._rescalings,
            chain,
            self.horizon,
        )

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
        if self._routes is None:
            unused = np.empty(out["past"].shape[:2], out["past"].dtype)
            self._past(firsts, out["past"], out.get("loc", unused), out.get("scale", unused))

    def open_reader(self, view: View, plan: ReadPlan | None) -> Reader:
        """A quicker reader than `read` serves where one kernel does all the work."""
        return open_reader(self.read, None if self._routes is None else self._writer, view, plan)

    def past_columns(self) -> list[Array] | None:
        """Each field of `past` over all rows, if windows only have to rescale it."""
        return None if self._routes is None else [self._series[n] for n in self._routes[:, 1]]

    def _fields(self, chain: StageChain) -> dict[str, Field]:
        picks, outputs = self.picks, len(chain.fields)
        fields = {"past": Field((outputs, self.depth), chain.dtype)}
        if picks.future:
            fields["future"] = Field((len(picks.future), self.horizon), chain.dtype)
        fields["time"] = Field((), np.int64)
        if chain.rescales:
            fields["loc"] = fields["scale"] = Field((outputs,), chain.dtype)
        if self.panel.has_ids:
            fields["id"] = Field((), np.int64)
        if picks.known:
            fields["known"] = Field((len(picks.known), self.depth + self.horizon), chain.dtype)
        if picks.static:
            fields["static"] = Field((len(picks.static),), chain.dtype)
        return fields

    def _past(self, firsts: Array, values: Array, loc: Array, scale: Array) -> None:
        times, span = self.panel.rows.times, self.span
        with self._runner() as runner:
            if isinstance(runner, HostSteps):
                starts = firsts + (span - runner.width)
                runner.run_tail(self._series, times, starts, span, (values, loc, scale))
            else:
                for first, *targets in zip(firsts.tolist(), values, loc, scale, strict=True):
                    runner.add(times[first : first + span], self._series[:, first : first + span])
                    runner.window_to_host(*targets)
        if self._rescalings is not None:
            after_rescaling(self._rescalings[self.panel.rows.series[firsts]], loc, scale)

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
