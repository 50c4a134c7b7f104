"""Tables that give names to a field's integers, and one table for all of its files."""

import itertools
import posixpath
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

from stoker.sources.formats.conventions.attributes import Attributes
from stoker.sources.formats.conventions.frames import labels_in
from stoker.sources.formats.conventions.nodes import Variable
from stoker.sources.model.columns import StoredMember
from stoker.sources.model.packing import Packing

CodeTable: TypeAlias = dict[int, Hashable]

_NAMES_LISTED = 20


def code_table(variable: Variable, member: tuple[str, ...], dtype: np.dtype[Any]) -> CodeTable:
    """The name of each code, from an enum or CF's flags. Empty if it has none."""
    if dtype.kind not in "iuf":
        return {}
    if table := variable.type_codes(member):
        return table
    attributes = variable.attributes
    if "flag_values" in attributes and "flag_masks" not in attributes and not member:
        return _flags(attributes, dtype)
    return {}


def bit_names(attributes: Attributes) -> list[tuple[Any, ...]]:
    """CF's flags that are bits, several of which may be set in one value."""
    if "flag_masks" not in attributes:
        return []
    masks, values = (attributes.any_numbers(x).tolist() for x in ("flag_masks", "flag_values"))
    return sorted(
        zip(attributes.text("flag_meanings").split(), masks, values or masks, strict=False)
    )


def _flags(attributes: Attributes, dtype: np.dtype[Any]) -> CodeTable:
    values, names = attributes.any_numbers("flag_values"), attributes.text("flag_meanings").split()
    if len(values) != len(names) or not all(float(x).is_integer() for x in values):
        return {}
    # The cast gives them the sign that `_Unsigned` gave the values.
    codes = values.astype(np.int64).astype(dtype if dtype.kind in "iu" else np.int64)
    return dict(zip(codes.tolist(), names, strict=True))


def categories_of(
    variable: Variable, path: str, member: tuple[str, ...], dtype: np.dtype[Any]
) -> list[Hashable] | None:
    """The name of each code from 0 on, if it is a categorical of AnnData or pandas."""
    name = posixpath.basename(path)
    if dtype.kind not in "iuf":
        return None
    if member and name in ("obs", "var"):  # AnnData before 0.7.
        return labels_in(variable.parent.get(f"uns/{member[0]}_categories"))
    if member and name == "table":  # pandas' to_hdf(format="table").
        return labels_in(variable.parent.get(f"meta/{member[0]}/meta/table"), "values")
    if linked := variable.linked("categories"):  # AnnData 0.7.
        return labels_in(linked)
    return labels_in(variable.parent.get("categories")) if name == "codes" else None


class CommonCodes:
    """The first file's table of codes, grown by the names that later files add."""

    def __init__(self) -> None:
        # Each distinct table, with the first file that has it and all the parts that do.
        self._tables: dict[tuple[tuple[int, Hashable], ...], tuple[str, list[int]]] = {}
        self.names: CodeTable = {}  # The common table, once it has been applied.

    def add(self, number: int, label: str, table: CodeTable) -> None:
        if table:
            self._tables.setdefault(tuple(table.items()), (label, []))[1].append(number)

    def apply(
        self, by_part: list[StoredMember], decode: bool, are_categories: bool
    ) -> tuple[list[StoredMember], str]:
        """The field in each part with its codes renumbered, and what the user must know of that.

        Unlike enums and flags, categories name all the codes that a sound file has.
        """
        if len(self._tables) < 2:
            self.names = dict(next(iter(self._tables), ()))
            return by_part, ""
        fills = {
            fill for as_stored in by_part if as_stored.packing for fill in as_stored.packing.fills
        }
        tables = iter(self._tables.items())
        first, (first_label, _) = next(tables)
        names = self.names = dict(first)
        codes = {name: code for code, name in first}
        # Flags often leave the codes below their own unnamed, and use them all the same.
        unused = (x for x in itertools.count(min(names)) if x not in names and x not in fills)
        by_part, changed = list(by_part), ""
        for table, (label, numbers) in tables:
            for code, name in table:
                if name not in codes:
                    codes[name] = next(unused) if code in names else code
                    names[codes[name]] = name
            pairs = sorted((code, codes[name]) for code, name in table if names.get(code) != name)
            for number in numbers if pairs else ():
                by_part[number] = _recoded(by_part[number], tuple(pairs), decode)
                changed = changed or label
        for table, (_, numbers) in self._tables.items() if are_categories else ():
            for number in numbers if len(table) < len(names) else ():
                by_part[number] = by_part[number].with_code_count(len(table))
        if not changed:
            return by_part, ""
        listed = [f"{code}: {names[code]!r}" for code in sorted(names)[:_NAMES_LISTED]]
        more = ", and the other names as they first appear" * (len(names) > _NAMES_LISTED)
        return by_part, (
            f"has other codes in {changed} than in {first_label}, so all files are renumbered to "
            f"one table: {', '.join(listed)}{more}"
        )


def _recoded(
    as_stored: StoredMember, pairs: tuple[tuple[int, int], ...], decode: bool
) -> StoredMember:
    packing = as_stored.packing or Packing(as_stored.dtype)
    dtype = packing.dtype if decode else as_stored.dtype
    new = [code for _, code in pairs]
    while dtype.kind in "iu" and dtype.itemsize < 8 and not _holds(dtype, min(new), max(new)):
        dtype = np.dtype(f"{'i' if min(new) < 0 else dtype.kind}{2 * dtype.itemsize}")
    return as_stored._replace(packing=packing._replace(dtype=dtype, codes=pairs))


def _holds(dtype: np.dtype[Any], low: int, high: int) -> bool:
    return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
