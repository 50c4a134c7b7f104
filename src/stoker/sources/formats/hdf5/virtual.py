"""Datasets whose values lie in other files. HDF5 reads what it misses there as fill values."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.io.storage import Storage
from stoker.sources.formats.hdf5.access import H5PY_ERRORS, file_of, follow, open_file
from stoker.sources.formats.hdf5.chunks import written_share
from stoker.sources.formats.hdf5.filters import Filter, filters_of
from stoker.sources.formats.hdf5.remote.stream import stream_of

_DEEPEST_NESTING = 8
# HDF5 keeps each source open until the virtual dataset is closed.
MOST_OPEN_SOURCES = 8


@dataclass
class Sources:
    """The files, filters and chunks behind a dataset, which may be virtual or stored elsewhere."""

    files: list[File | RemoteFile] = field(default_factory=list)
    filters: list[Filter] = field(default_factory=list)
    chunks: tuple[int, ...] | None = None
    written: float = 1.0
    # For each mapping of a virtual dataset, the first and the end corner of what it fills.
    bounds: Array | None = None


def sources_of(dataset: Any, what: str, depth: int = 0, cache: Storage | None = None) -> Sources:
    refuse_other_files_at_url(dataset, what)
    if dataset.is_virtual:
        return _virtual_sources(dataset, what, depth)
    files, written = _raw_files(dataset, what), written_share(dataset, what, cache)
    return Sources(files, [*filters_of(dataset.id.get_create_plist())], dataset.chunks, written)


def is_self_contained(file: Any) -> bool:
    """Whether nothing in it draws on another file, by a link or by its layout."""
    links: list[tuple[bytes, int]] = []
    try:
        file.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
        return all(
            _holds_own_values(h5py.h5o.open(file.id, name))
            if kind == h5py.h5l.TYPE_HARD
            else kind == h5py.h5l.TYPE_SOFT
            for name, kind in links
        )
    except H5PY_ERRORS:  # The damage may be in what no field needs.
        return False


def _holds_own_values(found: Any) -> bool:
    if not isinstance(found, h5py.h5d.DatasetID) or found.get_offset() is not None:
        return True
    properties = found.get_create_plist()
    return properties.get_layout() != h5py.h5d.VIRTUAL and not properties.get_external_count()


def refuse_other_files_at_url(dataset: Any, what: str) -> None:
    """HDF5 would look for them on this machine, by the names that the remote file gives."""
    if not stream_of(dataset):
        return
    names = [name for name, _, _ in dataset.external or ()]
    properties = dataset.id.get_create_plist()
    for k in range(properties.get_virtual_count() if dataset.is_virtual else 0):
        name, path = properties.get_virtual_filename(k), properties.get_virtual_dsetname(k)
        # A series would end, unseen, at a link to another file.
        if name != "." or _is_series(path):
            names.append(path if name == "." else name)
    if names:
        raise DataError(
            f"{what} keeps its values in other files or in a numbered series, such as {names[0]}; "
            "at a URL those are not looked for, so open them themselves, or download the files"
        )


def split_among_sources(box: Array, bounds: Array) -> Iterator[Array]:
    """Pieces of a box, given by its two corners, that each draw on few sources."""
    bounds = bounds[((bounds[:, 0] < box[1]) & (bounds[:, 1] > box[0])).all(axis=1)]
    for axis in range(box.shape[1] * (len(bounds) > MOST_OPEN_SOURCES)):
        starts = np.unique(bounds[:, 0, axis])
        if len(starts := starts[starts > box[0, axis]]):
            before, after = box.copy(), box.copy()
            before[1, axis] = after[0, axis] = starts[len(starts) // 2]
            yield from split_among_sources(before, bounds)
            yield from split_among_sources(after, bounds)
            return
    yield box


def require_spare_descriptor() -> None:
    """With none left, HDF5 may have failed to open a source, and it does not say so."""
    os.close(os.open(os.devnull, os.O_RDONLY))


def _raw_files(dataset: Any, what: str) -> list[File | RemoteFile]:
    files: list[File | RemoteFile] = []
    left = dataset.size * dataset.id.get_type().get_size()
    for name, offset, size in dataset.external or ():
        if not left:
            break
        path = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name)
        if not path.is_file():
            raise DataError(f"{what} keeps its values in {path}, which is missing")
        files.append(File.at(path))
        if files[-1].size < offset + min(size, left):
            raise DataError(f"{what} keeps its values in {path}, which is cut off")
        left -= min(size, left)
    return files


def _virtual_sources(dataset: Any, what: str, depth: int) -> Sources:
    if depth > _DEEPEST_NESTING:
        raise DataError(f"{what} is a virtual dataset that draws on itself")
    properties = dataset.id.get_create_plist()
    found, bounds, points = Sources(), [], 0.0
    known: dict[tuple[str, str], tuple[int, float]] = {}
    for k in range(properties.get_virtual_count()):
        name, path = properties.get_virtual_filename(k), properties.get_virtual_dsetname(k)
        # A numbered series has no fixed members: it ends at the first that is missing.
        if not (_is_series(name) or _is_series(path)) and (name, path) not in known:
            with _open_source(name, dataset, what) as file:
                place = (file, path.replace("%%", "%"))
                known[name, path] = _add_source(found, *place, dataset.ndim, what, depth)
        space = properties.get_virtual_vspace(k)
        if _is_endless(space):
            points += dataset.size
            bounds.append([(0,) * dataset.ndim, dataset.shape])
        elif count := space.get_select_npoints():
            size, written = known[name, path]
            points += count * (written if count == size else 1)
            first, last = space.get_select_bounds() if dataset.ndim else ((), ())
            bounds.append([first, [at + 1 for at in last]])
    found.written = min(points / max(dataset.size, 1), 1)
    found.bounds = np.array(bounds, np.int64).reshape(len(bounds), 2, dataset.ndim)
    return found


def _add_source(
    found: Sources, file: Any, path: str, rank: int, what: str, depth: int
) -> tuple[int, float]:
    """Returns the source's number of values, and the share of them that was written."""
    source = follow(file, path)
    if not isinstance(source, h5py.Dataset):
        raise DataError(
            f"{what} is a virtual dataset whose source {file.filename}:{path} is missing"
        )
    inner = sources_of(source, what, depth + 1)
    found.files += [file_of(file), file_of(source), *inner.files]
    found.filters += [x for x in inner.filters if x not in found.filters]
    found.chunks = found.chunks or (inner.chunks if source.ndim == rank else None)
    return source.size, inner.written


def _is_series(name: str) -> bool:
    """Whether it has a place for a number. "%%" is a plain percent sign."""
    return "%b" in name.replace("%%", "")


def _is_endless(space: Any) -> bool:
    return bool(
        space.get_select_type() == h5py.h5s.SEL_HYPERSLABS
        and space.is_regular_hyperslab()
        and any(h5py.h5s.UNLIMITED in counts for counts in space.get_regular_hyperslab())
    )


def _open_source(name: str, dataset: Any, what: str) -> contextlib.AbstractContextManager[Any]:
    if name == ".":
        return contextlib.nullcontext(dataset.file)
    return open_file(_find_source(name, Path(dataset.file.filename), what))


def _find_source(name: str, own: Path, what: str) -> Path:
    """In HDF5's own order of search."""
    given, folder = Path(name.replace("%%", "%")), own.parent
    relative = Path(given.name) if given.is_absolute() else given
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder)).split(":")
    folders = [*map(Path, filter(None, prefixes)), folder, Path(), own.resolve().parent]
    for place in [given] * given.is_absolute() + [x / relative for x in folders]:
        if place.is_file():
            return place
    raise DataError(f"{what} is a virtual dataset whose source file {name} is missing")
