"""The arguments that say how data at a URL is reached, which several commands share."""

import os
from typing import Annotated, Any

import typer

from stoker.errors import ConfigError
from stoker.io.remote.roots import is_url, split_url
from stoker.sources.source import Source, view_of
from stoker.units import parse_bytes

StorageOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE", help="For obstore, such as region=eu-west-1; repeat for more."
    ),
]
CacheOption = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder that keeps fetched bytes and indexes.")
]
CacheSizeOption = Annotated[
    str | None, typer.Option(metavar="SIZE", help="The most that it keeps. Default: 100GB.")
]
NAMES = ("storage_options", "cache", "cache_size")  # Those of a source's arguments.


def options_of(pairs: list[str] | None, cache: str | None, size: str | None) -> dict[str, Any]:
    """Those of a source's options that were given."""
    if size is not None and cache is None:
        raise ConfigError("--cache-size needs --cache")
    nbytes = None if size is None else parse_bytes(size, "--cache-size")
    given = zip(NAMES, (_parse_pairs(pairs) if pairs else None, cache, nbytes), strict=True)
    return {name: value for name, value in given if value is not None}


def remote_places(paths: list[str], source: Source) -> list[str]:
    """The buckets and hosts where a source lies, also those that only a list file names."""
    names = (*paths, *view_of(source).table.labels)
    urls = (x for x in names if is_url(x) and not os.path.lexists(x))
    return list(dict.fromkeys(split_url(x)[0].name for x in urls))


def _parse_pairs(pairs: list[str]) -> dict[str, Any]:
    """A dot in a key leads into a dict. No message quotes a pair, which may be a secret."""
    options: dict[str, Any] = {}
    for number, pair in enumerate(pairs, 1):
        key, _, value = pair.partition("=")
        *outer, name = names = key.split(".")
        # A key in base64 may end in "=", and so look like a pair.
        if not (all(names) and value.strip("=")):
            raise ConfigError(f"--storage-option takes KEY=VALUE, unlike number {number} of them")
        inner = options
        for step in outer:
            if not isinstance(inner := inner.setdefault(step, {}), dict):
                raise ConfigError(f"--storage-option number {number} leads into an earlier value")
        inner[name] = value
    return options
