"""What serving gives."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import TYPE_CHECKING, Any


@dataclass(eq=False)
class Window:
    """The stages' output as of `time`. Its arrays never change, and are the device's own kind.

    `id`, `known` and `static` are None unless they were asked for, and are always on the host.
    """

    time: int  # Of the newest row, in nanoseconds.
    values: Any  # (fields, depth), oldest first.
    loc: Any  # (fields,), or None if no stage rescales.
    scale: Any
    _: KW_ONLY
    if TYPE_CHECKING:
        id: Hashable = None
        known: Any = None  # (known fields, depth + horizon)
        static: Any = None  # (static fields,)
    else:
        # No fields of the dataclass, so that `astuple` and `match` see four values.
        id: InitVar[Hashable] = None
        known: InitVar[Any] = None
        static: InitVar[Any] = None

        def __post_init__(self, id, known, static):
            self.id, self.known, self.static = id, known, static
