"""Transforms that change values without moving them."""

import contextlib
import math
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
    """Convert to a float type.

    Unsigned integers are scaled to [0, 1], and other numbers keep their values.

    Args:
        dtype: `"float32"`, `"float64"`, `"float16"` or `"bfloat16"`, or such a type of NumPy or
            PyTorch. Narrowing to 16 bits happens after the field's last transform.
    """

    _accepts_ragged = _keeps_targets = True

    def __init__(self, dtype: Any = "float32") -> None:
        name = str(dtype).removeprefix("torch.")
        if name == "bfloat16":
            # It teaches NumPy the name, and takes half a second to import.
            import ml_dtypes  # noqa: F401
        with contextlib.suppress(TypeError):
            name = name if name in _FLOAT_TYPES else np.dtype(dtype).name
        if name not in _FLOAT_TYPES:
            raise ConfigError(
                f"ToFloat gives {', '.join(_FLOAT_TYPES)}, not {dtype!r}; for another type, use "
                "Map(lambda x: x.astype(...))"
            )
        self._dtype = np.dtype(name)

    def _extend(self, chain: Chain, salt: int) -> None:
        stored = chain.field.dtype
        if number_code(stored) is None:
            advice = "; for ragged rows, add PadTo" * stored.hasobject
            raise ConfigError(f"it needs real numbers of at most 64 bits{advice}")
        chain.cast(self._dtype, int(np.iinfo(stored).max) if stored.kind == "u" else 1)


class Normalize(Transform):
    """Subtract a mean and divide by a standard deviation.

    It needs floats, so put `ToFloat` before it.

    Args:
        mean: A number, or one for each entry of `axis`. An array with several axes longer than 1
            broadcasts against a sample, as in NumPy.
        std: The standard deviation, given in the same way. It cannot be 0.
        axis: The sample's axis along which `mean` and `std` lie. The default is that of an image's
            channels.
        inplace: Accepted as in torchvision. It changes nothing: the source is never touched.
    """

    _accepts_ragged = _keeps_targets = True

    def __init__(
        self,
        mean: float | Sequence[float] | Array,
        std: float | Sequence[float] | Array,
        axis: int = -3,
        *,
        inplace: bool = False,
    ) -> None:
        try:
            both = [parse_array(x, "mean and std", np.float64).copy() for x in (mean, std)]
            if max(x.squeeze().ndim for x in both) < 2:
                both = list(np.broadcast_arrays(*(x.ravel() for x in both)))
        except (TypeError, ValueError):
            both = []
        if not (both and all(x.size for x in both)):
            raise ConfigError("mean and std must be numbers, or vectors of one length")
        self._mean, self._std = both
        if not all(np.isfinite(x).all() for x in both):
            raise ConfigError(f"mean and std must be finite; got {mean} and {std}")
        if not self._std.all():
            first = ", ".join(map(str, np.argwhere(self._std == 0)[0]))
            raise ConfigError(
                f"std is 0{f' at index {first}' * (self._std.size > 1)}, as for values that never "
                "change; give it a floor, such as np.maximum(std, 0.01)"
            )
        self._axis = parse_axis(axis)

    def _extend(self, chain: Chain, salt: int) -> None:
        field = chain.field
        if not (is_float(field.dtype) and number_code(field.dtype)):
            raise ConfigError("it needs floats; put ToFloat() before it")
        mean, std = np.broadcast_arrays(
            self._aligned(self._mean, "mean", field.shape),
            self._aligned(self._std, "std", field.shape),
        )
        chain.scale(mean, np.asarray(1 / std))

    def _aligned(self, values: Array, name: str, shape: tuple[int, ...]) -> Array:
        """`values` with the sample's axes, each of its length or of 1."""
        rank, lengths = len(shape), [1] * len(shape)
        if values.ndim > 1:
            # Statistics that were taken with keepdims=True still have the batch's axis.
            lengths = [*lengths, *values.shape][values.ndim :]
            fits = all(ours in (1, theirs) for ours, theirs in zip(lengths, shape, strict=True))
            if not fits or math.prod(lengths) != values.size:
                raise ConfigError(f"its {name} of shape {values.shape} does not broadcast to that")
        elif values.size > 1:
            if not (-rank <= self._axis < rank and shape[self._axis] == values.size):
                fitting = [f"axis={k}" for k in range(-rank, 0) if shape[k] == values.size]
                advice = f"pass {' or '.join(fitting)}" if fitting else "no axis has that length"
                if rank >= 3 and shape[-1] == values.size:
                    advice += ", or put ChannelsFirst() before it"
                raise ConfigError(f"it has {values.size} {name}s for axis {self._axis}; {advice}")
            lengths[self._axis] = values.size
        return values.reshape(lengths)
