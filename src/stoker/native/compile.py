"""Compile host kernels, and cache each on disk under a name that cannot be mistaken."""

import ctypes
import functools
import hashlib
import inspect
import marshal
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_BARE: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_CONSTANTS = (int, float, str, bytes, tuple, np.generic, np.dtype, type)


def helper(function: Function, **options: Any) -> Function:
    """Make a function callable from kernels. It must not allocate arrays."""
    return cast(Function, register_jitable(**_BARE | options)(function))


def inline_helper(function: Function) -> Function:
    """A `helper` whose work is too short to be worth a call."""
    return helper(function, forceinline=True)


def array_helper(function: Function, **options: Any) -> Function:
    """A `helper` with Numba's runtime, which it needs to make arrays or to return views."""
    return helper(function, _nrt=True, **options)


def jit(function: Function, **options: Any) -> Function:
    """`numba.njit` without the GIL, cached on disk. It may close over plain constants."""
    _name_uniquely(function, options)
    njit = functools.partial(numba.njit, nogil=True, error_model="numpy", **options)
    return cast(Function, _cached_if_possible(njit, function))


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
        _name_uniquely(self._function, parameters)
        cfunc = functools.partial(numba.cfunc, result(*parameters), **self._options)
        return _cached_if_possible(cfunc, self._function)

    @functools.cached_property
    def _holding_gil(self) -> Any:
        words = [ctypes.c_int64] * self._function.__code__.co_argcount
        return ctypes.PYFUNCTYPE(ctypes.c_int64, *words)(self.address)

    @functools.cached_property
    def _releasing_gil(self) -> Any:
        words = [ctypes.c_int64] * self._function.__code__.co_argcount
        return ctypes.CFUNCTYPE(ctypes.c_int64, *words)(self.address)


def as_words(arguments: tuple[Any, ...]) -> list[int]:
    """Kernel arguments as machine words: an array stands for its address."""
    return [a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments]


def _cached_if_possible(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    try:
        return compiler(cache=True)(function)
    except (RuntimeError, OSError):  # No writable cache folder, or a full disk.
        return compiler(cache=False)(function)


def _name_uniquely(function: Any, options: object) -> None:
    # Numba files its cache by name, mixes up specialisations that share one when processes
    # race, and does not notice edits to helpers in other files.
    ingredients = [repr(options), *_ingredients(function, set())]
    digest = hashlib.blake2b("\n".join(ingredients).encode(), digest_size=10).hexdigest()
    function.__qualname__ = f"{function.__name__}_{digest}"


def _ingredients(value: Any, seen: set[Any]) -> Iterator[str]:
    """Every constant and source file that the code compiled from `value` depends on."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", None) or value
    if inspect.isclass(value) and value.__module__.startswith("stoker."):
        yield repr(value)
        for method in filter(inspect.isfunction, vars(value).values()):
            yield from _ingredients(method, seen)
    elif isinstance(value, _CONSTANTS):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif inspect.isfunction(value) and value not in seen:
        seen.add(value)
        # A function typed at a prompt has no file.
        yield _file_digest(value.__code__.co_filename) or marshal.dumps(value.__code__, 2).hex()
        for cell in value.__closure__ or ():
            yield from _ingredients(cell.cell_contents, seen)
        names = list(_names_in(value.__code__))
        for used in (value.__globals__[name] for name in names if name in value.__globals__):
            ours = isinstance(used, types.ModuleType) and used.__name__.startswith("stoker.")
            for member in [getattr(used, name, None) for name in names] if ours else [used]:
                yield from _ingredients(member, seen)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


@functools.cache
def _file_digest(filename: str) -> str:
    path = Path(filename)
    return hashlib.blake2b(path.read_bytes()).hexdigest() if path.is_file() else ""
