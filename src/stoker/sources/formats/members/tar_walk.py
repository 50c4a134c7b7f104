"""Goes through a tar file once, with `tarfile`, and notices where it ends too soon."""

import contextlib
import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import IO

import numpy as np

from stoker.errors import DataError, warn
from stoker.io.failures import naming_errors
from stoker.io.inflated import INFLATION_ERRORS, Inflated, open_inflating
from stoker.io.objects import Objects
from stoker.prefetch.limits import usable_memory
from stoker.sources.formats.members.contents import MAX_MEMBER_BYTES, TOO_LARGE
from stoker.sources.formats.members.indexing import Archive
from stoker.sources.formats.members.surveys import Notes
from stoker.sources.formats.progress import Progress
from stoker.sources.formats.tar_header import TarHeader
from stoker.units import format_bytes

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
NOT_PLAIN = "it is a link or a sparse file; pack it with tar --dereference --hard-dereference"
PLAIN_TYPES = frozenset((tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE))

_CUT = "the archive is cut off in or after it, so later members are lost"
_DAMAGED = "what follows it is damaged, or is another tar file, so later members are lost"
# Writers pad the end with far fewer zeros.
_MOST_PADDING_BYTES = 16 << 20


class TarWalk:
    """Gives each member in turn. After the last, `damage` says why the archive ended, if early."""

    def __init__(
        self, file: Archive, stream: IO[bytes], is_compressed: bool, progress: Progress
    ) -> None:
        self.damage, self._file, self._stream, self._progress = "", file, stream, progress
        self._is_compressed, self._most_bytes = is_compressed, usable_memory()
        self._sound_bytes = 0

    def __iter__(self) -> Iterator[tarfile.TarInfo]:
        progress = self._progress
        try:
            tar = tarfile.TarFile(fileobj=self._stream, encoding="utf-8", tarinfo=TarHeader)
        except (tarfile.ReadError, EOFError, ValueError) as error:
            raise DataError(f"{self._file.path} is no tar file, or is damaged: {error}") from error
        listed: list[tarfile.TarInfo] = vars(tar)["members"]
        last = None
        with contextlib.suppress(tarfile.ReadError, EOFError, ValueError):
            while info := tar.next():
                listed.clear()  # It would keep 500 bytes for each.
                progress.entries += 1
                if progress.is_over:
                    raise CancelledError
                if self._is_compressed:
                    self._require_room(info)
                yield (last := info)
        # `tarfile` ends silently at a header that is missing or damaged.
        self.damage = self._damage_at(tar.offset)
        self._sound_bytes = last.offset if self.damage and last else tar.offset

    def read(self, info: tarfile.TarInfo, size: int) -> bytes:
        """The start of the member that was given last. If that is cut off, the walk ends."""
        try:
            self._stream.seek(info.offset_data)
            return self._stream.read(min(size, info.size))
        except EOFError:
            return b""

    def notes(self) -> Notes:
        inflated = self._sound_bytes if self._is_compressed else -1
        return {"damage": np.array(self.damage), "inflated": np.array(inflated)}

    def _require_room(self, info: tarfile.TarInfo) -> None:
        if info.size > MAX_MEMBER_BYTES:
            raise DataError(f"{self._file.path}, member {info.name}: {TOO_LARGE}")
        if info.offset_data > self._most_bytes:
            raise _too_large_for_machine(self._file.path)

    def _damage_at(self, end: int) -> str:
        """Reading on to the end also verifies a compressed archive's checksum."""
        try:
            has_end_mark = self._stream.tell() == end + tarfile.BLOCKSIZE
            rest = self._stream.read(_MOST_PADDING_BYTES)
        except EOFError:
            return _CUT
        return _DAMAGED if rest.count(0) < len(rest) else "" if has_end_mark else _CUT


@contextlib.contextmanager
def walking(file: Archive, progress: Progress) -> Iterator[TarWalk]:
    with naming_errors(file.path), open_inflating(file) as (stream, is_compressed):
        if is_compressed and file.size > usable_memory():
            raise _too_large_for_machine(file.path)
        try:
            yield TarWalk(file, stream, is_compressed, progress)
        except INFLATION_ERRORS as error:
            raise DataError(f"{file.path} is damaged: {error}") from error


def objects_of(indexed: Sequence[tuple[Archive, Notes]]) -> list[Objects]:
    """What the offsets in each tar file count in. It warns of those that end too soon."""
    if broken := [file.path for file, notes in indexed if notes["damage"].item()]:
        others = f", as are {len(broken) - 1} more archives" * (len(broken) > 1)
        warn(f"{broken[0]} is cut off or damaged{others}; the members after that place are lost")
    sizes = [int(notes["inflated"]) for _, notes in indexed]
    if sum(sizes) > usable_memory():
        raise _too_large_for_machine(f"the data in {indexed[0][0].path} and the other shards")
    files = (file for file, _ in indexed)
    return [x if size < 0 else Inflated(x, size) for x, size in zip(files, sizes, strict=True)]


def _too_large_for_machine(what: str) -> DataError:
    return DataError(
        f"{what} is compressed, so it can be read only from memory, and it is more than this "
        f"machine's {format_bytes(usable_memory())}; run gunzip on it, as a plain tar is read "
        "in place"
    )
