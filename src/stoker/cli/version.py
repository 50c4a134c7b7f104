"""`stoker --version`."""

import importlib.metadata
import platform
import warnings
from collections.abc import Iterator

import typer

from stoker import __version__
from stoker.codecs.chunks.registry import Codec, why_missing
from stoker.codecs.images import jpeg
from stoker.errors import StokerWarning
from stoker.sources.formats.hdf5 import library

_LIBRARIES = ("numpy", "numba", "h5py", "imagecodecs", "pillow", "tifffile")
# The codecs that call a library, each with settings that it takes. The others are Stoker's own.
_CODECS = {
    "gzip": Codec("zlib"),
    "zstd": Codec("zstd"),
    "lz4": Codec("hdf5-lz4"),
    "blosc": Codec("blosc", ("lz4",)),
    "blosc2": Codec("blosc2", (1, (), 0)),
}


def show_version(asked: bool) -> None:
    if not asked:
        return
    print(f"stoker {__version__}")
    versions = (f"{name} {importlib.metadata.version(name)}" for name in _LIBRARIES)
    print(f"Python {platform.python_version()}, {', '.join(versions)}")
    with warnings.catch_warnings(action="ignore", category=StokerWarning):  # The lines say it.
        for route, fallback, reason in _routes():
            verdict = f"through {fallback}, because {reason}" if reason else "native"
            print(f"{route}: {verdict}")
    raise typer.Exit


def _routes() -> Iterator[tuple[str, str, str | None]]:
    """Each native route, what stands in for it, and why it does not work, or None if it does."""
    yield "HDF5 chunks", "h5py", library.why_missing()
    for name, codec in _CODECS.items():
        yield name, "h5py", why_missing(codec)
    yield "JPEG", "Pillow", jpeg.why_missing()
