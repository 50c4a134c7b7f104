"""The built-in stages. They only describe their work; host and device kernels do it."""

from collections.abc import Sequence
from typing import ClassVar, final

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.names import Names, parse_names
from stoker.streams.stages import operations
from stoker.streams.stages.stage import Provided
from stoker.units import parse_count

# A built-in stage's cost for each row grows with its history.
_LONGEST_HISTORY = 1_000_000


class Builtin(Provided):
    """A stage that applies one operation to `fields`, by default all, and passes on the rest.

    The results replace those fields, or with `append`, follow all the input fields.
    """

    _operation: ClassVar[int]
    _label = ""

    def __init__(self, *, fields: Names | None = None, append: bool = False) -> None:
        self._fields = None if fields is None else parse_names(fields, "fields")
        self._append = append
        self._arguments = {"fields": self._fields, "append": bool(append)}

    def setup(self, fields: tuple[str, ...]) -> Sequence[str]:
        """The names of the output fields.

        Args:
            fields: Those of the input fields.
        """
        keeps_name = self.rescales and not self._append
        return [
            fields[source]
            if operation == operations.COPY or keeps_name
            else f"{self._label}({fields[source]})"
            for operation, source in self._routes(fields)
        ]

    def _routes(self, fields: tuple[str, ...]) -> list[tuple[int, int]]:
        """For each output field, its operation and the number of its input field."""
        chosen = self._fields or fields
        if unknown := [name for name in chosen if name not in fields]:
            raise ConfigError(f"{self} gets no field {unknown[0]!r}, only {', '.join(fields)}")
        routes = [(operations.COPY, source) for source in range(len(fields))]
        applied = [(self._operation, fields.index(name)) for name in chosen]
        if self._append:
            return routes + applied
        for operation, source in applied:
            routes[source] = operation, source
        return routes

    def _weights(self) -> Array:
        """One for each column that an output column reads, oldest first."""
        if self.history > _LONGEST_HISTORY:
            raise ConfigError(f"{self} may look back {_LONGEST_HISTORY} rows, not {self.history}")
        return np.ones(self.history + 1)


@final
class ZScore(Builtin):
    """A stage that gives (x - mean) / population deviation, over the window.

    A constant field becomes 0. Missing values count for nothing, and stay NaN.

    Args:
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.

    Attributes:
        rescales: True: windows get the mean as `loc`, and the deviation as `scale`.
    """

    rescales = True
    _operation = operations.Z_SCORE
    _label = "zscore"


@final
class MinMax(Builtin):
    """A stage that gives (x - minimum) / (maximum - minimum), over the window.

    A constant field becomes 0. Missing values count for nothing, and stay NaN.

    Args:
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.

    Attributes:
        rescales: True: windows get the minimum as `loc`, and the range as `scale`.
    """

    rescales = True
    _operation = operations.MIN_MAX
    _label = "minmax"


@final
class Diff(Builtin):
    """A stage that gives x minus an earlier x.

    Args:
        lag: How many rows earlier.
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.

    Attributes:
        history: The rows that it needs before the window: `lag`.
    """

    _operation = operations.DIFF

    def __init__(self, lag: int = 1, *, fields: Names | None = None, append: bool = False) -> None:
        super().__init__(fields=fields, append=append)
        self.history = parse_count(lag, "lag")
        self._arguments = {"lag": self.history, **self._arguments}
        self._label = "diff" if lag == 1 else f"diff{lag}"


@final
class LogReturn(Builtin):
    """A stage that gives log(x / an earlier x), or NaN where that is not finite.

    Equal values give 0, even if both are 0.

    Args:
        lag: How many rows earlier.
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.

    Attributes:
        history: The rows that it needs before the window: `lag`.
    """

    _operation = operations.LOG_RETURN

    def __init__(self, lag: int = 1, *, fields: Names | None = None, append: bool = False) -> None:
        super().__init__(fields=fields, append=append)
        self.history = parse_count(lag, "lag")
        self._arguments = {"lag": self.history, **self._arguments}
        self._label = "logreturn" if lag == 1 else f"logreturn{lag}"


@final
class EMA(Builtin):
    """A stage that gives the exponential moving average of a row and some before it.

    Args:
        span: As in pandas: the weights fall by 2 / (span + 1) a row.
        history: The earlier rows that count. The default, four spans, holds more than 99.9% of an
            endless average's weight. Each value costs as many operations.
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.

    Attributes:
        history: The rows that it needs before the window.
    """

    _operation = operations.WEIGHTED_MEAN

    def __init__(
        self,
        span: int,
        history: int | None = None,
        *,
        fields: Names | None = None,
        append: bool = False,
    ) -> None:
        super().__init__(fields=fields, append=append)
        self._span = parse_count(span, "span")
        self.history = 4 * self._span if history is None else parse_count(history, "history", 0)
        self._arguments = {"span": self._span, "history": self.history, **self._arguments}
        self._label = f"ema{span}"

    def _weights(self) -> Array:
        # Products round alike on every machine, which powers need not.
        decay = super()._weights() * (1 - 2 / (self._span + 1))
        decay[0] = 1
        return np.cumprod(decay)[::-1].copy()


class _Rolling(Builtin):
    """A stage that gives a statistic of the last `size` rows."""

    def __init__(self, size: int, *, fields: Names | None = None, append: bool = False) -> None:
        super().__init__(fields=fields, append=append)
        self.history = parse_count(size, "size") - 1
        self._arguments = {"size": self.history + 1, **self._arguments}
        self._label += str(size)


@final
class RollingMean(_Rolling):
    """A stage that gives the mean of the last rows, or NaN if one of them is missing.

    Args:
        size: How many rows, the newest included. Each value costs as many operations.
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.
    """

    _operation = operations.WEIGHTED_MEAN
    _label = "mean"


@final
class RollingStd(_Rolling):
    """A stage that gives the population deviation of the last rows, or NaN if one is missing.

    Args:
        size: How many rows, the newest included. Each value costs as many operations.
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.
    """

    _operation = operations.DEVIATION
    _label = "std"


@final
class RollingMin(_Rolling):
    """A stage that gives the least of the last rows, or NaN if one of them is missing.

    Args:
        size: How many rows, the newest included. Each value costs as many operations.
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.
    """

    _operation = operations.MINIMUM
    _label = "min"


@final
class RollingMax(_Rolling):
    """A stage that gives the greatest of the last rows, or NaN if one of them is missing.

    Args:
        size: How many rows, the newest included. Each value costs as many operations.
        fields: Those to work on. By default all. The others pass through.
        append: Whether the results follow all the input fields, in place of replacing theirs.
    """

    _operation = operations.MAXIMUM
    _label = "max"
