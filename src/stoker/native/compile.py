"""Turns Python functions into kernels: machine code that runs on the host without the GIL."""

import ctypes
import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from stoker.native import checked
from stoker.native.disk_cache import DiskCache, compile_c_function, name_uniquely
from stoker.native.pipeline import lean
from stoker.native.records import Record, address

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", **checked.compiler_options()}
_BARE = _OPTIONS | {"_nrt": False}
_COMPILER = _OPTIONS.get("pipeline_class", Compiler)
_OUR_KERNEL = {"pipeline_class": lean(_COMPILER, is_helper=False)}
_OUR_HELPER = {"pipeline_class": lean(_COMPILER, is_helper=True), "no_cfunc_wrapper": True}
_INTEGERS = (int, np.integer)


def helper(function: Function, **options: Any) -> Function:
    """Make a function callable from kernels. It must not allocate arrays."""
    if getattr(function, "__closure__", None):
        name_uniquely(function, options)
    # A user's function may need Python objects, as `print` does, which are lost in linking.
    ours = _OUR_HELPER if str(function.__module__).startswith("stoker.") else {}
    return cast(Function, register_jitable(**_BARE | ours | options)(function))


def inline_helper(function: Function) -> Function:
    """A `helper` that is too short to be worth a call, or whose vectors a call would spill."""
    return helper(function, forceinline=True)


def array_helper(function: Function, **options: Any) -> Function:
    """A `helper` with Numba's runtime, which it needs to make arrays or to return views."""
    return helper(function, _nrt=True, **options)


def jit(function: Function, **options: Any) -> Function:
    """`numba.njit` without the GIL, cached on disk. It may close over plain constants."""
    options = _OPTIONS | options
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = DiskCache(function, options)
    return cast(Function, dispatcher)


class Kernel:
    """A Python function that is compiled on first use, to be called directly or by a `Program`.

    Its annotations say what each parameter takes, and every call from Python is checked:

    - `int`: an integer or a `Record`, which stands for its address.
    - `Address`: those, or any contiguous array.
    - `Int64s` and its peers: an address, or a contiguous array of that type. A `Record` counts
      as an array of int64.

    The result is an int or None. A kernel never raises, and it allocates only with `uses_arrays`,
    which lets it call an `array_helper`.
    """

    def __init__(self, function: Callable[..., int | None], uses_arrays: bool = False) -> None:
        self.name = f"{function.__module__}.{function.__name__}"
        self._function = function
        self._options = _BARE | _OUR_KERNEL | {"_nrt": uses_arrays}
        hints = typing.get_type_hints(function, include_extras=True)
        self._result = numba.int64 if hints.pop("return") is int else numba.void
        self._names = function.__code__.co_varnames[: function.__code__.co_argcount]
        if tuple(hints) != self._names:
            raise TypeError(f"each parameter of the kernel {self.name} needs an annotation")
        self._hints = tuple(hints.values())
        self._dtypes = tuple(map(_element_dtype, self._hints))

    def __call__(self, *arguments: Any) -> int:
        """Run here and now, keeping the GIL: for work of microseconds."""
        return int(self._holding_gil(*self.words(arguments)))

    def without_gil(self, *arguments: Any) -> int:
        """Run here and now, while other threads go on."""
        return int(self._releasing_gil(*self.words(arguments)))

    def words(self, arguments: tuple[Any, ...]) -> list[int]:
        """`arguments` as machine words. Raises `TypeError` unless they fit the parameters."""
        if len(arguments) != len(self._names):
            raise TypeError(
                f"the kernel {self.name} takes {len(self._names)} arguments "
                f"({', '.join(self._names)}), not {len(arguments)}"
            )
        words: list[int] = []
        for argument in arguments:
            words.append(argument if type(argument) is int else self._word(len(words), argument))
        return words

    def _word(self, place: int, argument: Any) -> int:
        dtype = self._dtypes[place]
        if isinstance(argument, np.ndarray):
            fits = self._hints[place] is not int if dtype is None else argument.dtype == dtype
            if fits and argument.flags.c_contiguous:
                return address(argument)
        elif isinstance(argument, Record):
            if dtype is None or dtype == np.int64:
                return argument.address
        elif isinstance(argument, _INTEGERS):
            return int(argument)
        raise TypeError(
            f"the parameter {self._names[place]!r} of the kernel {self.name} takes "
            f"{_describe_parameter(self._hints[place])}, not {_describe_argument(argument)}"
        )

    @functools.cached_property
    def address(self) -> int:
        return int(self._compiled.address)

    @functools.cached_property
    def _compiled(self) -> Any:
        parameters = tuple(map(_numba_type, self._hints))
        return compile_c_function(self._function, (parameters, self._result), self._options)

    @functools.cached_property
    def _holding_gil(self) -> Any:
        words = [ctypes.c_int64] * len(self._names)
        return ctypes.PYFUNCTYPE(ctypes.c_int64, *words)(self.address)

    @functools.cached_property
    def _releasing_gil(self) -> Any:
        words = [ctypes.c_int64] * len(self._names)
        return ctypes.CFUNCTYPE(ctypes.c_int64, *words)(self.address)


def _numba_type(hint: Any) -> Any:
    return numba.int64 if hint is int else hint.__metadata__[0]


def _element_dtype(hint: Any) -> np.dtype[Any] | None:
    """What a typed pointer points at. None for `int` and `Address`."""
    kind = _numba_type(hint)
    return np.dtype(kind.dtype.name) if isinstance(kind, numba.types.CPointer) else None


def _describe_parameter(hint: Any) -> str:
    if hint is int:
        return "an integer or a Record"
    dtype = _element_dtype(hint)
    return "an address or a contiguous array" + ("" if dtype is None else f" of {dtype}")


def _describe_argument(argument: Any) -> str:
    if isinstance(argument, np.ndarray):
        return f"{'an' if argument.flags.c_contiguous else 'a strided'} array of {argument.dtype}"
    return type(argument).__name__
