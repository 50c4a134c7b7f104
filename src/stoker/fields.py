"""What one field of a sample looks like."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

VARIES = -1


@dataclass(frozen=True, init=False)
class Field:
    """The shape and dtype of one field of one sample.

    Args:
        shape: The length of each axis, without the batch's. It is -1 where it differs by sample.
        dtype: The type of the values, in any form that `numpy.dtype` takes.

    Attributes:
        shape: Those lengths, as a tuple.
        dtype: That type, as a `numpy.dtype`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        object.__setattr__(self, "shape", tuple(int(length) for length in shape))
        object.__setattr__(self, "dtype", np.dtype(dtype))

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"

    @property
    def nbytes(self) -> int:
        """The bytes in one sample of a field whose shape does not vary."""
        return math.prod(self.shape) * self.dtype.itemsize


class VaryingArrays(NamedTuple):
    """Arrays whose shapes vary. `read` gives the one that a stored number stands for.

    Without it, the stored values are the arrays themselves, as Python objects.
    """

    field: Field
    read: Callable[[int], Array] | None
    is_channels_last: bool = False  # Whether `read` has axis -3 of `field` last.
