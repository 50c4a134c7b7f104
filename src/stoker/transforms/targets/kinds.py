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
        """All that change with it."""
        return (self.field,)


class Mask(Target):
    """In a key, a field of classes for each pixel, whose values are never blended."""


class CoordinateTarget(Target):
    """A field of places on an image."""


class KeyPoints(CoordinateTarget):
    """In a key, a field of points, as (..., 2): each one's x and y, in pixels."""


@dataclass(frozen=True, init=False)
class BoundingBoxes(CoordinateTarget):
    """In a key, a field of boxes in pixels, as (boxes, 4). `labels` names the fields that have a
    row for each box."""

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
