"""Opens files and finds what is in them, with errors that name the cause."""

import contextlib
import errno
import fnmatch
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from natsort import natsorted

from stoker.errors import ConfigError, DataError, StokerError
from stoker.io.failures import naming_errors
from stoker.io.file import status_of
from stoker.sources.formats.hdf5.look_alikes import partial_file
from stoker.sources.formats.hdf5.paths import is_hdf5, not_hdf5

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LOCK_ERRORS = (errno.EAGAIN, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)
# What h5py raises when metadata makes no sense.
H5PY_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)
_LISTED_NAMES = 30


@contextlib.contextmanager
def open_file(path: Path) -> Iterator[Any]:
    """The file, for reading. h5py's errors inside the block name it."""
    with naming_errors(path):
        file = _open(path)
    try:
        with file:
            if file.mode != "r":
                raise DataError(f"{path} is open for writing in this process; close it first")
            yield file
    except StokerError:
        raise
    except H5PY_ERRORS as error:
        raise DataError(f"{path} is damaged, or h5py cannot read it: {error}") from error


def names_in(group: Any) -> list[str]:
    """Bytes that are no UTF-8 survive as surrogate escapes, which `follow` takes."""
    return [x.decode(errors="surrogateescape") if isinstance(x, bytes) else x for x in group]


def find_groups(file: Any, pattern: str) -> Iterator[tuple[str, Any]]:
    """The groups that match a pattern such as "data/demo_*", by path, in natural order."""
    matches = _matching_groups(file, "", [x for x in pattern.split("/") if x])
    if (first := next(matches, None)) is None:
        raise ConfigError(f"{file.filename} has no group like {pattern!r}; {contents(file)}")
    yield first
    yield from matches


def follow(group: Any, path: str) -> Any:
    """The object at `path`, or None. A link on the way that leads nowhere is an error."""
    if (found := _get(group, path)) is not None:
        return found
    here = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        if not isinstance(here, h5py.Group) or not here.id.links.exists(_encoded(name)):
            return None
        parent, here = here, _get(here, name)
        if here is None:
            link = parent.get(_encoded(name), getlink=True)
            target = ":".join(filter(None, (getattr(link, x, None) for x in ("filename", "path"))))
            cause = f"links to {target}, which is missing" if target else "is damaged"
            raise DataError(f"{parent.file.filename}: {name!r} in {parent.name} {cause}")
    return None


def walk_datasets(group: Any, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every dataset under a group, by path. Links that lead nowhere are left out."""
    for name in natsorted(names_in(group)):
        child = _get(group, name)
        if isinstance(child, h5py.Dataset):
            yield name, child
        elif isinstance(child, h5py.Group) and child not in (*above, group):
            # A group behind a soft link is met under its own name too.
            is_alias = group.id.links.get_info(_encoded(name)).type == h5py.h5l.TYPE_SOFT
            for path, dataset in () if is_alias else walk_datasets(child, (*above, group)):
                yield f"{name}/{path}", dataset


def contents(group: Any) -> str:
    first = itertools.islice(walk_datasets(group), _LISTED_NAMES + 1)
    shapes = [f"{path} {dataset.shape}" for path, dataset in first]
    shapes[_LISTED_NAMES:] = ["and more"] * (len(shapes) > _LISTED_NAMES)
    return f"it has {', '.join(shapes) or 'no datasets'}"


def _matching_groups(group: Any, path: str, segments: list[str]) -> Iterator[tuple[str, Any]]:
    """One at a time, since each may hold another file open."""
    if not segments:
        yield path or "/", group
        return
    for name in natsorted(names_in(group)):
        matches = name == segments[0] or fnmatch.fnmatchcase(name, segments[0])
        if matches and isinstance(child := follow(group, name), h5py.Group):
            yield from _matching_groups(child, f"{path}/{name}", segments[1:])


def _get(group: Any, path: str) -> Any:
    try:
        return group[_encoded(path)]
    except (KeyError, RuntimeError, UnicodeDecodeError):  # The last is h5py's own message failing.
        return None


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _open(path: Path) -> Any:
    status_of(path)
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise DataError(f"{path} is not a regular file")
    try:
        return h5py.File(path, "r")
    except OSError as error:
        failure = error
    if failure.errno in (errno.EMFILE, errno.EACCES):
        raise failure
    if not is_hdf5(path):
        raise not_hdf5(path)
    if cause := partial_file(path):
        raise DataError(f"{path} cannot be read alone: {cause}") from failure
    locked = failure.errno == errno.EAGAIN
    if "open for write" in str(failure) or (locked and _is_marked_open(path)):
        raise DataError(
            f"{path} is being written by another process; wait until it is closed, or if the "
            "writer has died, run h5clear -s on it"
        ) from failure
    if failure.errno in _LOCK_ERRORS or "locking" in str(failure):
        with contextlib.suppress(OSError):
            return h5py.File(path, "r", locking=False)
    raise DataError(f"{path} is damaged or cut off: {failure}") from failure


def _is_marked_open(path: Path) -> bool:
    """Whether the superblock carries the flag that a writer sets until it closes the file."""
    with path.open("rb") as stream:
        offset = 0
        while (block := stream.read(24)) and not block.startswith(_SIGNATURE):
            offset = stream.seek(max(2 * offset, 512))
    return len(block) == 24 and bool(block[20 if block[8] < 2 else 11] & 1)
