"""Opens files and finds what is in them, with errors that name the cause."""

import contextlib
import errno
import fnmatch
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from natsort import natsorted

from stoker.errors import ConfigError, DataError, StokerError
from stoker.sources.hdf5.paths import is_hdf5, not_hdf5
from stoker.sources.storage import File, naming_errors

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


def find_groups(file: Any, pattern: str) -> list[Any]:
    """The groups that match a pattern such as "data/demo_*", in natural order."""
    groups = [file]
    for segment in filter(None, pattern.split("/")):
        children = (
            follow(group, name)
            for group in groups
            for name in natsorted(group)
            if fnmatch.fnmatchcase(name, segment)
        )
        groups = [child for child in children if isinstance(child, h5py.Group)]
    if not groups:
        raise ConfigError(f"{file.filename} has no group like {pattern!r}; {contents(file)}")
    return groups


def follow(group: Any, path: str) -> Any:
    """The object at `path`, or None. A link on the way that leads nowhere is an error."""
    found = group.get(path)
    if found is not None:
        return found
    here = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        link = here.get(name, getlink=True) if isinstance(here, h5py.Group) else None
        if link is None:
            return None
        parent, here = here, here.get(name)
        if here is None:
            target = ":".join(filter(None, (getattr(link, x, None) for x in ("filename", "path"))))
            cause = f"links to {target}, which is missing" if target else "is damaged"
            raise DataError(f"{parent.file.filename}: {name!r} in {parent.name} {cause}")
    return None


def walk_datasets(group: Any) -> dict[str, Any]:
    """Every dataset under a group, by path. Links that lead nowhere are left out."""
    found = {}

    def note(path: str, link: object) -> None:
        if isinstance(child := group.get(path), h5py.Dataset):
            found[path] = child

    group.visititems_links(note)
    return {path: found[path] for path in natsorted(found)}


def contents(group: Any) -> str:
    shapes = [f"{path} {dataset.shape}" for path, dataset in walk_datasets(group).items()]
    more = [f"and {len(shapes) - _LISTED_NAMES} more"] * (len(shapes) > _LISTED_NAMES)
    return f"it has {', '.join(shapes[:_LISTED_NAMES] + more) or 'no datasets'}"


def _open(path: Path) -> Any:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        failure = error
    File.at(path)
    if failure.errno in (errno.EMFILE, errno.EACCES):
        raise failure
    if not is_hdf5(path):
        raise not_hdf5(path)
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
