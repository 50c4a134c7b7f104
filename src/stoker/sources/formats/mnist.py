"""MNIST and the data sets that share its idx format."""

import gzip
import math
import os
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from stoker.errors import DataError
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
from stoker.sources.model.table import Column, Member
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource

_FOLDERS = ("raw", "MNIST/raw")  # Where torchvision downloads to.
_PREFIXES = {"train": "train", "test": "t10k"}
_match_name = re.compile(r"(train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?").fullmatch


class Mnist(StoredSource):
    """MNIST from the folder that holds its idx files, gzipped or not."""

    def __init__(self, path: str | os.PathLike[str], split: str = "train") -> None:
        split, root = parse_split(split), Path(File.at(path).path)
        with naming_errors(root):
            if match := _match_name(root.name.lower()):
                prefix, root = match[1], root.parent
            else:
                prefix = _PREFIXES[split]
            files = find_folder(root, _FOLDERS, _match_name)
            images_file, labels_file = (_pick(root, files, prefix, x) for x in ("images", "labels"))
            images, labels = _read_idx(images_file, 3), _read_idx(labels_file, 1)
        if len(images) != len(labels):
            raise DataError(
                f"{images_file} has {len(images)} images, but {labels_file} {len(labels)} labels"
            )
        part: Part = ArrayPart(images[:, np.newaxis])
        if isinstance(images, np.memmap):
            part = Part.contiguous(File.at(images_file), images.offset, part.shape, part.dtype)
        columns = (
            Column("image", (part,)),
            label_column("label", [labels], [str(labels_file)], 10),
        )
        members = {column.name: Member.whole(column) for column in columns}
        classes = [str(digit) for digit in range(10)]
        super().__init__(stored_view([str(images_file)], members), classes)


def looks_like_mnist(path: Path) -> bool:
    return bool(_match_name(path.name.lower()) or find_folder(path, _FOLDERS, _match_name))


def _pick(root: Path, files: dict[str, Path], prefix: str, kind: str) -> Path:
    for name in sorted(files, key=len):  # An unpacked file before its .gz.
        if (match := _match_name(name)) and match.group(1, 2) == (prefix, kind):
            return files[name]
    found = ", ".join(sorted(filter(_match_name, files))) or "no idx files"
    hint = '; pass split="test"' if prefix == "train" and "t10k" in found else ""
    raise DataError(f"{root} has no {prefix}-{kind} idx file; it has {found}{hint}")


def _read_idx(path: Path, rank: int) -> Array:
    """Unsigned bytes, after a magic number and one big-endian length for each axis."""
    zipped, header = path.suffix.lower() == ".gz", struct.Struct(f">{1 + rank}I")
    try:
        with gzip.open(path) if zipped else path.open("rb") as stream:
            magic, *shape = header.unpack(stream.read(header.size))
            size = math.prod(shape)
            if magic != 0x800 + rank or not size or (zipped and size > MAX_UNPACKED_BYTES):
                raise DataError(f"{path} is not an idx file of bytes in {rank} axes, up to 4 GB")
            content = stream.read(size + 1) if zipped else b""
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged or cut off: {error}") from error
    found = len(content) if zipped else path.stat().st_size - header.size
    if found != size:
        cause = "is cut off" if found < size else "is too long"
        raise DataError(f"{path} {cause}: its header promises {size} bytes in shape {tuple(shape)}")
    if zipped:
        return np.frombuffer(content, np.uint8).reshape(shape)
    return np.memmap(path, np.uint8, "r", header.size, tuple(shape))
