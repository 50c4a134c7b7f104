"""Any object with `__len__` and `__getitem__`, such as a PyTorch `Dataset`."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import Array, Field
from stoker.sources.formats.dataset_items import Item, ItemPath, paths_in
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import Part
from stoker.sources.model.table import Table
from stoker.sources.model.view import View
from stoker.sources.reading.custom import PythonReader, until_stopped
from stoker.sources.reading.reader import ReadPlan
from stoker.sources.source import Source, StoredSource

DatasetFields: TypeAlias = str | Sequence[str] | Mapping[str, str | int | Field] | None

# Shapes and types are learnt from so many samples, evenly spread. Checkpoints depend on it.
_PROBED_SAMPLES = 32


def from_dataset(dataset: Any, fields: DatasetFields = None) -> Source:
    """A source whose sample `i` is `dataset[i]`.

    Shapes and types are learnt from 32 evenly spread samples. Several threads index the dataset at
    once; give the loader `threads=1` if it is not safe for that.

    Args:
        dataset: Anything with `__len__` and `__getitem__`, such as a PyTorch `Dataset`.
        fields: Names for a tuple's items, which are otherwise `"0"`, `"1"` and so on, or the keys
            to pick from a dict. As a dict, it maps each name to a key, to a position, or to a
            `Field` that gives the shape and type, with -1 for each axis that varies.
    """
    label, count = type(dataset).__name__, _length_of(dataset)
    samples = _probe(dataset, label, count)
    items: dict[str, Item] = {}
    for name, (path, declared) in _locate(samples[0], fields).items():
        items[name] = Item.learn(name, path, samples, declared)
        if items[name].has_palette and fields is None and name.isdigit():
            warn(
                f"field {name!r} of {label} has a palette, as masks do, and transforms would blend "
                'its indices; name it, as in fields=["image", "mask"]'
            )
    columns = [
        Column(x, (Part((count, *y.stored.shape), y.stored.dtype),)) for x, y in items.items()
    ]
    members = {x.name: replace(Member.whole(x), ragged=items[x.name].ragged) for x in columns}
    table = Table((label,), tuple(columns), functools.partial(_DatasetReader, dataset, items))
    classes = getattr(dataset, "classes", None)
    is_named = isinstance(classes, list | tuple) and all(isinstance(x, str) for x in classes)
    return StoredSource(View.of(table, members), classes if is_named else None)


class _DatasetReader(PythonReader):
    """It asks for each sample once, and takes from it only the fields in use."""

    def __init__(
        self, dataset: Any, items: Mapping[str, Item], view: View, plan: ReadPlan | None = None
    ) -> None:
        super().__init__(replace(view, table=replace(view.table, columns=view.columns)))
        self._dataset, self._items = dataset, {x.name: items[x.name] for x in view.columns}

    def _call(self, rows: Array, out: dict[str, Array], stopping: Array) -> dict[int, DataError]:
        for name, item in self._items.items():
            if name not in out:
                out[name] = np.zeros((len(rows), *item.stored.shape), item.stored.dtype)
        failed, table = {}, self.view.table
        for at in until_stopped(len(rows), stopping):
            row, name = int(rows[at]), ""
            try:
                sample = self._dataset[row]
                for name, item in self._items.items():
                    out[name][at] = item.take(sample)
            except Exception as error:
                cause = error if isinstance(error, DataError) else repr(error)
                where = f", field {name!r}:" if name else ": indexing it failed:"
                failed[at] = DataError(f"{table.name_row(row)}{where} {cause}")
                failed[at].__cause__ = error
        return failed


def _length_of(dataset: Any) -> int:
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_indexed or isinstance(dataset, str | bytes | type):
        raise ConfigError(
            "from_dataset needs an object with __len__ and __getitem__, not "
            f"{type(dataset).__name__}; one that only iterates cannot be shuffled or resumed"
        )
    try:
        count = len(dataset)
    except (TypeError, NotImplementedError) as error:
        raise ConfigError(f"from_dataset needs the length of the dataset: {error!r}") from error
    if not count:
        raise DataError(f"{type(dataset).__name__} has no samples")
    return count


def _probe(dataset: Any, label: str, count: int) -> list[Any]:
    """Those that fail are left out. The loader reports or masks them."""
    samples, errors = [], []
    for row in sorted({k * (count - 1) // (_PROBED_SAMPLES - 1) for k in range(_PROBED_SAMPLES)}):
        try:
            samples.append(dataset[row])
        except Exception as error:
            errors.append(error)
    if not samples:
        raise DataError(f"{label}, row 0: indexing it failed: {errors[0]!r}") from errors[0]
    return samples


def _locate(sample: Any, fields: DatasetFields) -> dict[str, tuple[ItemPath, Field | None]]:
    """Each field's place in a sample, and what the user says that it is."""
    own = paths_in(sample)
    if fields is None:
        return {name: (path, None) for name, path in own.items()}
    names = [fields] if isinstance(fields, str) else fields
    if not (isinstance(names, Sequence | Mapping) and names) or not all(
        isinstance(name, str) for name in names
    ):
        raise ConfigError(f'fields must be names, such as ["image", "label"], not {fields!r}')
    wanted = names if isinstance(names, Mapping) else dict.fromkeys(names)
    outer = list(dict.fromkeys(path[:1] for path in own.values()))
    is_in_order = not isinstance(sample, Mapping) and not all(name in own for name in wanted)
    found = {}
    for place, (name, given) in enumerate(wanted.items()):
        if isinstance(given, str | int):
            starts = _starts(own, given)
        elif not isinstance(given, Field | None):
            raise ConfigError(f"fields[{name!r}] must be a key, a position or a Field: {given!r}")
        elif is_in_order and len(wanted) != len(outer):
            raise ConfigError(
                f"fields has {len(wanted)} names, but a sample has {len(outer)} items; to leave "
                'some out, give positions, as in {"image": 0}'
            )
        else:
            starts = outer[place] if is_in_order else _starts(own, name)
        for path in (x for x in own.values() if x[: len(starts)] == starts):
            inner = "".join(f".{step}" for step in path[len(starts) :])
            found[name + inner] = path, given if isinstance(given, Field) else None
    return found


def _starts(own: Mapping[str, ItemPath], key: str | int) -> ItemPath:
    """The path of the item, or of the dict of items, that has this name or position."""
    for name, path in own.items():
        if key == name:
            return path
        if key == path[0] or key == str(path[0]):
            return path[:1]
    raise ConfigError(f"a sample has no item {key!r}; it has {list(own)}")
