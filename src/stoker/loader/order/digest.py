"""The digest by which a checkpoint recognises its data."""

import hashlib
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from stoker.sources.model.columns import Column
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.parts import Part
from stoker.sources.model.samples import digest_of
from stoker.sources.model.view import View


def digest(view: View) -> str:
    """Equal for the same samples of the same data, whichever route reads them."""
    layouts = [
        (
            name,
            layout.field.shape,
            "int64" if name in view.encodings else layout.dtype.name,  # As version 1 has it.
            digest_of(layout.which, layout.offsets),
            *_beyond_the_first_release(layout),
        )
        for name, layout in sorted(view.layouts.items())
    ]
    draw = () if view.draw is None else (view.draw.describe(),)
    text = repr((view.table.digest, view.samples.describe(), layouts, *draw))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def codecs_missing_for(view: View, stored_digest: str) -> frozenset[str] | None:
    """The codecs without which `view` has this digest, or None if it is of other data.

    The first release gave a file another digest, and another streamed order, in a process that
    lacked one of the file's codecs and read it through h5py. Its states must still go on.
    """
    for missing in _sets_of_codecs(view):
        if digest(without_codecs(view, missing)) == stored_digest:
            return missing
    return None


def without_codecs(view: View, missing: Collection[str]) -> View:
    """`view` as the first release saw it without those codecs. It is not for reading."""

    def hide_indexes(column: Column) -> Column:
        parts = (replace(x, index=None) if _codecs(x) & {*missing} else x for x in column.parts)
        return replace(column, parts=tuple(parts))

    return view.with_columns(hide_indexes) if missing else view


def _beyond_the_first_release(layout: FieldLayout) -> Iterator[object]:
    """Nothing for a layout that the first release had, whose digest must stay as it is."""
    if layout.joint:
        yield layout.joint.axis, layout.joint.lengths
    if layout.fill is not None:
        yield layout.fill.tobytes()
    if layout.pads_with_zero:
        yield "zero"
    for sparse in (member.sparse for member in layout.members if member.sparse):
        yield digest_of(*(places for places in sparse.places if places is not None))


def _sets_of_codecs(view: View) -> Iterator[frozenset[str]]:
    """The smallest first. Of sets that hide the same parts, only one is given."""
    chains = {_codecs(part) for column in view.table.columns for part in column.alike.examples}
    names, tried = sorted(frozenset().union(*chains)), set()
    for size in range(len(names) + 1):
        for missing in map(frozenset, itertools.combinations(names, size)):
            hidden = frozenset(chain for chain in chains if chain & missing)
            if hidden not in tried:
                tried.add(hidden)
                yield missing


def _codecs(part: Part) -> frozenset[str]:
    """Those whose absence would send the part to its fallback."""
    return frozenset(x.name for x in part.index.codecs) if part.index and part.fallback else _NONE


_NONE = frozenset[str]()
