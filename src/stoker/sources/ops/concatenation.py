"""Several sources, one after the other."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import VARIES, Field
from stoker.sources.model.composed import Chained
from stoker.sources.model.draws import Draw
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.numbering import Numbering
from stoker.sources.model.samples import AllRows, Samples
from stoker.sources.model.view import View
from stoker.sources.ops.categories import with_common_categories
from stoker.sources.ops.computed import as_stored, computed_layouts
from stoker.sources.ops.continuation import Continuation, can_continue
from stoker.sources.ops.groups import Grouped, own_groups
from stoker.sources.ops.joins import jumps_of_all, labelled, with_a_row_each


def concatenated(views: Sequence[View]) -> View:
    _require_same_names(views)
    views = [view for view in views if len(view.samples)] or views[:1]
    first = views[0]
    if all(x.table is first.table and x.layouts == first.layouts for x in views):
        return _chained(first, views, [0] * len(views))  # They then share what is kept.
    views = [labelled(as_stored(view)) for view in views]
    for name in first.layouts:
        views = with_common_categories(views, name)
        _require_same_field(views, name)
        _warn_of_other_meaning([view.layouts[name] for view in views], name)
    if unlike := [x for x in first.layouts if not can_continue([y.layouts[x] for y in views])]:
        views = [_computing(view, unlike) for view in views]
        warn(
            f"the sources store {unlike[0]!r} too differently to be read as one, so it is read "
            "for each batch, with no cache; stack or take windows after concat(), if you can"
        )
    tables, continuation = [view.table for view in views], Continuation(views)
    shifts = [0, *itertools.accumulate(table.row_count for table in tables[:-1])]
    table = replace(
        tables[0],
        labels=tuple(label for table in tables for label in table.labels),
        parts_are_groups=any(table.parts_are_groups for table in tables),
        may_map=all(table.may_map for table in tables),
        time_jumps=functools.partial(jumps_of_all, tables, shifts),
        own_parts=Numbering.chained([table.parts for table in tables]),
    )
    layouts = {name: continuation.layout(name) for name in first.layouts}
    return _chained(replace(views[0], table=table).with_layouts(layouts), views, shifts)


def _chained(whole: View, views: Sequence[View], shifts: Sequence[int]) -> View:
    """`whole` with the samples of `views`, whose rows lie so much further on in its table."""
    counts, draws = [len(view.samples) for view in views], [view.draw for view in views]
    samples: Samples = Chained([view.samples for view in views], shifts)
    if sum(counts) == whole.table.row_count and all(isinstance(x.samples, AllRows) for x in views):
        samples = AllRows(sum(counts))
    if any(map(own_groups, views)):
        groups = [Numbering.of(map(x.groups, x.samples.scan_ids())) for x in views]
        samples = Grouped(samples, Numbering.chained(groups))
    is_drawn = any(draw is not None for draw in draws)
    return replace(whole, samples=samples, draw=Draw.chained(draws, counts) if is_drawn else None)


def _computing(view: View, names: Sequence[str]) -> View:
    """With those fields read through `view` itself, which makes them plain rows."""
    for name in names:
        layout = view.layouts[name]
        if layout.varies or (layout.patched and view.samples.has_random_origins):
            raise ConfigError(
                f"{view.table.labels[0]} stores {name!r} otherwise than another of the sources, so "
                "its shape must be fixed; take patches, stacks and windows after concat()"
            )
    own = with_a_row_each(view)
    # A computed column is one part, so the table must remember where its files end.
    table = replace(own.table, own_parts=own.table.parts)
    layouts = {**own.layouts, **computed_layouts(view, names, table)}
    return replace(own, table=table).with_layouts(layouts)


def _require_same_names(views: Sequence[View]) -> None:
    for view in views:
        for one, other in ((view, views[0]), (views[0], view)):
            if lacking := [name for name in one.fields if name not in other.fields]:
                raise DataError(
                    f"{one.table.labels[0]} has the field {lacking[0]!r}, which "
                    f"{other.table.labels[0]} lacks; give the sources the same fields with select()"
                )
        if view.patch != views[0].patch:
            raise DataError(
                f"the patches are {views[0].patch} in {views[0].table.labels[0]}, but "
                f"{view.patch} in {view.table.labels[0]}"
            )


def _require_same_field(views: Sequence[View], name: str) -> None:
    """An axis may differ in length between sources if it does so within one of them."""
    fields = [_field(view, name) for view in views]
    if len({x.dtype.hasobject and not x.shape for x in fields}) > 1:
        fields = [view.decoded_fields[name] for view in views]
    free = {k for field in fields for k, length in enumerate(field.shape) if length == VARIES}
    kinds = [
        (
            x.dtype,
            [VARIES if k in free else n for k, n in enumerate(x.shape)],
            vars(y.encodings[name]) if name in y.encodings else None,
        )
        for x, y in zip(fields, views, strict=True)
    ]
    for view, field, kind in zip(views, fields, kinds, strict=True):
        if kind != kinds[0]:
            decoding = "; their images must be decoded alike" * (kind[:2] == kinds[0][:2])
            raise DataError(
                f"field {name!r} is {fields[0]} in {views[0].table.labels[0]}, but {field} in "
                f"{view.table.labels[0]}{decoding}"
            )
    members = [(view, x) for view in views for x in view.layouts[name].members]
    packed = {x.unpacked: view for view, x in members if x.has_packing}
    if len(packed) > 1:
        raise DataError(
            f"field {name!r} is decoded in {packed[True].table.labels[0]}, but as stored in "
            f"{packed[False].table.labels[0]}; open both with decode=True"
        )


def _warn_of_other_meaning(layouts: Sequence[FieldLayout], name: str) -> None:
    first = layouts[0]
    for layout in (x for x in layouts[1:] if x.which.size == first.which.size):
        for ours, theirs in dict.fromkeys(zip(layout.which.flat, first.which.flat, strict=True)):
            own, other = layout.members[ours].meaning, first.members[theirs].meaning
            if own and other and (found := own.unlike(other, is_cropped=layout.patched)):
                warn(f"field {name!r}: {found}; concat() leaves the values as they are")
                return


def _field(view: View, name: str) -> Field:
    """As users see it, but with the shape of ragged rows, if that is known."""
    layout = view.layouts[name]
    if content := layout.content:
        return Field(layout.field.shape + content.shape, np.dtype(content.dtype).newbyteorder("="))
    return view.decoded_fields[name]
