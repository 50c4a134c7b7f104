"""Picks the source that fits a path."""

import inspect
import os
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError, warn
from stoker.io.failures import naming_errors
from stoker.io.storage import Paths
from stoker.sources.formats.arrays import Arrays
from stoker.sources.formats.cifar import Cifar, looks_like_cifar
from stoker.sources.formats.hdf5 import HDF5
from stoker.sources.formats.hdf5.paths import is_hdf5
from stoker.sources.formats.image_folder import ImageFolder
from stoker.sources.formats.image_listing import holds_images
from stoker.sources.formats.mnist import Mnist, looks_like_mnist
from stoker.sources.source import Source

# A folder of HDF5 files may hold a few plots too.
_ENTRIES_TRIED = 200
_TRAINING_SPLITS = {"train", "training"}
_OTHER_SPLITS = {"val", "valid", "validation", "test", "testing", "eval", "dev"}


def open(path: Paths, **options: Any) -> Source:
    """The source that fits `path`, made with `options`."""
    kind = kind_of(path)
    accepted = list(inspect.signature(kind).parameters)[1:]
    if unknown := [name for name in options if name not in accepted]:
        raise ConfigError(
            f"{path} opens as {kind.__name__.strip('_')}, which takes "
            f"{', '.join(accepted) or 'no options'}; not {unknown[0]}"
        )
    source = kind(path, **options)
    if kind is ImageFolder:
        _warn_of_splits(path, source.classes or ())
    return source


def _warn_of_splits(root: Paths, classes: Sequence[str]) -> None:
    names = {name.lower().rstrip("0123456789_-"): name for name in classes}
    training = names.keys() & _TRAINING_SPLITS
    # "train" alone may well be a class, beside "bus" and "car".
    if training and (names.keys() & _OTHER_SPLITS or len(names) == 1):
        warn(
            f"the folders {list(classes)} of {root} look like splits, but are taken as classes; "
            f"open one of them, such as {names[min(training)]!r}"
        )


def kind_of(path: Paths) -> Callable[..., Source]:
    """What opens `path`. HDF5 also takes lists and globs, and explains whatever is left."""
    if not isinstance(path, str | os.PathLike):
        return HDF5
    path = Path(path)
    with naming_errors(path):
        if not path.exists():
            return HDF5
        if path.suffix.lower() == ".npz" and not is_hdf5(path):
            raise ConfigError(
                f"{path} is an archive, which cannot be read in place; load it whole with "
                "stoker.Arrays(numpy.load(path)), or save each array as a .npy file"
            )
        return next((kind for recognises, kind in _FORMATS if recognises(path)), HDF5)


def _holds_hdf5(path: Path) -> bool:
    return path.is_dir() and any(map(is_hdf5, islice(path.iterdir(), _ENTRIES_TRIED)))


def _npy(path: str | os.PathLike[str]) -> Source:
    return Arrays({Path(path).stem: path})


# Each format's test of a path that exists, and what opens it. The first that fits wins.
_FORMATS: list[tuple[Callable[[Path], bool], Callable[..., Source]]] = [
    (is_hdf5, HDF5),
    (lambda path: path.suffix.lower() == ".npy", _npy),
    (looks_like_mnist, Mnist),
    (looks_like_cifar, Cifar),
    (_holds_hdf5, HDF5),
    (holds_images, ImageFolder),
]
