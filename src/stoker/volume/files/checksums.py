"""The CRC-32 of each file that a save writes. boxm2's own files would hide most damage."""

import json
import zlib
from pathlib import Path

from stoker.errors import DataError
from stoker.fields import Array

FILE_NAME = "checksums.json"
_VERSION = 1


def of(array: Array) -> int:
    return zlib.crc32(array.data)


def serialise(checksums: dict[str, int]) -> bytes:
    return json.dumps({"version": _VERSION, "crc32": checksums}, indent=1).encode()


def read(folder: Path) -> dict[str, int]:
    """By file name. A folder that boxm2 wrote has none."""
    path = folder / FILE_NAME
    try:
        contents = json.loads(path.read_bytes())
        if contents["version"] != _VERSION:
            raise ValueError(f"version {contents['version']} is not supported")
        return dict(contents["crc32"])
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, KeyError) as cause:
        raise DataError(f"cannot read the checksums in {path}: {cause!r}") from cause


def verify(path: Path, array: Array, expected: int) -> None:
    if of(array) != expected:
        raise DataError(
            f"{path} is damaged: it has changed since it was saved. If another program changed "
            f"it on purpose, delete {FILE_NAME} beside it"
        )
