"""Arguments that name one of a few choices."""

from collections.abc import Collection
from typing import Any

from stoker.errors import ConfigError


def parse_choice(value: Any, choices: Collection[str], name: str, *, any_case: bool = False) -> str:
    """One of `choices`. For `any_case`, they must be in lower case."""
    if isinstance(value, str) and (choice := value.lower() if any_case else value) in choices:
        return choice
    raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
