"""What every step on a whole batch is, and what it works on."""

import abc
import hashlib
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stoker.codecs.images.semaphore import ByteSemaphore
from stoker.devices.protocol import ComputeDevice
from stoker.errors import ConfigError, StokerError
from stoker.fields import Array, Field
from stoker.native.hashing import draws
from stoker.native.program import Program
from stoker.transforms.compiler.described import Described
from stoker.transforms.compiler.loose import LooseBatches, fits
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.ragged.boxes import Boxes
from stoker.transforms.targets.kinds import Target

# The loader's own fields: each sample's number, and whether it is neither padding nor damaged.
ID, VALID = "_id", "_valid"


@dataclass
class Batch:
    """One batch on its way through the steps. Each replaces `arrays`, and may change them in place.

    They are dense, and belong to this batch alone.
    """

    arrays: dict[str, Array]
    keys: Array  # Each sample's.
    stopping: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    image_memory: ByteSemaphore | None = None
    # Gives the memory for one of a stage's `buffers`.
    buffer: Callable[[Hashable], LooseBatches] = lambda _: LooseBatches.empty()
    # The samples that a stage could not make, by index: the field, if it was one, and the cause.
    faults: dict[int, tuple[str | None, StokerError]] = field(default_factory=dict)
    # What steps have drawn for the whole batch, by the stage that needs it.
    tables: dict[Stage, Array] = field(default_factory=dict)

    def seeds(self, salt: int) -> Array:
        """A uint64 for each sample, hashed from all the samples. Any will do for the batch."""
        digest = hashlib.blake2b(self.keys.astype("<u8").tobytes(), digest_size=8).digest()
        return draws(self.keys ^ np.frombuffer(digest, "<u8"), salt)


def require_shape(name: str, values: Array, field: Field) -> None:
    """A user's step may give other shapes than it did for the examples."""
    if not fits(values.shape[1:], field.shape):
        raise ConfigError(
            f"field {name!r} has samples of {values.shape[1:]} in this batch, but the "
            f"transforms after its step were made for {field.shape}, as in the first"
        )


@dataclass
class Examples:
    """What a step is given, as the loader is made. Making its stage brings this up to date."""

    # Real batches. They may also have the loader's own fields, which `fields` leaves out.
    batches: list[Batch]
    fields: dict[str, Field]  # Those that are loose have axes of VARIES.
    planned: dict[str, Field]  # What memory is planned for.
    boxes: dict[str, Boxes]
    padded: set[str] = field(default_factory=set)  # By PadTo.
    # The masks, boxes and key points that have shared a key with each field.
    targets: dict[str, list[Target]] = field(default_factory=dict)


class BatchStage(abc.ABC):
    """One step's work on one whole batch. Any number of threads may run it at once."""

    # The memory that it may ask a batch for, with the sample that each is planned for.
    buffers: Mapping[Hashable, Field]
    runs_users_python = False
    # What one run needs beside that, in all and for each sample.
    scratch_bytes = working_bytes = 0

    @abc.abstractmethod
    def run(self, program: Program, batch: Batch) -> None:
        """Do the work now. Kernels go through `program`, which keeps the time."""

    def compile(self) -> None:  # noqa: B027
        """Compile on the calling thread, so that no worker has to."""

    def split(
        self, device: ComputeDevice, names: Collection[str]
    ) -> "tuple[BatchStage, dict[str, list[Stage]]]":
        """What stays on the host, and the device's stages for fields that later steps ignore."""
        return self, {}

    def ignores(self, name: str) -> bool:
        """Whether it only passes that field on, so that a device may do the work before it."""
        return False


class BatchTransform(Described, abc.ABC):
    """The base of the transforms that are a step of their own, because they take all fields."""

    @abc.abstractmethod
    def _stage(self, examples: Examples, salt: int) -> BatchStage:
        """The stage for such batches, or a `ConfigError`. `salt` makes its draws its own."""
