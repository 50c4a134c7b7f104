"""The stages of boxes, key points, and the fields that have a row or a count for them."""

import abc

import numpy as np

from stoker.errors import DataError
from stoker.fields import VARIES, Array, Field
from stoker.native.program import Meter, Program
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.targets.followers import Follower
from stoker.transforms.targets.lists import ListLayout, starts
from stoker.transforms.targets.scene import Lists, Remaining, Turn

# What lies between a `TakeStage` and the stage after it, which reads the scene instead.
_NOTHING = Field((), np.uint8)


class TakeStage(Stage):
    """The stage that puts a field's lists into the scene.

    With a `count_name`, it also puts there the lengths that an earlier PadTo found.
    """

    runs_python = True
    turn = Turn.EARLY

    def __init__(self, name: str, layout: ListLayout, count_name: str | None = None) -> None:
        self.input, self.output = layout.field, _NOTHING
        self._name, self._layout, self._count_name = name, layout, count_name

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.TRANSFORM):
            work.scene.taken[self._name] = self._layout.read(self, work)
            if self._count_name and work.unpadded is not None:
                work.scene.taken[self._count_name] = _as_lists(work.unpadded.flatten())


class _WritingStage(Stage):
    """A stage that writes a field's lists, once the images' sizes are known."""

    runs_python = True
    turn = Turn.LATE

    def __init__(self, name: str, layout: ListLayout, planned: Field, follower: Follower) -> None:
        self.input, self.output = _NOTHING, layout.field
        self._name, self._layout, self._follower = name, layout, follower
        is_loose = VARIES in self.output.shape
        self._planned = Field(planned.shape, self.output.dtype) if is_loose else self.output

    @property
    def planned(self) -> Field:
        return self._planned

    @abc.abstractmethod
    def _lists(self, work: Work) -> Lists: ...

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.TRANSFORM):
            lists = self._lists(work)
            self._layout.write(self, work, lists)
            if work.unpadded is not None and work.unpadded.shape[1:] == self._layout.outer:
                work.unpadded[...] = lists.lengths.reshape(work.unpadded.shape)

    def _remaining(self, work: Work) -> Remaining | None:
        if self._follower.name not in work.scene.taken:
            return None
        return self._follower.remaining(work.scene, work.keys[: work.count], work.faults)


class FollowStage(_WritingStage):
    """Writes the boxes or key points themselves."""

    def _lists(self, work: Work) -> Lists:
        remaining = self._remaining(work)
        assert remaining
        return remaining.lists


class CountStage(_WritingStage):
    """Brings a stored count up to date."""

    def _lists(self, work: Work) -> Lists:
        remaining = self._remaining(work)
        return _as_lists(remaining.lists.lengths) if remaining else work.scene.taken[self._name]


class LabelStage(_WritingStage):
    """Keeps the rows whose boxes remain."""

    def __init__(self, name: str, layout: ListLayout, planned: Field, follower: Follower) -> None:
        super().__init__(name, layout, planned, follower)
        self.input = layout.field

    def _lists(self, work: Work) -> Lists:
        labels, remaining = self._layout.read(self, work), self._remaining(work)
        if not remaining:
            return labels
        misfits = labels.lengths < remaining.given
        if self._layout.is_ragged:
            stored = work.scene.taken[self._follower.name].lengths
            misfits = (labels.lengths != remaining.given) & (labels.lengths != stored)
        for index in np.flatnonzero(misfits).tolist():
            cause = f"it has {labels.lengths[index]} rows for {remaining.given[index]} boxes"
            work.faults.setdefault(index // self._layout.frames, DataError(cause))
        picks = (starts(labels.lengths)[remaining.owners] + remaining.places)[
            ~misfits[remaining.owners]
        ]
        return Lists(labels.rows[picks], remaining.lists.lengths * ~misfits, labels.width)


def _as_lists(counts: Array) -> Lists:
    return Lists(counts, np.ones(len(counts), np.int64), 1)
