"""Why bytes could not be read, as the negative codes that kernels return."""

import contextlib
import os
from collections.abc import Iterator

from stoker.errors import DataError

# The codecs use the small negative numbers.
UNREADABLE, RESIZED, NOT_FETCHED, REWRITTEN, NOT_UNPACKED = -101, -102, -103, -104, -105
# The system's error number `n` is `SYSTEM_ERROR - n`.
SYSTEM_ERROR = -1000

_CAUSES = {
    UNREADABLE: "the file cannot be read there",
    RESIZED: "the file was truncated, or grew, after opening",
    NOT_FETCHED: "it could not be fetched",
    REWRITTEN: "the file was rewritten after opening; make the source again",
    NOT_UNPACKED: "it is damaged: it does not unpack to the size and checksum that are listed",
}


class ChangedError(DataError):
    """A file is there, but is no longer what was opened."""


class MissingError(DataError):
    """A remote object does not exist."""


def explain_read(code: int) -> str | None:
    """The cause behind a code, or None if it is not one of these."""
    if code <= SYSTEM_ERROR:
        return f"it cannot be read: {os.strerror(SYSTEM_ERROR - code)}"
    return _CAUSES.get(code)


@contextlib.contextmanager
def naming_errors(path: object) -> Iterator[None]:
    """Turn the system's errors into ones that name the file."""
    try:
        yield
    except OSError as error:
        name = error.filename or path
        name = os.fsdecode(name) if isinstance(name, bytes) else name
        raise DataError(f"{name}: {error.strerror or error}") from error
