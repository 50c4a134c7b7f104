"""Counts, flags, lists and byte sizes as users write them."""

import operator
from typing import Any

import humanfriendly
import numpy as np
from numpy.typing import NDArray

from stoker.errors import ConfigError

# A range costs nothing until it is spelled out, so a slip in one could exhaust the memory.
_LONGEST_RANGE = 1 << 24
_MOST_BITS = 900  # Sizes that follow from a count must still fit a float.


def parse_count(value: Any, name: str, minimum: int = 1) -> int:
    """`value` as a plain int of at least `minimum`."""
    try:
        count = operator.index(value)
    except TypeError:
        count = None
    if count is None or count < minimum or isinstance(value, bool):
        raise ConfigError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    if count.bit_length() > _MOST_BITS:
        raise ConfigError(f"{name} is far too large: it has {count.bit_length()} bits")
    return count


def parse_flag(value: Any, name: str) -> bool:
    # The text "false" would count as true.
    if isinstance(value, str) or (isinstance(value, np.ndarray) and value.size != 1):
        raise ConfigError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def parse_array(
    values: Any, name: str, dtype: type | None = None, longest: int = _LONGEST_RANGE
) -> NDArray[Any]:
    """`values` as an array. A range may have at most `longest` of them."""
    if isinstance(values, range) and values[longest:]:
        raise ConfigError(f"{name} cannot be {values!r}, which has more than {longest:,} values")
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ConfigError(f"{name} must be a number or a plain list of them: {error}") from error


def parse_list(values: Any, name: str) -> list[Any]:
    """One value or several, as a flat list."""
    listed: list[Any] = parse_array(values, name).ravel().tolist()
    return listed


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
    return str(humanfriendly.format_size(rounded_up(count)))


def rounded_up(count: int) -> int:
    """To the three digits that a message shows, so that the figure shown is the one used."""
    return -rounded_down(-count)


def rounded_down(count: int) -> int:
    step: int = 10 ** max(len(str(abs(count))) - 3, 0)
    return count // step * step
