"""A list of stages, set up and laid out as the steps that compute a window."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError, StokerError
from stoker.fields import Array
from stoker.native.records import struct
from stoker.streams.names import parse_names
from stoker.streams.stages.builtin import Builtin
from stoker.streams.stages.calendar import Calendar
from stoker.streams.stages.operations import COPY, SKIP
from stoker.streams.stages.stage import Custom, Stage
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

    A window of `depth` output columns needs `span` input rows.
    """

    def __init__(self, stages: Stages, fields: tuple[str, ...], depth: int) -> None:
        self.depth = parse_count(depth, "depth")
        copies = [copy.copy(stage) for stage in parse_stages(stages)]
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

    def columns(self, times: Array, values: Array) -> Array:
        """Rows as the first step's input: (inputs, rows), calendar fields included."""
        if not self._calendars:
            return values.T
        return np.concatenate([values.T, *(stage._features(times) for stage in self._calendars)])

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
            if isinstance(stage, Builtin):
                routes, weights = stage._routes(inputs), stage._weights()
            else:
                routes, weights = [(SKIP, n) for n in _lineage(inputs, outputs)], np.ones(1)
            routes += [(COPY, len(inputs) + n) for n in range(calendar_fields)]
            width -= stage.history
            table = np.array(routes, np.int64)
            yield StageStep(stage, len(inputs), len(outputs), width, table, weights, stable)
            stable = stable and isinstance(stage, Builtin) and not stage.rescales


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
