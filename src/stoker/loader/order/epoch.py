"""One epoch: what its randomness derives from, and how many samples and steps each rank gets."""

from typing import NamedTuple

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.hashing import make_key, permute, shuffle_values
from stoker.native.program import Meter, Program

ENDINGS = ("partial", "drop", "pad")
LOOP = "loop"


class Epoch(NamedTuple):
    """What an epoch's randomness derives from."""

    seed: int
    number: int
    shuffle: bool


def epoch_key(epoch: Epoch, *purpose: int | str) -> int:
    return make_key(epoch.seed, epoch.number, *purpose)


def shuffled(epoch: Epoch, values: Array, size: int, *purpose: int | str) -> Array:
    """`values`, overwritten by their places in a permutation of range(`size`), if it shuffles."""
    return permute(values, size, epoch_key(epoch, *purpose)) if epoch.shuffle else values


def queue_shuffle(
    program: Program, epoch: Epoch, values: Array, size: int, *purpose: int | str
) -> None:
    """Have `program` do what `shuffled` does."""
    if epoch.shuffle:
        program.add(
            Meter.READ, shuffle_values, values, len(values), size, epoch_key(epoch, *purpose)
        )


class EpochConfig(NamedTuple):
    """The loader's arguments that decide which rank gets which sample at which step.

    Progress under them is counted in steps or, for a loop, in samples over all ranks.
    """

    world_size: int
    batch_size: int
    window: int  # The bytes that hold data, if some is streamed through them; else 0.
    last: str  # One of ENDINGS, or LOOP.
    remote: tuple[int, ...] = ()  # With a window: the places of the table's remote columns.
    bucket_by: str | None = None

    def share(self, count: int, rank: int) -> int:
        """How many of `count` samples go to a rank."""
        return (count + self.world_size - 1 - rank) // self.world_size

    def length(self, count: int) -> int:
        """The progress at which an epoch of `count` samples ends."""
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

    def phase(self, progress: int) -> int:
        """For a loop that stopped at `progress`: what its epoch's first step took from earlier."""
        return -progress % (self.world_size * self.batch_size) if self.last == LOOP else 0

    def left(self, count: int, progress: int) -> int:
        """The samples that no rank has received."""
        return count - sum(self.delivered(count, r, progress) for r in range(self.world_size))

    def require_no_empty_batch(self, count: int) -> None:
        if self.last == "partial" and count // self.world_size < self.length(count):
            raise ConfigError(
                f"{count} samples in batches of {self.batch_size} cannot give {self.world_size} "
                'ranks the same number of steps with no batch empty; pass last="pad"'
            )
