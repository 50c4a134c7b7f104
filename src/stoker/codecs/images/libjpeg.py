"""libjpeg-turbo's C interface, as imagecodecs links it, and its way of reporting errors."""

import ctypes
import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.codecs.chunks import symbols
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import (
    WORD,
    call,
    intrinsic,
    member_address,
    pointer,
    record,
)
from stoker.native.records import Record, Struct, address, struct

VERSION = 80
GRAY, RGB = 1, 2


def _c_struct(size: int, **members: tuple[int, str]) -> Struct:
    """Some members of a C struct of `size` bytes, each by its offset and type."""
    offsets, formats = zip(*members.values(), strict=True)
    spec = {"names": list(members), "offsets": offsets, "formats": formats, "itemsize": size}
    return np.dtype(spec)  # type: ignore[call-overload, no-any-return]


# jpeg_decompress_struct. The library refuses one of another version or size than its own.
DECOMPRESSOR_BYTES = 656
DECOMPRESSOR = _c_struct(
    DECOMPRESSOR_BYTES,
    err=(0, "i8"),
    src=(40, "i8"),
    image_width=(48, "u4"),
    image_height=(52, "u4"),
    num_components=(56, "i4"),
    out_color_space=(64, "i4"),
    scale_num=(68, "u4"),
    scale_denom=(72, "u4"),
    output_width=(136, "u4"),
    output_height=(140, "u4"),
)

# jpeg_error_mgr, followed by what the handlers here need.
ERRORS = _c_struct(
    704,
    error_exit=(0, "i8"),
    emit_message=(8, "i8"),
    msg_code=(40, "i4"),
    jpeg_message_table=(136, "i8"),
    last_jpeg_message=(144, "i4"),
    losses=(168, "i8"),
    lost_data=(176, "i8"),
    jump_buffer=(192, "64i8"),
)
# The start of jpeg_source_mgr.
INPUT = struct("next_input_byte")

_FUNCTIONS = (
    "jpeg_std_error",
    "jpeg_CreateDecompress",
    "jpeg_mem_src",
    "jpeg_read_header",
    "jpeg_has_multiple_scans",
    "jpeg_start_decompress",
    "jpeg_crop_scanline",
    "jpeg_skip_scanlines",
    "jpeg_read_scanlines",
    "jpeg_destroy_decompress",
)
# Addresses. `losses` points at one byte for each message: whether it means that data is missing.
LIBRARY = struct(*_FUNCTIONS, "guarded", "on_error", "on_message", "losses")

# After these warnings the library would go on with made-up pixels.
_LOSSES = (b"premature end of", b"bad Huffman code", b"bad arithmetic code", b"instead of RST")


def load() -> Record:
    """A `LIBRARY` record. Raises `symbols.Unavailable`."""
    functions = symbols.addresses("jpeg", *_FUNCTIONS)
    by_name = dict(zip(_FUNCTIONS, functions, strict=True))
    return Record(
        LIBRARY,
        **by_name,
        guarded=_guarded,
        on_error=_on_error,
        on_message=_on_message,
        losses=_losses(by_name["jpeg_std_error"]),
    )


@functools.cache
def _losses(std_error: int) -> Array:
    # Message numbers differ between builds; their texts do not.
    errors = np.zeros((), ERRORS)
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(std_error)(address(errors))
    texts = ctypes.c_char_p * (int(errors["last_jpeg_message"]) + 1)
    messages = texts.from_address(int(errors["jpeg_message_table"]))
    return np.array([any(x.lower() in (text or b"").lower() for x in _LOSSES) for text in messages])


@intrinsic
def _set_jump(typing: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [WORD])
        function = cgutils.get_or_insert_function(builder.module, kind, "_setjmp")
        function.attributes.add("returns_twice")
        return builder.call(function, args)

    return types.int32(types.int64), generate


@Kernel
def _guarded(errors: int, step: int, argument: int, on_failure: int) -> int:
    """The result of `step(argument)`, or `on_failure` if the library gives up inside it."""
    if _set_jump(member_address(record(errors, ERRORS), "jump_buffer")):
        return on_failure
    result: int = call(step, (argument,))
    return result


@Kernel
def _on_error(decompressor: int) -> None:
    errors = record(record(decompressor, DECOMPRESSOR).err, ERRORS)
    call("_longjmp", (member_address(errors, "jump_buffer"), 1))


@Kernel
def _on_message(decompressor: int) -> None:
    errors = record(record(decompressor, DECOMPRESSOR).err, ERRORS)
    errors.lost_data |= pointer(errors.losses, np.uint8)[errors.msg_code]
