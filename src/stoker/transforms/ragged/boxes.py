"""Fields of Python objects that are arrays, each with a shape of its own."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field
from stoker.native.program import Meter, Program
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.loose import common_shape, compute, fits
from stoker.transforms.compiler.stage import Stage, Work

# A survey of examples ends after this many bytes, once it has been to a few places.
_SURVEYED_BYTES, _FEWEST_PLACES = 8 << 20, 4


class Boxes(NamedTuple):
    """What is known of the arrays in a field of objects."""

    content: Field  # In native byte order.
    # About the longest in a batch, on each axis. None if only examples can tell.
    longest: tuple[int, ...] | None = None
    # Whether their shapes differ by file. Transforms then treat them as they do images.
    by_file: bool = False
    # Whether their shapes and values can be had from the reader's `ByteRows`.
    as_bytes: bool = False


def survey(examples: Iterable[Array]) -> Boxes:
    """Learn from some batches. If their arrays all have one shape, the first axis may vary."""
    shapes, dtypes, nbytes = [], set(), 0
    for place, batch in enumerate(examples, 1):
        for values in map(_numbers, batch.flat):
            if values is not None:
                shapes.append(values.shape)
                dtypes.add((bool(values.size), values.dtype))
                nbytes += values.nbytes
        if nbytes > _SURVEYED_BYTES and place >= _FEWEST_PLACES:
            break
    # An empty list tells neither its other axes nor its type.
    shapes = [x for x in shapes if x != (0,)] or shapes
    if len(ranks := set(map(len, shapes))) != 1:
        raise ConfigError(
            f"its arrays must all have as many axes, not {min(ranks)} and {max(ranks)}"
            if ranks
            else "it needs numbers; for the bytes of images, put Decode() before it"
        )
    shape = common_shape(shapes)
    try:
        dtype = np.result_type(*([x for is_full, x in dtypes if is_full] or [x for _, x in dtypes]))
    except TypeError:
        raise ConfigError("its arrays must all have one type") from None
    # One outlier must not decide how memory is planned.
    longest = np.sort(shapes, axis=0)[-min(len(shapes), 2)]
    content = Field(shape if VARIES in shape else (VARIES, *shape[1:]), dtype.newbyteorder("="))
    return Boxes(content, tuple(longest.tolist()))


def unboxed(value: Any, content: Field) -> Array:
    """One object as a dense array like `content`, or a `DataError` that gives the cause."""
    values = _numbers(value)
    if values is None:
        raise DataError(f"it holds {type(value).__name__}, not an array of numbers")
    if values.shape == (0,) and VARIES in content.shape:
        return np.empty([max(length, 0) for length in content.shape], content.dtype)
    is_safe = values.dtype == content.dtype or np.can_cast(values.dtype, content.dtype)
    if not (fits(values.shape, content.shape) and (is_safe or not values.size)):
        raise DataError(
            f"it is {values.dtype} {values.shape}, and the others are {content}, where -1 varies"
        )
    return np.ascontiguousarray(values, content.dtype)


def _numbers(value: Any) -> Array | None:
    try:
        values = np.asarray(value)
    except (TypeError, ValueError):
        return None
    return (
        None if values.dtype.hasobject or values.dtype.kind in "SU" or not values.ndim else values
    )


class BoxedStage(Stage):
    """The stage that converts or scales each array of a field of objects, for a user's function."""

    runs_python = True

    def __init__(self, stored: Field, content: Field, values: Fusion) -> None:
        self.input = self.output = stored
        self._content, self._values = content, values

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.TRANSFORM):
            source, target = (
                x.as_array(self.input, work.count) for x in (work.source, work.target)
            )
            for place, value in np.ndenumerate(source):
                try:
                    values = unboxed(value, self._content)
                except DataError as error:
                    work.faults.setdefault(place[0], error.with_traceback(None))
                    values = unboxed([], self._content)
                target[place] = np.empty(values.shape, self._values.output.dtype)
                as_sample = (np.newaxis,) * len(self.input.shape)
                compute(self._values, values[as_sample], target[place][as_sample])
