"""CIFAR-10 and CIFAR-100, in their binary version."""

import re
import tarfile
from collections.abc import Collection
from typing import NamedTuple, TypeAlias

import numpy as np
from natsort import natsorted

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.inflated import INFLATION_ERRORS
from stoker.io.remote.probing import is_readable_file
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.remote.whole import PIECE_BYTES, read_whole
from stoker.io.storage import (
    DEFAULT_CACHE_SIZE,
    Location,
    PathOrUrl,
    Storage,
    StorageOptions,
    file_at,
)
from stoker.sources.formats.downloads import (
    MAX_UNPACKED_BYTES,
    find_folder,
    label_column,
    locate_root,
    open_stream,
    parse_split,
    size_of,
)
from stoker.sources.formats.fetched_part import FetchedPart
from stoker.sources.formats.tar_header import TarHeader
from stoker.sources.model.columns import Column, Member, StoredMember
from stoker.sources.model.parts import ArrayPart, Part
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource
from stoker.sources.text import lines_of

_IMAGE = (3, 32, 32)
_BYTE = np.dtype(np.uint8)
_FOLDERS = ("cifar-10-batches-bin", "cifar-100-binary")
_PICKLED_FOLDERS = ("cifar-10-batches-py", "cifar-100-python")
_is_pickled = re.compile(r"data_batch_\d+|test_batch|batches\.meta|meta").fullmatch
_is_binary = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin").fullmatch


class _Edition(NamedTuple):
    """How CIFAR-10 or CIFAR-100 lays out its records and names its files."""

    labels: dict[str, int]  # The bytes before each image, and how many classes each has.
    splits: dict[str, str]
    names_file: str

    @property
    def record(self) -> np.dtype[np.void]:
        return np.dtype([*((name, _BYTE) for name in self.labels), ("image", _BYTE, _IMAGE)])


_TEN = _Edition(
    {"label": 10},
    {"train": r"data_batch_\d+\.bin", "test": r"test_batch\.bin"},
    "batches.meta.txt",
)
_HUNDRED = _Edition(
    {"coarse_label": 20, "label": 100},
    {"train": r"train\.bin", "test": r"test\.bin"},
    "fine_label_names.txt",
)
# What is asked for over plain HTTP. A sixth training file would show that there may be any number.
_TRAINING_FILES = [f"data_batch_{number}.bin" for number in range(1, 7)]
_USUAL_NAMES = [
    *_TRAINING_FILES,
    *("test_batch.bin", "train.bin", "test.bin", _TEN.names_file, _HUNDRED.names_file),
]


class _Unpacked(NamedTuple):
    """A file from an archive, in memory."""

    label: str
    content: bytes


_Entry: TypeAlias = Location | _Unpacked


class Cifar(StoredSource):
    """CIFAR-10 or CIFAR-100, in the binary version. The pickled one is refused.

    The fields are `"image"`, uint8 of shape (3, 32, 32), and `"label"`; CIFAR-100 adds
    `"coarse_label"`. An archive, or data at a URL, is loaded whole, up to 4 GB.

    Args:
        path: The path or URL of its folder, the downloaded .tar.gz, or one .bin file.
        split: `"train"` or `"test"`. It has no effect on one .bin file.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
    """

    def __init__(
        self,
        path: PathOrUrl,
        split: str = "train",
        *,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        split = parse_split(split)
        root = locate_root(path, Storage(storage_options, cache, cache_size))
        with naming_errors(root):
            edition, chosen, entries = _find(root, split)
            labels = [_label(entry) for entry in chosen]
            parts, tables = zip(*_open_all(chosen, edition.record), strict=True)
            classes = _class_names(entries.get(edition.names_file), edition.labels["label"])

        records = Column("image", parts)
        by_part = (StoredMember(len(edition.labels), _BYTE),) * len(parts)
        members = {"image": Member("image", records, _BYTE, by_part, _IMAGE)}
        for name, count in reversed(edition.labels.items()):
            column = label_column(name, [table[name] for table in tables], labels, count)
            members[name] = Member.whole(column)
        super().__init__(stored_view(labels, members), classes)


def looks_like_cifar_name(path: Location) -> bool:
    """A name without a suffix, such as "meta", may be that of anything."""
    return bool(path.suffix) and _is_file_name(path.name.lower())


def looks_like_cifar(path: Location) -> bool:
    if not _is_folder(path):
        return _is_file_name(path.name.lower())
    if isinstance(path, Url) and not path.client.can_list:
        return bool(find_folder(path, _FOLDERS, _is_binary, _USUAL_NAMES))
    has_files = find_folder(path, (), lambda name: _is_binary(name) or _is_pickled(name), ())
    return bool(has_files) or _has_folder(path, (*_FOLDERS, *_PICKLED_FOLDERS))


def is_cifar_member(name: str) -> bool:
    """Whether an archive that holds a file of this name is CIFAR's."""
    *folders, last = name.lower().split("/")
    is_in_folder = not {*_FOLDERS, *_PICKLED_FOLDERS}.isdisjoint(folders)
    return is_in_folder or bool(_is_binary(last) or _is_pickled(last))


def _is_file_name(name: str) -> bool:
    return name.endswith((".bin", ".tar", ".tar.gz", ".tgz")) or bool(_is_pickled(name))


def _is_folder(path: Location) -> bool:
    """A URL goes by its name, which saves a round trip."""
    return not _is_file_name(path.name.lower()) if isinstance(path, Url) else path.is_dir()


def _has_folder(root: Location, names: Collection[str]) -> bool:
    if isinstance(root, Url):
        return root.client.can_list and any(x.name in names for x in root.iterdir())
    return any((root / name).is_dir() for name in names)


def _find(root: Location, split: str) -> tuple[_Edition, list[_Entry], dict[str, _Entry]]:
    """The edition, the files of the split, and all the files by lower-case name."""
    entries: dict[str, _Entry]
    if _is_folder(root):
        entries, pickled = _search_folder(root, split)
    elif root.suffix.lower() == ".bin":
        edition = _edition_of(root)
        return edition, [root], _beside(root, edition.names_file)
    elif _is_pickled(root.name.lower()):
        entries, pickled = {}, True
    else:
        entries, pickled = _unpack(root, split)
    for edition in (_TEN, _HUNDRED):
        if names := natsorted(filter(re.compile(edition.splits[split]).fullmatch, entries)):
            if edition is _TEN and split == "train" and names[-1] != f"data_batch_{len(names)}.bin":
                warn(f"{root} lacks some training files: it has only {', '.join(names)}")
            return edition, [entries[name] for name in names], entries
    if pickled:
        raise DataError(
            f'{root} is the pickled "python version" of CIFAR, which Stoker never loads; download '
            'the "binary version" from https://www.cs.toronto.edu/~kriz/cifar.html'
        )
    wanted = "data_batch_1.bin or train.bin" if split == "train" else "test_batch.bin or test.bin"
    raise DataError(f"{root} has no CIFAR {split} split: there is no {wanted}")


def _search_folder(root: Location, split: str) -> tuple[dict[str, _Entry], bool]:
    """Its files, and whether it has the pickled version."""
    entries: dict[str, _Entry] = dict(find_folder(root, _FOLDERS, _is_binary, _USUAL_NAMES))
    if isinstance(root, Url):
        if not entries and is_readable_file(root):  # An archive, though its name does not say so.
            return _unpack(root, split)
        if not root.client.can_list and entries:
            if split == "train":
                _require_all_training_files(entries)
            return entries, False
    pickled = find_folder(root, (), _is_pickled, ("data_batch_1", "meta"))
    return entries, bool(pickled) or _has_folder(root, _PICKLED_FOLDERS)


def _require_all_training_files(entries: dict[str, _Entry]) -> None:
    """Without a listing, one could be left out unnoticed."""
    if not isinstance(first := entries.get(_TRAINING_FILES[0]), Url):
        return
    if _TRAINING_FILES[-1] in entries:
        raise DataError(
            f"{first.parent} has more than five training files, and cannot be listed over plain "
            "HTTP; use the URL of its bucket, or download them"
        )
    # This raises if one of them is forbidden.
    in_parallel(Url.is_file, [first.parent / x for x in _TRAINING_FILES[:-1] if x not in entries])


def _beside(file: Location, name: str) -> dict[str, _Entry]:
    if not isinstance(file, Url):
        return dict(find_folder(file.parent, (), bool, ()))
    # A signed link is good for its own file only.
    return {name: other} if is_readable_file(other := file.parent / name) else {}


def _edition_of(file: Location) -> _Edition:
    if _is_binary(name := file.name.lower()):
        return _TEN if "batch" in name else _HUNDRED
    return _TEN if size_of(file) % _HUNDRED.record.itemsize else _HUNDRED


def _unpack(archive: Location, split: str) -> tuple[dict[str, _Entry], bool]:
    """The files that the split needs, and whether the archive is the pickled version."""
    editions = (_TEN, _HUNDRED)
    wanted = "|".join(f"{x.splits[split]}|{re.escape(x.names_file)}" for x in editions)
    entries: dict[str, _Entry] = {}
    room = MAX_UNPACKED_BYTES
    try:
        with (
            open_stream(archive, PIECE_BYTES) as stored,
            tarfile.open(fileobj=stored, tarinfo=TarHeader) as tar,
        ):
            for member in tar:
                name = member.name.rpartition("/")[2].lower()
                if _is_pickled(name) or member.name.startswith(_PICKLED_FOLDERS):
                    return {}, True
                if (room := room - member.size) < 0:
                    raise DataError(f"{archive} holds more than 4 GB; unpack it first")
                if re.fullmatch(wanted, name) and (stream := tar.extractfile(member)):
                    entries[name] = _Unpacked(f"{archive}:{member.name}", stream.read())
            # gzip checks its checksum only at the very end.
            while tar.fileobj and tar.fileobj.read(1 << 20):
                pass
    except (tarfile.TarError, OSError, *INFLATION_ERRORS) as error:
        raise DataError(f"{archive} is not a whole CIFAR archive: {error}") from error
    return entries, False


def _label(entry: _Entry) -> str:
    return entry.label if isinstance(entry, _Unpacked) else str(entry)


def _open_all(entries: list[_Entry], record: np.dtype[np.void]) -> list[tuple[Part, Array]]:
    """Each file's part, and its records."""
    counts = [_count_records(entry, record) for entry in entries]
    if not (files := [x.file() for x in entries if isinstance(x, Url)]):
        return [_open_records(x, count, record) for x, count in zip(entries, counts, strict=True)]
    if sum(x.size for x in files) > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{entries[0]} is in a split of more than 4 GB, and from a URL, CIFAR is loaded whole; "
            "download it first"
        )
    contents = zip(in_parallel(read_whole, files), counts, strict=True)
    parts = [FetchedPart(content, (count,), record) for content, count in contents]
    return [(part, part.values()) for part in parts]


def _count_records(entry: _Entry, record: np.dtype[np.void]) -> int:
    size = len(entry.content) if isinstance(entry, _Unpacked) else size_of(entry)
    count, rest = divmod(size, record.itemsize)
    if rest or not count:
        raise DataError(
            f"{_label(entry)} is cut off: record {count} has {rest} of its {record.itemsize} bytes"
            ". If it is not CIFAR's, give stoker.Arrays an np.memmap of it"
        )
    return count


def _open_records(entry: _Entry, count: int, record: np.dtype[np.void]) -> tuple[Part, Array]:
    if isinstance(entry, _Unpacked):
        table = np.frombuffer(entry.content, record)
        return ArrayPart(table), table
    return Part.contiguous(file_at(entry), 0, (count,), record), np.memmap(str(entry), record, "r")


def _class_names(entry: _Entry | None, count: int) -> list[str] | None:
    if entry is None:
        return None
    content = entry.content if isinstance(entry, _Unpacked) else entry.read_bytes()
    names = lines_of(content, _label(entry))
    if len(names) != count:
        raise DataError(f"{_label(entry)} must list {count} classes, one a line, not {len(names)}")
    return names
