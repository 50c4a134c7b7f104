"""One pass over a field's samples: what transforms turn into, and what the loader runs."""

import abc
from dataclasses import dataclass

from stoker.fields import Array, Field
from stoker.native.program import Program
from stoker.native.rows import Rows


@dataclass(slots=True)
class Work:
    """The samples for one run of a stage. `keys` seed their random draws."""

    count: int
    keys: Array
    source: Rows
    target: Rows


class Stage(abc.ABC):
    """Reads samples like `input` and writes samples like `output`, on any number of threads."""

    input: Field
    output: Field
    # A stage that runs Python gets one batch at a time, in memory that `Rows.as_array` can show.
    runs_python = False

    @abc.abstractmethod
    def add_to(self, program: Program, work: Work) -> None:
        """Queue the stage's kernels, or run its Python inside `program.in_python`."""

    def compile(self) -> None:  # noqa: B027
        """Compile on the calling thread, so that no worker has to."""
