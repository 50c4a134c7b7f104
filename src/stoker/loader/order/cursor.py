"""A place in the series of epochs: what the consumer has received."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stoker.loader.order.terms import LOOP, Terms


class Segment(NamedTuple):
    """A part of an epoch that was delivered under one set of terms."""

    terms: Terms
    progress: int


@dataclass(slots=True)
class Cursor:
    """After its `past` segments, `count` of the epoch's `total` samples were left to deal."""

    total: int
    terms: Terms
    epoch: int
    past: list[Segment] = field(default_factory=list)
    progress: int = 0
    count: int = field(init=False)

    def __post_init__(self) -> None:
        self.count = self.total
        for terms, progress in self.past:
            finished = progress >= terms.length(self.count)
            self.count = 0 if finished else terms.left(self.count, progress)

    @classmethod
    def after(cls, total: int, terms: Terms, epoch: int, segments: list[Segment]) -> "Cursor":
        """Where `segments` end. If the last has these `terms`, it goes on as if never stopped."""
        if segments and segments[-1].terms == terms:
            return cls(total, terms, epoch, segments[:-1], segments[-1].progress)
        return cls(total, terms, epoch, segments)

    @property
    def segments(self) -> list[Segment]:
        return self.past + [Segment(self.terms, self.progress)] * bool(self.progress)

    @property
    def finished(self) -> bool:
        return self.progress >= self.terms.length(self.count)

    def remaining(self, rank: int) -> int:
        terms, count = self.terms, self.count
        if terms.last == LOOP:
            return terms.share(count - self.progress, rank)
        due = terms.delivered(count, rank, terms.length(count))
        return due - terms.delivered(count, rank, self.progress)

    def step(self) -> None:
        if self.terms.last != LOOP:
            self.progress += 1
            return
        self.progress += self.terms.batch_size * self.terms.world_size
        if self.progress >= self.count:
            epochs, self.progress = divmod(self.progress - self.count, self.total)
            self.epoch, self.past, self.count = self.epoch + 1 + epochs, [], self.total
