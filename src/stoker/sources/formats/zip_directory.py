"""The list of entries at the end of a zip file, on a local disk or at a URL."""

import io
import lzma
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.native import records

# `header` is where an entry's local header starts, and `end` is at or after the end of its data.
# `start` is that of its data, or 0 if only that header can tell.
ENTRY = records.struct("header", "start", "end", "stored_size", "size", "crc", "method")
ZIP_START = b"PK\x03\x04"  # The signature of a local header.
LOCAL_HEADER = struct.Struct("<4s22xHH")  # Its signature, and the lengths of what follows it.
_ENCRYPTED = 1
# That header with the longest name and extra fields, and the descriptor after the data.
_MOST_OVERHEAD = LOCAL_HEADER.size + 2 * 0xFFFF + 24
ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    ValueError,
)
_BUFFER_BYTES = 64 << 10


def read_directory(file: File | RemoteFile, label: str) -> tuple[list[zipfile.ZipInfo], Array]:
    """What the archive lists, and an `ENTRY` for each."""
    try:
        listed, entries = _directory(file)
    except ZIP_ERRORS as error:
        raise DataError(f"{label} is no zip file, or is damaged or cut off: {error}") from error
    if any(x.flag_bits & _ENCRYPTED for x in listed):
        raise DataError(f"{label} is encrypted; unpack it first")
    return listed, entries


def _directory(file: File | RemoteFile) -> tuple[list[zipfile.ZipInfo], Array]:
    with naming_errors(file.path):
        stream = file.open(_BUFFER_BYTES) if isinstance(file, RemoteFile) else _open(file)
    with stream, zipfile.ZipFile(stream) as archive:
        listed, end = archive.infolist(), archive.start_dir
    rows = [
        (x.header_offset, 0, 0, x.compress_size, x.file_size, x.CRC, x.compress_type)
        for x in listed
    ]
    entries = np.array(rows, ENTRY)
    headers, stored = entries["header"], entries["stored_size"]
    if ((headers < 0) | (headers >= end) | (stored > end - headers)).any():
        raise ValueError("it lists an entry outside itself")
    if (stored != entries["size"])[entries["method"] == zipfile.ZIP_STORED].any():
        raise ValueError("it gives an uncompressed entry two sizes")
    bounds = np.append(np.sort(headers), end)
    following = bounds[bounds.searchsorted(headers, side="right")]
    entries["end"] = np.minimum(following, headers + stored + _MOST_OVERHEAD)
    if not file.is_local:  # Where there is room only for the shortest header, save a request.
        starts = headers + LOCAL_HEADER.size + [len(x.filename) for x in listed]
        entries["start"] = np.where(starts + stored == following, starts, 0)
    return listed, entries


def _open(file: File) -> io.BufferedReader:
    return Path(file.path).open("rb")


def common_folder(names: list[str]) -> str:
    """The folder that holds all the sorted `names`, with its last slash."""
    common = ""
    while names:
        first, slash, _ = names[0][len(common) :].partition("/")
        if not (slash and names[-1].startswith(common + first + slash)):
            break
        common += first + slash
    return common
