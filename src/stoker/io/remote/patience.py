"""How often, and after which pauses, a request is made again."""

import random
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Any

from stoker.errors import ConfigError

_NAMES = ("max_retries", "retry_timeout", "init_backoff", "max_backoff", "base")
_JITTER = random.SystemRandom()  # It leaves the state of the user's `random` alone.


@dataclass(frozen=True)
class Patience:
    """Retries end after so many, or so many `seconds` after the first failure."""

    retries: int = 10
    seconds: float = 60
    first_pause: float = 0.1
    longest_pause: float = 5
    base: float = 2

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Patience":
        """From obstore's `retry_config`."""
        try:
            given = {**config, **config.get("backoff", {})}
            if unknown := sorted(given.keys() - {"backoff", *_NAMES}):
                raise ValueError(f"{unknown[0]!r} is unknown")
            values = (given.get(x, y) for x, y in zip(_NAMES, astuple(cls()), strict=True))
            numbers = [x.total_seconds() if isinstance(x, timedelta) else float(x) for x in values]
            if not all(x >= 0 for x in numbers):
                raise ValueError("its numbers cannot be negative")
            return cls(int(numbers[0]), *numbers[1:])
        except (TypeError, ValueError, OverflowError) as error:
            raise ConfigError(f"retry_config is not as obstore describes it: {error}") from error

    def pause(self, retry: int) -> float:
        longest = min(self.first_pause * self.base ** min(retry, 32), self.longest_pause)
        return longest * _JITTER.uniform(0.5, 1)
