"""`stoker inspect`."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from stoker.cli import sources, storage
from stoker.fields import VARIES
from stoker.loader.report.explanation import Explanation
from stoker.loader.report.fallbacks import fallbacks_of_source
from stoker.sources.formats.conventions.fields import FieldsNeeded
from stoker.sources.formats.hdf5.catalog import list_datasets
from stoker.sources.formats.hdf5.paths import find_files
from stoker.sources.formats.zarr import Zarr
from stoker.sources.formats.zarr.catalog import list_arrays
from stoker.sources.formats.zarr.opening import locate_stores, open_stores
from stoker.sources.opening import recognise, storage_of
from stoker.sources.source import Source, view_of
from stoker.sources.text import printable
from stoker.units import format_bytes, parse_bytes

_LISTED_CLASSES = 12
_LISTED_DATASETS = 200


def inspect(
    paths: sources.PathsArgument,
    memory: sources.MemoryOption = "2GB",
    batch_size: sources.BatchSizeOption = 256,
    label: Annotated[str | None, typer.Option(help="Measure how well this field mixes.")] = None,
    field: sources.FieldOption = None,
    groups: sources.GroupsOption = None,
    sample_axis: sources.SampleAxisOption = None,
    decode: sources.DecodeOption = False,
    split: sources.SplitOption = None,
    storage_option: storage.StorageOption = None,
    cache: storage.CacheOption = None,
    cache_size: storage.CacheSizeOption = None,
) -> None:
    """Show what a source holds, how it would be read, and how well it would be shuffled."""
    budget = parse_bytes(memory, "--memory")
    field = [*dict.fromkeys([*field, label])] if field and label else field
    options = sources.options_of(field, groups, sample_axis, decode, split)
    options |= storage.options_of(storage_option, cache, cache_size)
    try:
        source = sources.open_source(paths, options)
    except FieldsNeeded:
        _show_contents(paths, options)
        return
    explanation = Explanation(source, batch_size, budget)
    _show_overview(source)
    if places := storage.remote_places(paths, source):
        print(printable(f"Remote: {', '.join(places)}; {_remote_route(source, cache)}"))
    rows = [
        (
            name,
            _shape(x.shape),
            str(x.dtype),
            explanation.storage(name),
            explanation.read_path(name),
        )
        for name, x in source.fields.items()
    ]
    _show_table(("Field", "Shape", "Type", "Layout and codec", "Read path"), rows)
    print(f"Shuffle with {format_bytes(budget)} of memory: {explanation.shuffle()}")
    if label:
        ours, full = explanation.entropies(label)
        print(
            f"Entropy of {label!r} in a batch of {min(batch_size, len(source)):,}: "
            f"{ours:.3f} bits, beside a full shuffle's {full:.3f}"
        )
    for sentence in fallbacks_of_source(view_of(source)):
        print(printable(f"Fallback: {sentence}"))
    for advice in explanation.advice():
        print(printable(f"Advice: {advice}"))


def _show_overview(source: Source) -> None:
    table = view_of(source).table
    noun = "groups" if table.parts_are_groups else "stores" if isinstance(source, Zarr) else "files"
    parts = f" in {len(table.labels):,} {noun}"
    print(f"{type(source).__name__}: {len(source):,} samples{parts * (len(table.labels) > 1)}")
    if classes := source.classes:
        names = [*classes[:_LISTED_CLASSES], *["..."] * (len(classes) > _LISTED_CLASSES)]
        print(printable(f"{len(classes):,} classes: {', '.join(names)}"))


def _remote_route(source: Source, cache: str | None) -> str:
    if not view_of(source).table.is_remote:
        return "loaded whole on opening"
    if cache:
        return f"fetched as it is needed, through the cache in {cache}"
    return "fetched as it is needed, and again in each epoch unless it is kept in memory"


def _show_contents(paths: list[str], options: dict[str, Any]) -> None:
    """Those of the first file or store."""
    reach = storage_of(options)
    if recognise(sources.one_or_all(paths), options).kind is Zarr:
        store = open_stores(locate_stores(reach.expand(paths)[0])[0], reach, None)[0]
        noun, label, found = "array", store.label, list_arrays(store)
    else:
        path = find_files(paths, reach)[0]
        noun, label, found = "dataset", str(path), list_datasets(path)
    entries = list(itertools.islice(found, _LISTED_DATASETS + 1))
    which = f"The first {_LISTED_DATASETS}" if len(entries) > _LISTED_DATASETS else "The"
    print(printable(f"{which} {noun}s of {label}:"))
    rows = [(x.path, str(x.shape), x.kind, x.storage) for x in entries[:_LISTED_DATASETS]]
    _show_table((noun.title(), "Shape", "Type", "Layout and codec"), rows)
    print("Name those whose rows belong together with --field, and repeated groups with --groups.")


def _shape(shape: tuple[int, ...]) -> str:
    return str(shape).replace(str(VARIES), "any")


def _show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(
        *(Column(x, overflow="fold") for x in headings), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # One line for each row, as grep needs it.
        console.width = 10_000
    console.print(table)
