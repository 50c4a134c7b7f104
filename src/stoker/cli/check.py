"""`stoker check`."""

import functools
from collections.abc import Callable
from typing import Any

import typer
from rich.console import Console
from rich.progress import Progress

from stoker.cli import sources, storage
from stoker.cli.store_damage import StoreSearch
from stoker.io.storage import Paths
from stoker.sources.damage import DamageSearch
from stoker.sources.formats.hdf5 import HDF5
from stoker.sources.formats.hdf5.paths import find_files
from stoker.sources.formats.zarr import Zarr
from stoker.sources.opening import recognise, storage_of
from stoker.sources.text import printable
from stoker.units import format_bytes


def check(
    paths: sources.PathsArgument,
    field: sources.FieldOption = None,
    groups: sources.GroupsOption = None,
    sample_axis: sources.SampleAxisOption = None,
    split: sources.SplitOption = None,
    storage_option: storage.StorageOption = None,
    cache: storage.CacheOption = None,
    cache_size: storage.CacheSizeOption = None,
) -> None:
    """Decode everything, and list what is damaged. The exit status is 1 if anything is."""
    options, problems = sources.options_of(field, groups, sample_axis, False, split), 0
    access = storage.options_of(storage_option, cache, cache_size)
    # Rich moves printed lines above the bar, to standard error, which would empty a pipe.
    bar = Progress(console=Console(stderr=True), redirect_stdout=Console().is_terminal)
    with bar as progress:
        advance = functools.partial(progress.advance, progress.add_task("Decoding", total=1))
        search = _search(sources.one_or_all(paths), options, access, advance)
        for problem in search:
            problems += 1
            print(printable(problem))
    found = f"{problems or 'No'} problem{'s' * (problems != 1)}"
    arrays = f"{search.arrays:,} array{'s' * (search.arrays != 1)}"
    print(f"{found} in {arrays}, {format_bytes(search.decoded_bytes)} decoded")
    raise typer.Exit(1 if problems else 0)


def _search(
    paths: Paths, options: dict[str, Any], access: dict[str, Any], advance: Callable[[float], None]
) -> DamageSearch:
    """A search takes no `access`, so it gets URLs that have it in them."""
    found, reach = recognise(paths, options | access), storage_of(access)
    if found.kind is Zarr:
        found.require(options)
        return StoreSearch(reach.expand(paths), options, advance)
    if access:
        paths = find_files(paths, reach) if found.kind is HDF5 else reach.expand(paths)[0]
    return DamageSearch(paths, options, advance)
