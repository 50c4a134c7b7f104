"""The life cycle of a stage, and a stage made from a function or from kernel source."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.names import Names, parse_names
from stoker.units import parse_count


class Stage:
    """One step of preprocessing over a window of a time series.

    It turns (input fields, history + depth) float64 values into (output fields, depth).

    Whoever runs a stage works on a shallow copy, from one thread at a time, so make any state in
    `setup`. The result of `process` must depend only on the columns that it is given.
    """

    # How many columns before the window the stage needs.
    history: int = 0
    # Whether it also gives a `loc` and a `scale` for each output field.
    rescales: bool = False
    # C source, as text or a path, that takes the place of `process` on OpenCL and CUDA.
    kernel: str | Path | None = None

    def __repr__(self) -> str:
        return type(self).__name__

    def setup(self, fields: tuple[str, ...]) -> Sequence[str]:
        """Prepare for these input fields, and name the output fields."""
        return fields

    def add(self, values: Array, times: Array) -> None:
        """See the columns that are new since the last `add` or `clear`, just before `process`."""

    def process(self, values: Array, times: Array) -> Any:
        """The output, oldest column first; or (output, loc, scale) if the stage `rescales`."""
        raise NotImplementedError

    def clear(self) -> None:
        """Forget all columns: the next ones do not continue them."""

    def close(self) -> None:
        """Release what `setup` took."""

    def _runs_on_host(self) -> bool:
        return type(self).process is not Stage.process


class Provided(Stage):
    """A stage of Stoker's own, which a recipe can hold."""

    # Those that make it again, as JSON's values.
    _arguments: Mapping[str, Any]


class RowStage(Provided):
    """A stage that needs no window. At the start of a chain, it works on each row as it comes."""

    def _apply(self, columns: Array, series: Array, keys: Sequence[str]) -> None:
        """Change (fields, rows) in place. `keys` are those of all the series so far."""
        raise NotImplementedError

    def _forget(self) -> None:
        """The next rows are the feed's first."""


class Custom(Stage):
    """A stage from `function(values)`, in NumPy or Numba, from `kernel` source, or from both.

    `outputs` names the output fields, if they are not the input fields.
    """

    def __init__(
        self,
        function: Callable[[Array], Any] | None = None,
        *,
        kernel: str | Path | None = None,
        history: int = 0,
        outputs: Names | None = None,
        rescales: bool = False,
    ) -> None:
        if not (callable(function) or (function is None and kernel)):
            raise ConfigError(f"Custom needs a function or kernel= source, not {function!r}")
        self._function = function
        self._outputs = None if outputs is None else parse_names(outputs, "outputs")
        self.kernel = kernel
        self.history = parse_count(history, "history", minimum=0)
        self.rescales = rescales

    def __repr__(self) -> str:
        return f"Custom({getattr(self._function, '__name__', '...')})"

    def setup(self, fields: tuple[str, ...]) -> Sequence[str]:
        return self._outputs or fields

    def process(self, values: Array, times: Array) -> Any:
        return self._function(values) if self._function else super().process(values, times)

    def _runs_on_host(self) -> bool:
        return self._function is not None
