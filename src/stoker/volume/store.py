"""The files behind a scene: boxm2's, as opened, and scratch files for what has changed since."""

import contextlib
import functools
import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.volume import checksums, octrees
from stoker.volume.blocks import (
    SAVED_PARTS,
    Block,
    Part,
    excess,
    initial_cell_count,
    optical_depth,
    part_layout,
    part_nbytes,
    tree_count,
)
from stoker.volume.scene_xml import COUNTS_TYPE, MIXTURE_TYPES

# A version 1 block's header is shorter if it was written on Windows.
_VERSION_1_HEADERS = (68, 64)
_WIDEN = 257  # Takes 255 to 65535.


@dataclass
class _File:
    path: Path
    offset: int = 0
    is_scratch: bool = False
    checksum: int | None = None  # Until a read has verified it.


@dataclass
class _Files:
    """One block's files. A part without one has its initial values."""

    cells: int
    parts: dict[Part, _File] = field(default_factory=dict)


class Store:
    """Reads and writes parts of blocks. Different threads may work on different blocks."""

    def __init__(self, blocks: Iterable[Block], mixture_bits: int) -> None:
        self.mixture_bits = mixture_bits
        self._files = {block: _Files(initial_cell_count(block)) for block in blocks}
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
        for block in self._files:
            paths = {part: folder / self._file_name(block, part) for part in SAVED_PARTS}
            found = {part: path for part, path in paths.items() if path.exists()}
            missing += (path for part, path in paths.items() if part not in found)
            self._attach_block(block, found, version, sums)
        if missing and (was_saved or len(missing) < len(SAVED_PARTS) * len(self._files)):
            warn(
                f"{len(missing)} of the scene's files are missing, such as {missing[0]}; "
                "their cells have the initial values"
            )

    def cells(self, block: Block) -> int:
        return self._files[block].cells

    def nbytes(self, block: Block, part: Part) -> int:
        return part_nbytes(part, block, self.cells(block))

    def read(self, block: Block, part: Part, out: Array | None = None) -> Array:
        """A part, checked so that kernels may trust it."""
        if out is None:
            out = np.empty(*part_layout(part, block, self.cells(block)))
        file = self._files[block].parts.get(part)
        if file is None:
            _fill_initial(block, part, out)
        elif file.is_scratch:
            _read_exactly(file, out)
        elif part is Part.MIXTURES and self.mixture_bits == 8:
            narrow = _read_exactly(file, np.empty(out.shape, np.uint8))
            np.multiply(narrow, np.uint16(_WIDEN), out=out)
        else:
            _check(block, part, _read_exactly(file, out), self.cells(block), file.path)
        return out

    def write(self, block: Block, parts: Mapping[Part, Array]) -> None:
        """Replace these parts together, or none of them. The opened files stay as they are."""
        files = self._files[block]
        written = {part: self._write_scratch(array) for part, array in parts.items()}
        cells = len(parts[Part.ALPHA]) if Part.ALPHA in parts else files.cells
        self._files[block] = _Files(cells, files.parts | written)
        for part in parts:
            _discard(files.parts.get(part))

    def forget(self, block: Block, part: Part) -> None:
        _discard(self._files[block].parts.pop(part, None))

    def export(self, folder: Path) -> None:
        """Write every block into `folder` in version 2, through to the disk."""
        sums = {}
        for block, part in itertools.product(self._files, SAVED_PARTS):
            array = self.read(block, part)
            if part is Part.MIXTURES and self.mixture_bits == 8:
                array = (array // _WIDEN).astype(np.uint8)
            write_durably(folder / self._file_name(block, part), array.data)
            sums[self._file_name(block, part)] = checksums.of(array)
        write_durably(folder / checksums.FILE_NAME, checksums.serialise(sums))

    def follow(self, export: Path, replaced: Iterable[Path]) -> None:
        """Read from an export what was so far read from folders that it has replaced."""
        doomed = {folder.resolve() for folder in replaced}
        resolve = functools.cache(Path.resolve)
        for block, files in self._files.items():
            for part, file in files.parts.items():
                if resolve(file.path.parent) in doomed:
                    files.parts[part] = _File(export / self._file_name(block, part))

    def _file_name(self, block: Block, part: Part) -> str:
        prefix = {
            Part.TREES: "",
            Part.ALPHA: "alpha_",
            Part.MIXTURES: f"{MIXTURE_TYPES[self.mixture_bits]}_",
            Part.COUNTS: f"{COUNTS_TYPE}_",
        }[part]
        return "{}id_{}_{}_{}.bin".format(prefix, *block.id)

    def _attach_block(
        self, block: Block, paths: dict[Part, Path], version: int, sums: dict[str, int]
    ) -> None:
        files = self._files[block]
        files.parts = {p: _File(path, checksum=sums.get(path.name)) for p, path in paths.items()}
        if file := files.parts.get(Part.TREES):
            file.offset = _trees_offset(block, file.path, version)
            trees = _read_exactly(file, np.empty(*part_layout(Part.TREES, block, 0)))
            _check(block, Part.TREES, trees, None, file.path)
            files.cells = int(octrees.sizes(trees).sum())
            if reason := excess(block, files.cells):
                raise DataError(f"{file.path}: {reason}")
        for part, path in paths.items():
            expected = self.nbytes(block, part)
            if part is Part.MIXTURES:
                expected = expected * self.mixture_bits // 16
            if part is not Part.TREES and (size := path.stat().st_size) != expected:
                raise DataError(
                    f"{path} has {size} bytes, but the {files.cells} cells of "
                    f"{self._file_name(block, Part.TREES)} need {expected}"
                )

    def _write_scratch(self, array: Array) -> _File:
        file = _File(self._scratch / str(next(self._serial_numbers)), is_scratch=True)
        try:
            file.path.write_bytes(array.data)
        except OSError as cause:
            _discard(file)
            raise DataError(
                f"cannot keep a changed block in {self._scratch}: {cause}; "
                "make room there, or set TMPDIR"
            ) from cause
        return file


def write_durably(path: Path, data: bytes | memoryview) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as cause:
        raise DataError(f"{path} has gone since the scene was opened; open it again") from cause
    except OSError as cause:
        raise DataError(f"cannot read {path}: {cause}") from cause


def _read_exactly(file: _File, out: Array) -> Array:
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


def _check(block: Block, part: Part, array: Array, cells: int | None, path: Path) -> None:
    if part is Part.TREES and (flaw := octrees.flaw(array, block.levels, cells)):
        raise DataError(f"{path} is damaged: {flaw}")
    if part is Part.ALPHA and not 0 <= array.min() <= array.max() < np.inf:
        cell = np.flatnonzero(~np.isfinite(array) | (array < 0))[0]
        raise DataError(f"{path} is damaged: cell {cell} has the density {array[cell]}")


def _fill_initial(block: Block, part: Part, out: Array) -> None:
    if part is Part.TREES:
        octrees.fill_initial(out, block.initial_levels)
    elif part is Part.ALPHA:
        leaf_side = block.side / 2 ** (block.initial_levels - 1)
        out.fill(optical_depth(block.initial_opacity) / leaf_side)
    else:
        out.fill(0)


def _discard(file: _File | None) -> None:
    if file and file.is_scratch:
        file.path.unlink(missing_ok=True)


def _remove_own_folder(folder: Path, creator: int) -> None:
    if os.getpid() == creator:  # A forked child must leave its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)
