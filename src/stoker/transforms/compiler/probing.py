"""What all examples share, whether they are read from a source or taken from an earlier step."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from stoker.errors import StokerError

# In each small batch of one field.
PROBED_SAMPLES = 2

_Example = TypeVar("_Example")


def undamaged(attempts: Iterable[_Example | StokerError]) -> Iterator[_Example]:
    """The attempts that gave an example. If none did, it raises the first one's error."""
    errors, is_any = [], False
    for attempt in attempts:
        if isinstance(attempt, StokerError):
            errors.append(attempt)
        else:
            is_any = True
            yield attempt
    if not is_any:
        raise errors[0]
