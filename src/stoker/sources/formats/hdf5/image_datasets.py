"""Files in which each dataset is the bytes of one image file.

There may be a million, so they become the rows of one part, and not a part each.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from stoker.fields import VARIES, Field
from stoker.io.objects import EXTENT
from stoker.io.packed_names import PackedNames
from stoker.sources.formats.conventions.arguments import SourceArguments
from stoker.sources.formats.hdf5.access import ITSELF, file_of, names_like, open_file, with_headers
from stoker.sources.formats.hdf5.paths import FileName, location_of
from stoker.sources.formats.image_listing import SIGNATURE_BYTES, starts_like_an_image
from stoker.sources.formats.progress import Progress
from stoker.sources.model import excerpts
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import ArrayPart, Part, RowIndex, RowNames
from stoker.sources.model.view import View
from stoker.sources.reading.stored import stored_view


class _ImageDatasets(Part):
    """Their sizes, and a little of a few, tell them apart."""

    def excerpts(self) -> Iterator[bytes]:
        assert self.row_index
        yield self.row_sizes.astype("<i8").tobytes()
        yield from excerpts.of_extents(self.objects[0], self.row_index.references.values())


def image_datasets(
    files: Sequence[FileName], request: SourceArguments, groups: str | list[str] | None
) -> View | None:
    """None unless just such datasets are asked for, each stored in one piece as it is."""
    (name, path), *others = (request.fields or {"": ""}).items()
    is_plain = not (others or request.constants or request.offsets) and request.group_axis is None
    if groups is None or path != ITSELF or request.sample_axis is not None or not is_plain:
        return None
    parts = []
    with Progress(f"Opening {files[0]}", unit="datasets") as progress:
        for location in files:
            with open_file(location_of(location)) as file:
                if (part := _part(file, _paths(file, groups), str(location), progress)) is None:
                    return None
            parts.append(part)
    member = Member.whole(Column(name, tuple(parts), "a dataset for each image"))
    member = replace(member, ragged=Field((VARIES,), np.uint8))
    return stored_view(list(map(str, files)), {name: member})


def _paths(file: Any, groups: str | list[str]) -> list[str]:
    if isinstance(groups, list):
        return [path.strip("/") for path in groups]
    folder, slash, pattern = groups.strip("/").rpartition("/")
    holder = file.get(folder or "/")
    names = names_like(holder, pattern) if isinstance(holder, h5py.Group) else []
    return [folder + slash + name for name in names]


def _part(file: Any, paths: list[str], label: str, progress: Progress) -> Part | None:
    stored, extents = file_of(file), np.zeros(len(paths), EXTENT)
    for row, path in enumerate(progress.counting(with_headers(file, paths))):
        if not (found := _place_of(file, path)) or sum(found) > stored.size:
            return None
        if not row and not starts_like_an_image(stored.read(0, found[0], SIGNATURE_BYTES)):
            return None
        extents[row] = 0, *found
    if not paths:
        return None
    rows = RowIndex(ArrayPart(extents), _as_array, stored, in_archive=True)
    names = RowNames(f"{label}:/", PackedNames(paths, "utf-8"))
    return _ImageDatasets(extents.shape, np.dtype(object), row_index=rows, row_names=names)


def _place_of(file: Any, path: str) -> tuple[int, int] | None:
    """The offset and size of a dataset that is one string, one opaque value or a row of bytes."""
    with contextlib.suppress(KeyError, ValueError):
        # h5py's own `Dataset` takes several times as long to make.
        dataset = h5py.h5d.open(file.id, path.encode(errors="surrogateescape"))
        offset, dtype, rank = dataset.get_offset(), dataset.dtype, dataset.rank
        is_bytes = dtype == np.uint8 if rank == 1 else dtype.kind in "SV" and not rank
        if is_bytes and offset is not None and dataset.fileno == file.id.fileno:
            return offset, dataset.get_storage_size()
    return None


def _as_array(data: memoryview) -> Any:
    return np.frombuffer(data, np.uint8)
