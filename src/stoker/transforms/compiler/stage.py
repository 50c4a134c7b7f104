"""One pass over a field's samples: what transforms turn into, and what the loader runs.

To use a device, the loader cuts a field's stages with `pipeline.split_stages`, runs the first
part on its workers, and hands the rest to a `pipeline.DevicePipeline`.
"""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from stoker.codecs.images.semaphore import ByteSemaphore
from stoker.devices.protocol import ComputeDevice, ComputeMemory, ComputeQueue
from stoker.errors import StokerError
from stoker.fields import VARIES, Array, Field
from stoker.io.byte_rows import ByteRows
from stoker.native.compile import Kernel
from stoker.native.program import Meter, Program
from stoker.native.records import Record
from stoker.native.sample_addresses import SampleAddresses
from stoker.transforms.targets.scene import Scene, Turn

_NEVER_STOPPING = np.zeros(1, np.int64)


@dataclass(slots=True)
class Work:
    """The samples that a stage is to process, and where to. `keys` seed their random draws."""

    count: int
    keys: Array
    source: SampleAddresses
    target: SampleAddresses
    # In place of `source`, for a stage that `takes_bytes` and a source that can give them.
    byte_rows: ByteRows | None = None
    # Not 0 once the result is no longer wanted.
    stopping: Array = field(default_factory=lambda: _NEVER_STOPPING)
    # A stage that runs Python puts here the samples that it could not make, by their indices.
    faults: dict[int, StokerError] = field(default_factory=dict)
    # Where a stage that pads samples of varying sizes writes each one's lengths before that.
    unpadded: Array | None = None
    # Where a stage that crops such images writes each one's (height, width).
    uncropped: Array | None = None
    # Where a stage finds room to decode a large image.
    image_memory: ByteSemaphore | None = None
    # The size of each batch, if there may be several.
    sizes: Sequence[int] = ()
    # For each row of each sample, whether it only pads a window with zeros. None if none can.
    blank: Array | None = None
    # What steps have drawn for the whole batch, by the stage that needs it.
    tables: "Mapping[Stage, Array]" = field(default_factory=dict)
    # Shared by the stages of all fields.
    scene: Scene = field(default_factory=Scene)

    def arguments(self) -> tuple[int | Array, ...]:
        """The first arguments of a `NativeStage`'s kernel."""
        source, target = self.source, self.target
        return self.count, self.keys, source.base, source.offsets, target.base, target.offsets


class DevicePointer(NamedTuple):
    """An array from byte `offset` of device memory, whatever that memory's own dtype.

    Any multiple of 8 will do as an offset, and so will a whole number of samples beyond one.
    """

    memory: ComputeMemory
    offset: int = 0
    gap: int = 0  # The bytes between one batch's last sample and the next one's first.


class DeviceWork(NamedTuple):
    """The samples that a device stage is to process.

    Samples lie back to back within each batch, and `keys` holds one uint64 for each.

    With `rows`, sample `i` is row `rows[i]` of `source`. They are int64, and nothing checks them.
    """

    samples: int
    keys: DevicePointer
    source: DevicePointer
    target: DevicePointer
    rows: DevicePointer | None = None
    tables: "Mapping[Stage, Array]" = MappingProxyType({})  # As in a `Work`, on the host.
    batch_size: int = 1  # A source or target has its `gap` after each so many samples.


class DeviceStage(abc.ABC):
    """A stage that is compiled for one device, and holds all the memory that it needs there."""

    @abc.abstractmethod
    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        """Queue the stage's kernels."""


class Stage(abc.ABC):
    """One pass over a field: it reads samples like `input`, and writes samples like `output`.

    Any number of threads may run it at once.
    """

    input: Field
    output: Field
    # A stage that runs Python gets one batch at a time, in memory that `as_array` can show.
    runs_python = False
    # Whether that Python can do with several batches all the same.
    takes_several_batches = False
    # Whether it is a user's, and so must be kept from memory that nothing was read into.
    runs_users_python = False
    # Whether it can take variable-length rows as bytes, without Python objects being made of them.
    takes_bytes = False
    # Whether the calls that `add_to` queues can be run again for other samples and another slot.
    is_repeatable = False
    # Whether it changes its samples where they lie. Only a series of stages runs such a stage.
    mutates_input = False
    # Its field's earlier stages run no later than this, and its later ones no earlier.
    turn = Turn.USUAL
    # What one run needs beside its source and target.
    scratch_bytes = 0
    # What it needs beside them for each sample.
    working_bytes = 0

    @property
    def is_loose(self) -> bool:
        """Whether each batch has its own shape. Its target is then a `LooseBatches`."""
        return VARIES in self.output.shape

    @property
    def planned(self) -> Field:
        """The output that memory is planned for, in which no axis varies."""
        return self.output

    @abc.abstractmethod
    def add_to(self, program: Program, work: Work) -> None:
        """Queue the stage's kernels, or run its Python inside `program.in_python`."""

    def compile(self) -> None:  # noqa: B027
        """Compile on the calling thread, so that no worker has to."""

    def merged_with(self, following: "Stage") -> "Stage | None":
        """One host stage that also does the work of `following`, if there is such a stage."""
        return None

    def unmerged(self) -> "list[Stage]":
        """The stages that were merged into this one, of which a device may take some."""
        return [self]

    def runs_on(self, device: ComputeDevice) -> bool:
        """Whether `on_device` can be called."""
        return False

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        """The stage's device form, for up to `capacity` samples a launch."""
        raise NotImplementedError


class NativeStage(Stage):
    """A stage that is one call of `kernel`, so that other kernels can run it.

    Its arguments are those of a `Work`, then `constants`. In a series, which alone runs a stage
    that is in place, the address of `scratch_bytes` of memory follows, and a result other than 0
    is a failure.
    """

    kernel: Kernel
    constants: Array | Record
    is_repeatable = True

    def compile(self) -> None:
        _ = self.kernel.address

    def add_to(self, program: Program, work: Work) -> None:
        program.add(Meter.TRANSFORM, self.kernel, *work.arguments(), self.constants)
