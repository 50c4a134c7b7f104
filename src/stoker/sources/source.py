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

    `len(source)` counts them, and `source[i]` gives one as a dict. Methods that give a source leave
    this one as it is. One order always works: `slice` and `select`, `grouped`, `split`, `windows`,
    `patches`, `sample`.

    A subclass supplies `__len__`, `fields` and `read`.

    Attributes:
        fields: Each field's name and `Field`: one sample's shape and dtype. An axis that differs
            between samples is -1.
        classes: The name of each label, or `None`.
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
        """Fill `out[field][k]` with sample `ids[k]`. Several threads call this at once.

        If a subclass's `read` raises, it is called again row by row, to find the row at fault.

        Args:
            ids: The samples' indices, in any order and perhaps repeated.
            out: For each field, an array of `len(ids)` samples, to be filled in place.
        """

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
        """Where a sample lies, as in `"part1.h5, row 3"`.

        Args:
            index: The sample's index. A negative one counts from the end.
        """
        return _indexed(self).name(self._checked(index))

    def subset(self, indices: Any) -> "Source":
        """A source of some of the samples.

        Args:
            indices: Integers in any order, a slice, or a boolean mask. A repeated index is a sample
                of its own, with its own random draws.
        """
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
        """Disjoint sources that cover this one, each in stored order.

        Split before taking windows: those that overlap would share rows between the parts.

        Args:
            fractions: Shares that sum to 1, or counts that sum to the total. A share above zero
                gets at least one sample, or file.
            seed: What decides the parts under `shuffle`.
            by: `"sample"`, or `"file"` to count files or groups and keep each whole.
            shuffle: `False` cuts in order, as a split in time needs.
            stratify: A field of classes, each of which is split in proportion.
        """
        view = view_of(self)
        parts = splits.split(view, fractions, seed, by, shuffle, stratify)
        subsets.warn_if_patches_move(view, parts)
        return [self._derive(part) for part in parts]

    def sample(
        self, size: int | None = None, *, weights: Any = None, balance: str | None = None
    ) -> "Source":
        """A source that is a new draw of samples in each epoch, by the loader's seed.

        Each sample comes the floor or the ceiling of its expected count. `source[i]`, `column` and
        `moments` see the draw of seed 0 and epoch 0. Only `select`, `slice`, `patches` and `concat`
        may follow.

        Args:
            size: The samples in an epoch. By default, as many as there are.
            weights: A number of at least 0 for each sample, or the name of a field that holds them.
            balance: Instead of weights, a field of classes, each of which is drawn equally often.
        """
        return self._derive(sampling.sample(view_of(self), size, weights, balance))

    def select(
        self,
        fields: Mapping[str, selection.Names] | selection.Names,
        *,
        concatenate: bool = False,
        axis: int = 0,
    ) -> "Source":
        """A source with fields picked, renamed, repeated or combined.

        Args:
            fields: Names, or a dict from new names to old ones, as in `{"a": "image", "x": ["t2m",
                "u10"]}`. There a list is stacked on a new first axis, in the dtype that NumPy
                promotes to.
            concatenate: Whether a list is joined along `axis` instead.
            axis: An axis of one sample. A field with an axis fewer gains it there.
        """
        return self._derive(selection.select(view_of(self), fields, concatenate, axis))

    def slice(self, fields: Mapping[str, Any]) -> "Source":
        """A source with part of each sample. Only the chunks under the slice are read.

        Each axis is indexed on its own, as in xarray: `np.s_[[0, 2], [1, 3]]` gives four values. An
        index or bound that is out of range is an error.

        Args:
            fields: For each field, or tuple of fields, the index into one sample, as in `{"z":
                np.s_[[7, 10], 8:24]}`. An axis takes an integer, a slice, a list or a mask. Other
                fields stay whole.
        """
        return self._derive(slices.sliced(view_of(self), fields))

    def grouped(self, by: Any = None, *, ends: Any = None) -> "Source":
        """The same samples in episodes, which windows do not cross and a split by file keeps whole.

        Args:
            by: A field's name, or an array, with an id for each sample. Samples with one id are one
                group, even if others lie between them.
            ends: Instead of `by`, the index after each episode's last sample.
        """
        return self._derive(groups.grouped(view_of(self), by, ends))

    def group_ids(self) -> Array:
        """The number of each sample's file or group, as int64."""
        return groups.group_ids(_indexed(self))

    def windows(
        self,
        size: windows.WindowSize,
        *,
        stride: int = 1,
        across_files: bool = False,
        pad: str | None = None,
    ) -> "Source":
        """A source whose samples are runs of neighbouring rows.

        A window never crosses a group, nor the rows that a subset or split leaves out.

        Args:
            size: The rows in a window, which every field gains as a first axis. Or a dict from new
                names to a field and its row offsets, as in `{"x": ("t2m", [-1, 0]), "y": ("t2m",
                1)}`. One offset adds no axis, and a list of fields is stacked.
            stride: The rows from one window to the next.
            across_files: Whether a window may cross from one file to the next.
            pad: `"edge"` or `"zero"` keeps the windows that reach beyond an episode, and fills them
                out with its first or last row, or with zeros. Each field with a time axis then
                gains a boolean `"<field>_valid"`.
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
        """A source whose samples are crops, at one place in all fields and new in each epoch.

        Fields with too few axes, such as labels, stay whole. The new field `"_origin"` holds each
        patch's corner. `source[i]`, `column` and `moments` see the places of seed 0 and epoch 0.

        Args:
            size: A length for each of the last axes. An int stands for as many axes as the field
                with the fewest has, leaving scalars and vectors aside.
            per_sample: The number of random patches of each sample.
            stride: Instead of random places, a grid that covers everything, with this step, or one
                for each axis. The last patch on an axis moves back to end where the data does.
            pad: The value that fills out a sample smaller than a patch, or a dict of them by field.
                Without it, such a sample is an error.
            around: A field, such as a mask, on whose non-zero elements patches are centred.
            p: The share of patches that `around` places. The others lie anywhere.
        """
        view = view_of(self)
        return self._derive(patches.patches(view, size, per_sample, stride, pad, around, p))

    def column(self, field: str, *, dates: bool = False) -> Array:
        """One field of every sample, read into one array.

        Args:
            field: The field's name.
            dates: Whether times such as "hours since 1900-01-01" come as `datetime64`, each file by
                its own units.
        """
        view = _indexed(self)
        return (as_dates if parse_flag(dates, "dates") else statistics.column)(view, field)

    def moments(self, field: str, keep_axis: int | None = None) -> tuple[Any, Any]:
        """A field's mean and population standard deviation, without NaNs and fill values.

        Args:
            field: The name of a field of real numbers.
            keep_axis: An axis of one sample, such as that of the channels.

        Returns:
            Two float64 numbers, or with `keep_axis` two vectors along it.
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
