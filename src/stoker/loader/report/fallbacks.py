"""Which fields take a slower route than Stoker's own kernels, and why."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stoker.codecs.chunks.registry import why_missing
from stoker.codecs.images import jpeg
from stoker.codecs.images.whole import NOT_JPEG, RARE_JPEG
from stoker.errors import warn
from stoker.fields import VARIES
from stoker.loader.stages import FieldStages
from stoker.sources.model.columns import Column
from stoker.sources.model.parts import Part
from stoker.sources.model.view import View
from stoker.sources.reading.column_info import usable_index
from stoker.sources.reading.variable_column import kind_of_index
from stoker.units import format_bytes

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
# With less than this, the slower route costs an epoch under a second or so.
_COSTLY_BYTES = 32 * 10**6
_COSTLY_VARIABLE_ROWS = 50_000


class _SlowColumn(NamedTuple):
    """A column of which some parts are read by their format's own library."""

    column: Column
    parts: list[Part]

    @property
    def missing_codecs(self) -> list[str]:
        """Why codecs that would read these parts cannot be reached."""
        stored = (x.row_index.references if x.row_index else x for x in self.parts)
        codecs = {codec for part in stored if part.index for codec in part.index.codecs}
        return sorted({reason for codec in codecs if (reason := why_missing(codec))})

    def sentence(self) -> str:
        column, fallback = self.column, self.parts[0].fallback
        assert fallback
        where = ""
        if len(self.parts) < len(column.parts):
            where = f" in {len(self.parts):,} of {len(column.parts):,} files or groups"
        cause = "; ".join(self.missing_codecs) or (
            f"Stoker has no native route for its type, layout or filters ({column.storage})"
        )
        return (
            f"{column.name!r} is read through {fallback.library}{where}, one thread at a time, "
            f"because {cause}."
        )

    def cost(self) -> str | None:
        """How much is read that way, or None if it is too little to matter."""
        if self.column.is_variable:
            rows = sum(part.shape[0] for part in self.parts)
            return f"{rows:,} rows" if rows >= _COSTLY_VARIABLE_ROWS else None
        nbytes = sum(part.shape[0] * part.row_bytes for part in self.parts)
        return format_bytes(nbytes) if nbytes >= _COSTLY_BYTES else None


def warn_of_costly_fallbacks(view: View) -> None:
    """One warning for all the columns. A codec that is missing has given its own."""
    costly = [x for x in _slow_columns(view) if x.cost() and not x.missing_codecs]
    if costly:
        warn(
            " ".join(f"{x.sentence()} That is {x.cost()}." for x in costly)
            + " As plain datasets with gzip or zstd, they would be decoded on all threads."
        )


def fallbacks_of_source(view: View) -> tuple[str, ...]:
    """A sentence for each fallback that is known without decoding anything."""
    return _sentences(view, {name: set() for name in view.encodings})


def fallbacks_of_loader(stages: FieldStages) -> tuple[str, ...]:
    """Those of the source, and what decoding has found so far."""
    found = {
        name: set(stage.slow_routes)
        for together in stages.decoded_together
        for name, stage in together.items()
        if stage.decodes_files
    }
    return _sentences(stages.view, found)


def _sentences(view: View, slow_routes: dict[str, set[str]]) -> tuple[str, ...]:
    sentences = [slow.sentence() for slow in _slow_columns(view)]
    for name, kinds in slow_routes.items():
        sentences += _image_sentences(view, name, kinds)
    return tuple(sentences)


def _slow_columns(view: View) -> Iterator[_SlowColumn]:
    for column in view.columns:
        is_slow = [bool(x.fallback) and not _is_native(column, x) for x in column.alike.examples]
        if any(is_slow):
            parts = [*itertools.compress(column.parts, np.take(is_slow, column.alike.example_of))]
            yield _SlowColumn(column, parts)


def _is_native(column: Column, part: Part) -> bool:
    if column.is_variable:
        return VARIES not in column.row_shape and bool(kind_of_index(part))
    return bool(usable_index(part))


def _image_sentences(view: View, name: str, kinds: set[str]) -> Sequence[str]:
    may_hold_jpegs = True
    if names := view.layouts[name].members[0].column.parts[0].file_names:
        jpegs = names.count_ending_in(_JPEG_SUFFIXES)
        may_hold_jpegs = jpegs > 0 or RARE_JPEG in kinds
        kinds = kinds | {NOT_JPEG} if jpegs < len(names) else kinds
    sentences = []
    if may_hold_jpegs and (reason := jpeg.why_missing()):
        sentences.append(f"In {name!r}, JPEGs are decoded by Pillow, because {reason}.")
        kinds = kinds - {RARE_JPEG}
    return sentences + [f"In {name!r}, {kind}." for kind in sorted(kinds)]
