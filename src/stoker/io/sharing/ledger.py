"""What one loader shares with the other ranks of its machine, and why it does not share more."""

import sys
from collections.abc import Sequence

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.sharing.keys import Keys, UncertainError
from stoker.io.sharing.segments import attach
from stoker.units import format_bytes

_ALIGNMENT = 64


class Sharing:
    """Gives out shared memory, and keeps the account of it for `stats()`. It holds none itself."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.refusals: list[str] = []  # A sentence for each.

    def key(self, what: str, description: object, keys: Keys) -> str | None:
        """None if the description is not certain to mean the same bytes in every process."""
        try:
            return keys.of(description)
        except (UncertainError, DataError) as error:
            self.refusals.append(f"{what} is not shared with other ranks, because {error}.")
            return None

    def memory(self, description: object, sizes: Sequence[int]) -> list[Array] | None:
        """Pieces that start as zeros, and are the same for all who describe them alike.

        None if the system refuses them.
        """
        starts = [0]
        for size in sizes:
            starts.append(starts[-1] + size + -size % _ALIGNMENT)
        # Another installation may decode, or lay out its memory, in another way.
        installation = sys.modules["stoker"].__version__, __file__, sys.prefix
        key = Keys().of((installation, description, sizes))
        try:
            whole = attach(key, starts[-1])
        except OSError as error:
            self.refusals.append(
                f"Each rank keeps its own {format_bytes(starts[-1])}, because that "
                f"much shared memory cannot be had: {error.strerror}."
            )
            return None
        self.nbytes += len(whole)
        return [whole[start : start + size] for start, size in zip(starts, sizes, strict=False)]
