"""Opens the reader for data that lies in arrays, files or other objects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stoker.io.open_files import OpenFiles
from stoker.sources.model.columns import Member
from stoker.sources.model.table import Table
from stoker.sources.model.view import View
from stoker.sources.reading.computed import ComputedReader, computed_fields
from stoker.sources.reading.fixed import FixedReader
from stoker.sources.reading.known_faults import KnownFaultsReader, damaged_rows
from stoker.sources.reading.reader import Reader, ReadPlan
from stoker.sources.reading.variable import VariableReader


def stored_view(labels: Sequence[str], members: Mapping[str, Member], **options: Any) -> View:
    """What a format ends with: each row is a sample, and each of `members` a field.

    `labels` name the parts, and `options` go to the `Table`.
    """
    columns = tuple(dict.fromkeys(x for member in members.values() for x in member.columns))
    return View.of(Table(tuple(labels), columns, open_stored, **options), members)


def open_stored(view: View, plan: ReadPlan | None) -> Reader:
    open_files = OpenFiles(holds=plan is not None)
    layouts = {name: x for name, x in view.layouts.items() if not x.dtype.hasobject}
    reader: Reader
    if len(layouts) == len(view.layouts):
        reader = FixedReader(view, plan, open_files)
    else:
        fixed = FixedReader(replace(view, layouts=layouts), plan, open_files)
        reader = VariableReader(view, plan, open_files, fixed)
    computed = computed_fields(view)
    reader = ComputedReader(view, reader, computed) if computed else reader
    damaged = damaged_rows(view)
    return KnownFaultsReader(view, reader, damaged) if damaged else reader
