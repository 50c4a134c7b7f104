"""A part whose rows are each a file."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from stoker.errors import DataError
from stoker.io.file_list import FileList, locate_whole_files
from stoker.io.packed_names import PackedNames
from stoker.io.remote.client import RefusedError
from stoker.io.remote.objects import RemoteObjects
from stoker.io.remote.threads import in_parallel
from stoker.sources.model import excerpts
from stoker.sources.model.parts import ArrayPart, Part, RowIndex


class ListedFiles(Part):
    """Their names, and how a few of them start, tell it apart."""

    @property
    def file_names(self) -> PackedNames:
        files = cast(FileList | RemoteObjects, self.objects[0])
        return files.names if isinstance(files, FileList) else cast(PackedNames, files.keys)

    def excerpts(self) -> Iterator[bytes]:
        yield self.file_names.packed.tobytes()
        numbers = range(0, self.shape[0], self.shape[0] // excerpts.FILE_EXCERPTS + 1)
        yield from (map if self.is_local else in_parallel)(self._start_of, numbers)

    def _start_of(self, number: int) -> bytes:
        try:
            return self.objects[0].read(number, 0, excerpts.EXCERPT_BYTES)
        except RefusedError:  # The file may be sound, and the digest would then be wrong.
            raise
        except DataError:  # Reading the sample reports it, or masks it.
            return b""


def whole_files(files: FileList) -> RowIndex:
    numbers = ArrayPart(np.arange(len(files), dtype=np.int64))
    return RowIndex(numbers, bytes, files, locate_whole_files, rows_are_files=True)
