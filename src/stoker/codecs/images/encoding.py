"""What a field of encoded images holds, and what it should become."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array, Field
from stoker.native.compile import as_words

# Pillow's own limit, above which it suspects a decompression bomb.
MAX_PIXELS = 89_478_485

# Hears, before an image is decoded whole, its pixels and the bytes that this takes. It may wait.
Announce: TypeAlias = Callable[[int, int], object]

_CHANNELS = {"RGB": 3, "GRAY": 1, "MASK": 1}


class FileList:
    """Paths under one folder, packed so that kernels can open them."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root = root
        self.packed = np.frombuffer(os.fsencode("\0".join([*names, ""])), np.uint8)
        # Where each name starts in `packed`, then its length.
        self.starts = np.concatenate([[0], np.flatnonzero(self.packed == 0) + 1])
        self._prefix = np.frombuffer(os.fsencode(f"{root}{os.sep}"), np.uint8)

    @property
    def words(self) -> Array:
        """The address and length of the root, and the addresses of `packed` and `starts`."""
        return np.array(as_words((self._prefix, len(self._prefix), self.packed, self.starts)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def name(self, number: int) -> bytes:
        return self.packed[self.starts[number] : self.starts[number + 1] - 1].tobytes()

    def path(self, number: int) -> Path:
        return self.root / os.fsdecode(self.name(number))


@dataclass(frozen=True, eq=False)
class Encoding:
    """A stored value is the bytes of an image file, or a number that `files` or `rows` looks up."""

    mode: str = "RGB"
    upright: bool = True
    files: FileList | None = None
    rows: Callable[[int], Array] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mode, str) or self.mode not in _CHANNELS:
            raise ConfigError(f"mode must be one of {', '.join(_CHANNELS)}, not {self.mode!r}")

    @property
    def channels(self) -> int:
        return _CHANNELS[self.mode]

    @property
    def field(self) -> Field:
        return Field((self.channels, VARIES, VARIES), np.uint8)


def check_pixel_limit(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(
            f"the image has {width} x {height} pixels; the limit is {MAX_PIXELS:,} in all"
        )
