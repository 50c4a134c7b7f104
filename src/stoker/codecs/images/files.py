"""Reads a JPEG file of a `FileList` inside a kernel."""

import os

import numpy as np

from stoker.codecs.images.jpeg import LARGEST_FILE
from stoker.native.compile import Kernel
from stoker.native.memory import Int64s, address_of, call, copy_bytes, pointer, stack_words

_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_SEEK_END = os.SEEK_END
_PATH_WORDS = 512


@Kernel
def read_jpeg_file(files: Int64s, number: int, size: Int64s) -> int:
    """Memory with the file's bytes, which the caller frees, or 0 if it is no JPEG or unreadable.

    `files` is the list's `words`.
    """
    root, root_bytes, starts = files[0], files[1], pointer(files[3], np.int64)
    name_bytes = starts[number + 1] - starts[number]
    if root_bytes + name_bytes > 8 * _PATH_WORDS:
        return 0
    path = address_of(stack_words(_PATH_WORDS))
    copy_bytes(path, root, root_bytes)
    copy_bytes(path + root_bytes, files[2] + starts[number], name_bytes)
    descriptor = np.int32(call("open", (path, _OPEN_FLAGS)))
    if descriptor < 0:
        return 0
    data, start = 0, pointer(path, np.uint8)
    size[0] = call("lseek", (descriptor, 0, _SEEK_END))
    is_jpeg = call("pread", (descriptor, path, 2, 0)) == 2 and start[0] == 0xFF and start[1] == 0xD8
    if is_jpeg and 0 < size[0] <= LARGEST_FILE:
        data = call("malloc", (size[0],))
    if data and call("pread", (descriptor, data, size[0], 0)) != size[0]:
        call("free", (data,))
        data = 0
    call("close", (descriptor,))
    return data
