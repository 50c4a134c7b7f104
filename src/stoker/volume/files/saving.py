"""Replacing the scene in a folder, so that a kill or a power cut leaves the old or the new one.

Each save writes a data folder of its own, and then renames a scene.xml that names it into place.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import DataError
from stoker.io.writing import write_durably
from stoker.volume.files import scene_xml
from stoker.volume.files.block_files import BlockFiles

XML_NAME = "scene.xml"
_DATA_PREFIX = "stoker-blocks-"
DATA_PATTERN = _DATA_PREFIX + "[0-9a-f]" * 16


def holds_scene(path: Path) -> bool:
    return (path if path.name == XML_NAME else path / XML_NAME).is_file()


def require_writable(path: Path) -> None:
    """Fail now, rather than after the work whose result is to be saved."""
    with _writing_in(path) as folder:
        tempfile.TemporaryFile(dir=folder).close()


def save(description: scene_xml.SceneDescription, files: BlockFiles, path: Path) -> None:
    with _writing_in(path) as folder, _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        earlier = list(folder.glob(DATA_PATTERN))
        data = folder / (_DATA_PREFIX + secrets.token_hex(8))
        data.mkdir()
        try:
            files.export(data)
            write_durably(data / XML_NAME, scene_xml.serialise(description, data.name))
            with _opened(data) as written:
                os.fsync(written)
            os.fsync(descriptor)
        except BaseException:
            shutil.rmtree(data, ignore_errors=True)
            raise
        # The one step that switches from the old scene to the new.
        (data / XML_NAME).replace(folder / XML_NAME)
        os.fsync(descriptor)
        files.follow(data, replaced=earlier)
        for stale in earlier:
            shutil.rmtree(stale, ignore_errors=True)


@contextlib.contextmanager
def _writing_in(path: Path) -> Iterator[Path]:
    folder = (path.parent if path.name == XML_NAME else path).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as cause:
        raise DataError(f"cannot save the scene in {folder}: {cause}") from cause


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
