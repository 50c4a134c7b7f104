"""A user's own function on whole batches."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import Array, Field
from stoker.native.hashing import draws
from stoker.native.program import Meter, Program
from stoker.transforms.compiler.chain import Chain, Transform
from stoker.transforms.compiler.stage import Stage, Work


class Map(Transform):
    """Run `fn(batch)` or `fn(batch, seeds)` on the workers; `seeds` is one uint64 a sample.

    `fn` may change its argument, and returns as many samples, always of one shape and dtype. To
    learn those, the loader calls it once on opening, with two samples.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise ConfigError(f"Map needs a function, not {fn!r}")
        self._fn = fn

    def __repr__(self) -> str:
        return f"Map({getattr(self._fn, '__name__', self._fn)})"

    def _extend(self, chain: Chain, salt: int) -> None:
        label = f"{self!r} on field {chain.name!r}"
        chain.append(_MapStage(self._fn, label, salt, chain.example()))


class _MapStage(Stage):
    runs_python = True

    def __init__(self, fn: Callable[..., Any], label: str, salt: int, example: Array) -> None:
        self._fn = fn
        self._label = label
        self._salt = salt
        self._takes_seeds = _needs_two_arguments(fn)
        self.input = Field(example.shape[1:], example.dtype)
        self.output = _field_of(self._call(example, np.arange(len(example), dtype=np.uint64)))

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.TRANSFORM):
            result = self._call(work.source.as_array(self.input, work.count), work.keys)
            if _field_of(result) != self.output:
                raise ConfigError(
                    f"{self._label} returned samples of {_field_of(result)}, after {self.output}"
                )
            work.target.as_array(self.output, work.count)[...] = result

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


def _needs_two_arguments(fn: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:  # Some functions written in C have no signature.
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty or positional[1].name == "seeds"
    )
