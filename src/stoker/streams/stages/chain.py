"""A list of stages, set up and laid out as the steps that compute a window."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError, StokerError
from stoker.fields import Array
from stoker.native.records import struct
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.names import parse_names
from stoker.streams.stages.builtin import Builtin
from stoker.streams.stages.calendar import Calendar
from stoker.streams.stages.fill import Fill
from stoker.streams.stages.operations import COPY, SKIP
from stoker.streams.stages.stage import Custom, RowStage, Stage
from stoker.streams.stages.standardize import Standardize
from stoker.units import parse_count

Stages: TypeAlias = Sequence[Stage | Callable[[Array], Any]]

# How one output field is made: an operation, and the number of its input field, or -1.
ROUTE = struct("operation", "source")


@dataclass(frozen=True)
class StageStep:
    """One stage's work on a window, with its sizes and the route of each field.

    Calendar fields are computed up front. Those of a later `Calendar` follow the step's own fields,
    and it copies them through.
    """

    stage: Stage
    inputs: int
    outputs: int
    width: int  # The number of output columns.
    routes: Array  # int64 (fields, 2): a ROUTE for each output field.
    weights: Array
    # Whether its input columns keep their values as the window moves on.
    input_is_stable: bool

    @property
    def is_builtin(self) -> bool:
        return isinstance(self.stage, Builtin)

    def add(self, values: Array, times: Array, fresh: int) -> None:
        """Show a user's stage what it has not seen of its input: the last `fresh` columns."""
        with _blaming(self.stage):
            if fresh >= len(times) or not self.input_is_stable:
                self.stage.clear()
                fresh = len(times)
            self.stage.add(values[: self.inputs, -fresh:].copy(), times[-fresh:].copy())

    def process(self, values: Array, times: Array, out: Array, loc: Array, scale: Array) -> None:
        """Run a user's stage on one window, in host memory."""
        with _blaming(self.stage):
            # A copy has one memory layout, and so one order of sums, in training and serving.
            result = self.stage.process(values[: self.inputs].copy(), times.copy())
        if not self.stage.rescales:
            result = result, np.zeros(self.outputs), np.ones(self.outputs)
        if not isinstance(result, tuple) or len(result) != 3:
            raise DataError(f"{self.stage} rescales, so it must return (values, loc, scale)")
        for name, target, part in zip(
            ("values", "loc", "scale"), (out, loc, scale), result, strict=True
        ):
            wanted = target[: self.outputs]
            with _blaming(self.stage):
                given = np.asarray(part, np.float64)
            if given.shape != wanted.shape:
                raise DataError(
                    f"{self.stage} gave {name} of shape {given.shape}, not {wanted.shape}"
                )
            wanted[...] = given
        out[self.outputs :] = values[self.inputs :, self.stage.history :]
        loc[self.outputs :], scale[self.outputs :] = 0, 1


class StageChain:
    """Copies of `stages`, set up for `fields` and laid out as `steps`.

    A window of `depth` output columns needs `span` input rows. Calendars, and the row stages that
    come first, are no steps: they make the `columns` that the first step takes.
    """

    def __init__(
        self, stages: Stages, fields: tuple[str, ...], depth: int, dtype: str = "float32"
    ) -> None:
        self.depth = parse_count(depth, "depth")
        self.dtype = np.dtype(dtype)
        copies = [copy.copy(stage) for stage in parse_stages(stages)]
        leading = itertools.takewhile(lambda stage: isinstance(stage, RowStage | Calendar), copies)
        self._row_stages = [stage for stage in leading if isinstance(stage, RowStage)]
        self.fills = [x for x in self._row_stages if isinstance(x, Fill) and x._carries]
        self._fitted = next((x for x in self._row_stages if isinstance(x, Standardize)), None)
        if any(isinstance(stage, Standardize) and stage is not self._fitted for stage in copies):
            raise ConfigError(
                "Standardize is fitted on a feed's own values, so no stage but Fill and Calendar "
                "may come before it"
            )
        outputs = [fields]
        with contextlib.ExitStack() as set_up:
            for stage in copies:
                with _blaming(stage):
                    names = stage.setup(outputs[-1])
                set_up.callback(stage.close)
                outputs.append(parse_names(names, f"the output fields of {stage}"))
                parse_count(stage.history, f"the history of {stage}", minimum=0)
            self._stages = copies
            self._calendars = [stage for stage in copies if isinstance(stage, Calendar)]
            calendar_fields = sum(len(calendar._outputs) for calendar in self._calendars)
            self.inputs = len(fields) + calendar_fields
            self.fields = outputs[-1]
            self.span = self.depth + sum(stage.history for stage in copies)
            self.rescales = any(stage.rescales for stage in copies)
            self.steps = list(self._lay_out(outputs, calendar_fields))
            self._closing = set_up.pop_all()

    def columns(self, rows: TimedRows, keys: Sequence[str]) -> Array:
        """The next rows of a feed as the first step's input: (inputs, rows)."""
        if not self._calendars and not self._row_stages:
            return rows.values.T
        columns = np.empty((self.inputs, len(rows.times)))
        features = (stage._features(rows.times) for stage in self._calendars)
        np.concatenate([rows.values.T, *features], out=columns)
        for stage in self._row_stages:
            stage._apply(columns, np.ascontiguousarray(rows.series), keys)
        return columns

    def input_rescalings(self, keys: Sequence[str]) -> Array | None:
        """(series, 2, inputs): the loc and the scale that `columns` has applied, if any."""
        return self._fitted._rescalings(keys, self.inputs) if self._fitted else None

    def output_rescalings(self, keys: Sequence[str]) -> Array | None:
        """Those that each output field inherits from them."""
        if not self._fitted:
            return None
        # A field without a parent gets the last column, which changes nothing.
        parents = np.arange(self.inputs)
        for step in self.steps:
            parents = np.append(parents, -1)[step.routes[:, 1]]
        return self._fitted._rescalings(keys, self.inputs + 1)[..., parents]

    def start_over(self) -> None:
        """The next rows are the feed's first."""
        for stage in self._row_stages:
            stage._forget()

    def clear(self) -> None:
        for stage in self._stages:
            with _blaming(stage):
                stage.clear()

    def close(self) -> None:
        self._closing.close()

    def _lay_out(self, fields: list[tuple[str, ...]], calendar_fields: int) -> Iterator[StageStep]:
        width, stable = self.span, True
        for stage, inputs, outputs in zip(self._stages, fields, fields[1:], strict=False):
            if isinstance(stage, Calendar):
                calendar_fields -= len(stage._outputs)
                continue
            if any(stage is own for own in self._row_stages):
                continue
            if isinstance(stage, Builtin):
                routes, weights = stage._routes(inputs), stage._weights()
            else:
                routes, weights = [(SKIP, n) for n in _lineage(inputs, outputs)], np.ones(1)
            routes += [(COPY, len(inputs) + n) for n in range(calendar_fields)]
            width -= stage.history
            table = np.array(routes, np.int64)
            yield StageStep(stage, len(inputs), len(outputs), width, table, weights, stable)
            stable = stable and isinstance(stage, Builtin) and not stage.rescales


def after_rescaling(earlier: Array, loc: Array, scale: Array) -> None:
    """Make `loc` and `scale` also undo an `earlier` pair of them, (..., 2, fields)."""
    loc[...] = earlier[..., 0, :] + earlier[..., 1, :] * loc
    scale[...] = earlier[..., 1, :] * scale


def parse_stages(stages: Stages) -> list[Stage]:
    """A bare function is a stage without history that keeps its fields."""
    if isinstance(stages, Stage):
        stages = [stages]
    if not isinstance(stages, Sequence) or any(isinstance(x, type | str) for x in stages):
        raise ConfigError(f"stages must be a list such as [ZScore()], not {stages!r}")
    return [stage if isinstance(stage, Stage) else Custom(stage) for stage in stages]


def _lineage(inputs: tuple[str, ...], outputs: tuple[str, ...]) -> list[int]:
    """A user's output field inherits the `loc` and `scale` of the input field of its name."""
    return [inputs.index(name) if name in inputs else -1 for name in outputs]


@contextlib.contextmanager
def _blaming(stage: Stage) -> Iterator[None]:
    try:
        yield
    except StokerError:
        raise
    except Exception as error:
        raise DataError(f"the stage {stage} failed: {error!r}") from error
