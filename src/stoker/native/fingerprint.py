"""Fingerprints: hashes of all that decides what machine code a function compiles to.

Only Stoker's own functions have one. A user's function can read any module, and reach code that
was registered with Numba from anywhere, so nothing shows that it still means the same.
"""

import dis
import functools
import hashlib
import inspect
import itertools
import marshal
import re
import sys
import time
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding
import numba
import numpy as np

# What comes from these is known by its name, since their versions are part of every fingerprint.
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_NUMBA_SETTINGS = (
    "BOUNDSCHECK",
    "CPU_FEATURES",
    "CPU_NAME",
    "DEBUG_JIT",
    "DEBUG_NRT",
    "DEBUGINFO_DEFAULT",
    "ENABLE_AVX",
    "EXTEND_VARIABLE_LIFETIMES",
    "LLVM_REFPRUNE_FLAGS",
    "LLVM_REFPRUNE_PASS",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
    "USING_SVML",
)
_IMPORT = re.compile(r"^from (stoker[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_STARTED = time.time()


class _UnknownError(Exception):
    """The code depends on something that cannot be hashed."""


def fingerprint(function: Callable[..., Any], options: object = None) -> str | None:
    """The hash of `function` compiled with `options`, or None if it cannot have one."""
    seen: set[Any] = set()
    if not _is_ours(function):
        return None
    try:
        parts = [*_compiler(), *_describe((function, options), seen)]
        modules = {each.__module__ for each in seen}
        parts += [_read_module(name)[0] for name in sorted(_with_imports(modules))]
    except _UnknownError:
        return None
    return hashlib.blake2b("\n".join(parts).encode(), digest_size=12).hexdigest()


def _compiler() -> Iterator[str]:
    yield from (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    yield _processor()
    numba.core.config.reload_config()
    yield from (repr(getattr(numba.core.config, name, None)) for name in _NUMBA_SETTINGS)


@functools.cache
def _processor() -> str:
    triple, model = llvmlite.binding.get_process_triple(), llvmlite.binding.get_host_cpu_name()
    return f"{triple} {model} {numba.core.codegen.get_host_cpu_features()}"


def _describe(value: Any, seen: set[Any]) -> Iterator[str]:
    """Text that changes with `value`. Stoker's functions and classes are added to `seen`."""
    # Numba's dispatchers and intrinsics, and `functools.cache`, wrap a plain function.
    value = inspect.unwrap(value) if callable(value) and not inspect.isfunction(value) else value
    if isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype!r} {value.shape} {hashlib.blake2b(value.tobytes()).hexdigest()}"
    elif isinstance(value, int | float | str | bytes | np.dtype | numba.types.Type | None):
        yield repr(value)
    elif isinstance(value, tuple | list | dict):
        yield f"{len(value)} items"
        for item in (type(value), *(value.items() if isinstance(value, dict) else value)):
            yield from _describe(item, seen)
    elif isinstance(value, set | frozenset):
        yield from sorted(" ".join(_describe(item, set())) for item in value)
    elif isinstance(value, functools.partial):
        yield from _describe((value.func, value.args, value.keywords), seen)
    elif inspect.isfunction(value) or inspect.isclass(value):
        yield from _describe_code(value, seen)
    elif _package(type(value).__module__) == "stoker" and hasattr(value, "__dict__"):
        yield from _describe((type(value), vars(value)), seen)
    elif _package(type(value).__module__) in _LIBRARIES:
        yield _describe_library_object(value)
    else:
        raise _UnknownError


def _describe_code(code: Any, seen: set[Any]) -> Iterator[str]:
    """A function or a class, with the values that it uses. Some are only known at run time."""
    yield f"{code.__module__}.{code.__name__}"
    package = _package(code.__module__)
    if package in _LIBRARIES or code in seen:
        return
    if package != "stoker":
        raise _UnknownError
    seen.add(code)
    if inspect.isclass(code):
        methods = [member for member in vars(code).values() if inspect.isfunction(member)]
        # Those that `dataclass` or `NamedTuple` wrote follow from the source.
        written = [each for each in methods if not each.__code__.co_filename.startswith("<")]
        yield from _describe(written, seen)
        return
    yield marshal.dumps(_portable(code.__code__), 2).hex()
    closure = [cell.cell_contents for cell in code.__closure__ or ()]
    # This is how users' kernels arrive, and their module may be named like a library's.
    if not all(_is_ours(each) for each in closure if callable(each) and not inspect.isclass(each)):
        raise _UnknownError
    yield from _describe((closure, code.__defaults__, code.__kwdefaults__), seen)
    for name, attribute in dict.fromkeys(_globals_in(code.__code__)):
        used = code.__globals__.get(name)
        if isinstance(used, types.ModuleType) and _package(used.__name__) == "stoker":
            if attribute not in vars(used):  # It is passed on, so any of it might be used.
                raise _UnknownError
            used = vars(used)[attribute]
        yield from _describe(used, seen)


def _portable(constant: Any) -> Any:
    """Code without its path, so that an installation keeps its kernels when it is moved."""
    if inspect.iscode(constant):
        return constant.replace(co_filename="", co_consts=_portable(constant.co_consts))
    if isinstance(constant, tuple):
        return tuple(map(_portable, constant))
    # From Python 3.14 on, code holds slices as constants, which version 2 of `marshal` refuses.
    return repr(constant) if isinstance(constant, slice) else constant


def _describe_library_object(value: Any) -> str:
    """A module, a C function or an LLVM type, for example."""
    name = getattr(value, "__name__", None)
    if isinstance(value, types.ModuleType) and _package(name) not in {"stoker", *_LIBRARIES}:
        raise _UnknownError
    if isinstance(name, str):
        return name
    if " at 0x" in str(value):
        raise _UnknownError
    return str(value)


def _globals_in(code: types.CodeType) -> Iterator[tuple[str, str | None]]:
    """Each global that `code` names, with the attribute that it takes from it, if any."""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for step, then in itertools.pairwise(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval, then.argval if then.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _globals_in(inner)


def _is_ours(function: Callable[..., Any]) -> bool:
    plain = function if inspect.isfunction(function) else inspect.unwrap(function)
    return inspect.isfunction(plain) and _package(plain.__globals__.get("__name__")) == "stoker"


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _with_imports(modules: set[str]) -> set[str]:
    """These modules and all that they import, which holds every overload and method they use."""
    found, waiting = set(modules), list(modules)
    while waiting:
        new = _read_module(waiting.pop())[1] - found
        found |= new
        waiting += new
    return found


@functools.cache
def _read_module(name: str) -> tuple[str, set[str]]:
    """The hash of a module's source, and the modules of Stoker that it imports."""
    try:
        path = Path(inspect.getfile(sys.modules[name]))
        source = path.read_text("utf-8")
        # After an upgrade beside a running job, the file is not the code that runs.
        is_newer = path.stat().st_ctime > _STARTED
    except (OSError, UnicodeError):
        raise _UnknownError from None
    if is_newer:
        raise _UnknownError
    imported = set()
    for module, members in _IMPORT.findall(source):
        for member in re.findall(r"\w+", members):
            submodule = f"{module}.{member}"
            imported.add(submodule if submodule in sys.modules else module)
    return hashlib.blake2b(source.encode()).hexdigest(), imported
