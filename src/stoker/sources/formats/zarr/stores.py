"""A store's tree of groups and arrays, read from its metadata documents as it is needed."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from natsort import natsorted

from stoker.errors import DataError
from stoker.io.remote.client import RefusedError
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.metadata import Document
from stoker.sources.formats.zarr.places import MAX_DOCUMENT_BYTES, Place, each, inner_path, join
from stoker.sources.formats.zarr.urls import is_forbidden

_NODE, _ARRAY, _GROUP, _ATTRIBUTES = "zarr.json", ".zarray", ".zgroup", ".zattrs"
_CONSOLIDATED = ".zmetadata"
ROOT_DOCUMENTS = (_NODE, _ARRAY, _GROUP, _CONSOLIDATED)
_BY_FORMAT = {2: (_ARRAY, _GROUP, _ATTRIBUTES), 3: (_NODE,)}


@dataclass(frozen=True, eq=False)
class ZarrGroup:
    """A group, whose members `Store.node` gives."""

    path: str
    attrs: Document
    _store: "Store" = field(repr=False)

    def children(self) -> list[str]:
        """The names of the arrays and groups in it, in natural order."""
        return self._store.children(self.path)


class Store:
    """One store. Making it asks at once for every document that may describe the root or `wanted`.

    A node's own documents come before consolidated ones, which can be stale.
    """

    def __init__(self, place: Place, wanted: Iterable[str] = (), *, lists: bool = False) -> None:
        """With `lists`, the root's folders are asked for in the same round trip."""
        self.label, self.is_local, self._place = place.label, place.is_local, place
        self._answers: dict[str, bytes | RefusedError | None] = {}
        self._nodes: dict[str, ZarrArray | ZarrGroup | None] = {}
        root = [*ROOT_DOCUMENTS, _ATTRIBUTES]
        paths = [inner_path(path, self.label) for path in wanted]
        keys = [join(path, name) for path in paths for name in (_NODE, _ARRAY, _ATTRIBUTES)]
        self._purpose = (paths, lists)
        recalled = place.recall_keys(self._purpose)
        self._ask(root + keys + recalled, lists=lists and not place.is_local)

        self._formats: tuple[int, ...] = (3, 2)
        self.has_root = any(self._has(name) for name in ROOT_DOCUMENTS)
        if self.has_root:
            self._formats = (3,) if self._has(_NODE) else (2,)
        # One of these keys is always absent, so they show how the store answers for such keys.
        self._forbids_absent_keys = all(self._answers[name] is not None for name in root)
        self._consolidated = self._read_consolidated()

    @property
    def refusal(self) -> RefusedError | None:
        """The first that a document met with."""
        return next((x for x in self._answers.values() if isinstance(x, RefusedError)), None)

    def node(self, path: str) -> ZarrArray | ZarrGroup | None:
        """None if there is nothing at `path`. The root is "", and may be an array."""
        path = inner_path(path, self.label)
        if path not in self._nodes:
            self._nodes[path] = self._find(path) or (None if path else ZarrGroup("", {}, self))
        return self._nodes[path]

    def is_described(self, path: str) -> bool:
        """Whether what has been fetched is enough for `node`. A group of version 2 needs more."""
        path = inner_path(path, self.label)
        return self._has(join(path, _NODE)) or self._has(join(path, _ARRAY))

    def prefetch(self, paths: Iterable[str]) -> None:
        """Ask for the documents of many nodes at once, so that `node` needs no round trip."""
        paths = [x for x in (inner_path(x, self.label) for x in paths) if x not in self._nodes]
        names = [name for version in self._formats for name in _BY_FORMAT[version]]
        asked = len(self._answers)
        self._ask([join(path, name) for path in paths for name in names])
        if len(self._answers) > asked and not self.is_local:
            self._place.note_keys(self._purpose, list(self._answers))

    def children(self, path: str) -> list[str]:
        names = self._place.folders(path)
        if names is None:
            if self._consolidated is None:
                raise DataError(
                    f"{join(self.label, path)} cannot be listed and has no consolidated metadata, "
                    "so its arrays cannot be found; name them with fields="
                )
            nodes = (key.rpartition("/")[0].rpartition("/") for key in self._consolidated)
            names = list({name for parent, _, name in nodes if parent == path and name})
        self.prefetch(join(path, name) for name in names)
        return natsorted(name for name in names if self.node(join(path, name)))

    def _find(self, path: str) -> ZarrArray | ZarrGroup | None:
        if not self.is_described(path):
            self.prefetch([path])
        for look_up in (self._own, self._from_consolidated):
            if 3 in self._formats and (document := look_up(key := join(path, _NODE))) is not None:
                return self._make(path, key, document, document.get("attributes"))
            for key in (join(path, name) for name in (_ARRAY, _GROUP) if 2 in self._formats):
                if (document := look_up(key)) is not None:
                    return self._make(path, key, document, self._attributes(path))
        for name in (name for version in self._formats for name in _BY_FORMAT[version]):
            self._require_absent(join(path, name))
        return None

    def _make(self, path: str, key: str, document: Document, attrs: Any) -> ZarrArray | ZarrGroup:
        version, attrs = 3 if key.endswith(_NODE) else 2, {} if attrs is None else attrs
        kinds = {_ARRAY: "array", _GROUP: "group", _NODE: document.get("node_type")}
        kind = kinds[key.rpartition("/")[2]]
        if document.get("zarr_format") != version or kind not in ("array", "group"):
            raise self._damaged(key, f"it describes no array or group of Zarr version {version}")
        if not isinstance(attrs, dict):
            raise self._damaged(key, "its attributes are no JSON object")
        if kind == "group":
            return ZarrGroup(path, attrs, self)
        return ZarrArray(self._place, path, document, attrs)

    def _attributes(self, path: str) -> Document | None:
        """Those of version 2, where having none is the same as having no document of them."""
        key = join(path, _ATTRIBUTES)
        if self._has(key):
            return self._own(key)
        is_own = self._has(join(path, _ARRAY)) or self._has(join(path, _GROUP))
        if is_own and self._answers[key] is None:
            return None
        if (attributes := self._from_consolidated(key)) is None:
            self._require_absent(key)
        return attributes

    def _read_consolidated(self) -> dict[str, Any] | None:
        """The consolidated documents, by the keys of their originals."""
        key = _NODE if self._has(_NODE) else _CONSOLIDATED
        document: Any = self._own(key)
        if key == _NODE:
            document = document.get("consolidated_metadata")
        if document is None:
            return None
        if not isinstance(document, dict) or not isinstance(document.get("metadata"), dict):
            raise self._damaged(key, "its consolidated metadata lists nothing")
        name = _NODE if key == _NODE else ""
        return {join(inner_path(x, self.label), name): y for x, y in document["metadata"].items()}

    def _own(self, key: str) -> Document | None:
        if not isinstance(stored := self._answers.get(key), bytes):
            return None
        if len(stored) >= MAX_DOCUMENT_BYTES:
            raise self._damaged(key, f"it has {MAX_DOCUMENT_BYTES:,} bytes or more")
        try:
            return self._as_document(key, json.loads(stored))
        except (RecursionError, ValueError) as error:
            raise self._damaged(key, f"it is no JSON ({error})") from error

    def _from_consolidated(self, key: str) -> Document | None:
        document = (self._consolidated or {}).get(key)
        return None if document is None else self._as_document(key, document)

    def _as_document(self, key: str, value: object) -> Document:
        if not isinstance(value, dict):
            raise self._damaged(key, "it is no JSON object")
        return value

    def _damaged(self, key: str, cause: str) -> DataError:
        return DataError(f"{self.label}/{key} is damaged: {cause}")

    def _has(self, key: str) -> bool:
        return isinstance(self._answers.get(key), bytes)

    def _require_absent(self, key: str) -> None:
        answer = self._answers.get(key)
        if isinstance(answer, RefusedError) and not self._forbids_absent_keys:
            raise answer

    def _ask(self, keys: list[str], *, lists: bool = False) -> None:
        def answer(key: str | None) -> None:
            if key is None:
                self._place.folders("")
                return
            try:
                self._answers[key] = self._place.document(key)
            except RefusedError as error:
                if not is_forbidden(error):
                    raise
                self._answers[key] = error

        unknown = [key for key in dict.fromkeys(keys) if key not in self._answers]
        each(answer, [*unknown, *[None] * lists], self._place.is_local)
