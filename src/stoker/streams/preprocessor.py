"""`Preprocessor`: windows that move along a feed, for serving."""

import contextlib
import os
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from stoker.devices.protocol import Device
from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.streams.clock import Duration, deadline_after, format_duration
from stoker.streams.feeds.feed import EndOfStream, Feed, require_feed
from stoker.streams.feeds.start import Start
from stoker.streams.gaps import GapFinder, is_near, parse_max_gap
from stoker.streams.known import KnownFields
from stoker.streams.known_rows import KnownRows, Unfinished
from stoker.streams.live_series import LivePanel, LiveSeries
from stoker.streams.names import find_fields
from stoker.streams.recipe import Recipe, parse_dtype
from stoker.streams.restart import GivenAfter, needed_start, parse_after
from stoker.streams.stages.chain import StageChain, Stages, parse_stages
from stoker.streams.stepper import Stepper
from stoker.streams.window import Window
from stoker.units import parse_count


class Preprocessor:
    """The stages' output for each series of a live feed, one window at a time, for serving.

    A series gives a window once `depth` + `history` of its rows have come, and then every `block`
    rows. Rows left before a gap or the end make one shorter step. After a gap the window has to
    fill again. Iterate over it or call `step`, and close it or use it in a `with` block. To serve a
    model that was trained on `Windows`, use `Preprocessor.load`.

    Args:
        feed: The rows.
        depth: The rows in a window.
        stages: What is computed from the rows, in order. A bare function is a `Custom` stage.
        block: The rows from one window of a series to its next, at most `depth`.
        device: Where the stages run: `"cpu"`, or an OpenCL or CUDA device.
        max_gap: A step longer than this duration is a gap, and `None` sets no limit. `"auto"` is as
            in `Windows`, but judges by the first rows, and sets no limit on a live feed until it
            has made 100 steps.
        after: Gives only the later windows of an unbroken run: a time, a dict of times by id, or
            `"latest"`. A time without a zone is in UTC.
        known: A feed of covariates that reaches into the future.
        horizon: How many of that feed's rows each window waits for.
        dtype: That of the output, `"float32"` or `"float64"`.

    Attributes:
        fields: The names of the output fields.
        history: The rows that the stages need before a window.
        categories: Training's `categories`, from the recipe. The place of a window's `id` in
            `categories["id"]` is the `id` that batches had.
    """

    def __init__(
        self,
        feed: Feed,
        depth: int,
        stages: Stages = (),
        *,
        block: int = 1,
        device: str | Device = "cpu",
        max_gap: Duration | None = "auto",
        after: GivenAfter = None,
        known: Feed | None = None,
        horizon: int = 0,
        dtype: str = "float32",
    ) -> None:
        recipe = Recipe(
            require_feed(feed).fields,
            parse_count(depth, "depth"),
            tuple(parse_stages(stages)),
            parse_count(horizon, "horizon", minimum=0),
            KnownFields(() if known is None else require_feed(known).fields),
            dtype=parse_dtype(dtype),
            max_gap=None if max_gap == "auto" else parse_max_gap(max_gap),
        )
        if horizon and known is None:
            raise ConfigError("horizon says how far known= reaches, and so needs it")
        self._open(recipe, feed, block, device, after, known, finds_gaps=max_gap == "auto")

    @classmethod
    def load(cls, path: str | os.PathLike[str], feed: Feed, **options: Any) -> Self:
        """A preprocessor that serves by the recipe which `Windows.save` wrote.

        Args:
            path: The recipe's file.
            feed: Made as training's was. Its fields are found by name, and it may have more.
            **options: `after`, `known`, `block` and `device`, as in the constructor; `stages`, with
                the custom ones, since a recipe holds no code; and `max_gap` and `dtype`, to depart
                from the recipe.
        """
        recipe = Recipe.load(path, parse_stages(options.pop("stages", ())))
        if "max_gap" in options:
            recipe = replace(recipe, max_gap=parse_max_gap(options.pop("max_gap")))
        recipe = replace(recipe, dtype=parse_dtype(options.pop("dtype", recipe.dtype)))
        if unknown := options.keys() - {"after", "known", "block", "device"}:
            raise ConfigError(f"load has no option {min(unknown)!r}; the recipe settles the rest")
        try:
            return cls._from_recipe(recipe, feed, **options)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    def step(self, timeout: float | None = None) -> Window | None:
        """The next window of any series.

        Args:
            timeout: For how many seconds to wait for rows. `None` waits for ever.

        Returns:
            The window, or `None` after `timeout`. The rows that did come count towards the next.

        Raises:
            EndOfStream: The feed has ended, or the preprocessor is closed.
        """
        deadline = None if timeout is None else deadline_after(timeout)
        while True:
            if self._known is not None and not self._stepper.closed:
                window = self._known.step(self._next_unfinished, deadline)
            else:
                series = self._stepper.next_due(deadline)
                window = None if series is None else self._window(series)
            if window is None or self._recipe.nan == "keep" or not _holds_nan(window):
                return window

    def __iter__(self) -> Iterator[Window]:
        with contextlib.suppress(EndOfStream):
            while window := self.step():
                yield window

    def reset(self, offset: int = 0) -> None:
        """Empty the windows and start the feed again.

        Args:
            offset: The rows to pass over. A `Push` cannot go back, so there it counts from the
                first row not yet stepped over.
        """
        offset = parse_count(offset, "offset", minimum=0)
        if self._stepper.closed:
            raise ConfigError("the preprocessor is closed")
        self._stepper.reset(offset)
        if self._known:
            self._known.open(None)

    def close(self) -> None:
        """Stop reading and close the stages. A `step` that waits on another thread ends."""
        self._stepper.close()
        if self._known:
            self._known.close()
        self._close_stages()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @classmethod
    def _from_recipe(cls, recipe: Recipe, feed: Feed, **options: Any) -> Self:
        live = cls.__new__(cls)
        live._open(recipe, require_feed(feed), **options)
        return live

    def _open(
        self,
        recipe: Recipe,
        feed: Feed,
        block: int = 1,
        device: str | Device = "cpu",
        after: GivenAfter = None,
        known: Feed | None = None,
        finds_gaps: bool = False,
    ) -> None:
        self._recipe = recipe
        self.categories = {"id": list(recipe.categories)} if recipe.categories else {}
        self._step_to_check = recipe.usual_step
        if parse_count(block, "block") > recipe.depth:
            raise ConfigError(
                f"block={block} exceeds depth={recipe.depth}, so rows would go unseen"
            )
        if recipe.has_ids and feed._ids.is_panel is False:
            raise ConfigError(f"the recipe is for several series, so {feed._name} needs id=")
        if known is not None and not recipe.known.names:
            raise ConfigError("known= is of no use, since the recipe has no known fields")
        inputs = find_fields(feed.fields, recipe.fields, feed._name)
        self._known = KnownRows(recipe, known) if recipe.known.names else None
        raw_names = [*recipe.static, *(self._known.main_fields if self._known else ())]
        raw = find_fields(feed.fields, raw_names, feed._name)
        with contextlib.ExitStack() as opened:
            self._chain = chain = StageChain(
                recipe.stages, recipe.fields, recipe.depth, recipe.dtype
            )
            opened.callback(chain.close)
            self.fields, self.history = chain.fields, chain.span - chain.depth
            _require_as_saved(recipe, chain)
            self._panel = LivePanel(chain, device, feed._ids, len(raw))
            max_gap = GapFinder() if finds_gaps else recipe.max_gap
            self._stepper = Stepper(feed, inputs, raw, chain, self._panel, block, max_gap)
            start = None
            if after is not None:
                start = needed_start(parse_after(after, feed), chain, inputs, max_gap)
            if self._known:
                self._known.open(start and Start(start.after, recipe.depth, start.reach))
                opened.callback(self._known.close)
            self._stepper.open(start)
            self._close_stages = weakref.finalize(self, opened.pop_all().close)

    def _window(self, series: LiveSeries) -> Window:
        if self._step_to_check:
            step, self._step_to_check = self._step_to_check, None
            _warn_of_other_steps(series.rows.newest(self._chain.span)[0], step)
        values, loc, scale = self._panel.compute(series)
        if not self._chain.rescales:
            loc = scale = None
        window = Window(series.time, values, loc, scale, id=series.id)
        if series.raw and (static := len(self._recipe.static)):
            window.static = series.raw.newest(1)[1][:static, 0].astype(self._recipe.dtype)
        return window

    def _next_unfinished(self, deadline: float | None) -> Unfinished | None:
        if not (series := self._stepper.next_due(deadline)):
            return None
        times, columns = (series.raw or series.rows).newest(self._recipe.depth)
        past = columns[len(self._recipe.static) :] if series.raw else columns[:0]
        return Unfinished(self._window(series), times.copy(), past.copy())


def serve_by(recipe: Recipe, feed: Feed, **options: Any) -> Preprocessor:
    """As `Preprocessor.load`, for a recipe in memory. It also takes `finds_gaps`."""
    return Preprocessor._from_recipe(recipe, feed, **options)


def _require_as_saved(recipe: Recipe, chain: StageChain) -> None:
    found = chain.fields, chain.span - chain.depth
    if recipe.past_fields is not None and found != (recipe.past_fields, recipe.history):
        raise ConfigError(
            f"the stages give {', '.join(found[0])} with a history of {found[1]}, but in training "
            f"they gave {', '.join(recipe.past_fields)} with a history of {recipe.history}"
        )


def _warn_of_other_steps(times: Array, trained: int) -> None:
    steps = np.diff(np.unique(times))
    if 2 * np.count_nonzero(is_near(steps, trained)) < len(steps):
        warn(
            f"the first window's rows are {format_duration(int(np.median(steps)))} apart, but in "
            f"training they were {format_duration(trained)} apart. A recipe does not hold how the "
            "feed was made, so pass one that is resampled or aligned in the same way"
        )


def _holds_nan(window: Window) -> bool:
    values = window.values if isinstance(window.values, np.ndarray) else window.values.get()
    return any(x is not None and np.isnan(x).any() for x in (values, window.known, window.static))
