"""What serving gives."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import TYPE_CHECKING, Any


@dataclass(eq=False)
class Window:
    """The stages' output for one series at one time, as a `Preprocessor` gives it.

    `values`, `loc` and `scale` never change, and are NumPy, pyopencl or CuPy arrays, as the stages'
    device has them. `known` and `static` are always on the host.

    Args:
        time: That of the newest row, in nanoseconds since 1970.
        values: (fields, depth), oldest first.
        loc: (fields,), or `None` if no stage rescales.
        scale: Like `loc`. `values * scale + loc` undoes each field's rescalings.
        id: The series, or `None` if the feed has no ids.
        known: The raw (known fields, depth + horizon), or `None` if there are none.
        static: The raw (static fields,) of the newest row, or `None` if there are none.
    """

    time: int
    values: Any
    loc: Any
    scale: Any
    _: KW_ONLY
    if TYPE_CHECKING:
        id: Hashable = None
        known: Any = None
        static: Any = None
    else:
        # No fields of the dataclass, so that `astuple` and `match` see four values.
        id: InitVar[Hashable] = None
        known: InitVar[Any] = None
        static: InitVar[Any] = None

        def __post_init__(self, id, known, static):
            self.id, self.known, self.static = id, known, static
