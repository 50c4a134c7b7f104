"""`Preprocessor`: a window that moves along a feed, for serving."""

import collections
import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from stoker.devices.protocol import ComputeDevice, Device
from stoker.errors import ConfigError
from stoker.streams.clock import DAWN, Duration, deadline_after
from stoker.streams.feeds.feed import EndOfStream, Feed, FeedCursor, TimedRows, require_feed
from stoker.streams.gaps import parse_max_gap, rows_after_gaps
from stoker.streams.stages.chain import StageChain, Stages
from stoker.streams.stages.device import DeviceMovingWindow
from stoker.streams.stages.host import HostMovingWindow
from stoker.streams.stages.moving_window import MovingWindow, require_room, stage_device
from stoker.units import parse_count


@dataclass(slots=True, eq=False)
class Window:
    """The stages' output as of `time`. Its arrays never change, and are the device's own kind."""

    time: int  # Of the newest row, in nanoseconds.
    values: Any  # float32 (fields, depth), oldest first.
    loc: Any  # float32 (fields,), or None if no stage rescales.
    scale: Any


class Preprocessor:
    """A window that moves along a live feed, and gives the stages' output for serving.

    It gives a window once `depth` + `history` rows have come, and then every `block` rows.

    Rows left over before a gap or the end make one shorter step. After a gap, which is a step
    longer than `max_gap` or a moment that `align` dropped, the window has to fill again.
    """

    def __init__(
        self,
        feed: Feed,
        depth: int,
        stages: Stages = (),
        *,
        block: int = 1,
        device: str | Device = "cpu",
        max_gap: Duration | None = None,
    ) -> None:
        self._feed = require_feed(feed)
        self._block = parse_count(block, "block")
        self._max_gap = parse_max_gap(max_gap)
        if self._block > parse_count(depth, "depth"):
            raise ConfigError(f"block={block} exceeds depth={depth}, so rows would go unseen")
        with contextlib.ExitStack() as opened:
            self._chain = chain = StageChain(stages, feed.fields, depth)
            opened.callback(chain.close)
            self._moving_window = _open_moving_window(chain, device)
            self._start_reading()
            self._close_stages = weakref.finalize(self, opened.pop_all().close)
        self.fields = chain.fields
        self.history = chain.span - chain.depth
        self._closed = False
        # Rows still to pass over; rows in the window; and those added since the last window.
        self._to_skip = self._filled = self._fresh = 0

    def step(self, timeout: float | None = None) -> Window | None:
        """The next window; None after `timeout` seconds; `EndOfStream` at the end.

        A time-out loses nothing: the rows that did come count towards the next window.
        """
        deadline = None if timeout is None else deadline_after(timeout)
        span = self._chain.span
        while not self._closed:
            wanted = span - self._filled or self._block - self._fresh
            if wanted <= 0:
                return self._window()
            if self._at < self._run_end:
                self._add(wanted)
            elif self._gaps or self._ended:
                if self._fresh and self._filled == span:
                    return self._window()
                if self._ended:
                    break
                self._cross_gap()
            elif not self._read(deadline):
                return None
        raise EndOfStream("the preprocessor is closed" if self._closed else "the feed has ended")

    def __iter__(self) -> Iterator[Window]:
        with contextlib.suppress(EndOfStream):
            while window := self.step():
                yield window

    def reset(self, offset: int = 0) -> None:
        """Empty the window and start again `offset` rows into the feed.

        A `Push` cannot go back, so there `offset` counts from the first row not yet stepped over.
        """
        offset = parse_count(offset, "offset", minimum=0)
        if self._closed:
            raise ConfigError("the preprocessor is closed")
        if self._feed._rewinds:
            self._cursor.close()
            self._start_reading()
        self._to_skip = offset
        self._empty_window()

    def close(self) -> None:
        """Stop reading and close the stages. A `step` that waits on another thread ends."""
        self._closed = True
        self._cursor.close()
        self._close_stages()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start_reading(self) -> None:
        self._cursor: FeedCursor = self._feed._open(live=True)
        self._ended = False
        self._time = DAWN
        # The block in hand: rows from `_at` are still to be added, in runs that end at `_gaps`.
        self._rows = TimedRows.none(0)
        self._at = self._run_end = 0
        self._gaps: collections.deque[int] = collections.deque()

    def _read(self, deadline: float | None) -> bool:
        try:
            rows = self._cursor.take(deadline)
        except EndOfStream:
            self._ended = True
            return True
        if rows is None:
            return False
        self._gaps.extend(rows_after_gaps(rows, self._time, self._max_gap))
        self._rows, self._at = rows, 0
        self._run_end = self._gaps[0] if self._gaps else len(rows.times)
        return True

    def _add(self, wanted: int) -> None:
        rows, start = self._rows, self._at
        end = min(start + (self._to_skip or wanted), self._run_end)
        if self._to_skip:
            self._to_skip -= end - start
        else:
            self._moving_window.add(rows.times[start:end], rows.values[start:end])
            self._filled = min(self._filled + end - start, self._chain.span)
            self._fresh += end - start
        self._at = end
        self._time = rows.times.item(end - 1)

    def _cross_gap(self) -> None:
        self._gaps.popleft()
        self._run_end = self._gaps[0] if self._gaps else len(self._rows.times)
        self._empty_window()

    def _empty_window(self) -> None:
        self._filled = self._fresh = 0
        self._chain.clear()

    def _window(self) -> Window:
        fresh, self._fresh = self._fresh, 0
        values, loc, scale = self._moving_window.window(fresh)
        if self._chain.rescales:
            return Window(self._time, values, loc, scale)
        return Window(self._time, values, None, None)


def _open_moving_window(chain: StageChain, name: str | Device) -> MovingWindow:
    require_room(chain)
    device = stage_device(name)
    return (
        DeviceMovingWindow(chain, device)
        if isinstance(device, ComputeDevice)
        else HostMovingWindow(chain)
    )
