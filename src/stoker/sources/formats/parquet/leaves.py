"""The leaves of a file's schema: the columns that Parquet really stores, and what each holds."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import import_extra
from stoker.fields import VARIES

TEXT, BYTES = "text", "bytes"
IMAGE = {"_type": "Image"}  # As Hugging Face marks one.


class SchemaLeaf(NamedTuple):
    """Values of one type, inside any structs and lists."""

    name: str  # Its path through the structs, joined by dots.
    number: int  # Among the file's columns.
    kind: np.dtype[Any] | str | None  # TEXT, BYTES, or None for a type that is not read.
    lengths: tuple[int, ...]  # Of each list around it, where the schema fixes them.
    description: str
    shape: tuple[int, ...] | None = None  # What the schema says that a row is, beside its lists.
    feature: Mapping[str, Any] | None = None  # What Hugging Face says of it.
    null_is_nan: bool = False
    is_default: bool = True  # Whether it is a field if none are named.

    @property
    def is_image(self) -> bool:
        return self._is_bytes and not self.lengths and self._feature_type == "Image"

    @property
    def class_names(self) -> tuple[str, ...] | None:
        names = self.feature.get("names") if self.feature else None
        is_label = self._feature_type == "ClassLabel" and isinstance(names, list)
        return tuple(map(str, names or ())) if is_label else None

    @property
    def _is_bytes(self) -> bool:
        return isinstance(self.kind, str) and self.kind == BYTES

    @property
    def _feature_type(self) -> object:
        return self.feature and self.feature.get("_type")


def pyarrow(module: str = "pyarrow") -> Any:
    return import_extra(module, "parquet")


def leaves_of(schema: Any) -> list[SchemaLeaf]:
    """Of an Arrow schema, in the order of the file's columns."""
    features = _member(_member(_json(schema, b"huggingface"), "info"), "features")
    listed = _member(_json(schema, b"pandas"), "columns")
    columns = {str(_member(x, "field_name")): x for x in listed} if isinstance(listed, list) else {}
    found: list[SchemaLeaf] = []
    for field in schema:
        # pandas writes each NaN of its floats as a null.
        written = (str(_member(columns.get(field.name), x)) for x in ("numpy_type", "pandas_type"))
        has_nans = next(written).startswith("float") or "[float" in next(written)
        is_default = not field.name.startswith("__index_level_")
        start = SchemaLeaf(field.name, 0, None, (), "", null_is_nan=has_nans, is_default=is_default)
        found += _walk(field.type, start._replace(feature=_member(features, field.name)))
    return [leaf._replace(number=number) for number, leaf in enumerate(found)]


def is_list(kind: Any) -> bool:
    pa = pyarrow()
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)
    return isinstance(kind, (*lists, pa.LargeListViewType)) and not isinstance(kind, pa.MapType)


def _walk(kind: Any, leaf: SchemaLeaf) -> Iterator[SchemaLeaf]:
    pa, feature = pyarrow(), leaf.feature
    if isinstance(kind, pa.FixedShapeTensorType):
        (stored,) = _walk(kind.storage_type, leaf)
        if list(kind.permutation or ()) != sorted(kind.permutation or ()):
            stored = stored._replace(kind=None, description=str(kind))
        yield stored if leaf.lengths else stored._replace(shape=tuple(kind.shape))
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _walk(kind.storage_type, leaf)
    elif isinstance(kind, pa.DictionaryType):
        yield from _walk(kind.value_type, leaf)
    elif isinstance(kind, pa.StructType):
        for field in kind:
            member = leaf._replace(name=f"{leaf.name}.{field.name}")
            member = member._replace(feature=_member(feature, field.name))
            if _member(feature, "_type") == "Image":  # Its "path" only names what "bytes" holds.
                is_bytes = field.name == "bytes"
                member = leaf if is_bytes else member._replace(is_default=False)
            yield from _walk(field.type, member)
    elif isinstance(kind, pa.MapType):
        for field in (kind.key_field, kind.item_field):
            for inner in _walk(field.type, leaf):
                yield inner._replace(kind=None, description="a map")
    elif is_list(kind):
        inside = feature[0] if isinstance(feature, list) and feature else None
        inside = inside or _member(feature, "feature") or feature
        length = getattr(kind, "list_size", VARIES)
        # Hugging Face's Array2D and the like are plain lists, whose lengths it notes aside.
        if isinstance(shape := _member(feature, "shape"), list) and shape and _is_length(shape[0]):
            inside, length = {"shape": shape[1:]}, shape[0] or VARIES
        lengths = (*leaf.lengths, length)
        yield from _walk(kind.value_type, leaf._replace(lengths=lengths, feature=inside))
    else:
        found = _kind_of(kind)
        is_empty = not math.prod(leaf.lengths)
        description = "list of " * len(leaf.lengths) + str(kind if found is None else found)
        yield leaf._replace(
            kind=None if is_empty else found,
            description=description,
            feature=feature if isinstance(feature, dict) else None,
            null_is_nan=leaf.null_is_nan and pa.types.is_floating(kind),
        )


def _is_length(noted: object) -> bool:
    return noted is None or (type(noted) is int and 0 <= noted < 1 << 31)


def _kind_of(kind: Any) -> np.dtype[Any] | str | None:
    types = pyarrow().types
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return TEXT
    if "binary" in str(kind):
        return BYTES
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind):
        dtype: np.dtype[Any] = np.dtype(kind.to_pandas_dtype())
        return dtype
    if types.is_decimal(kind):
        return np.dtype(np.float64)
    if types.is_timestamp(kind) or types.is_duration(kind):
        return np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]" if types.is_date32(kind) else "M8[ms]")
    return None


def _json(schema: Any, key: bytes) -> Any:
    """Notes that cannot be read are none; the values do not depend on them."""
    try:
        return json.loads((schema.metadata or {}).get(key, b"null"))
    except (ValueError, RecursionError):
        return None


def _member(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else None
