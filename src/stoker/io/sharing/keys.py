"""Names what memory is to hold, so that equal names certainly mean equal bytes.

A description is followed as far as a copy of it would be, so no setting can be forgotten. Where it
leads to files or remote objects, they count by their `identity`.
"""

import functools
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker.io.objects import Objects

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_PICKLE_PROTOCOL = 4


class UncertainError(Exception):
    """Nothing tells whether another process has the same."""


class Keys:
    """Makes the keys of descriptions. What several of them share is looked at once."""

    def __init__(self) -> None:
        # By id. Each object is held, or another could get its id.
        self._known: dict[int, tuple[object, str]] = {}

    def of(self, description: object) -> str:
        try:
            return _hash(self._spell(description).encode("utf-8", "surrogatepass"))
        except RecursionError:
            raise UncertainError("its description has no end") from None

    def _spell(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if isinstance(value, tuple | list):
            if _PLAIN.issuperset(map(type, value)):
                return f"({','.join(map(repr, value))})"
            return f"({','.join(map(self._spell, value))})"
        if isinstance(value, np.integer):
            return str(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "#" + self.of(tuple(self._contents(value)))
        return self._known[id(value)][1]

    def _contents(self, value: Any) -> Iterator[object]:
        yield type(value).__qualname__ if not isinstance(value, np.ndarray) else "array"
        if isinstance(value, np.ndarray):
            values = np.ascontiguousarray(value).ravel()
            content = values.tolist() if value.dtype.hasobject else _hash(values.view(np.uint8))
            yield from (value.dtype, value.shape, content)
        elif isinstance(value, np.dtype):
            yield repr(value)
        elif type(value) in (dict, set, frozenset):  # Threads and hashes decide their order.
            yield sorted(map(self._spell, value.items() if isinstance(value, dict) else value))
        elif isinstance(value, Objects):
            if (identity := value.identity()) is None:
                raise UncertainError(f"nothing tells whether {value.name(0)} has changed")
            yield identity
        elif inspect.isclass(value) or _is_plain_function(value):
            yield from (value.__module__, value.__qualname__)
        else:
            yield from _as_copied(value)


def _is_plain_function(value: Any) -> bool:
    """Whether its name says what it does."""
    is_function = inspect.isroutine(value) or type(value).__name__.startswith("cython_function")
    owner = getattr(value, "__self__", None)
    is_unbound = owner is None or inspect.ismodule(owner)
    return is_function and is_unbound and "<" not in value.__qualname__


def _as_copied(value: Any) -> Iterator[object]:
    """What `pickle` would make the object from, less what has only been remembered."""
    try:
        recipe = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception as error:  # Each type refuses in its own way.
        raise UncertainError(f"a {type(value).__name__} cannot be compared") from error
    for piece in recipe:
        if isinstance(piece, dict):
            yield [x for x in sorted(piece.items()) if not _is_remembered(type(value), x[0])]
        else:
            yield list(piece) if isinstance(piece, Iterator) else piece


def _is_remembered(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), functools.cached_property)


def _hash(content: Any) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()
