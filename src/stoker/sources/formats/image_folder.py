"""Image files in class folders, read where they lie."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stoker.codecs.images import Encoding, FileList
from stoker.errors import ConfigError
from stoker.sources.formats.image_listing import list_images
from stoker.sources.model.storage import Column, Member, MemoryPart, Store
from stoker.sources.model.view import View
from stoker.sources.source import StoredSource

_EXCERPTS = 16
_EXCERPT_BYTES = 4096


class ImageFolder(StoredSource):
    """JPEG, PNG, WebP, BMP and TIFF files in one folder for each class, or in one flat folder.

    `mode` and `apply_exif_orientation` are those of `transforms.Decode`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        mode: str = "RGB",
        apply_exif_orientation: bool = True,
    ) -> None:
        if not isinstance(root, str | os.PathLike):
            raise ConfigError(f"root must be the path of one folder, not {root!r}")
        root, encoding = (
            Path(root).expanduser().absolute(),
            Encoding(mode, bool(apply_exif_orientation)),
        )
        names, classes, counts = list_images(root)
        files, numbers = FileList(root, names), np.arange(len(names), dtype=np.int64)
        images = Column("image", (_FileNumbers(numbers.shape, numbers.dtype, numbers, files),))
        members = {"image": replace(Member.whole(images), encoding=replace(encoding, files=files))}
        if classes:
            labels = np.repeat(np.arange(len(classes), dtype=np.int64), counts)
            members["label"] = Member.whole(Column("label", (MemoryPart.of(labels),)))
        columns = tuple(member.column for member in members.values())
        store = Store((str(root),), columns, row_files=files)
        super().__init__(View.of(store, members), classes or None)


@dataclass(frozen=True, eq=False)
class _FileNumbers(MemoryPart):
    listed: FileList

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shape, self.dtype, self.array, self.listed)

    def excerpts(self) -> Iterator[bytes]:
        yield self.listed.packed.tobytes()
        for number in range(0, len(self.listed), len(self.listed) // _EXCERPTS + 1):
            try:
                with self.listed.path(number).open("rb") as stream:
                    yield stream.read(_EXCERPT_BYTES)
            except OSError:  # Reading the sample reports it, or masks it.
                continue
