"""Stored text: string arrays, and files with one entry a line."""

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array


def as_strings(stored: Array) -> Array:
    """An object array of `str`. Bytes that are no UTF-8 survive as surrogate escapes."""
    strings = np.empty(stored.shape, object)
    strings.ravel()[:] = [
        value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
        for value in stored.ravel().tolist()
    ]
    return strings


def decode_text(content: bytes, label: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{label} is not UTF-8 text; save it as UTF-8") from error


def lines_of(content: bytes, label: str) -> list[str]:
    """The lines that are not blank, without the space around them."""
    return [line.strip() for line in decode_text(content, label).splitlines() if line.strip()]


def printable(text: str) -> str:
    """A stored name as a terminal may show it: control codes and stray bytes are spelt out."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)
