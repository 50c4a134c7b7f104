"""Keeps each compiled kernel on disk, under a name that cannot be mistaken."""

import contextlib
import functools
import hashlib
import inspect
import marshal
import pickle
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache

_CONSTANTS = (int, float, str, bytes, tuple, np.generic, np.dtype, type)
_DISK_FAULTS = (OSError, EOFError, pickle.UnpicklingError)


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A full disk, or an entry that a crash cut short, costs only a compilation."""

    def load_overload(self, *arguments: Any) -> Any:
        with contextlib.suppress(*_DISK_FAULTS):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(*_DISK_FAULTS):
            super().save_overload(*arguments)


def cache_if_possible(compiler: Any, function: Callable[..., Any]) -> None:
    """What `cache=True` does to Numba's dispatcher or C function, before it has compiled."""
    with contextlib.suppress(RuntimeError, OSError):  # No cache folder can be written.
        compiler._cache = _ForgivingCache(function)


def name_uniquely(function: Any, options: object) -> None:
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
