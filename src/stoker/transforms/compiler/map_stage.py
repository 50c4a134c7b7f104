"""Runs the Python function of a `Map` on the workers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import VARIES, Array, Field
from stoker.native.hashing import draws
from stoker.native.program import Meter, Program
from stoker.objects import own_objects
from stoker.transforms.compiler.loose import (
    common_shape,
    fits,
    source_batches,
    target_batches,
    widened,
)
from stoker.transforms.compiler.stage import Stage, Work


class MapStage(Stage):
    """The stage that calls a `Map`'s function. One call on `example` tells it the output's type.

    A loose `field` takes a second call, which tells the axes that still vary.
    """

    runs_python = runs_users_python = True

    def __init__(
        self,
        fn: Callable[..., Any],
        takes_seeds: bool,
        label: str,
        salt: int,
        field: Field,
        planned: Field,
        example: Array,
    ) -> None:
        self._fn = fn
        self._label = label
        self._salt = salt
        self._takes_seeds = takes_seeds
        self.input, keys = field, np.arange(len(example), dtype=np.uint64)
        wider = widened(example, field) if VARIES in field.shape else None
        result = self._call(example, keys)
        self.output = self._planned = field_of(result)
        self.returned_its_argument = result is example
        if wider is not None:
            other = field_of(self._call(wider, keys))
            if len(other.shape) == len(self.output.shape):
                self.output = Field(common_shape([self.output.shape, other.shape]), other.dtype)
            self._planned = grown(
                self._planned, self.output, planned.nbytes / max(example[0].nbytes, 1)
            )

    @property
    def planned(self) -> Field:
        return self._planned

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.TRANSFORM):
            result = self._call(source_batches(self, work)[0], work.keys)
            found = field_of(result)
            if found.dtype != self.output.dtype or not fits(found.shape, self.output.shape):
                raise ConfigError(f"{self._label} returned samples of {found}, after {self.output}")
            (target,) = target_batches(self, work, [result.shape])
            target[...] = result
            own_objects(target)  # The function may hand out objects that it keeps.

    def _call(self, batch: Array, keys: Array) -> Array:
        seeds = [draws(keys, self._salt)] if self._takes_seeds else []
        try:
            returned = self._fn(batch, *seeds)
            result = np.asarray(returned)
        except Exception as error:
            raise StokerError(f"{self._label} raised {error!r}") from error
        if result.shape[:1] != batch.shape[:1]:
            found = "None" if returned is None else f"shape {result.shape}"
            raise ConfigError(f"{self._label} returned {found} for {len(batch)} samples")
        return result


def field_of(batch: Array) -> Field:
    # The width of a text dtype differs from batch to batch.
    return Field(batch.shape[1:], object if batch.dtype.kind in "SU" else batch.dtype)


def grown(example: Field, loose: Field, factor: float) -> Field:
    """What to plan for, if the input that gave `example` is planned `factor` times as large."""
    shape = list(example.shape)
    if VARIES in loose.shape:
        axis = loose.shape.index(VARIES)
        shape[axis] = round(shape[axis] * factor)
    return Field(tuple(shape), example.dtype)
