"""Image files in class folders, read where they lie."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError, DataError
from stoker.io.file_list import FileList, locate_whole_files
from stoker.sources.formats.image_listing import list_images
from stoker.sources.model import excerpts
from stoker.sources.model.parts import ArrayPart, Part, RowIndex
from stoker.sources.model.table import Column, Member
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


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
        root = Path(root).expanduser().absolute()
        encoding = Encoding(mode, bool(apply_exif_orientation))
        names, classes, counts = list_images(root)
        numbers = ArrayPart(np.arange(len(names), dtype=np.int64))
        rows = RowIndex(numbers, bytes, FileList(root, names), locate_whole_files)
        part = _ImageFiles(
            numbers.shape, np.dtype(object), None, rows._replace(rows_are_files=True)
        )
        members = {"image": replace(Member.whole(Column("image", (part,))), encoding=encoding)}
        if classes:
            labels = np.repeat(np.arange(len(classes), dtype=np.int64), counts)
            members["label"] = Member.whole(Column("label", (ArrayPart(labels),)))
        super().__init__(stored_view([str(root)], members), classes or None)


class _ImageFiles(Part):
    """A folder's images as a part. Their names, and how a few of them start, tell it apart."""

    def excerpts(self) -> Iterator[bytes]:
        files = cast(FileList, self.objects[0])
        yield files.names.packed.tobytes()
        for number in range(0, len(files), len(files) // excerpts.FILE_EXCERPTS + 1):
            try:
                yield files.read(number, 0, excerpts.EXCERPT_BYTES)
            except DataError:  # Reading the sample reports it, or masks it.
                continue
