"""CIFAR-10 and CIFAR-100, in their binary version."""

import os
import re
import tarfile
import zlib
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from natsort import natsorted

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.file import File
from stoker.sources.formats.downloads import (
    MAX_UNPACKED_BYTES,
    find_folder,
    label_column,
    parse_split,
)
from stoker.sources.model.parts import ArrayPart, Part
from stoker.sources.model.table import Column, Member, StoredMember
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


class _Unpacked(NamedTuple):
    """A file from an archive, in memory."""

    label: str
    content: bytes


_Entry: TypeAlias = Path | _Unpacked


class Cifar(StoredSource):
    """CIFAR-10 or CIFAR-100 from a folder, the downloaded .tar.gz, or one .bin file."""

    def __init__(self, path: str | os.PathLike[str], split: str = "train") -> None:
        split, root = parse_split(split), Path(File.at(path).path)
        with naming_errors(root):
            edition, chosen, entries = _find(root, split)
            labels = [_label(entry) for entry in chosen]
            parts, tables = zip(*(_open_records(x, edition.record) for x in chosen), strict=True)
            classes = _class_names(entries.get(edition.names_file), edition.labels["label"])

        records = Column("image", parts)
        by_part = (StoredMember(len(edition.labels), _BYTE),) * len(parts)
        members = {"image": Member("image", records, _BYTE, by_part, _IMAGE)}
        for name, count in reversed(edition.labels.items()):
            column = label_column(name, [table[name] for table in tables], labels, count)
            members[name] = Member.whole(column)
        super().__init__(stored_view(labels, members), classes)


def looks_like_cifar(path: Path) -> bool:
    if not path.is_dir():
        name = path.name.lower()
        return name.endswith((".bin", ".tar", ".tar.gz", ".tgz")) or bool(_is_pickled(name))
    nested = (*_FOLDERS, *_PICKLED_FOLDERS)
    has_files = find_folder(path, (), lambda name: _is_binary(name) or _is_pickled(name))
    return bool(has_files) or any((path / name).is_dir() for name in nested)


def _find(root: Path, split: str) -> tuple[_Edition, list[_Entry], dict[str, _Entry]]:
    """The edition, the files of the split, and all the files by lower-case name."""
    entries: dict[str, _Entry]
    if root.is_dir():
        entries = dict(find_folder(root, _FOLDERS, _is_binary))
        pickled = find_folder(root, (), _is_pickled) or any(
            (root / name).is_dir() for name in _PICKLED_FOLDERS
        )
    elif root.suffix.lower() == ".bin":
        return _edition_of(root), [root], dict(find_folder(root.parent, (), bool))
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


def _edition_of(file: Path) -> _Edition:
    if _is_binary(name := file.name.lower()):
        return _TEN if "batch" in name else _HUNDRED
    return _TEN if file.stat().st_size % _HUNDRED.record.itemsize else _HUNDRED


def _unpack(archive: Path, split: str) -> tuple[dict[str, _Entry], bool]:
    """The files that the split needs, and whether the archive is the pickled version."""
    editions = (_TEN, _HUNDRED)
    wanted = "|".join(f"{x.splits[split]}|{re.escape(x.names_file)}" for x in editions)
    entries: dict[str, _Entry] = {}
    room = MAX_UNPACKED_BYTES
    try:
        with tarfile.open(archive) as tar:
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
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise DataError(f"{archive} is not a whole CIFAR archive: {error}") from error
    return entries, False


def _label(entry: _Entry) -> str:
    return str(entry) if isinstance(entry, Path) else entry.label


def _open_records(entry: _Entry, record: np.dtype[np.void]) -> tuple[Part, Array]:
    size = entry.stat().st_size if isinstance(entry, Path) else len(entry.content)
    count, rest = divmod(size, record.itemsize)
    if rest or not count:
        raise DataError(
            f"{_label(entry)} is cut off: record {count} has {rest} of its {record.itemsize} bytes"
        )
    if isinstance(entry, Path):
        part = Part.contiguous(File.at(entry), 0, (count,), record)
        return part, np.memmap(entry, record, "r")
    table = np.frombuffer(entry.content, record)
    return ArrayPart(table), table


def _class_names(entry: _Entry | None, count: int) -> list[str] | None:
    if entry is None:
        return None
    content = entry.read_bytes() if isinstance(entry, Path) else entry.content
    names = lines_of(content, _label(entry))
    if len(names) != count:
        raise DataError(f"{_label(entry)} must list {count} classes, one a line, not {len(names)}")
    return names
