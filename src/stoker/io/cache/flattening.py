"""Stores a web of plain objects as arrays of numbers, and builds it again a kind at a time.

Unlike a pickle it cannot name what to run. It holds values, arrays, and the attributes of classes
from the modules that its reader lists; no method of theirs is called. Objects that were one stay
one.
"""

import enum
import functools
import inspect
import io
import itertools
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from stoker.cleanup import no_garbage_collection
from stoker.fields import Array
from stoker.native.records import address

# The name of a builder or of a class, and for the latter the names of its attributes.
_Kind: TypeAlias = tuple[str, ...]
# Makes many objects, given the parts of each.
_Builder: TypeAlias = Callable[[Iterable[tuple[Any, ...]]], Iterable[Any]]

_ALIGNMENT = 16
_JSON_TYPES = (int, str, float, bool, type(None))


class NotFlat(Exception):
    """Something cannot be stored, or what was stored is damaged."""


class Flattener:
    """For the classes and functions that `modules` define, and for some `others`."""

    def __init__(self, modules: Iterable[ModuleType], others: Iterable[Any] = ()) -> None:
        known = [str, bytes, *others]
        for module in modules:
            members = (
                x for x in vars(module).values() if inspect.isclass(x) or inspect.isfunction(x)
            )
            known += (x for x in members if x.__module__ == module.__name__)
        self._known = {f"{x.__module__}.{x.__qualname__}": x for x in known}
        self._names = {id(x): name for name, x in self._known.items()}

    def flatten(self, root: object) -> Array:
        """As bytes."""
        # Looking for garbage among a million new objects would take longer than making them.
        with no_garbage_collection():
            walk = _Flattening(self._names)
            return walk.stored(walk.number_of(root))

    def rebuild(self, flat: Array) -> Any:
        try:
            with np.load(io.BytesIO(flat.data), allow_pickle=False) as stored:  # It has checksums.
                plan, numbers, data = (stored[x] for x in ("plan", "numbers", "data"))
        except Exception as error:  # A damaged zip fails in many ways.
            raise NotFlat(str(error)) from error
        with no_garbage_collection():
            count, root, values, groups = json.loads(plan.tobytes())
            objects, end = np.empty(count, object), len(values)
            objects[numbers[:end]] = np.fromiter(values, object, end)
            for kind, width, size in groups:
                table = numbers[end : (end := end + size * (width + 1))].reshape(size, -1)
                parts = iter(objects[table[:, 1:].ravel()].tolist())
                rows = zip(*[parts] * width, strict=True) if width else [()] * size
                objects[table[:, 0]] = np.fromiter(self._builder(kind, data)(rows), object, size)
            return objects[root]

    def _builder(self, kind: Sequence[str], data: Array) -> _Builder:
        name, *attributes = kind
        if name == "tuple":
            return iter
        if name == "array":
            return lambda rows: [np.ndarray(shape, dtype, data, at) for shape, dtype, at in rows]
        if name == "known":
            return lambda rows: [self._known[x] for (x,) in rows]
        if name in _BUILDERS:
            return functools.partial(itertools.starmap, _BUILDERS[name])
        if issubclass(cls := self._known[name], tuple):
            return functools.partial(map, functools.partial(tuple.__new__, cls))
        return functools.partial(_instances, cls, attributes)


class _Flattening:
    """Numbers each object after its parts. Those of one kind and depth make a group."""

    def __init__(self, names: dict[int, str]) -> None:
        self._names = names
        self._by_id: dict[int, int] = {}
        self._by_value: dict[Hashable, int] = {}
        self._seen: list[object] = []  # So that no id is used twice.
        self._depths: list[int] = []
        self._values: dict[int, object] = {}
        self._groups: dict[tuple[int, _Kind, int], list[int]] = {}
        self._data, self._offsets = bytearray(), dict[Hashable, int]()

    def number_of(self, found: Any) -> int:
        if (number := self._by_id.get(id(found))) is not None:
            return number
        key: Any
        if type(found) in _JSON_TYPES:
            key = type(found), repr(found) if type(found) is float else found
            if (number := self._by_value.setdefault(key, len(self._depths))) == len(self._depths):
                self._values[number] = found
                self._depths.append(0)
        else:
            kind, parts, is_value = self._taken_apart(found)
            numbers = tuple(map(self.number_of, parts))
            key = (kind, numbers) if is_value else id(found)
            if (number := self._by_value.setdefault(key, len(self._depths))) == len(self._depths):
                self._depths.append(
                    depth := 1 + max(map(self._depths.__getitem__, numbers), default=0)
                )
                self._groups.setdefault((depth, kind, len(numbers)), []).extend((number, *numbers))
        self._by_id[id(found)] = number
        self._seen.append(found)
        return number

    def stored(self, root: int) -> Array:
        groups = sorted(self._groups.items())
        sizes = [(kind, width, len(rows) // (width + 1)) for (_, kind, width), rows in groups]
        plan = json.dumps([len(self._depths), root, [*self._values.values()], sizes])
        numbers = itertools.chain(self._values, *(rows for _, rows in groups))
        np.savez(
            stream := io.BytesIO(),
            plan=np.frombuffer(plan.encode(), np.uint8),
            numbers=np.fromiter(numbers, np.int32),
            data=np.frombuffer(self._data, np.uint8),
        )
        return np.frombuffer(stream.getbuffer(), np.uint8)

    def _taken_apart(self, found: Any) -> tuple[_Kind, Iterable[Any], bool]:
        """Its kind, its parts, and whether an equal object may stand in for it."""
        cls = type(found)
        if cls is tuple:
            return ("tuple",), found, True
        if name := self._names.get(id(cls)):
            if isinstance(found, tuple):
                return (name,), found, True
            if isinstance(found, enum.Enum):
                return ("member",), (cls, found.name), True
            if cls is not bytes:
                return (name, *vars(found)), vars(found).values(), False
        if name := self._names.get(id(found)):
            return ("known",), (name,), True
        if cls is np.ndarray:
            return self._array(found)
        for base, (name, take_apart) in _WAYS.items():
            if cls is base or (base in (np.dtype, np.generic) and isinstance(found, base)):
                return (name,), take_apart(found), base not in (list, dict)
        raise NotFlat(f"a {cls.__name__} cannot be stored")

    def _array(self, array: Array) -> tuple[_Kind, Iterable[Any], bool]:
        if array.ndim and len(array) > 1 and not array.strides[0]:
            return ("repeated",), (array[0, ...], len(array)), True
        if array.dtype == object:
            return ("objects",), (array.shape, array.dtype, tuple(array.flat)), False
        if array.dtype.hasobject:
            raise NotFlat("records that hold objects cannot be stored")
        place = address(array), array.shape, array.strides, array.itemsize
        if place not in self._offsets:
            self._offsets[place] = len(self._data)
            self._data += array.tobytes()
            self._data += bytes(-len(self._data) % _ALIGNMENT)
        return ("array",), (array.shape, array.dtype, self._offsets[place]), True


def _instances(cls: type, names: list[str], rows: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    for row in rows:
        made: Any = object.__new__(cls)
        made.__dict__.update(zip(names, row))  # noqa: B905
        yield made


def _dtype_parts(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    form: Any = dtype.subdtype or dtype.str
    if dtype.names is not None and dtype.fields is not None:
        form = {
            "names": dtype.names,
            "formats": [dtype.fields[name][0] for name in dtype.names],
            "offsets": [dtype.fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
        }
    if np.dtype(form) != dtype:
        raise NotFlat(f"the type {dtype} cannot be stored")
    return form, dtype.metadata and dict(dtype.metadata)


def _dtype(form: Any, metadata: dict[str, Any] | None) -> np.dtype[Any]:
    made: np.dtype[Any] = np.dtype(form, metadata=metadata) if metadata else np.dtype(form)
    return made


def _objects(shape: tuple[int, ...], dtype: np.dtype[Any], values: tuple[Any, ...]) -> Array:
    made = np.empty(shape, dtype)
    made.reshape(-1)[:] = np.fromiter(values, object, len(values))
    return made


# The name of each other type's builder, and what gives that its arguments.
_WAYS: dict[type, tuple[str, Callable[[Any], Iterable[Any]]]] = {
    list: ("list", iter),
    dict: ("dict", lambda x: x.items()),
    bytes: ("bytes", lambda x: [x.hex()]),
    slice: ("slice", lambda x: (x.start, x.stop, x.step)),
    range: ("range", lambda x: (x.start, x.stop, x.step)),
    Fraction: ("fraction", Fraction.as_integer_ratio),
    functools.partial: ("partial", lambda x: (x.func, x.args, x.keywords)),
    np.dtype: ("dtype", _dtype_parts),
    np.generic: ("scalar", lambda x: [np.array(x)]),
}
_BUILDERS: dict[str, Callable[..., Any]] = {
    "list": lambda *items: list(items),
    "dict": lambda *pairs: dict(pairs),
    "bytes": bytes.fromhex,
    "slice": slice,
    "range": range,
    "fraction": Fraction,
    "partial": lambda function, given, named: functools.partial(function, *given, **named),
    "dtype": _dtype,
    "scalar": lambda array: array[()],
    "member": lambda cls, name: cls[name],
    "repeated": lambda row, count: np.broadcast_to(row, (count, *row.shape)),
    "objects": _objects,
}
