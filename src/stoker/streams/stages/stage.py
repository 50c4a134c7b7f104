"""The life cycle of a stage, and a stage made from a function or from kernel source."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.names import Names, parse_names
from stoker.units import parse_count


class Stage:
    """The base of all stages. Subclass it for one that needs state or the rows' times.

    A stage turns (input fields, history + depth) float64 values into (output fields, depth). Each
    preprocessor and loader thread works on a shallow copy of its own, so make any state in `setup`.

    Attributes:
        history: The rows that it needs before the window.
        rescales: Whether it also gives a `loc` and a `scale` for each output field.
        kernel: C source, as text or a `Path`, that takes the place of `process` on OpenCL and CUDA.
            It is written as for `Custom`.
    """

    history: int = 0
    rescales: bool = False
    kernel: str | Path | None = None

    def __repr__(self) -> str:
        return type(self).__name__

    def setup(self, fields: tuple[str, ...]) -> Sequence[str]:
        """Prepare, and give the names of the output fields. It is called first.

        Args:
            fields: The names of the input fields.
        """
        return fields

    def add(self, values: Array, times: Array) -> None:
        """See the columns that are new since the last `add` or `clear`, just before `process`.

        Args:
            values: (input fields, new columns), oldest first.
            times: Each column's, in nanoseconds since 1970.
        """

    def process(self, values: Array, times: Array) -> Any:
        """Compute one window. The result must depend on these columns alone.

        Args:
            values: (input fields, history + depth), oldest first. It is the stage's own copy.
            times: Each column's, in nanoseconds since 1970.

        Returns:
            (output fields, depth); or if the stage `rescales`, a tuple of that, `loc` and `scale`.
        """
        raise NotImplementedError

    def clear(self) -> None:
        """Forget all columns, since the next ones do not continue them.

        That is so after a gap or a reset, for another series, and for each training window.
        """

    def close(self) -> None:
        """Release what `setup` took. It is called last."""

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
    """A stage from your own function, from kernel source, or from both.

    On a device, a stage without a kernel runs on the host, at the cost of two copies a window.

    Args:
        function: In NumPy or Numba, from float64 (fields, history + depth) to (outputs, depth).
        kernel: C source for OpenCL and CUDA, as text or a `Path`. It defines `process(values,
            field, column)`, which gives one output value; and if the stage `rescales`, `loc(values,
            field)` and `scale(values, field)`.
        history: The rows that it needs before the window.
        outputs: The names of the output fields. By default those of the input fields.
        rescales: Whether `function` returns `(values, loc, scale)`.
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
        """The names of the output fields.

        Args:
            fields: Those of the input fields.
        """
        return self._outputs or fields

    def process(self, values: Array, times: Array) -> Any:
        """What the function gives for one window.

        Args:
            values: (input fields, history + depth), oldest first.
            times: Each column's. The function does not get them.
        """
        return self._function(values) if self._function else super().process(values, times)

    def _runs_on_host(self) -> bool:
        return self._function is not None
