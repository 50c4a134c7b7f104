"""Runs the Python function of a `Map` on the workers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import Array, Field
from stoker.native.hashing import draws
from stoker.native.program import Meter, Program
from stoker.objects import own_objects
from stoker.transforms.compiler.stage import Stage, Work


class MapStage(Stage):
    """The stage that calls a `Map`'s function. One call on `example` tells it the output's type."""

    runs_python = True

    def __init__(
        self, fn: Callable[..., Any], takes_seeds: bool, label: str, salt: int, example: Array
    ) -> None:
        self._fn = fn
        self._label = label
        self._salt = salt
        self._takes_seeds = takes_seeds
        self.input = Field(example.shape[1:], example.dtype)
        result = self._call(example, np.arange(len(example), dtype=np.uint64))
        self.output = _field_of(result)
        self.returned_its_argument = result is example

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.TRANSFORM):
            result = self._call(work.source.as_array(self.input, work.count), work.keys)
            if _field_of(result) != self.output:
                raise ConfigError(
                    f"{self._label} returned samples of {_field_of(result)}, after {self.output}"
                )
            target = work.target.as_array(self.output, work.count)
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


def _field_of(batch: Array) -> Field:
    # The width of a text dtype differs from batch to batch.
    return Field(batch.shape[1:], object if batch.dtype.kind in "SU" else batch.dtype)
