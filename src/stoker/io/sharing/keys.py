"""Names what memory is to hold, so that equal names certainly mean equal bytes.

A description is followed as far as a copy of it would be, so no setting can be forgotten. Where it
leads to files or remote objects, they count by their `identity`.
"""

import contextlib
import functools
import hashlib
import inspect
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker.io.objects import Objects

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_SEQUENCES = (tuple, list)
_SHORT = 160  # Longer spellings are hashed, since they may be repeated for each of many files.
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
            return _hash_text(self._spell(description))
        except RecursionError:
            raise UncertainError("its description has no end") from None

    def _spell(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if isinstance(value, _SEQUENCES):
            items = [repr(x) if type(x) in _PLAIN else self._spell(x) for x in value]
            return f"({','.join(items)})"
        if isinstance(value, np.integer):
            return str(value)
        if (known := self._known.get(id(value))) is None:
            text = self._spell_object(value)
            known = self._known[id(value)] = value, text if len(text) < _SHORT else _hash_text(text)
        return known[1]

    def _spell_object(self, value: Any) -> str:
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return f"objects{value.shape}{self._spell(value.tolist())}"
            content = _hash(np.ascontiguousarray(value).ravel().view(np.uint8))
            return f"array{value.shape}{self._spell(value.dtype)}{content}"
        if isinstance(value, np.dtype):
            return repr(value)
        if isinstance(value, Objects):
            if (identity := value.identity()) is None:
                raise UncertainError(f"nothing tells whether {value.name(0)} has changed")
            return f"stored{self._spell((type(value), identity))}"
        if type(value) in (dict, set, frozenset):  # Threads and hashes decide their order.
            items = sorted(map(self._spell, value.items() if isinstance(value, dict) else value))
            return f"{type(value).__name__}({','.join(items)})"
        if inspect.isclass(value) or _is_found_by_name(value):
            return f"<{value.__module__} {value.__qualname__}>"
        return f"copy{self._spell((type(value), *_as_copied(value)))}"


def _is_found_by_name(value: Any) -> bool:
    """As a function of a module is, but no closure, partial or bound method."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    with contextlib.suppress(AttributeError, KeyError):
        return operator.attrgetter(name)(sys.modules[str(module)]) is value
    return False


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


def _hash_text(text: str) -> str:
    return _hash(text.encode("utf-8", "surrogatepass"))


def _hash(content: Any) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()
