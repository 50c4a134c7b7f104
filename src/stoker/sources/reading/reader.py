"""What the loader asks of a source, whichever way it is read."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch import Fetch
from stoker.io.fetch_queue import FetchQueue
from stoker.io.open_files import OpenFiles
from stoker.io.sharing.ledger import Sharing
from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.columns import Column
from stoker.sources.model.positions import Positions
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.view import View

NEVER_STOPPING = np.zeros(1, np.int64)

# The memory of one block of the shuffle window. Each reader of a streamed column has an entry.
LoadedBlock: TypeAlias = dict[object, Any]


class Warming(NamedTuple):
    """How to decode ahead of need. For the first two, see `Request`."""

    stopping: Array
    attempt: int
    most_bytes: int  # For one warm-up.


class WarmUp(NamedTuple):
    """Decoding ahead of need."""

    program: Program
    memory: object  # What it must keep alive.
    in_python: Callable[[Program], None] | None = None  # Does the work, if kernels cannot.

    def run(self) -> None:
        assert self.in_python
        self.in_python(self.program)


class ReadPlan(NamedTuple):
    """The memory that a loader grants a reader. Columns go by their names."""

    kept: Mapping[str, Ranges]  # The rows that stay in memory once they have been read.
    streamed: frozenset[str] = frozenset()
    block_bytes: int = 0
    held_blocks: int = 0
    spare_bytes: int = 0  # For variable-length columns that are neither kept nor streamed.
    # For bytes under way. With it, the loader fetches ahead; without, each read fetches for itself.
    fetch_bytes: int = 0
    sharing: Sharing | None = None  # Set if other ranks on this machine may keep the same rows.


class PlannedBlock(NamedTuple):
    """A block of the shuffle window before it has memory. Each function is called at most once."""

    load: Callable[[], LoadedBlock]  # Gives it memory, which is filled on first use.
    fetch: Callable[[FetchQueue], None]  # Asks for its remote bytes, before `load`.


@dataclass(slots=True)
class Request:
    """Samples to read.

    If they are streamed, sample `i` is at `in_block[i]` of `blocks[block_of[i] - first_block]`.
    """

    ids: Array
    keys: Array  # The seed of each one's random draws.
    # One word, which is not 0 once nobody waits for the result.
    stopping: Array = field(default_factory=lambda: NEVER_STOPPING)
    attempt: int = 0  # A chunk that failed is tried again only by a request with a higher one.
    blocks: Sequence[LoadedBlock] = ()
    block_of: Array | None = None
    in_block: Array | None = None
    first_block: int = 0
    # If they were fetched ahead: all that must be finished first, and what `fetch_ahead` gave.
    fetches: Sequence[Fetch] = ()
    fetched: LoadedBlock | None = None
    positions: Positions | None = None  # Those of `ids`, if they are known already.

    def between(self, first: int, end: int) -> "Request":
        """The request for some of its samples."""
        some = replace(self, ids=self.ids[first:end], keys=self.keys[first:end], positions=None)
        if self.block_of is not None and self.in_block is not None:
            some.block_of, some.in_block = self.block_of[first:end], self.in_block[first:end]
        return some


@dataclass(eq=False)
class PendingRead:
    """What `Reader.read` gives: results that are complete once the program has run.

    It holds what the kernels use, so it must be kept until then.
    """

    # The fields that were given no target: where their rows lie, or else their bytes.
    zero_copy: dict[str, SampleAddresses] = field(default_factory=dict)
    byte_rows: dict[str, ByteRows] = field(default_factory=dict)
    # The samples that could not be read, by their index in the request.
    failed: dict[int, DataError] = field(default_factory=dict)

    def add_last_checks(self, program: Program) -> None:
        """Queue what must follow the last use of `zero_copy`."""

    def repeat(self, request: Request) -> None:
        """Aim the kernels at as many other samples, if the last had no faults."""
        raise NotImplementedError

    def release_blocks(self) -> None:
        """Stop holding the request's blocks."""

    def faults(self) -> dict[int, DataError]:
        """`failed`, complete with what the kernels found. Ask once the program has run."""
        return self.failed


class Reader(abc.ABC):
    """Reads the samples of one view into given memory, on any number of threads."""

    view: View
    open_files: OpenFiles | None = None
    # The fields that need no target, because their samples can be used where they lie.
    zero_copy: frozenset[str] = frozenset()
    # The fields that need no target if their consumer takes `ByteRows`.
    byte_fields: frozenset[str] = frozenset()
    runs_python = False
    # Whether it must get one batch at a time, in memory that `as_array` can show.
    needs_one_batch = False
    # Whether `read` only queues kernels, in microseconds. Then its reads can `repeat`.
    is_quick_to_queue = False
    # How much of the plan's `spare_bytes` it has taken.
    held_bytes = 0

    @abc.abstractmethod
    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> PendingRead:
        """Queue, or do, the reading of each field into its target."""

    def prepare(self, reads: int, samples: int) -> None:  # noqa: B027
        """Allocate and compile for so many reads at once, each of so many samples."""

    def plan_blocks(self, ids: Array, keys: Array, sizes: list[int]) -> Sequence[PlannedBlock]:
        """Plan consecutive blocks of these sizes. Each holds its samples' streamed columns."""
        raise NotImplementedError

    def fetch_ahead(self, ids: Array, attempt: int, queue: FetchQueue) -> LoadedBlock:
        """Ask for the remote bytes that these samples need, other than those of blocks."""
        return {}

    def lacks_bytes(self, attempt: int, queue: FetchQueue) -> bool:
        """Whether `fetch_ahead` may still ask for anything."""
        return False

    def warn_of_absent(self) -> None:  # noqa: B027
        """Count the chunks that have proved absent, if there are more than at the last warning."""

    def warm_ups(self, block: LoadedBlock, warming: Warming) -> Iterator[WarmUp | None]:
        """Programs that each fill a piece of a block. None says that its bytes are yet to come."""
        return iter(())

    def scratch_bytes(self, samples: int) -> int:
        """What one thread needs beside the targets, to read so many samples at once."""
        return 0


def open_reader(view: View, plan: ReadPlan | None = None) -> Reader:
    """Without a `plan`, nothing is kept or held open between reads."""
    reader: Reader = view.table.open_reader(view, plan)
    return reader


def own_fault(view: View, column: Column, row: int, name: str, cause: object) -> DataError:
    """For one of a column's own rows."""
    return DataError(f"{view.table.name_own_row(row, column)}, field {name!r}: {cause}")


def row_fault(view: View, row: int, name: str, cause: object) -> DataError:
    """For one of the table's rows."""
    layout = view.layouts.get(name)
    column = layout.columns[0] if layout and view.table.own_parts else view.named_column(name)
    return DataError(f"{view.table.name_row(row, column)}, field {name!r}: {cause}")
