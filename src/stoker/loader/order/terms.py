"""How many samples and steps each rank gets. Stored checkpoints replay these sums."""

from typing import NamedTuple

from stoker.errors import ConfigError

ENDINGS = ("partial", "drop", "pad")
LOOP = "loop"


class Terms(NamedTuple):
    """The arguments that decide who gets which sample when.

    Progress under them is counted in steps or, for a loop, in samples over all ranks.
    """

    world_size: int
    batch_size: int
    window: int  # The bytes that hold data, if some is streamed through them; else 0.
    last: str  # One of ENDINGS, or LOOP.

    def share(self, count: int, rank: int) -> int:
        return (count + self.world_size - 1 - rank) // self.world_size

    def length(self, count: int) -> int:
        """The progress at which `count` samples are dealt with."""
        if self.last == LOOP:
            return count
        step = self.world_size * self.batch_size
        return count // step if self.last == "drop" else -(-count // step)

    def delivered(self, count: int, rank: int, progress: int) -> int:
        """How many of its share of `count` samples a rank has received."""
        if self.last == LOOP:
            return self.share(progress, rank)
        # A rank that would run out a step early holds one sample back for its last batch.
        held_back = self.length(count) - progress if self.last == "partial" else 0
        return min(progress * self.batch_size, self.share(count, rank) - held_back)

    def left(self, count: int, progress: int) -> int:
        """The samples that no rank has received."""
        return count - sum(self.delivered(count, r, progress) for r in range(self.world_size))

    def require_no_empty_batch(self, count: int) -> None:
        if self.last == "partial" and count // self.world_size < self.length(count):
            raise ConfigError(
                f"{count} samples in batches of {self.batch_size} cannot give {self.world_size} "
                'ranks the same number of steps with no batch empty; pass last="pad"'
            )
