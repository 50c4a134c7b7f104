"""The extent of a tensor, and what a sliding window makes of it."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stoker.choices import parse_choice
from stoker.errors import ConfigError
from stoker.units import parse_count

PADDINGS = ("same", "valid")


@dataclass(frozen=True, slots=True)
class Size:
    """The width, height and depth of a tensor.

    `+`, `-`, `*` and `//` work by axis, with a size or an int. Indices 0 to 2 give the axes.

    Args:
        width: The columns.
        height: The rows.
        depth: The channels. A storage needs a multiple of 4.
    """

    width: int
    height: int
    depth: int

    def __post_init__(self) -> None:
        for axis in ("width", "height", "depth"):
            object.__setattr__(self, axis, parse_count(getattr(self, axis), axis, minimum=0))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.depth}"

    def __iter__(self) -> Iterator[int]:
        return iter((self.width, self.height, self.depth))

    def __getitem__(self, axis: int) -> int:
        return (self.width, self.height, self.depth)[axis]

    def __add__(self, other: "Size | int") -> "Size":
        return self._combine(operator.add, other)

    def __sub__(self, other: "Size | int") -> "Size":
        return self._combine(operator.sub, other)

    def __mul__(self, other: "Size | int") -> "Size":
        return self._combine(operator.mul, other)

    def __floordiv__(self, other: "Size | int") -> "Size":
        return self._combine(operator.floordiv, other)

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def volume(self) -> int:
        """The number of values."""
        return self.width * self.height * self.depth

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of an array of this size: height, width, depth."""
        return self.height, self.width, self.depth

    def output(
        self, kernel: "Size | int", stride: "Size | int", padding: str, depth: int = 0
    ) -> "Size":
        """The size after a sliding window, by TensorFlow's rule.

        Args:
            kernel: The window's size, or the side of a square one.
            stride: The step from one window to the next, likewise.
            padding: `"same"` or `"valid"`.
            depth: That of the result. 0 keeps this one's.
        """
        kernel, stride = _window(kernel, "kernel"), _window(stride, "stride")
        width, height = self.width, self.height
        if parse_choice(padding, PADDINGS, "padding", any_case=True) == "valid":
            self._require_room_for(kernel)
            width, height = width - kernel.width + 1, height - kernel.height + 1
        depth = parse_count(depth, "depth", minimum=0) or self.depth
        return Size(-(-width // stride.width), -(-height // stride.height), depth)

    def origin(self, kernel: "Size | int", stride: "Size | int", padding: str) -> "Size":
        """On each axis, the input index under tap `kernel // 2` of the first window.

        Args:
            kernel: The window's size, or the side of a square one.
            stride: The step from one window to the next, likewise.
            padding: `"same"` or `"valid"`.
        """
        kernel, stride = _window(kernel, "kernel"), _window(stride, "stride")
        if parse_choice(padding, PADDINGS, "padding", any_case=True) == "valid":
            self._require_room_for(kernel)
            return kernel // 2
        return kernel // 2 - Size(*map(_leading_padding, self, kernel, stride))

    def _require_room_for(self, kernel: "Size") -> None:
        if kernel.width > self.width or kernel.height > self.height:
            raise ConfigError(
                f"a {kernel.width}x{kernel.height} kernel does not fit into "
                f'{self.width}x{self.height} with "valid" padding'
            )

    def _combine(self, operation: Callable[[int, int], int], other: "Size | int") -> "Size":
        return Size(*map(operation, self, other if isinstance(other, Size) else [other] * 3))


def _window(extent: Size | int, name: str) -> Size:
    """An int means a square that is one channel deep."""
    sides = extent if isinstance(extent, Size) else (extent, extent, 1)
    return Size(*(parse_count(side, name) for side in sides))


def _leading_padding(length: int, kernel: int, stride: int) -> int:
    return max(kernel - 1 - (length - 1) % stride, 0) // 2
