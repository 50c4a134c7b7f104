"""Counts and byte sizes as users write them."""

import operator
from typing import Any

import humanfriendly

from stoker.errors import ConfigError


def parse_count(value: Any, name: str, minimum: int = 1) -> int:
    """`value` as a plain int of at least `minimum`."""
    try:
        count = operator.index(value)
    except TypeError:
        count = None
    if count is None or count < minimum or isinstance(value, bool):
        raise ConfigError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return count


def parse_bytes(size: int | float | str, name: str) -> int:
    """A positive number of bytes, from a number or from text such as "2GB" or "512 MiB"."""
    try:
        count = humanfriendly.parse_size(size) if isinstance(size, str) else int(size)
    except (humanfriendly.InvalidSize, TypeError, ValueError, OverflowError):
        count = 0
    if count <= 0:
        raise ConfigError(f'{name} must be a number of bytes or text such as "2GB", not {size!r}')
    return int(count)


def format_bytes(count: int) -> str:
    """Three significant digits, rounded up, so that a budget quoted in a message suffices."""
    step = 10 ** max(len(str(count)) - 3, 0)
    return str(humanfriendly.format_size(-(-count // step) * step))
