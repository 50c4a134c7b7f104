"""The arguments that name a source, which several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer

from stoker.cli import storage
from stoker.errors import ConfigError
from stoker.sources.opening import open as open_path
from stoker.sources.source import Source

PATHS = typer.Argument(metavar="PATH...", help="Files, folders or URLs, a glob or a list file.")
PathsArgument = Annotated[list[str], PATHS]
# Those of a source's arguments that were given.
Options: TypeAlias = dict[str, Any]


def open_source(paths: list[str], options: Options) -> Source:
    return open_path(one_or_all(paths), **options)


def one_or_all(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def takes_options(command: Callable[..., None], *, without: str = "") -> Callable[..., None]:
    """`command` with the flags of `_options` in place of its `options`, which gets their values."""
    flags = {k: x for k, x in inspect.signature(_options).parameters.items() if k != without}

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = _options(**{name: given.pop(name) for name in flags})
        command(**given, options=options)

    parameters = [
        parameter
        for own in inspect.signature(command).parameters.values()
        for parameter in (flags.values() if own.name == "options" else [own])
    ]
    vars(run)["__signature__"] = inspect.Signature(parameters)  # It is what Typer reads.
    return run


def _options(
    *,
    field: Annotated[
        list[str] | None,
        typer.Option(
            "--field", "-f", help="A dataset, array, column or tar extension; repeat for more."
        ),
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option(help='Groups, such as "data/demo_*"; or repeat it with names.'),
    ] = None,
    sample_axis: Annotated[
        str | None, typer.Option(help='The axis along which samples lie, or "none".')
    ] = None,
    group_axis: Annotated[
        int | None, typer.Option(help="The axis whose indices are groups.")
    ] = None,
    constant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="A constant, such as max=@max; repeat for more."),
    ] = None,
    offsets: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=PATH", help="What cuts a flat field into rows; repeat for more."
        ),
    ] = None,
    decode: Annotated[
        bool, typer.Option("--decode", help="Unpack netCDF's and xarray's values.")
    ] = False,
    split: Annotated[str | None, typer.Option(help="train or test, for CIFAR and MNIST.")] = None,
    mode: Annotated[
        str | None, typer.Option(help="How image files are decoded: RGB, GRAY, MASK or STORED.")
    ] = None,
    storage_option: storage.StorageOption = None,
    cache: storage.CacheOption = None,
    cache_size: storage.CacheSizeOption = None,
) -> Options:
    given = {
        "fields": field,
        "groups": groups and one_or_all(groups),
        "constants": constant and _parse_pairs(constant, "--constant", "max=@max"),
        "offsets": offsets and _parse_pairs(offsets, "--offsets", "hits=hit_offsets"),
        "decode": decode,
        "split": split,
        "mode": mode and mode.upper(),
    }
    options: Options = {name: value for name, value in given.items() if value}
    if sample_axis is not None:
        options["sample_axis"] = _parse_axis(sample_axis)
    if group_axis is not None:
        options["group_axis"] = group_axis
    return options | storage.options_of(storage_option, cache, cache_size)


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
