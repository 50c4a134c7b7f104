"""The parts of a transform key that say what a field is to its image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stoker.errors import ConfigError

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH")


@dataclass(frozen=True)
class Target:
    """A field that follows geometry, and that transforms of colour leave alone."""

    field: str

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise ConfigError(f"{type(self).__name__} takes a field's name, not {self.field!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.field!r})"

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of all the fields that change with it."""
        return (self.field,)


class Mask(Target):
    """Marks a field of classes for each pixel, in a transform's key.

    In a key such as `("image", Mask("mask"))`, it follows the image's geometry and is never
    blended. Transforms of values leave it alone.

    Args:
        field: The field's name.
    """


class CoordinateTarget(Target):
    """A field of places on an image."""


class KeyPoints(CoordinateTarget):
    """Marks a field of points on an image, in a transform's key.

    They follow the image's geometry. They are never clipped, and NaN stays NaN.

    Args:
        field: The name of a field of shape (..., 2): each point's x and y, in pixels.
    """


@dataclass(frozen=True, init=False)
class BoundingBoxes(CoordinateTarget):
    """Marks a field of boxes on an image, in a transform's key.

    They follow the image's geometry, are clipped to it, and are dropped once they have no area. In
    a batch, the remaining boxes come first, then zeros, and `<field>_size` counts them.

    Args:
        field: The name of a field of shape (boxes, 4), or (4,) for one box, in pixels.
        format: `"XYXY"`, `"XYWH"` or `"CXCYWH"`.
        labels: The names of the fields with a row for each box. A row is dropped with its box.
    """

    format: str
    labels: tuple[str, ...]

    def __init__(self, field: str, format: Any = "XYXY", labels: str | Sequence[str] = ()) -> None:
        super().__init__(field)
        name = getattr(format, "value", format)  # torchvision's BoundingBoxFormat.
        if not isinstance(name, str) or name.upper() not in BOX_FORMATS:
            raise ConfigError(f"format must be one of {BOX_FORMATS}, not {format!r}")
        names = tuple(labels) if isinstance(labels, list | tuple) else (labels,)
        if not all(isinstance(x, str) for x in names) or len({field, *names}) <= len(names):
            raise ConfigError(f"labels must name other fields, each once, not {labels!r}")
        object.__setattr__(self, "format", name.upper())
        object.__setattr__(self, "labels", names)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.field, *self.labels
