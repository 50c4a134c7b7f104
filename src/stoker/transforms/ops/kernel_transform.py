"""The class from which users and Stoker alike derive a transform with a kernel of its own."""

import abc
import functools
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker.devices.kernel_source import Source
from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import helper
from stoker.native.hashing import make_key
from stoker.native.memory import pointer
from stoker.native.numbers import is_float, number_code
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.fusion import float_for
from stoker.transforms.compiler.in_place import InPlaceOp, InPlaceStage
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.arguments import parse_probability
from stoker.transforms.ops.by_field import warn_if_mask_changes
from stoker.units import parse_array, parse_count


class KernelTransform(Transform):
    """The base of a transform of your own, which is compiled like the built-in ones.

    It changes values in place, and keeps the sample's shape and dtype. A subclass supplies
    `kernel`, and whichever other members it needs.

    Attributes:
        p: The probability that a sample is changed.
        device_source: C text for OpenCL and CUDA alike, a `Path` to it, or a tuple of those. It
            defines `apply`. With None, the transform stays on the host.
        device_passes: How often a device calls `apply`. Each pass sees all that the one before it
            wrote.
    """

    p: float = 1.0
    device_source: Source | None = None
    device_passes: int = 1

    _can_be_conditional = _keeps_targets = True
    # Whether it makes sense on a mask too. A user's may, for all that is known.
    _suits_masks = True

    @staticmethod
    @abc.abstractmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        """Change one sample in place.

        Numba compiles it. No index is checked, and making arrays works but is slow.

        Args:
            sample: Floats in the field's own units, as (frames, channels, height, width).
            parameters: The numbers that the method `parameters` gave.
            key: What `random_uniform(key, n)` needs to give the sample's random numbers.
            scratch: Uninitialised floats, as many as `scratch_size` asked for.
        """

    def parameters(self, field: Field) -> ArrayLike:
        """The numbers that the kernel gets. By default there are none.

        Args:
            field: The shape and dtype of one sample, as it reaches this transform.

        Raises:
            ConfigError: If the transform does not fit `field`.
        """
        return ()

    def scratch_size(self, field: Field) -> int:
        """How many floats of scratch memory a sample needs. By default it is 0.

        Args:
            field: The shape and dtype of one sample, as it reaches this transform.
        """
        return 0

    def _extend(self, chain: Chain, salt: int) -> None:
        if number_code(chain.field.dtype) is None:
            raise ConfigError("it needs real numbers of at most 64 bits")
        if not self._suits_masks:
            warn_if_mask_changes(chain, repr(self))
        label, p = f"{self!r} on field {chain.name!r}", parse_probability(self.p)
        conditions = (
            (*chain.conditions, Probability.of(p, make_key(salt, "p")))
            if p < 1
            else chain.conditions
        )
        kernel = self._host_kernel()
        chain.append_in_place(functools.partial(self._stage_for, label, salt, conditions, kernel))

    def _host_kernel(self) -> Any:
        return _with_present_globals(getattr(type(self).kernel, "py_func", type(self).kernel))

    def _stage_for(
        self, label: str, salt: int, conditions: tuple[Probability, ...], kernel: Any, field: Field
    ) -> InPlaceStage:
        op = InPlaceOp(
            label,
            kernel,
            self.device_source,
            parse_count(self.device_passes, "device_passes"),
            _as_vector(self.parameters(field)),
            parse_count(self.scratch_size(field), "scratch_size", minimum=0),
            salt,
            conditions,
        )
        return InPlaceStage(op, Field(field.shape, float_for(field.dtype)))


def _with_present_globals(kernel: Any) -> Any:
    """Numba freezes the globals that a function reads, so each loader compiles a user's afresh."""
    if not isinstance(kernel, FunctionType) or str(kernel.__module__).startswith("stoker."):
        return kernel
    parts = (kernel.__globals__, kernel.__name__, kernel.__defaults__, kernel.__closure__)
    return FunctionType(kernel.__code__, *parts)


@helper
def clamp(value: Any, low: Any, high: Any) -> Any:
    """As `torch.clamp`, it keeps a NaN. `limit` in `in_place_helpers.cl` is its twin."""
    value = low if value < low else value
    return high if value > high else value


@helper
def plane_of(sample: Array, number: int) -> Any:
    """A pointer to a channel, numbered through all frames. It compiles far faster than a view."""
    return pointer(np.int64(sample.ctypes.data) + number * sample.strides[1], sample.dtype)


def white_level(field: Field) -> float:
    """The value of full brightness."""
    if field.dtype.kind != "u" and not is_float(field.dtype):
        raise ConfigError("it needs unsigned integers, or floats from 0 to 1")
    return float(np.iinfo(field.dtype).max) if field.dtype.kind == "u" else 1.0


def parse_range(bounds: Any, name: str, lowest: float, highest: float) -> tuple[float, float]:
    """Two finite numbers in order, from `lowest` to `highest`."""
    try:
        low, high = _as_vector(bounds).tolist()
    except ValueError:
        low = high = np.nan
    if not (lowest <= low <= high <= highest and np.isfinite([low, high]).all()):
        raise ConfigError(f"{name} must be (min, max) from {lowest} to {highest}, not {bounds!r}")
    return low, high


def _as_vector(numbers: Any) -> Array:
    try:
        return parse_array(numbers, "values").ravel().astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ConfigError(f"parameters must be a list of numbers, not {numbers!r}") from None
