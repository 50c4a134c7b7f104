"""The files behind a scene: boxm2's, as opened, and scratch files for what has changed since."""

import contextlib
import functools
import itertools
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.io.writing import write_durably
from stoker.volume.files import checksums, surroundings_file
from stoker.volume.model import octrees
from stoker.volume.model.appearances import Appearance
from stoker.volume.model.blocks import (
    SAVED_KINDS,
    ArrayKind,
    Block,
    array_layout,
    excess,
    initial_cell_count,
    optical_depth,
    tree_count,
)

# A version 1 block's header is shorter if it was written on Windows.
_VERSION_1_HEADERS = (68, 64)
_WIDEN = 257  # Takes 255 to 65535.


@dataclass
class _ArrayFile:
    """The file that holds one array of a block."""

    path: Path
    offset: int = 0
    is_scratch: bool = False
    checksum: int | None = None  # None once a read has verified it.


@dataclass
class _StoredBlock:
    """One block's number of cells and its files. An array without a file has initial values."""

    cells: int
    files: dict[ArrayKind, _ArrayFile] = field(default_factory=dict)


class BlockFiles:
    """The files that hold a scene's blocks, read and written an array at a time.

    Different threads may work on different blocks.
    """

    def __init__(self, blocks: Iterable[Block], appearance: Appearance) -> None:
        self.appearance = appearance
        self.surroundings: Array | None = None  # A learned background stays in memory.
        self._blocks = {block: _StoredBlock(initial_cell_count(block)) for block in blocks}
        self._scratch = Path(tempfile.mkdtemp(prefix="stoker-scene-"))
        self._serial_numbers = itertools.count()
        weakref.finalize(self, _remove_own_folder, self._scratch, os.getpid())

    def attach(self, folder: Path, version: int, *, was_saved: bool) -> None:
        """Take the contents from the boxm2 files in `folder`, after checking that they agree.

        A new boxm2 scene has no files yet, but one that `was_saved` here should have them all.
        """
        if not folder.is_dir():
            raise DataError(f"the scene's data folder {folder} does not exist; see <scene_paths>")
        missing: list[Path] = []
        sums = checksums.read(folder)
        self.surroundings = surroundings_file.read(
            folder, self.appearance.channels, is_listed=surroundings_file.NAME in sums
        )
        for block in self._blocks:
            paths = {kind: folder / self._file_name(block, kind) for kind in SAVED_KINDS}
            found = {kind: path for kind, path in paths.items() if path.exists()}
            missing += (path for kind, path in paths.items() if kind not in found)
            self._attach_block(block, found, version, sums)
        if missing and (was_saved or len(missing) < len(SAVED_KINDS) * len(self._blocks)):
            warn(
                f"{len(missing)} of the scene's files are missing, such as {missing[0]}; "
                "their cells have the initial values"
            )

    def cells(self, block: Block) -> int:
        return self._blocks[block].cells

    def layout(self, block: Block, kind: ArrayKind) -> tuple[tuple[int, ...], np.dtype[Any]]:
        return array_layout(kind, block, self.cells(block), self.appearance)

    def nbytes(self, block: Block, kind: ArrayKind) -> int:
        shape, dtype = self.layout(block, kind)
        return math.prod(shape) * dtype.itemsize

    def read(self, block: Block, kind: ArrayKind, out: Array | None = None) -> Array:
        """One of a block's arrays, checked so that kernels may trust it."""
        if out is None:
            out = np.empty(*self.layout(block, kind))
        file = self._blocks[block].files.get(kind)
        if file is None:
            _fill_initial(block, kind, self.appearance, out)
        elif file.is_scratch:
            _read_exactly(file, out)
        elif kind is ArrayKind.MIXTURES and self.appearance.bits == 8:
            narrow = _read_exactly(file, np.empty(out.shape, np.uint8))
            np.multiply(narrow, np.uint16(_WIDEN), out=out)
        else:
            _check(block, kind, _read_exactly(file, out), self.cells(block), file.path)
        return out

    def write(self, block: Block, arrays: Mapping[ArrayKind, Array]) -> None:
        """Replace these arrays together, or none of them. The opened files stay as they are."""
        stored = self._blocks[block]
        written = {kind: self._write_scratch(array) for kind, array in arrays.items()}
        cells = len(arrays[ArrayKind.ALPHA]) if ArrayKind.ALPHA in arrays else stored.cells
        self._blocks[block] = _StoredBlock(cells, stored.files | written)
        for kind in arrays:
            _discard(stored.files.get(kind))

    def forget(self, block: Block, kind: ArrayKind) -> None:
        _discard(self._blocks[block].files.pop(kind, None))

    def export(self, folder: Path) -> None:
        """Write every block into `folder` in version 2, through to the disk."""
        sums = {}
        for block, kind in itertools.product(self._blocks, SAVED_KINDS):
            array = self.read(block, kind)
            if kind is ArrayKind.MIXTURES and self.appearance.bits == 8:
                array = (array // _WIDEN).astype(np.uint8)
            write_durably(folder / self._file_name(block, kind), array.data)
            sums[self._file_name(block, kind)] = checksums.of(array)
        if self.surroundings is not None:
            deflated = surroundings_file.serialise(self.surroundings)
            write_durably(folder / surroundings_file.NAME, deflated)
            sums[surroundings_file.NAME] = checksums.of(np.frombuffer(deflated, np.uint8))
        write_durably(folder / checksums.FILE_NAME, checksums.serialise(sums))

    def follow(self, export: Path, replaced: Iterable[Path]) -> None:
        """Switch the arrays that lay in the `replaced` folders over to their files in `export`."""
        doomed = {folder.resolve() for folder in replaced}
        resolve = functools.cache(Path.resolve)
        for block, stored in self._blocks.items():
            for kind, file in stored.files.items():
                if resolve(file.path.parent) in doomed:
                    stored.files[kind] = _ArrayFile(export / self._file_name(block, kind))

    def _file_name(self, block: Block, kind: ArrayKind) -> str:
        prefix = {
            ArrayKind.TREES: "",
            ArrayKind.ALPHA: "alpha_",
            ArrayKind.MIXTURES: f"{self.appearance.name}_",
            ArrayKind.COUNTS: f"{self.appearance.counts_name}_",
        }[kind]
        return "{}id_{}_{}_{}.bin".format(prefix, *block.id)

    def _attach_block(
        self, block: Block, paths: dict[ArrayKind, Path], version: int, sums: dict[str, int]
    ) -> None:
        stored = self._blocks[block]
        stored.files = {
            kind: _ArrayFile(path, checksum=sums.get(path.name)) for kind, path in paths.items()
        }
        if file := stored.files.get(ArrayKind.TREES):
            file.offset = _trees_offset(block, file.path, version)
            trees = _read_exactly(file, np.empty(*self.layout(block, ArrayKind.TREES)))
            _check(block, ArrayKind.TREES, trees, None, file.path)
            stored.cells = int(octrees.sizes(trees).sum())
            if reason := excess(block, stored.cells):
                raise DataError(f"{file.path}: {reason}")
        for kind, path in paths.items():
            expected = self.nbytes(block, kind)
            if kind is ArrayKind.MIXTURES:
                expected = expected * self.appearance.bits // 16
            if kind is not ArrayKind.TREES and (size := path.stat().st_size) != expected:
                raise DataError(
                    f"{path} has {size} bytes, but the {stored.cells} cells of "
                    f"{self._file_name(block, ArrayKind.TREES)} need {expected}"
                )

    def _write_scratch(self, array: Array) -> _ArrayFile:
        file = _ArrayFile(self._scratch / str(next(self._serial_numbers)), is_scratch=True)
        try:
            file.path.write_bytes(array.data)
        except OSError as cause:
            _discard(file)
            raise DataError(
                f"cannot keep a changed block in {self._scratch}: {cause}; "
                "make room there, or set TMPDIR"
            ) from cause
        return file


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as cause:
        raise DataError(f"{path} has gone since the scene was opened; open it again") from cause
    except OSError as cause:
        raise DataError(f"cannot read {path}: {cause}") from cause


def _read_exactly(file: _ArrayFile, out: Array) -> Array:
    with _naming(file.path), file.path.open("rb") as stream:
        stream.seek(file.offset)
        if stream.readinto(out.data) != out.nbytes:
            raise DataError(f"{file.path} has been cut short since the scene was opened")
    if file.checksum is not None:
        checksums.verify(file.path, out, file.checksum)
        file.checksum = None
    return out


def _trees_offset(block: Block, path: Path, version: int) -> int:
    size, trees = path.stat().st_size, tree_count(block)
    offsets = {16 * trees: 0}
    if version == 1:
        offsets = {header + 20 * trees + 14: header for header in _VERSION_1_HEADERS}
    if size not in offsets:
        raise DataError(
            f"{path} has {size} bytes, but {trees} trees in version {version} "
            f"need {next(iter(offsets))}"
        )
    return offsets[size]


def _check(block: Block, kind: ArrayKind, array: Array, cells: int | None, path: Path) -> None:
    if kind is ArrayKind.TREES and (flaw := octrees.flaw(array, block.levels, cells)):
        raise DataError(f"{path} is damaged: {flaw}")
    if kind is ArrayKind.ALPHA and not 0 <= array.min() <= array.max() < np.inf:
        cell = np.flatnonzero(~np.isfinite(array) | (array < 0))[0]
        raise DataError(f"{path} is damaged: cell {cell} has the density {array[cell]}")


def _fill_initial(block: Block, kind: ArrayKind, appearance: Appearance, out: Array) -> None:
    if kind is ArrayKind.TREES:
        octrees.fill_initial(out, block.initial_levels)
    elif kind is ArrayKind.ALPHA:
        leaf_side = block.side / 2 ** (block.initial_levels - 1)
        out.fill(optical_depth(block.initial_opacity) / leaf_side)
    else:
        out.fill(appearance.initial if kind is ArrayKind.MIXTURES else 0)


def _discard(file: _ArrayFile | None) -> None:
    if file and file.is_scratch:
        file.path.unlink(missing_ok=True)


def _remove_own_folder(folder: Path, creator: int) -> None:
    if os.getpid() == creator:  # A forked child must leave its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)
