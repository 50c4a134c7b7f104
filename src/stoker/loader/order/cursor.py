"""A place in the series of epochs: what the consumer has received."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stoker.loader.order.epoch import LOOP, EpochConfig


class Segment(NamedTuple):
    """A stretch of an epoch that was delivered under one config. A resize starts another."""

    config: EpochConfig
    progress: int


@dataclass(slots=True)
class Cursor:
    """A loader's place: the epoch, and how far the consumer has come in it.

    The epoch has `total` samples. Its `past` segments left `count` of them, through which the
    consumer has made `progress` under the present `config`.
    """

    total: int
    config: EpochConfig
    epoch: int
    past: list[Segment] = field(default_factory=list)
    progress: int = 0
    count: int = field(init=False)

    def __post_init__(self) -> None:
        self.count = self.total
        for config, progress in self.past:
            finished = progress >= config.length(self.count)
            self.count = 0 if finished else config.left(self.count, progress)

    @classmethod
    def after(
        cls, total: int, config: EpochConfig, epoch: int, segments: list[Segment]
    ) -> "Cursor":
        """Where `segments` end. If the last has this `config`, it goes on as if never stopped."""
        if segments and segments[-1].config == config:
            return cls(total, config, epoch, segments[:-1], segments[-1].progress)
        return cls(total, config, epoch, segments)

    @property
    def segments(self) -> list[Segment]:
        return self.past + [Segment(self.config, self.progress)] * bool(self.progress)

    @property
    def finished(self) -> bool:
        return self.progress >= self.config.length(self.count)

    def remaining(self, rank: int) -> int:
        config, count = self.config, self.count
        if config.last == LOOP:
            return config.share(count - self.progress, rank)
        due = config.delivered(count, rank, config.length(count))
        return due - config.delivered(count, rank, self.progress)

    def step(self, batches: int = 1) -> None:
        if self.config.last != LOOP:
            self.progress += batches
            return
        self.progress += batches * self.config.batch_size * self.config.world_size
        if self.progress >= self.count:
            epochs, self.progress = divmod(self.progress - self.count, self.total)
            self.epoch, self.past, self.count = self.epoch + 1 + epochs, [], self.total
