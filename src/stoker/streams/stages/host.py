"""Stages on the host, for one moving window or for a batch of windows over history.

The leading stages that only look back, the head, are computed once for each row. The others, the
tail, are computed for each window. Serving and training share both, and so share every bit.
"""

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.stages import kernels
from stoker.streams.stages.builtin import ZScore
from stoker.streams.stages.chain import StageChain, StageStep
from stoker.streams.stages.moving_window import MovingWindow
from stoker.streams.stages.operations import COPY

# Windows go through a tail of several steps in runs whose intermediate results are this large.
_RUN_BYTES = 1 << 21


class HostSteps:
    """A chain's steps as the host runs them, split into the head and the tail."""

    def __init__(self, chain: StageChain) -> None:
        for step in chain.steps:
            if not step.is_builtin and not step.stage._runs_on_host():
                raise ConfigError(
                    f"{step.stage} has no function or `process` for the host; "
                    'give it one, or run its kernel with device="opencl" or "cuda"'
                )
        self.head = [step for step in chain.steps if step.input_is_stable and _looks_back(step)]
        self._tail = chain.steps[len(self.head) :]
        if not self._tail or _looks_back(self._tail[-1]):
            self._tail.append(_narrowing_step(chain))
        self.width = self._tail[0].width + self._tail[0].stage.history
        # Set if the whole tail is one built-in rescaling.
        is_plain = len(self._tail) == 1 and self._tail[0].is_builtin
        self.plain_routes = self._tail[0].routes if is_plain else None
        self._first_window = np.zeros(1, np.int64)
        self._shape, self._dtype = (1, len(chain.fields), chain.depth), chain.dtype
        largest = max(len(step.routes) * step.width * 8 for step in self._tail)
        self._run_length = max(_RUN_BYTES // largest, 1)

    def run_head(self, step: StageStep, source: Array, target: Array, start: int, end: int) -> None:
        """Make columns `start` to `end` of `target`, from the same columns of `source`."""
        self._first_window[0] = start - step.stage.history
        routes, weights = step.routes, step.weights
        kernels.slide(source, self._first_window, routes, weights, target[None], start, end - start)

    def head_over(self, columns: Array) -> Array:
        """The tail's input for a whole history: (fields, rows)."""
        series, rows = np.ascontiguousarray(columns), columns.shape[1]
        for step in self.head:
            target = np.zeros((len(step.routes), rows))
            self.run_head(step, series, target, step.stage.history, rows)
            series = target
        return series

    def one_window(
        self, series: Array, times: Array, end: int, fresh: int
    ) -> tuple[Array, Array, Array]:
        values = np.empty(self._shape, self._dtype)
        loc = np.empty(self._shape[:2], self._dtype)
        scale = np.empty(self._shape[:2], self._dtype)
        self._first_window[0] = end - self.width
        self.run_tail(series, times, self._first_window, fresh, (values, loc, scale))
        return values[0], loc[0], scale[0]

    def run_tail(
        self,
        series: Array,
        times: Array,
        starts: Array,
        fresh: int,
        out: tuple[Array, Array, Array],
    ) -> None:
        """Write values, loc and scale for the windows that begin at columns `starts`."""
        if self.plain_routes is not None:
            kernels.rescale(series, starts, self.plain_routes, *out)
            return
        for begin in range(0, len(starts), self._run_length):
            run = slice(begin, begin + self._run_length)
            results = self._run_steps(series, times, starts[run], fresh, out[0][run])
            out[1][run], out[2][run] = results

    def _run_steps(
        self, source: Array, times: Array, starts: Array, fresh: int, out: Array
    ) -> tuple[Array, Array]:
        count, ends = len(starts), starts + self.width
        total = np.zeros((count, len(source))), np.ones((count, len(source)))
        for step in self._tail:
            shape = (count, len(step.routes), step.width)
            target = out if step is self._tail[-1] else np.empty(shape)
            loc, scale = np.zeros(shape[:2], out.dtype), np.ones(shape[:2], out.dtype)
            if _looks_back(step):
                kernels.slide(source, starts, step.routes, step.weights, target, 0, step.width)
            elif step.is_builtin:
                kernels.rescale(source, starts, step.routes, target, loc, scale)
            else:
                width = step.width + step.stage.history
                fields = step.inputs + len(step.routes) - step.outputs
                for window, (start, end) in enumerate(zip(starts, ends, strict=True)):
                    row, column = divmod(start, source.shape[1])
                    given = source[row : row + fields, column : column + width]
                    step.add(given, times[end - width : end], fresh)
                    results = target[window], loc[window], scale[window]
                    step.process(given, times[end - width : end], *results)
            total = _compose(total, step.routes[:, 1], loc, scale)
            source = target.reshape(-1, step.width)
            starts = np.arange(count) * (shape[1] * shape[2])
        return total


class HostMovingWindow(MovingWindow):
    """A moving window in host memory, which runs the head on each row as it comes."""

    def __init__(self, chain: StageChain, steps: HostSteps) -> None:
        super().__init__(chain.span, [chain.inputs, *(len(step.routes) for step in steps.head)])
        self._steps = steps

    def window(self, fresh: int) -> tuple[Array, Array, Array]:
        """The values, loc and scale, in new arrays. A user's stage has not seen `fresh` rows."""
        return self._steps.one_window(self._series[-1], self._times, self._end, fresh)

    def _append(self, columns: Array, start: int, end: int) -> None:
        series = self._series
        series[0][:, start:end] = columns
        for index, step in enumerate(self._steps.head):
            self._steps.run_head(step, series[index], series[index + 1], start, end)


def _looks_back(step: StageStep) -> bool:
    return step.is_builtin and not step.stage.rescales


def _narrowing_step(chain: StageChain) -> StageStep:
    """A last step that only copies each field, in the output's type."""
    count = len(chain.fields)
    routes = np.array([(COPY, field) for field in range(count)], np.int64)
    return StageStep(ZScore(), count, count, chain.depth, routes, np.ones(1), input_is_stable=False)


def _compose(
    before: tuple[Array, Array], parents: Array, loc: Array, scale: Array
) -> tuple[Array, Array]:
    """The one rescaling that equals the parent field's and then this step's."""
    earlier_loc = np.where(parents >= 0, before[0][:, parents], 0)
    earlier_scale = np.where(parents >= 0, before[1][:, parents], 1)
    with np.errstate(invalid="ignore"):
        return earlier_loc + earlier_scale * loc, earlier_scale * scale
