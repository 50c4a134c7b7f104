"""What the loader asks of a source, whichever way it is read."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.program import Program
from stoker.native.rows import Rows
from stoker.sources.model.view import View

NEVER_STOPPING = np.zeros(1, np.int64)


@dataclass(slots=True)
class Request:
    """Samples to read. Streamed sample `i` is at `slots[i]` of cohort number `cohort_of[i]`.

    `cohorts` are numbered from `first_cohort`.
    """

    ids: Array
    keys: Array
    stopping: Array
    cohorts: Sequence[Any] = ()
    cohort_of: Array | None = None
    slots: Array | None = None
    first_cohort: int = 0


class Reading:
    """A read whose kernels are queued. It must outlive them."""

    def __init__(self) -> None:
        # The fields that were given no target, where they lie.
        self.in_place: dict[str, Rows] = {}
        self._faults: dict[int, DataError] = {}

    def add_last_checks(self, program: Program) -> None:
        """Queue what must follow the last use of `in_place`."""

    def repeat(self, request: "Request") -> None:
        """Aim a read that had no faults at as many other samples, if its reader is quick."""
        raise NotImplementedError

    def let_go(self) -> None:
        """Stop holding the request's cohorts."""

    def fail(self, samples: list[int], error: DataError) -> None:
        self._faults.update(dict.fromkeys(samples, error))

    def faults(self) -> dict[int, DataError]:
        """Once the program has run: the samples that could not be read, by place in the request."""
        return self._faults


class Reader(abc.ABC):
    """Reads one view, on any number of threads."""

    view: View
    # The fields that need no target, because their samples can be used where they lie.
    in_place: frozenset[str] = frozenset()
    # A reader that runs Python gets one batch at a time, in memory that `Rows.as_array` can show.
    runs_python = False
    # Whether `read` only queues kernels, in microseconds.
    is_quick_to_queue = False

    @abc.abstractmethod
    def read(self, program: Program, request: Request, targets: Mapping[str, Rows]) -> Reading:
        """Queue, or do, the reading of each field into its target."""

    def prepare(self, reads: int, samples: int) -> None:  # noqa: B027
        """Allocate and compile for so many reads at once, each of so many samples."""

    def shelve(self, ids: Array, keys: Array, sizes: list[int]) -> Sequence[Callable[[], Any]]:
        """Plan cohorts of these sizes. Each function, called once, gives one its memory.

        A cohort holds the streamed columns of its samples, and is filled on first use.
        """
        raise NotImplementedError

    def warm_ups(self, cohort: Any, stopping: Array) -> Iterator[tuple[Program, object]]:
        """Programs that each fill a piece of a cohort ahead of need, with the memory they use."""
        return iter(())

    def scratch_bytes(self, samples: int) -> int:
        """What one thread needs beside the targets, to read so many samples at once."""
        return 0

    def fault(self, row: int, field: str, cause: str) -> DataError:
        return DataError(f"{self.view.store.name_row(row)}, field {field!r}: {cause}")
