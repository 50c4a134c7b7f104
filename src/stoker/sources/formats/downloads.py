"""What CIFAR and MNIST share: finding a downloaded data set's files, and checking its labels."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.sources.model.parts import ArrayPart
from stoker.sources.model.table import Column

# Compressed downloads cannot be read in place, so they are unpacked into memory.
MAX_UNPACKED_BYTES = 4 * 10**9


def parse_split(split: str) -> str:
    if not isinstance(split, str) or split.lower() not in ("train", "test"):
        raise ConfigError(f'split must be "train" or "test", not {split!r}')
    return split.lower()


def find_folder(
    root: Path, nested: Sequence[str], is_wanted: Callable[[str], object]
) -> dict[str, Path]:
    """By lower-case name, the files of `root`, or of the `nested` folder that has wanted ones."""
    listings = {folder: _list(folder) for folder in (root, *(root / name for name in nested))}
    found = [folder for folder, files in listings.items() if any(map(is_wanted, files))]
    if len(found) > 1 and root not in found:
        raise DataError(f"{root} holds both {found[0].name} and {found[1].name}; name one of them")
    return listings[found[0]] if found else {}


def label_column(name: str, labels: Sequence[Array], files: Sequence[str], count: int) -> Column:
    for values, file in zip(labels, files, strict=True):
        if (wrong := np.flatnonzero(values >= count)).size:
            raise DataError(
                f"{file}, row {wrong[0]}: {name} {values[wrong[0]]} is not in 0 to {count - 1}"
            )
    return Column(name, tuple(ArrayPart(np.array(values, np.int64)) for values in labels))


def _list(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        return {}
    return {entry.name.lower(): Path(entry) for entry in os.scandir(folder) if not entry.is_dir()}
