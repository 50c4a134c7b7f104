"""Writing files so that a kill, a full disk or a power cut leaves none half written."""

import os
import secrets
from pathlib import Path


def write_durably(path: Path, data: bytes | memoryview) -> None:
    """Return once the bytes are on the disk."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, data: bytes | memoryview) -> None:
    """A reader finds the old file or the new one, never a part."""
    unfinished = path.parent / f".{path.name}.{secrets.token_hex(8)}"
    try:
        write_durably(unfinished, data)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
