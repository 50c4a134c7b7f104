"""Reading through h5py, for what kernels cannot read."""

import contextlib
import importlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stoker.errors import DataError, install_hint
from stoker.fields import Array
from stoker.sources.hdf5.access import H5PY_ERRORS, follow, open_file
from stoker.sources.storage import Box, File
from stoker.sources.text import as_strings

_DEEPEST_NESTING = 8


@dataclass(frozen=True)
class H5pyRead:
    """Reads boxes whose first axis is the sample axis. It keeps no file open, so it may fork."""

    files: tuple[File, ...]  # The dataset's own, then those that it draws on.
    path: str
    member: tuple[str, ...]
    sample_axis: int | None
    filters: tuple[tuple[int, str], ...]

    def __call__(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        done = 0
        try:
            for file in self.files:
                file.check()
            require_filters(self.filters, self.path)
            with open_file(Path(self.files[0].path)) as opened:
                dataset = opened[self.path]
                for box in boxes:
                    yield self._read(dataset, box)
                    done += 1
        except DataError as error:
            yield from [error] * (len(boxes) - done)

    def _read(self, dataset: Any, box: Box) -> Array | DataError:
        axis, rank = self.sample_axis, dataset.ndim
        slices = [*box[1:], *[slice(None)] * rank]
        if axis is not None:
            slices.insert(axis, box[0])
        try:
            stored = dataset.fields([self.member[0]]) if self.member else dataset
            values = stored[tuple(slices[:rank]) or ...]
        except H5PY_ERRORS as error:
            return DataError(f"h5py cannot read it: {error}")
        if not rank and dataset.dtype.hasobject and (values.ndim or values.dtype != object):
            wrapped, values = values, np.empty((), object)  # h5py unwraps one ragged row.
            values[()] = wrapped
        for name in self.member:
            values = values[name]
        values = values[(*[slice(None)] * rank, *slices[rank : values.ndim], ...)]
        if h5py.check_string_dtype(values.dtype):
            values = as_strings(values)
        found: Array = values[np.newaxis] if axis is None else np.moveaxis(values, axis, 0)
        return found


def require_filters(filters: Sequence[tuple[int, str]], what: str) -> None:
    """Make sure that h5py can run each filter, given by number and name."""
    for number, name in filters:
        if not h5py.h5z.filter_avail(number):
            with contextlib.suppress(ImportError):
                importlib.import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(number):
            raise DataError(
                f"{what} needs the filter {name or 'number'} ({number}), which is not installed; "
                f"{install_hint('hdf5-filters')}, or point HDF5_PLUGIN_PATH at its plug-in"
            )


def virtual_sources(dataset: Any, what: str, depth: int = 0) -> list[File]:
    """The files behind a virtual dataset. HDF5 itself reads a missing one as fill values."""
    if depth > _DEEPEST_NESTING:
        raise DataError(f"{what} is a virtual dataset that draws on itself")
    files = []
    properties, own = dataset.id.get_create_plist(), Path(dataset.file.filename)
    for name, path in dict.fromkeys(
        (properties.get_virtual_filename(k), properties.get_virtual_dsetname(k))
        for k in range(properties.get_virtual_count())
    ):
        if "%b" in name + path:  # A numbered series, which ends at the first that is missing.
            continue
        found = own if name == "." else _find_source(Path(name.replace("%%", "%")), own.parent)
        if found is None:
            raise DataError(f"{what} is a virtual dataset whose source file {name} is missing")
        with open_file(found) as file:
            source = follow(file, path.replace("%%", "%"))
            if not isinstance(source, h5py.Dataset):
                raise DataError(
                    f"{what} is a virtual dataset whose source {found}:{path} is missing"
                )
            files += [File.at(found), File.at(source.file.filename)]
            files += virtual_sources(source, what, depth + 1) if source.is_virtual else []
    return list(dict.fromkeys(files))


def _find_source(name: Path, folder: Path) -> Path | None:
    """In HDF5's own order of search."""
    relative = Path(name.name) if name.is_absolute() else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder)).split(":")
    places = [Path(prefix) / relative for prefix in prefixes if prefix]
    return next(
        filter(Path.is_file, [*[name] * name.is_absolute(), *places, folder / relative, relative]),
        None,
    )
