"""What the adapters of frameworks may ask of a loader, beyond its public methods."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from stoker.errors import warn
from stoker.loader.iteration import BatchIterator, Iteration, Iterations
from stoker.loader.loader import Loader
from stoker.loader.options import Options
from stoker.loader.order.checkpoint import Checkpoint
from stoker.loader.order.cursor import Cursor, Segment
from stoker.loader.order.epoch import LOOP


class Controls:
    """A handle on one loader's shard and place."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    @property
    def options(self) -> Options:
        return self.loader._options

    @property
    def samples(self) -> int:
        """Those of an epoch, over all ranks."""
        return self.loader._engine.total

    @property
    def world_size(self) -> int:
        return self.loader._engine.present_config().world_size

    @property
    def device(self) -> str:
        return self.loader._engine.device.name

    @property
    def place(self) -> tuple[int, list[Segment]]:
        return self.loader._iteration.place()

    @property
    def is_used(self) -> bool:
        """Whether the last loop gave a batch, so that the next one starts another epoch."""
        return self.loader._iteration.used

    @property
    def is_untouched(self) -> bool:
        """Whether neither a loop, `set_epoch` nor a state has given the loader a place."""
        return self.place == (0, []) and not (self.is_loaded or self.loader._iteration.pinned)

    @property
    def is_loaded(self) -> bool:
        """Whether the present loop began at a place from `load_state_dict`."""
        return self.loader._iteration.loaded

    def end_loop(self) -> None:
        self.loader._iteration.used = True

    def deal(self, shard: tuple[int, int] | None) -> None:
        """Give later loops this shard, unless the loader was made with one."""
        self.loader._engine.trainers_shard = shard

    def warn_unless_auto_means(self, copies: int) -> None:
        """`shard="auto"` counts the job's processes. A trainer may have fewer model copies."""
        if self.options.shard == "auto" and self.world_size != copies:
            warn(
                f'shard="auto" divides the samples into {self.world_size} shares, but this '
                f"trainer needs {copies}, one for each copy of the model; pass it "
                "as_dataloader() of a loader without a shard"
            )

    def cursor_at(self, saved: Checkpoint) -> Cursor:
        """Where the loader would go on, if it loaded this."""
        config = self.loader._engine.present_config()
        return Cursor.after(saved.samples, config, saved.epoch, saved.segments)

    def count_ahead(self, batches: Callable[[], int]) -> None:
        """Have `state_dict` leave out the last so many batches, which nothing has trained on."""
        self.loader._batches_ahead = batches

    def take_outdated_length(self) -> int | None:
        """What `len` first gave, if that was before the launch and is wrong now. Told once."""
        loader, config = self.loader, self.loader._engine.present_config()
        before, loader._first_length_for = loader._first_length_for, config.world_size
        told = config._replace(world_size=before or config.world_size).length(self.samples)
        return None if told == config.length(self.samples) else told

    def begin(self, skip: int = 0) -> "LoaderLoop":
        """The next loop, without the first `skip` batches of its epoch, which are not read."""
        iterations = self.loader._iterations
        if skip and self.is_loaded and not (self.is_used or self.options.loop):
            # To skip a whole epoch after loading its end is not to skip the next one too.
            iterations.current.pinned |= skip >= len(self.loader)
        iteration = iterations.take_up()
        cursor = iterations.cursor(iteration)
        # Where a count of batches cannot name a place, the loaded one stands for what is skipped.
        if skip and not cursor.past and not (iteration.loaded and self.options.loop):
            cursor.progress, iteration.origin = 0, None
            cursor.step(
                skip if self.options.loop else min(skip, cursor.config.length(cursor.count))
            )
            iteration.used = cursor.finished
        return LoaderLoop(iterations, iteration)

    def start_of_loop(self) -> Cursor:
        """Where the next `for` starts, which is in another epoch if it would otherwise be empty.

        Stepping it skips batches without reading them.
        """
        iterations = self.loader._iterations
        iterations.engine.follow_launch()
        cursor = iterations.cursor(iterations.current)
        if self.is_used or cursor.finished:
            self.loader.set_epoch(cursor.epoch + 1)
        return iterations.cursor(iterations.current)

    def named_batches(self) -> Iterator[dict[str, Any]]:
        """As `iter(loader)`, but dicts even with `as_tuple`."""
        return BatchIterator(self.loader._iterations, as_tuple=False)

    def bookmark(self) -> Callable[[], None]:
        """A function that takes back all batches given from now on."""
        iterations, kept = self.loader._iterations, self.loader._iteration
        saved = replace(kept, cursor=copy.copy(kept.cursor))

        def go_back() -> None:
            iterations.suspend()
            vars(kept).update(vars(saved), cursor=copy.copy(saved.cursor))
            iterations.current = kept

        return go_back


class LoaderLoop:
    """One `for` over a loader: its batches as dicts, and what is true of the latest one."""

    def __init__(self, iterations: Iterations, iteration: Iteration) -> None:
        self.batches: Iterator[dict[str, Any]] = BatchIterator(iterations, False, iteration)
        self._iterations, self._iteration = iterations, iteration

    @property
    def steps_left(self) -> float:
        cursor = self._cursor
        if cursor.config.last == LOOP:
            return float("inf")
        return cursor.config.length(cursor.count) - cursor.progress

    @property
    def samples_if_short(self) -> int | None:
        """This rank's samples without padding, if any rank has less than a full batch of them."""
        cursor, rank = self._cursor, self._iterations.engine.shard[0]
        config, count, step = cursor.config, cursor.count, cursor.progress

        def size(rank: int) -> int:
            return config.delivered(count, rank, step) - config.delivered(count, rank, step - 1)

        # No rank gets fewer than the last, or holds a sample back unless the last does.
        return size(rank) if size(config.world_size - 1) < config.batch_size else None

    @property
    def _cursor(self) -> Cursor:
        return self._iteration.cursor or self._iterations.cursor(self._iteration)
