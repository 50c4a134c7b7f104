"""The public face of every source."""

import abc
import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import Part
from stoker.sources.model.table import Table
from stoker.sources.model.view import View
from stoker.sources.ops import (
    groups,
    patches,
    sampling,
    selection,
    slices,
    splits,
    statistics,
    subsets,
    windows,
)
from stoker.sources.ops.dates import as_dates
from stoker.sources.ops.one_part import around
from stoker.sources.reading.custom import CustomReader
from stoker.sources.reading.immediate import read_now
from stoker.sources.reading.reader import Reader, open_reader
from stoker.units import parse_flag


class _NoSuchSample(ConfigError, IndexError):
    """An index that is out of range. As an `IndexError`, it ends a plain `for` over a source."""


class Source(abc.ABC):
    """Numbered samples, each with the same fields.

    A subclass supplies `__len__`, `fields` (name -> `Field(shape, dtype)`) and `read`.
    """

    fields: Mapping[str, Field]
    classes: Sequence[str] | None = None

    # Unlike a plain property, it can be assigned to, and a subclass may have its own.
    @functools.cached_property
    def categories(self) -> dict[str, Any]:
        """For each field of codes, the name of every code."""
        return {}

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, ids: Array, out: dict[str, Array]) -> None:
        """Fill `out[field][k]` with sample `ids[k]`. Several threads call this at once."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = self._checked(index)
        batch = read_now(self._reader_for(sample), np.array([sample]))
        return {name: values[0] for name, values in batch.items()}

    def __repr__(self) -> str:
        fields = ", ".join(
            f"{name}: {field}" for name, field in view_of(self).decoded_fields.items()
        )
        return f"<{type(self).__name__} of {len(self):,} samples; {fields}>"

    def name(self, index: int) -> str:
        """The file and row of a sample."""
        return _indexed(self).name(self._checked(index))

    def subset(self, indices: Any) -> "Source":
        """The samples at `indices`, a slice or a mask. A repeated index is a sample of its own."""
        view = view_of(self)
        chosen = subsets.subset(view, indices)
        subsets.warn_if_patches_move(view, [chosen])
        return self._derive(chosen)

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        *,
        by: str = "sample",
        shuffle: bool = True,
        stratify: str | None = None,
    ) -> list["Source"]:
        """Disjoint parts that cover the source. `by="file"` keeps each file or group whole.

        `stratify` names a field of classes, each of which is split in proportion.
        """
        view = view_of(self)
        parts = splits.split(view, fractions, seed, by, shuffle, stratify)
        subsets.warn_if_patches_move(view, parts)
        return [self._derive(part) for part in parts]

    def sample(
        self, size: int | None = None, *, weights: Any = None, balance: str | None = None
    ) -> "Source":
        """A new draw of `size` samples each epoch, by `weights` or evenly over a field's classes.

        Each sample comes the floor or the ceiling of its expected count.
        """
        return self._derive(sampling.sample(view_of(self), size, weights, balance))

    def select(
        self,
        fields: Mapping[str, selection.Names] | selection.Names,
        *,
        concatenate: bool = False,
        axis: int = 0,
    ) -> "Source":
        """Fields picked, renamed, repeated, or stacked: `{"a": "image", "x": ["t2m", "u10"]}`.

        With `concatenate`, a list is joined along `axis`, which a field may lack.
        """
        return self._derive(selection.select(view_of(self), fields, concatenate, axis))

    def slice(self, fields: Mapping[str, Any]) -> "Source":
        """Part of each sample: `{"z": np.s_[[7, 10], 8:24]}`. Each axis is indexed on its own."""
        return self._derive(slices.sliced(view_of(self), fields))

    def grouped(self, by: Any = None, *, ends: Any = None) -> "Source":
        """The same samples in episodes: by a field, by an array of ids, or by where each ends."""
        return self._derive(groups.grouped(view_of(self), by, ends))

    def group_ids(self) -> Array:
        """The number of each sample's file or group."""
        return groups.group_ids(_indexed(self))

    def windows(
        self,
        size: windows.WindowSize,
        *,
        stride: int = 1,
        across_files: bool = False,
        pad: str | None = None,
    ) -> "Source":
        """Runs of `size` rows, or of row offsets: `{"x": ("t2m", [-1, 0]), "y": ("t2m", [1])}`.

        With `pad="edge"` or `"zero"` there is one at every row, and "<field>_valid" marks its rows.
        """
        return self._derive(windows.windows(view_of(self), size, stride, across_files, pad))

    def patches(
        self,
        size: int | Sequence[int],
        *,
        per_sample: int = 1,
        stride: int | Sequence[int] | None = None,
        pad: Any = None,
        around: str | None = None,
        p: float = 1.0,
    ) -> "Source":
        """Aligned crops of the last axes: random each epoch, or with `stride` a covering grid.

        `pad` fills out small samples. A share `p` lies on a non-zero element of the field `around`.
        """
        view = view_of(self)
        return self._derive(patches.patches(view, size, per_sample, stride, pad, around, p))

    def column(self, field: str, *, dates: bool = False) -> Array:
        """One field of every sample. With `dates`, its times are given as dates."""
        view = _indexed(self)
        return (as_dates if parse_flag(dates, "dates") else statistics.column)(view, field)

    def moments(self, field: str, keep_axis: int | None = None) -> tuple[Any, Any]:
        """A field's mean and standard deviation in float64, without NaNs and fill values.

        With `keep_axis`, an axis of one sample, each is a vector along that axis.
        """
        return statistics.moments(_indexed(self), field, keep_axis)

    def _derive(self, view: View) -> "Source":
        derived = StoredSource(view, self.classes)
        derived.categories |= {
            x: y for x, y in assigned_categories(self).items() if x in view.fields
        }
        return derived

    def _reader_for(self, sample: int) -> Reader:
        return open_reader(view_of(self))

    def _checked(self, index: int) -> int:
        try:
            sample = operator.index(index)
        except TypeError:
            raise ConfigError(
                f"a source is indexed by one integer, not {index!r}; see subset() and column()"
            ) from None
        if not -len(self) <= sample < len(self):
            raise _NoSuchSample(f"index {sample} is out of range for {len(self)} samples")
        return sample % len(self)


class StoredSource(Source):
    """A source that Stoker reads itself."""

    def __init__(self, view: View, classes: Sequence[str] | None = None) -> None:
        self._view = view
        self.fields = view.decoded_fields
        self.classes = classes

    def __len__(self) -> int:
        return self._view.epoch_length

    @functools.cached_property
    def categories(self) -> dict[str, Any]:
        return self._view.categories

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_reader"}

    def read(self, ids: Array, out: dict[str, Array]) -> None:
        view = self._reader.view
        view.require_fixed_shapes()
        batch = read_now(self._reader, subsets.parse_ids(ids, len(view.samples)))
        for name in out.keys() & batch.keys():
            out[name][...] = batch[name]

    @functools.cached_property
    def _reader(self) -> Reader:
        return open_reader(sampling.first_draw(self._view))

    def _reader_for(self, sample: int) -> Reader:
        view = view_of(self)
        if view.shapes_vary:
            return open_reader(around(sampling.first_draw(view), sample))
        return self._reader if view is self._view else open_reader(view)


def assigned_categories(source: Source) -> dict[str, Any]:
    """Those that a user gave, and that no view carries along.

    A subclass may keep anything under that name, so only lists of names for fields count.
    """
    own = source.categories if isinstance(source.categories, Mapping) else {}
    given = {x: y for x, y in own.items() if x in source.fields and isinstance(y, Collection)}
    found = view_of(source).categories if given else {}
    return {name: x for name, x in given.items() if name not in found or list(x) != found[name]}


def _indexed(source: Source) -> View:
    """The view whose ids are the source's indices."""
    return sampling.first_draw(view_of(source))


def view_of(source: Source) -> View:
    if not isinstance(source, Source):
        raise ConfigError(
            f"a stoker.Source is needed, not {type(source).__name__}; use stoker.open(path), "
            "stoker.Arrays({name: array}), stoker.from_dataset(dataset), or subclass stoker.Source"
        )
    if isinstance(source, StoredSource) and all(
        getattr(type(source), name) is getattr(StoredSource, name) for name in ("read", "__len__")
    ):
        return source._view
    label, count = type(source).__name__, len(source)
    columns = [
        Column(name, (Part((count, *field.shape), field.dtype),))
        for name, field in _declared_fields(source).items()
    ]
    table = Table((label,), tuple(columns), functools.partial(CustomReader, source.read))
    return View.of(table, {column.name: Member.whole(column) for column in columns})


def _declared_fields(source: Source) -> dict[str, Field]:
    try:
        fields = {
            name: Field(*(entry if isinstance(entry, tuple) else (entry.shape, entry.dtype)))
            for name, entry in source.fields.items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise ConfigError(
            f"{type(source).__name__}.fields must map names to stoker.Field(shape, dtype): {error}"
        ) from error
    if not fields or any(min(field.shape, default=1) < 1 for field in fields.values()):
        raise ConfigError(f"{type(source).__name__} needs fields of fixed shapes, not {fields}")
    return {
        name: Field(field.shape, object) if field.dtype.kind in "SU" else field
        for name, field in fields.items()
    }
