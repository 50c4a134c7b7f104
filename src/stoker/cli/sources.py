"""The arguments that name a source, which several commands share."""

from typing import Annotated, Any

import typer

from stoker.errors import ConfigError
from stoker.sources.opening import open as open_path
from stoker.sources.source import Source

PATHS = typer.Argument(metavar="PATH...", help="Files, folders or URLs, a glob or a list file.")
PathsArgument = Annotated[list[str], PATHS]
FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        "--field", "-f", help="A dataset, array, column or tar extension; repeat for more."
    ),
]
GroupsOption = Annotated[
    list[str] | None, typer.Option(help='Groups, such as "data/demo_*"; or repeat it with names.')
]
GroupAxisOption = Annotated[int | None, typer.Option(help="The axis whose indices are groups.")]
ConstantOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=PATH", help="A constant, such as max=@max; repeat for more."),
]
OffsetsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD=PATH", help="What cuts a flat field into rows; repeat for more."),
]
SampleAxisOption = Annotated[
    str | None, typer.Option(help='The axis along which samples lie, or "none".')
]
DecodeOption = Annotated[
    bool, typer.Option("--decode", help="Unpack netCDF's and xarray's values.")
]
SplitOption = Annotated[str | None, typer.Option(help="train or test, for CIFAR and MNIST.")]
ModeOption = Annotated[
    str | None, typer.Option(help="How image files are decoded: RGB, GRAY, MASK or STORED.")
]
MemoryOption = Annotated[str, typer.Option(help="The loader's budget.")]
BatchSizeOption = Annotated[int, typer.Option(min=1, help="Samples in a batch.")]


def open_source(paths: list[str], options: dict[str, Any]) -> Source:
    return open_path(one_or_all(paths), **options)


def one_or_all(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def options_of(
    field: list[str] | None,
    groups: list[str] | None,
    sample_axis: str | None,
    decode: bool,
    split: str | None,
    mode: str | None,
) -> dict[str, Any]:
    given = {
        "fields": field,
        "groups": groups and one_or_all(groups),
        "decode": decode,
        "split": split,
        "mode": mode and mode.upper(),
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    if sample_axis is not None:
        options["sample_axis"] = _parse_axis(sample_axis)
    return options


def layout_of(
    group_axis: int | None, constant: list[str] | None, offsets: list[str] | None
) -> dict[str, Any]:
    """The options of HDF5 and Zarr that say how else samples lie in a file."""
    given = {
        "group_axis": group_axis,
        "constants": constant and _parse_pairs(constant, "--constant", "max=@max"),
        "offsets": offsets and _parse_pairs(offsets, "--offsets", "hits=hit_offsets"),
    }
    return {name: value for name, value in given.items() if value not in (None, [])}


def _parse_pairs(texts: list[str], flag: str, example: str) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in texts]
    if not all(map(all, pairs)):
        raise ConfigError(f"{flag} takes a name and a path, such as {example}")
    return dict(pairs)


def _parse_axis(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise ConfigError(f'--sample-axis takes a number or "none", not {text!r}') from None
