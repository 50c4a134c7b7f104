"""The search of `stoker check` in Zarr stores."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from stoker.errors import DataError, StokerWarning
from stoker.io.storage import Location, Storage
from stoker.sources.damage import DamageSearch
from stoker.sources.formats.conventions.fields import FieldsNeeded
from stoker.sources.formats.zarr import Zarr
from stoker.sources.formats.zarr.catalog import list_arrays
from stoker.sources.formats.zarr.opening import locate_stores, open_stores
from stoker.sources.formats.zarr.places import each
from stoker.sources.source import view_of


class StoreSearch(DamageSearch):
    """It goes store by store and array by array, so that one that is damaged hides no other."""

    def __init__(
        self, places: list[Location], options: Mapping[str, Any], advance: Callable[[float], None]
    ) -> None:
        super().__init__(places, options, advance)
        self._places = places

    def __iter__(self) -> Iterator[str]:
        is_local = all(isinstance(x, Path) for x in self._places)
        stores = [x for found in each(locate_stores, self._places, is_local) for x in found]
        told = set()
        for store in stores:
            for line in self._check_store(store, 1 / len(stores)):
                told.add(line)
                yield line
        if len(stores) > 1:
            yield from (line for line in self._join(stores) if line not in told)

    def _join(self, stores: list[Location]) -> Iterator[str]:
        try:
            with warnings.catch_warnings(action="ignore", category=StokerWarning):
                Zarr(stores, **self._options)
        except FieldsNeeded:
            return
        except DataError as error:
            yield str(error)

    def _check_store(self, store: Location, share: float) -> Iterator[str]:
        """The fields that were asked for, or else every array."""
        choices: list[Mapping[str, Any]] = [self._options] if self._options else []
        if not choices:
            try:
                entries = list_arrays(open_stores(store, Storage(), None)[0])
                for x in (x for x in entries if x.has_values):
                    choices.append({"fields": x.path, "sample_axis": 0 if x.shape else None})
            except DataError as error:
                yield str(error)
        self._advance(0 if choices else share)
        for options in choices:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*decode=True", StokerWarning)
                    view = view_of(Zarr(store, **options))
            except DataError as error:
                self._advance(share / len(choices))
                yield str(error)
            else:
                yield from self._check_view(view, share / len(choices))
