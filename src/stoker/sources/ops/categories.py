"""Brings the codes of several sources into one table of categories."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.sources.model.columns import Member, StoredMember
from stoker.sources.model.computed import ComputedPart
from stoker.sources.model.packing import Packing
from stoker.sources.model.view import View


def with_common_categories(views: Sequence[View], name: str) -> list[View]:
    """The views, with that field's codes counted in the union of their categories."""
    layouts = [view.layouts[name] for view in views]
    tables = [[member.categories for member in layout.members] for layout in layouts]
    named = [any(x is not None for x in own) for own in tables]
    if not any(named):
        return list(views)
    for view, own in zip(views, tables, strict=True):
        if None in own:
            raise DataError(
                f"field {name!r} has categories in {views[named.index(True)].table.labels[0]}, but "
                f"only numbers in {view.table.labels[0]}"
            )
    union = tuple(dict.fromkeys(x for own in tables for table in own for x in table or ()))
    for view, layout in zip(views, layouts, strict=True):
        for member in filter(_bypasses_kernels, layout.members):
            if member.categories != union[: len(member.categories or ())]:
                raise DataError(
                    f"field {name!r} has other categories in {view.table.labels[0]} than in "
                    f"{views[0].table.labels[0]}, and codes that lie in lists, or that a source of "
                    "your own gives, cannot be renumbered"
                )
    dtype = np.result_type(np.min_scalar_type(-len(union)), *(x.dtype for x in layouts))
    return [
        replace(
            view,
            layouts={
                **view.layouts,
                name: replace(
                    x, members=tuple(_recoded(m, union, dtype) for m in x.members), dtype=dtype
                ),
            },
        )
        for view, x in zip(views, layouts, strict=True)
    ]


def _bypasses_kernels(member: Member) -> bool:
    """Whether Python gives any of its values, and so applies no packing."""
    column = member.column
    return column.is_variable or any(isinstance(x, ComputedPart) for x in column.alike.examples)


def _recoded(member: Member, union: tuple[Hashable, ...], dtype: np.dtype[Any]) -> Member:
    places = {category: code for code, category in enumerate(union)}
    new = {code: places[category] for code, category in enumerate(member.categories or ())}

    def recoded(as_stored: StoredMember) -> StoredMember:
        packing = as_stored.packing or Packing(dtype)
        codes = new | {stored: new.get(old, old) for stored, old in packing.codes}
        pairs = tuple(sorted(pair for pair in codes.items() if pair[0] != pair[1]))
        as_stored = as_stored._replace(packing=packing._replace(dtype=dtype, codes=pairs))
        return as_stored.with_code_count(len(new)) if len(new) < len(union) else as_stored

    kinds = {as_stored: recoded(as_stored) for as_stored in set(member.stored)}
    stored = tuple(kinds[as_stored] for as_stored in member.stored)
    return replace(member, dtype=dtype, stored=stored, categories=union)
