"""Camera files of text: their lines and numbers, and errors that say where they are."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stoker.errors import DataError

_SEPARATORS = re.compile(r"[\s,;]+")


class Line(NamedTuple):
    """A line of a camera file, with its number for error messages."""

    number: int
    text: str

    @property
    def words(self) -> list[str]:
        return _SEPARATORS.split(self.text) if self.text else []

    def without_last_words(self, count: int) -> str:
        return self.text[: list(_SEPARATORS.finditer(self.text))[-count].start()]


def lines(path: Path) -> Iterator[Line]:
    """A file's lines, trimmed, without comments."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if not text.lstrip().startswith("#"):
                    yield Line(number, text.strip().strip(",;"))
    except (OSError, UnicodeError) as cause:
        raise DataError(f"cannot read {path} as UTF-8 text: {cause}") from cause


@contextlib.contextmanager
def blaming(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as cause:
        raise DataError(f"{path}, {place}: {cause}") from cause


def numbers(words: Sequence[str], count: int) -> list[float]:
    if len(words) != count:
        raise ValueError(f"expected {count} numbers, but found {len(words)}")
    for word in words:
        if not is_number(word) or not math.isfinite(float(word)):
            raise ValueError(f"{word!r} is not a finite number")
    return [float(word) for word in words]


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
