"""Field names as arguments."""

import collections
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from stoker.errors import ConfigError

Names: TypeAlias = str | Sequence[str]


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


def parse_choice(value: str, choices: Sequence[str], what: str) -> str:
    if value not in choices:
        raise ConfigError(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
