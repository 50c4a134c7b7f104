"""Warnings about windows of frames that each have a file, as the frames of videos often do."""

import itertools
import posixpath
import re

import numpy as np
from natsort import natsorted

from stoker.errors import warn
from stoker.fields import Array
from stoker.sources.model.columns import Column
from stoker.sources.model.view import View

_EXAMINED_EPISODES, _EXAMINED_FRAMES = 8, 128


def warn_of_unrelated_frames(view: View, firsts: Array, lengths: Array, across_files: bool) -> None:
    """Going by their names. `firsts` and `lengths` give the stretches that windows lie in."""
    column = next((x for x in view.columns if _is_files(x)), None)
    if column is None:
        return
    may_cross = across_files or view.samples.groups(firsts[:0]) is not None
    for first, length in zip(firsts[:_EXAMINED_EPISODES], lengths, strict=False):
        ids = np.r_[first : first + min(length - 1, _EXAMINED_FRAMES), first + length - 1]
        names = [view.table.name_row(row, column) for row in view.samples.rows(ids).tolist()]
        if not may_cross and posixpath.dirname(names[0]) != posixpath.dirname(names[-1]):
            warn(
                f"windows run across folders, from {names[0]} to {names[-1]}; if each folder is a "
                "video, mark them with grouped(by=...) first, and if not, pass across_files=True"
            )
            return
        if names == sorted(names) and (pair := _falling_pair(names)):
            unpack = "once they are unpacked, " * (not view.table.rows_are_files)
            warn(
                f"windows have {pair[0]} before {pair[1]}, since the names are sorted as text; "
                f"{unpack}stoker.Files with a glob takes them in the order of their numbers"
            )
            return


def _is_files(column: Column) -> bool:
    indexes = (part.row_index for part in column.parts)
    return all(x and (x.rows_are_files or x.in_archive) for x in indexes)


def _falling_pair(names: list[str]) -> tuple[str, str] | None:
    """Two neighbours that differ only in their numbers, where the higher comes first."""
    for one, other in itertools.pairwise(names):
        is_alike = re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other)
        if is_alike and natsorted([one, other])[0] != one:
            return one, other
    return None
