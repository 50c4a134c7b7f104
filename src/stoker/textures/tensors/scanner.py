"""Read a view on the host, one position at a time."""

from collections.abc import Iterator

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.textures.tensors.storage import Storage, View, as_view
from stoker.units import parse_count


class Scanner:
    """A position in a view that moves in reading order, and reads the channels there on the host.

    Iterating over it reads from its position to the end.

    Args:
        view: The view or storage, at whose first position it starts.
    """

    def __init__(self, view: View | Storage) -> None:
        self.bind(view)

    def bind(self, view: View | Storage) -> None:
        """Start again, at the first position.

        Args:
            view: The view or storage to read from now on.
        """
        self._view = as_view(view, "view")
        self._x = self._y = 0

    def __iter__(self) -> Iterator[Array]:
        """What `read` gives here, and at every later position."""
        yield self.read()
        while self.advance():
            yield self.read()

    @property
    def position(self) -> tuple[int, int]:
        """The column and the row at which it stands."""
        return self._x, self._y

    def seek(self, x: int, y: int) -> None:
        """Move to a position within the view.

        Args:
            x: The column.
            y: The row.
        """
        x, y = parse_count(x, "x", minimum=0), parse_count(y, "y", minimum=0)
        width, height, _ = self._view.size
        if x >= width or y >= height:
            raise ConfigError(f"({x}, {y}) lies outside {width}x{height}")
        self._x, self._y = x, y

    def advance(self) -> bool:
        """Move right, or to the start of the next row. At the last position, stay and say False."""
        width, height, _ = self._view.size
        y, x = divmod(self._y * width + self._x + 1, width)
        if y == height:
            return False
        self._x, self._y = x, y
        return True

    def read(self, out: Array | None = None) -> Array:
        """The channels here, as float32 in [0, 1]. It pulls if the host side is stale.

        Args:
            out: A vector of floats, to fill until it or the channels run out. The part that was
                filled is returned.
        """
        tiles = self._view._tiles
        texels = self._view.storage._buffer.read_host().reshape(-1, 4)
        here = tiles.offsets + (self._y * tiles.texture_size[0] + self._x)
        values: Array = texels[here].ravel() / np.float32(255)
        if out is None:
            return values
        if not isinstance(out, np.ndarray) or out.ndim != 1 or out.dtype.kind != "f":
            raise ConfigError("out must be a one-dimensional NumPy array of floats")
        filled = out[: len(values)]
        filled[:] = values[: len(out)]
        return filled
