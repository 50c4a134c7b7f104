"""Runs the Python function of a `PerSample` on the workers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import ConfigError, DataError, StokerError
from stoker.fields import Array, Field
from stoker.native.hashing import draws
from stoker.native.program import Meter, Program
from stoker.objects import own_objects
from stoker.transforms.bridges.sample_types import as_array, converted
from stoker.transforms.bridges.torch_draws import torch_draws
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.ragged.boxes import unboxed


class SampleFunction(NamedTuple):
    """A user's function, with all that calling it on one field's samples takes."""

    fn: Callable[..., Any]
    takes_seed: bool
    as_type: str
    is_mask: bool
    label: str
    # If samples are objects that stand for arrays: what those are like.
    content: Field | None

    def sample(self, batch: Array, index: int) -> Any:
        """As one array, if it is one or a stack of them. It may raise `DataError`."""
        if not self.content:
            return batch[index] if batch.dtype.hasobject else batch[index, ...]
        frames = [unboxed(x, self.content) for x in batch[index, ...].flat]
        if len(shapes := {x.shape for x in frames}) > 1:
            raise DataError(f"its frames must have one shape, not {sorted(shapes)}")
        return np.stack(frames).reshape(*batch.shape[1:], *frames[0].shape)

    def __call__(self, sample: Any, seed: int) -> Any:
        try:
            given = converted(sample, self.as_type, is_mask=self.is_mask)
            with torch_draws(seed):
                returned = self.fn(given, *[seed] * self.takes_seed)
            result = as_array(returned, sample)
        except Exception as error:
            if sample is None:  # As a damaged sample is.
                raise DataError(f"it holds None, for which {self.label} raised") from error
            raise StokerError(f"{self.label} raised {error!r}") from error
        if result is None and sample is not None:
            raise ConfigError(f"{self.label} returned None; it must return the sample")
        return result


class SampleStage(Stage):
    """The stage that calls a `SampleFunction` for each sample that all `conditions` choose."""

    runs_python = runs_users_python = True

    def __init__(
        self,
        function: SampleFunction,
        conditions: Sequence[Probability],
        salt: int,
        fields: tuple[Field, Field],
    ) -> None:
        self._function, self._conditions, self._salt = function, conditions, salt
        self.input, self.output = fields

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.TRANSFORM):
            source = work.source.as_array(self.input, work.count)
            target = work.target.as_array(self.output, work.count)
            keys, chosen = work.keys[: work.count], np.ones(work.count, bool)
            for condition in self._conditions:
                chosen &= condition.chooses(keys)
            target[...] = None if target.dtype.hasobject else 0
            for index, seed in enumerate(draws(keys, self._salt).tolist()):
                if index in work.faults or work.stopping[0]:
                    continue
                try:
                    sample = self._function.sample(source, index)
                    result = self._function(sample, seed) if chosen[index] else sample
                except DataError as error:
                    work.faults[index] = error.with_traceback(None)
                    continue
                self._require_fit(result)
                target[index] = result
            own_objects(target)  # The function may hand out objects that it keeps.

    def _require_fit(self, result: Any) -> None:
        if not self.output.dtype.hasobject and (found := field_of_sample(result)) != self.output:
            raise ConfigError(
                f"{self._function.label} returned a sample of {found}, after {self.output}"
            )


def field_of_sample(sample: Any) -> Field:
    is_array = isinstance(sample, np.ndarray) and sample.dtype.kind not in "OSU"
    return Field(sample.shape, sample.dtype.newbyteorder("=")) if is_array else Field((), object)
