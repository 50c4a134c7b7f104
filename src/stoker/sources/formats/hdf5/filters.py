"""The filters that a dataset's chunks went through."""

import contextlib
import importlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import h5py

from stoker.codecs.chunks import find_decoder
from stoker.errors import DataError, install_hint


class Filter(NamedTuple):
    number: int
    parameters: tuple[int, ...]
    stored_name: str

    @property
    def name(self) -> str:
        decoder = find_decoder(self.number, self.parameters)
        return decoder.name if decoder else self.stored_name or f"filter {self.number}"


def filters_of(dataset: Any) -> list[Filter]:
    properties = dataset.id.get_create_plist()
    return [
        Filter(number, tuple(values), name.decode(errors="replace").partition(";")[0])
        for number, _, values, name in map(properties.get_filter, range(properties.get_nfilters()))
    ]


def require_filters(filters: Iterable[Filter], what: str) -> None:
    """Make sure that h5py can run each filter."""
    for number, _, name in filters:
        if not h5py.h5z.filter_avail(number):
            with contextlib.suppress(ImportError):
                importlib.import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(number):
            raise DataError(
                f"{what} needs the filter {name or 'number'} ({number}), which is not installed; "
                f"{install_hint('hdf5-filters')}, or point HDF5_PLUGIN_PATH at its plug-in"
            )
