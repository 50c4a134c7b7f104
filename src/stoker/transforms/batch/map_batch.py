"""Runs the Python function of a `MapBatch` on the workers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import VARIES, Array, Field
from stoker.native.program import Meter, Program
from stoker.native.records import address
from stoker.objects import own_objects
from stoker.transforms.batch.stage import Batch, BatchStage, Examples
from stoker.transforms.compiler.loose import common_shape
from stoker.transforms.compiler.map_stage import field_of, grown
from stoker.transforms.ragged.boxes import Boxes


class MapBatchStage(BatchStage):
    """The stage that calls a `MapBatch`'s function. The examples tell it the outputs' types.

    A result that is one of the batch's own arrays is passed on. Any other is copied, since the
    function may keep it.
    """

    runs_users_python = True

    def __init__(
        self, fn: Callable[..., Any], takes_seeds: bool, label: str, salt: int, examples: Examples
    ) -> None:
        self._fn, self._takes_seeds, self._label, self._salt = fn, takes_seeds, label, salt
        batches = examples.batches
        # The loader's own fields stay, even if the function drops them.
        self._marks = {
            x: field_of(y) for x, y in batches[0].arrays.items() if x not in examples.fields
        }
        self._outputs: dict[str, Field] | None = None
        given = [dict(batch.arrays) for batch in batches]
        for batch in batches:
            self.run(Program(), batch)
            self._outputs = {name: field_of(values) for name, values in batch.arrays.items()}
        self._learn(examples, given)

    def run(self, program: Program, batch: Batch) -> None:
        with program.in_python(Meter.TRANSFORM):
            results, count = self._call(batch), len(batch.keys)
            unused = {address(values): values for values in batch.arrays.values() if values.size}
            if self._outputs is not None and results.keys() != self._outputs.keys():
                raise ConfigError(
                    f"{self._label} returned the fields {[*results]}, after {[*self._outputs]}"
                )
            batch.arrays = {}
            for name in self._outputs or results:
                result = self._checked(name, results[name], count)
                own = unused.pop(address(result), None)
                if own is None or not _is_all_of(result, own):
                    dtype = field_of(result).dtype.newbyteorder("=")
                    (own,) = batch.buffer((self, name)).make([result.shape], dtype)
                    own[...] = result
                batch.arrays[name] = own if own.shape == result.shape else own.reshape(result.shape)
                own_objects(own)  # The function may hand out objects that it keeps.

    def _call(self, batch: Batch) -> dict[str, Any]:
        seeds = [batch.seeds(self._salt)] if self._takes_seeds else []
        try:
            returned = self._fn(dict(batch.arrays), *seeds)
        except Exception as error:
            raise StokerError(f"{self._label} raised {error!r}") from error
        if not isinstance(returned, Mapping):
            found = "None" if returned is None else f"a {type(returned).__name__}"
            raise ConfigError(
                f"{self._label} returned {found}; it must return the batch, as a dict"
            )
        if not (returned.keys() - self._marks and all(isinstance(name, str) for name in returned)):
            raise ConfigError(
                f"{self._label} must return at least one field, each named by text, not "
                f"{list(returned)}"
            )
        return {**returned, **{x: batch.arrays[x] for x in self._marks if x not in returned}}

    def _checked(self, name: str, returned: Any, count: int) -> Array:
        try:
            result = np.asarray(returned)
        except Exception as error:  # Each framework's tensors have errors of their own.
            raise ConfigError(
                f"{self._label} returned a field {name!r} that makes no NumPy array: {error}"
            ) from error
        if result.shape[:1] != (count,):
            raise ConfigError(
                f"{self._label} returned {name!r} of shape {result.shape} for {count} samples"
            )
        found, expected = field_of(result), self._marks.get(name) or (self._outputs or {}).get(name)
        is_alike = not expected or (
            found.dtype.newbyteorder("=") == expected.dtype
            and len(found.shape) == len(expected.shape)
        )
        if not is_alike:
            raise ConfigError(
                f"{self._label} returned a field {name!r} of {found}, after {expected}"
            )
        return result

    def _learn(self, examples: Examples, given: list[dict[str, Array]]) -> None:
        """Describe the outputs, given the inputs that the examples had."""
        fields, planned, boxes = {}, {}, dict[str, Boxes]()
        made = [batch.arrays for batch in examples.batches]
        self.buffers = buffers = {}
        loose = {x: y for x, y in examples.fields.items() if VARIES in y.shape}
        # Each varying axis of the inputs, as its length in each example.
        varying = {
            tuple(arrays[name].shape[axis] for arrays in given)
            for name, field in loose.items()
            for axis, length in enumerate(field.shape, 1)
            if length == VARIES
        }
        growth = sum(examples.planned[x].nbytes for x in loose) / max(
            sum(given[0][x][0].nbytes for x in loose), 1
        )
        for name, values in made[0].items():
            if name in self._marks:
                continue
            if same := [x for x in examples.fields if given[0][x] is values]:
                fields[name], planned[name] = examples.fields[same[0]], examples.planned[same[0]]
                boxes |= {name: examples.boxes[same[0]]} if same[0] in examples.boxes else {}
                continue
            shapes = [arrays[name].shape[1:] for arrays in made]
            axes = zip(common_shape(shapes), zip(*shapes, strict=True), strict=True)
            fields[name] = Field(
                tuple(VARIES if y in varying else x for x, y in axes), values.dtype
            )
            planned[name] = buffers[self, name] = grown(
                field_of(values), fields[name], max(growth, 1)
            )
        # The function's own results, until they are copied.
        self.working_bytes = sum(field.nbytes for field in buffers.values())
        examples.fields, examples.planned, examples.boxes = fields, planned, boxes


def _is_all_of(result: Array, own: Array) -> bool:
    """Given that both start at one address."""
    return result.flags.c_contiguous and (result.dtype, result.size) == (own.dtype, own.size)
