"""Keeps compiled kernels on disk, each in one file that is named by its fingerprint.

Numba's own cache does not notice edits in other files, runs damaged entries, and can mix entries
up when two processes write its index at once. Here Numba only chooses the folder.
"""

import contextlib
import gc
import hashlib
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching, serialize
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from stoker.native.fingerprint import fingerprint

_CHECKSUM_BYTES = 32
_OBJECTS_PER_COLLECTION = 200_000


class DiskCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one function, which Numba asks before it compiles and tells afterwards.

    A folder that cannot be written, a full disk or a damaged file costs only a compilation.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        self._path = self._find_path(signature)
        if self._path is None:
            return None
        try:
            stored = self._path.read_bytes()
        except OSError:
            return None
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(self._path, code):
            return None
        return self._numba.rebuild(context, pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store what `load_overload` missed. Numba holds its compiler's lock from then to now."""
        if self._path is None or not self._numba.check_cachable(compiled):
            return
        code = serialize.dumps(self._numba.reduce(compiled))
        unfinished = self._path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            unfinished.write_bytes(_checksum(self._path, code) + code)
            unfinished.replace(self._path)
        except OSError:
            with contextlib.suppress(OSError):
                unfinished.unlink()

    def _find_path(self, signature: Any) -> Path | None:
        name = name_uniquely(self._function, (self._options, str(signature)))
        if name is None:
            return None
        try:
            self._numba = caching.CompileResultCacheImpl(self._function)
        except (RuntimeError, OSError):  # No folder can be written.
            return None
        return Path(self._numba.locator.get_cache_path(), f"{name}.nbc")


def compile_c_function(function: Callable[..., Any], signature: Any, options: Any) -> Any:
    """What `numba.cfunc` gives, through the cache. `signature` is (parameters, result)."""
    flags = dict(options)
    compiled: Any = CFunc(function, signature, {}, flags, flags.pop("pipeline_class", Compiler))
    compiled._cache = DiskCache(function, options)
    # The compiler makes millions of objects. At Python's usual threshold, collecting them takes a
    # tenth of its time.
    with global_compiler_lock:
        usual = gc.get_threshold()
        try:
            gc.set_threshold(usual[0] and max(usual[0], _OBJECTS_PER_COLLECTION), *usual[1:])
            compiled.compile()
        finally:
            gc.set_threshold(*usual)
    return compiled


def name_uniquely(function: Callable[..., Any], options: object = None) -> str | None:
    """Put a function's fingerprint, if it has one, into the name that its machine code gets.

    Numba tells functions of one name apart by a counter, which starts anew in each process. So
    code that two processes cached could be linked to the wrong function.
    """
    digest = fingerprint(function, options)
    if digest is None:
        return None
    function.__qualname__ = f"{function.__name__}_{digest}"
    return function.__qualname__


def _checksum(path: Path, code: bytes) -> bytes:
    """It covers the name too, so that a file is only valid in its own place."""
    return hashlib.sha256(path.name.encode() + code).digest()
