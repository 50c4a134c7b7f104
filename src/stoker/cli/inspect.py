"""`stoker inspect`."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from stoker.cli import sources, storage
from stoker.cli.contents import LISTED_ATTRIBUTES, LISTED_VARIABLES, Contents, contents_of
from stoker.fields import VARIES, Array
from stoker.loader.report.explanation import Explanation
from stoker.loader.report.fallbacks import fallbacks_of_source
from stoker.sources.formats.conventions.catalog import Entry
from stoker.sources.formats.conventions.fields import FieldsNeeded
from stoker.sources.model.view import View
from stoker.sources.opening import ARRAY_FORMATS, recognise
from stoker.sources.ops.encoded import encoded_fields
from stoker.sources.reading.images import first_beyond_mode
from stoker.sources.source import Source, view_of
from stoker.sources.text import printable
from stoker.units import format_bytes, parse_bytes

_LISTED_NAMES = 12
_VALUE_WIDTH = 60


def inspect(
    paths: sources.PathsArgument,
    memory: Annotated[str, typer.Option(help="The loader's budget.")] = "2GB",
    batch_size: Annotated[int, typer.Option(min=1, help="Samples in a batch.")] = 256,
    label: Annotated[str | None, typer.Option(help="Measure how well this field mixes.")] = None,
    *,
    options: sources.Options,
) -> None:
    """Show what a source holds, how it would be read, and how well it would be shuffled."""
    budget = parse_bytes(memory, "--memory")
    if "fields" in options and label and label not in options.get("constants", ()):
        options["fields"] = [*dict.fromkeys([*options["fields"], label])]
    try:
        source = sources.open_source(paths, options)
    except FieldsNeeded:
        kind = recognise(sources.one_or_all(paths), options).kind
        contents = contents_of(ARRAY_FORMATS[kind], paths, options, must_list=True)
        _show_variables(contents, contents.entries, "")
        _show_attributes(contents)
        print(
            "Name those whose rows belong together with --field, the offsets of flat ones with "
            "--offsets, and repeated groups with --groups."
        )
        return
    explanation = Explanation(source, batch_size, budget)
    stored_as = ARRAY_FORMATS.get(type(source))
    _show_overview(source, stored_as.noun if stored_as else "files")
    if places := storage.remote_places(paths, source):
        route = _remote_route(source, options.get("cache"))
        print(printable(f"Remote: {', '.join(places)}; {route}"))
    rows = [
        (name, *_describe(source, name), explanation.storage(name), explanation.read_path(name))
        for name in source.fields
    ]
    _show_table(("Field", "Shape", "Type", "Layout and codec", "Read path"), rows)
    _show_image_hints(view_of(source))
    for name, categories in source.categories.items():
        print(printable(f"{len(categories):,} categories of {name!r}: {_some_of(categories)}"))
    if stored_as and stored_as.open_catalog:
        contents = contents_of(stored_as, paths, options, must_list=False)
        # Most of what AnnData holds lies in groups, where no default field is looked for.
        is_default = not options.keys() & {"fields", "groups"}
        if is_default and any(x.is_anndatas for x in contents.entries):
            others = [x for x in contents.entries if x.path not in source.fields]
            _show_variables(contents, others, "other ")
        _show_attributes(contents)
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


def _show_overview(source: Source, noun: str) -> None:
    table = view_of(source).table
    noun = "groups" if table.parts_are_groups else noun
    parts = f" in {len(table.labels):,} {noun}"
    print(f"{type(source).__name__}: {len(source):,} samples{parts * (len(table.labels) > 1)}")
    if classes := source.classes:
        print(printable(f"{len(classes):,} classes: {_some_of(classes)}"))


def _show_image_hints(view: View) -> None:
    for name in encoded_fields(view):
        print(
            printable(f"The rows of {name!r} are image files; the transform Decode() takes them.")
        )
    for name, encoding in view.encodings.items():
        if held := first_beyond_mode(view, name):
            fault = f"The first file of {name!r} has {held}, which {encoding.mode} cannot read"
            print(printable(f'{fault}; it needs mode="STORED", or here --mode STORED.'))


def _some_of(names: Sequence[object]) -> str:
    return ", ".join([*map(str, names[:_LISTED_NAMES]), *["..."] * (len(names) > _LISTED_NAMES)])


def _describe(source: Source, name: str) -> tuple[str, str]:
    """A field's shape and type. Those of ragged rows are what each of them has."""
    layout, field = view_of(source).layout(name), source.fields[name]
    if content := layout.content:
        return _shape(field.shape + content.shape), f"ragged {content.dtype}"
    member = layout.members[0]
    kind = "sparse " if member.sparse else "categorical " * (member.categories is not None)
    return _shape(field.shape), f"{kind}{field.dtype}"


def _remote_route(source: Source, cache: str | None) -> str:
    if not view_of(source).table.is_remote:
        return "loaded whole on opening"
    if cache:
        return f"fetched as it is needed, through the cache in {cache}"
    return "fetched as it is needed, and again in each epoch unless it is kept in memory"


def _show_variables(contents: Contents, entries: list[Entry], other: str) -> None:
    first = f"first {LISTED_VARIABLES} " * (len(contents.entries) > LISTED_VARIABLES)
    print(printable(f"The {first}{other}{contents.noun}s of {contents.label}:"))
    rows = [(x.path, str(x.shape), x.kind, x.storage) for x in entries[:LISTED_VARIABLES]]
    _show_table((contents.noun.title(), "Shape", "Type", "Layout and codec"), rows)


def _show_attributes(contents: Contents) -> None:
    if not contents.attributes:
        return
    first = f"first {LISTED_ATTRIBUTES} " * (len(contents.attributes) > LISTED_ATTRIBUTES)
    print(printable(f"The {first}attributes in {contents.label}, which --constant takes:"))
    rows = [
        (path, str(x.shape), "str" if x.dtype.hasobject else x.dtype.name, _value(x))
        for path, x in contents.attributes[:LISTED_ATTRIBUTES]
    ]
    _show_table(("Attribute", "Shape", "Type", "Value"), rows)


def _value(values: Array) -> str:
    text = _some_of(list(values.flat[: _LISTED_NAMES + 1]))
    return text[:_VALUE_WIDTH] + "..." * (len(text) > _VALUE_WIDTH)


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
