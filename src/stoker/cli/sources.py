"""The arguments that name a source, which several commands share."""

from typing import Annotated, Any

import typer

from stoker.errors import ConfigError
from stoker.sources.opening import open as open_path
from stoker.sources.source import Source

PathsArgument = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Files, folders or URLs, a glob or a list file."),
]
FieldOption = Annotated[
    list[str] | None,
    typer.Option("--field", "-f", help="An HDF5 dataset or Zarr array; repeat for more."),
]
GroupsOption = Annotated[str | None, typer.Option(help='Groups, such as "data/demo_*".')]
SampleAxisOption = Annotated[
    str | None, typer.Option(help='The axis along which samples lie, or "none".')
]
DecodeOption = Annotated[
    bool, typer.Option("--decode", help="Unpack netCDF's and xarray's values.")
]
SplitOption = Annotated[str | None, typer.Option(help="train or test, for CIFAR and MNIST.")]
MemoryOption = Annotated[str, typer.Option(help="The loader's budget.")]
BatchSizeOption = Annotated[int, typer.Option(min=1, help="Samples in a batch.")]


def open_source(paths: list[str], options: dict[str, Any]) -> Source:
    return open_path(one_or_all(paths), **options)


def one_or_all(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def options_of(
    field: list[str] | None,
    groups: str | None,
    sample_axis: str | None,
    decode: bool,
    split: str | None,
) -> dict[str, Any]:
    given = {"fields": field, "groups": groups, "decode": decode, "split": split}
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    if sample_axis is not None:
        options["sample_axis"] = _parse_axis(sample_axis)
    return options


def _parse_axis(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise ConfigError(f'--sample-axis takes a number or "none", not {text!r}') from None
