"""Transforms that change values without moving them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.numbers import is_float, number_code
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.arguments import parse_axis
from stoker.units import parse_array

_FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")


class ToFloat(Transform):
    """Convert to a float type. Unsigned integers are scaled to [0, 1]; others keep their values."""

    def __init__(self, dtype: Any = "float32") -> None:
        name = str(dtype).removeprefix("torch.")
        if name == "bfloat16":
            # It teaches NumPy the name, and takes half a second to import.
            import ml_dtypes  # noqa: F401
        with contextlib.suppress(TypeError):
            name = name if name in _FLOAT_TYPES else np.dtype(dtype).name
        if name not in _FLOAT_TYPES:
            raise ConfigError(f"ToFloat gives {', '.join(_FLOAT_TYPES)}, not {dtype!r}")
        self._dtype = np.dtype(name)

    def _extend(self, chain: Chain, salt: int) -> None:
        stored = chain.field.dtype
        if number_code(stored) is None:
            raise ConfigError("it needs real numbers of at most 64 bits")
        chain.cast(self._dtype, int(np.iinfo(stored).max) if stored.kind == "u" else 1)


class Normalize(Transform):
    """Subtract `mean` and divide by `std`: scalars, or one value for each entry of `axis`.

    `inplace` is accepted as in torchvision, and changes nothing.
    """

    def __init__(
        self,
        mean: float | Sequence[float] | Array,
        std: float | Sequence[float] | Array,
        axis: int = -3,
        *,
        inplace: bool = False,
    ) -> None:
        try:
            self._mean, self._std = np.broadcast_arrays(_vector(mean), _vector(std))
        except (TypeError, ValueError):
            raise ConfigError("mean and std must be numbers, or vectors of one length") from None
        if not (np.isfinite([self._mean, self._std]).all() and self._std.all()):
            raise ConfigError(f"mean and std must be finite and std not 0; got {mean} and {std}")
        self._axis = parse_axis(axis)

    def _extend(self, chain: Chain, salt: int) -> None:
        field, count = chain.field, len(self._mean)
        if not (is_float(field.dtype) and number_code(field.dtype)):
            raise ConfigError("it needs floats; put ToFloat() before it")
        rank = len(field.shape)
        if count > 1 and not (-rank <= self._axis < rank and field.shape[self._axis] == count):
            raise ConfigError(
                f"it has {count} means for axis {self._axis}; pass the right axis=, or put "
                "ChannelsFirst() before it"
            )
        chain.scale(self._mean, 1 / self._std, self._axis if count > 1 else None)


def _vector(values: Any) -> Array:
    vector = np.atleast_1d(parse_array(values, "mean and std", np.float64).squeeze())
    if vector.ndim != 1 or not vector.size:
        raise ValueError(values)
    return vector
