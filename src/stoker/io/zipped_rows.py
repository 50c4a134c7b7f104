"""Rows that are the entries of a zip file. Each is unpacked, and its checksum verified."""

import numpy as np

from stoker.codecs.chunks import Codec, find_decoder
from stoker.codecs.chunks.nesting import link, run_linked
from stoker.codecs.chunks.state import new_codec_state
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.byte_rows import BYTE_ROW
from stoker.io.failures import NOT_UNPACKED
from stoker.io.local import LOCAL_FILES, read_local
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, nth_record, record
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct

# The `EXTENT` of an entry from its local header on, and the size that the archive lists for it.
ZIPPED_ROW = struct("object", "offset", "size", "unpacked")


def unzip_rows(program: Program, references: Array, rows: Record) -> None:
    """Queue the completion of `rows`. A remote one starts as its fetched entry."""
    if not (decoder := find_decoder(Codec("zip-entry"))):
        raise DataError("zip files cannot be read with this build of imagecodecs; unpack them")
    with program.in_python(Meter.READ):
        entries = references.view(ZIPPED_ROW)
        unpacked = np.empty(entries["unpacked"].sum() + 1, np.uint8)
        scratch = np.empty(entries["size"].max(initial=1), np.uint8)
        rows.keep(unpacked)
    codec = np.array(link(decoder), np.int64), new_codec_state()
    program.add(Meter.READ, _unzip, len(rows), references, rows, unpacked, scratch, *codec)


@Kernel
def _unzip(
    count: int,
    entries: Address,
    rows: int,
    unpacked: Address,
    scratch: Address,
    decoder: Int64s,
    state: Int64s,
) -> None:
    target = unpacked
    for i in range(count):
        row, entry = nth_record(rows, BYTE_ROW, i), nth_record(entries, ZIPPED_ROW, i)
        if row.size < 0 or not entry.size:
            continue
        source = row.address
        if not source:
            source, files = scratch, record(row.files, LOCAL_FILES)
            row.size = read_local(files, 0, entry.offset, entry.size, scratch)
        if row.size >= 0:
            size = run_linked(decoder, 0, source, entry.size, target, entry.unpacked, state)
            row.address, row.size = target, size if size == entry.unpacked else NOT_UNPACKED
        target += entry.unpacked
