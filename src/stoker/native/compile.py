"""Compile host kernels."""

import ctypes
import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from stoker.native.disk_cache import cache_if_possible, name_uniquely
from stoker.native.records import Record, address

Function = TypeVar("Function", bound=Callable[..., Any])

_BARE: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def helper(function: Function, **options: Any) -> Function:
    """Make a function callable from kernels. It must not allocate arrays."""
    return cast(Function, register_jitable(**_BARE | options)(function))


def inline_helper(function: Function) -> Function:
    """A `helper` that is too short to be worth a call, or whose vectors a call would spill."""
    return helper(function, forceinline=True)


def array_helper(function: Function, **options: Any) -> Function:
    """A `helper` with Numba's runtime, which it needs to make arrays or to return views."""
    return helper(function, _nrt=True, **options)


def jit(function: Function, **options: Any) -> Function:
    """`numba.njit` without the GIL, cached on disk. It may close over plain constants."""
    name_uniquely(function, options)
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    cache_if_possible(dispatcher, function)
    return cast(Function, dispatcher)


class Kernel:
    """A function with a C interface, compiled on first use, that a `Program` can run.

    Each parameter is annotated `int` or with a pointer type from `native.memory`, and takes an
    int or an array. The result is an int or None. A kernel never raises, and it allocates only
    with `uses_arrays`, which lets it call an `array_helper`.
    """

    def __init__(self, function: Callable[..., int | None], uses_arrays: bool = False) -> None:
        self._function = function
        self._options = _BARE | {"_nrt": uses_arrays}

    def __call__(self, *arguments: Any) -> int:
        """Run here and now, keeping the GIL: for work of microseconds."""
        return int(self._holding_gil(*as_words(arguments)))

    def without_gil(self, *arguments: Any) -> int:
        """Run here and now, while other threads go on."""
        return int(self._releasing_gil(*as_words(arguments)))

    @functools.cached_property
    def address(self) -> int:
        return int(self._compiled.address)

    @functools.cached_property
    def _compiled(self) -> Any:
        hints = typing.get_type_hints(self._function, include_extras=True)
        result = numba.int64 if hints.pop("return") is int else numba.void
        parameters = [numba.int64 if h is int else h.__metadata__[0] for h in hints.values()]
        name_uniquely(self._function, parameters)
        cfunc = CFunc(self._function, (tuple(parameters), result), {}, dict(self._options))
        cache_if_possible(cfunc, self._function)
        cfunc.compile()
        return cfunc

    @functools.cached_property
    def _holding_gil(self) -> Any:
        words = [ctypes.c_int64] * self._function.__code__.co_argcount
        return ctypes.PYFUNCTYPE(ctypes.c_int64, *words)(self.address)

    @functools.cached_property
    def _releasing_gil(self) -> Any:
        words = [ctypes.c_int64] * self._function.__code__.co_argcount
        return ctypes.CFUNCTYPE(ctypes.c_int64, *words)(self.address)


def as_words(arguments: tuple[Any, ...]) -> list[int]:
    """Kernel arguments as machine words: an array or a `Record` stands for its address."""
    return [
        address(a) if isinstance(a, np.ndarray) else a.address if isinstance(a, Record) else a
        for a in arguments
    ]
