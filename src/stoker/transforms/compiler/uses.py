"""The keys of a dict of transforms, and each transform with the fields that it is for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stoker.errors import ConfigError
from stoker.native.hashing import make_key
from stoker.transforms.compiler.transform import Transform, with_places
from stoker.transforms.targets.kinds import BoundingBoxes, CoordinateTarget, Target

Key: TypeAlias = str | Target | tuple[str | Target, ...]
FieldEntries: TypeAlias = Mapping[Key, Sequence[Transform] | Transform]
# Dicts that follow each other, by their places in the list of steps.
Dicts: TypeAlias = Mapping[int, FieldEntries]


@dataclass(frozen=True, eq=False)
class Use:
    """A transform, with the fields that it is for and its salt."""

    names: tuple[str, ...]
    transform: Transform
    salt: int
    # Those of the fields that its key calls masks, boxes or key points.
    targets: dict[str, Target]

    @property
    def coordinates(self) -> list[CoordinateTarget]:
        return [x for x in self.targets.values() if isinstance(x, CoordinateTarget)]

    @property
    def boxes(self) -> list[BoundingBoxes]:
        return [x for x in self.targets.values() if isinstance(x, BoundingBoxes)]

    @property
    def images(self) -> list[str]:
        """The fields whose own values it works on: all but boxes and key points."""
        return [x for x in self.names if not isinstance(self.targets.get(x), CoordinateTarget)]

    @property
    def guide(self) -> str | None:
        """The field that boxes and key points lie on: the first image, or else the first mask."""
        return min(self.images, key=lambda x: x in self.targets, default=None)


def size_field(name: str) -> str:
    return f"{name}_size"


def named_fields(dicts: Dicts) -> set[str]:
    return {name for key in _keys(dicts) for name in (*_names(key), *_labels(key))}


def targets_by_image(dicts: Dicts) -> dict[str, list[Target]]:
    """The masks, boxes and key points that share a key with each field."""
    found: dict[str, list[Target]] = {}
    for parts in map(_parts, _keys(dicts)):
        targets = [x for x in parts if isinstance(x, Target)]
        for name in (x for x in parts if isinstance(x, str) and targets):
            found.setdefault(name, []).extend(targets)
    return found


def uses_of(dicts: Dicts, fields: list[str]) -> Iterator[Use]:
    for step, entries in dicts.items():
        for key, transforms in entries.items():
            names = _names(key)
            targets = {x.field: x for x in _parts(key) if isinstance(x, Target)}
            if unknown := [name for name in (*names, *_labels(key)) if name not in fields]:
                raise ConfigError(f"transform names {unknown[0]!r}; the fields are {fields}")
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ConfigError(f"the transform key {key!r} names {repeated[0]!r} twice")
            listed = transforms if isinstance(transforms, Sequence) else [transforms]
            for place, transform in with_places(listed):
                # The first step draws as a dict alone does.
                yield Use(names, transform, make_key(*names, place, *[step] * bool(step)), targets)


def _keys(dicts: Dicts) -> list[Key]:
    return [key for entries in dicts.values() for key in entries]


def _parts(key: Key) -> tuple[str | Target, ...]:
    return key if isinstance(key, tuple) else (key,)


def _names(key: Key) -> tuple[str, ...]:
    return tuple(x.field if isinstance(x, Target) else x for x in _parts(key))


def _labels(key: Key) -> list[str]:
    return [name for x in _parts(key) if isinstance(x, BoundingBoxes) for name in x.labels]
