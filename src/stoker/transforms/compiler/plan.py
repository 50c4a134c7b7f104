"""The stages of all fields, with the sizes that their transforms report on the way."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field
from stoker.transforms.compiler.chain import Chain, SharedCrop
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.compiler.uses import size_field
from stoker.transforms.targets.scene import Turn


class FieldPlan(NamedTuple):
    """What some dicts of transforms have become."""

    by_field: dict[str, list[Stage]]
    # For each field that PadTo pads, one sample's lengths before that. Stages fill in VARIES.
    unpadded: dict[str, Array]
    shared_crops: list[SharedCrop]

    @classmethod
    def of(cls, chains: Mapping[str, Chain], *, keeps_boxes: bool) -> "FieldPlan":
        unpadded = {name: x.unpadded for name, x in chains.items() if x.unpadded is not None}
        if taken := [size_field(name) for name in unpadded if size_field(name) in chains]:
            raise ConfigError(f"PadTo adds the field {taken[0]!r}; rename yours with select()")
        shared_crops = {id(x): x for chain in chains.values() for x in chain.shared_crops}
        by_field = {name: chain.finish(keeps_boxes=keeps_boxes) for name, chain in chains.items()}
        return cls(by_field, unpadded, list(shared_crops.values()))

    @property
    def stages(self) -> list[Stage]:
        return [stage for stages in self.by_field.values() for stage in stages]

    @property
    def size_fields(self) -> dict[str, Field]:
        return {size_field(name): Field(x.shape, np.int64) for name, x in self.unpadded.items()}

    def in_turn(self, turn: Turn) -> dict[str, slice]:
        """Which of each field's stages run in that turn."""
        found = {}
        for name, stages in self.by_field.items():
            turns = [stage.turn for stage in stages]
            first = turns.index(Turn.EARLY) + 1 if Turn.EARLY in turns else 0
            end = turns.index(Turn.LATE) if Turn.LATE in turns else len(turns)
            found[name] = slice(*(0, first, end, len(turns))[turn : turn + 2])
        return found

    def outputs(self, inputs: Mapping[str, Field]) -> dict[str, Field]:
        return {**inputs, **{name: x[-1].output for name, x in self.by_field.items() if x}}

    def planned(self, inputs: Mapping[str, Field]) -> dict[str, Field]:
        return {**inputs, **{name: x[-1].planned for name, x in self.by_field.items() if x}}

    def new_unpadded(self, count: int) -> dict[str, Array]:
        """The `Work.unpadded` of each field that has one."""
        return {name: np.full((count, *x.shape), x, np.int64) for name, x in self.unpadded.items()}

    def new_uncropped(self, count: int) -> dict[str, Array]:
        """The `Work.uncropped` of each field that has one, as (samples, shared crops, 2)."""
        names = [name for crop in self.shared_crops for name in crop.numbers]
        return {name: np.full((count, names.count(name), 2), VARIES) for name in names}

    def misaligned(self, uncropped: Mapping[str, Array]) -> Iterator[tuple[int, DataError]]:
        """The samples whose fields share a crop, but differed in size before it."""
        for known, numbers in self.shared_crops:
            sizes = dict[str, Any](known) | {x: uncropped[x][:, k] for x, k in numbers.items()}
            found = np.broadcast_arrays(*sizes.values())
            # A window that is all padding has no size, and a stage on a device reports none.
            differs = np.ptp(found, axis=0).any(axis=1) & (np.min(found, axis=(0, 2)) > 0)
            for index in np.flatnonzero(differs).tolist():
                sides = {x: tuple(y[index].tolist()) for x, y in zip(sizes, found, strict=True)}
                cause = f"fields that share a crop must have one height and width, not {sides}"
                yield index, DataError(cause)
