"""Random numbers for kernels, by the draw's number. `in_place_helpers.cl` has them for devices."""

from typing import Any

import numpy as np

from stoker.native.compile import helper
from stoker.native.hashing import draw

_F32, _I32, _U64 = np.float32, np.int32, np.uint64
_STEP = _F32(2.0**-24)
_BITS_OF_ROOT_HALF = int(_F32(0.5**0.5).view(_I32))


@helper
def random_uniform(key: Any, number: Any) -> Any:
    """One of a sample's random numbers, for the `kernel` of a `KernelTransform`.

    It is a float32 in [0, 1), and the same on every device.

    Args:
        key: The `key` that the kernel got.
        number: Which draw to give. The same number gives the same value.
    """
    return _F32(_I32(draw(key, number) >> _U64(40))) * _STEP


@helper
def random_below(key: Any, number: Any, limit: int) -> Any:
    return (np.int64(draw(key, number) >> _U64(32)) * limit) >> 32


@helper
def random_normals(key: Any, number: Any) -> tuple[Any, Any]:
    """Two standard normals, by Box and Muller's method, in code that LLVM can vectorise."""
    bits = draw(key, number)
    radius = np.sqrt(_F32(-2) * fast_log(_F32(_I32(bits >> _U64(40)) + _I32(1)) * _STEP))
    turn = _F32(_I32(bits & _U64(0xFFFFFF))) * _STEP - _F32(0.5)
    sine, cosine = _sine_and_cosine(turn * _F32(np.pi))
    return radius * sine, (-radius if bits & _U64(1 << 24) else radius) * cosine


@helper
def fast_log(value: Any) -> Any:
    """The series of 2 atanh, on a mantissa within a factor of root 2 from 1."""
    bits = _F32(value).view(_I32)
    exponent = _I32(_I32(bits - _BITS_OF_ROOT_HALF) >> 23)
    mantissa = _I32(bits - (exponent << 23)).view(_F32)
    s = (mantissa - _F32(1)) / (mantissa + _F32(1))
    q = s * s
    series = s * (_F32(2) + q * (_F32(2 / 3) + q * (_F32(2 / 5) + q * _F32(2 / 7))))
    return _F32(exponent) * _F32(0.6931471805599453) + series


@helper
def _sine_and_cosine(x: Any) -> tuple[Any, Any]:
    """Taylor series, for up to a quarter turn either way."""
    q = x * x
    sine = _F32(1 / 5040) - q * (_F32(1 / 362880) - q * _F32(1 / 39916800))
    sine = _F32(1) - q * (_F32(1 / 6) - q * (_F32(1 / 120) - q * sine))
    cosine = _F32(1 / 40320) - q * (_F32(1 / 3628800) - q * _F32(1 / 479001600))
    cosine = _F32(1) - q * (_F32(1 / 2) - q * (_F32(1 / 24) - q * (_F32(1 / 720) - q * cosine)))
    return x * sine, cosine
