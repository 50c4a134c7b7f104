"""Parts that what was read on opening tells apart, so that their digest costs no further read."""

from collections.abc import Iterator
from dataclasses import dataclass

from stoker.sources.model.parts import Part


@dataclass(frozen=True, eq=False)
class IdentifiedPart(Part):
    """A part whose `identity` comes from an archive's index, or from a file's footer."""

    identity: bytes = b""

    def excerpts(self) -> Iterator[bytes]:
        yield self.identity
