"""Field names and defaults as arguments."""

import collections
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from stoker.errors import ConfigError

Names: TypeAlias = str | Sequence[str]


class DefaultChoice(str):
    """A default that can be told from the same choice made on purpose."""


class DefaultNumber(int):
    """A default that can be told from the same number given on purpose."""


def parse_names(names: Names, what: str) -> tuple[str, ...]:
    """One name or several, as a tuple that is not empty and repeats none."""
    listed = (
        tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    )
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"{what} must be a name or a list of names, not {names!r}")
    if twice := repeated(listed):
        raise ConfigError(f"{what} must differ, but {twice[0]!r} appears more than once")
    return listed


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in collections.Counter(names).items() if count > 1]


def _plain(name: str) -> str:
    return name.strip().casefold()


def find_columns(header: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where `wanted` are. Letter case and outer spaces matter only if a name needs them."""
    plain = [_plain(name) for name in header]
    if not all(_plain(name) in plain for name in wanted):
        return None
    return [header.index(n) if n in header else plain.index(_plain(n)) for n in wanted]


def find_fields(fields: Sequence[str], wanted: Iterable[str], owner: str) -> list[int]:
    """As `find_columns`, where `owner` has to have them all."""
    wanted = list(wanted)
    found = find_columns(fields, wanted)
    if found is None:
        lacking = next(name for name in wanted if not find_columns(fields, [name]))
        raise ConfigError(f"{owner} has no field {lacking!r}, only {', '.join(fields)}")
    return found
