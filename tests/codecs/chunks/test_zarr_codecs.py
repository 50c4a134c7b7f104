"""The codecs that only Zarr stores have, against numcodecs, zlib and zipfile."""

import gzip
import io
import itertools
import os
import subprocess
import sys
import zipfile
import zlib

import numcodecs
import numpy as np
import pytest

from stoker.codecs.chunks import Codec, crc32c, delta, explain, find_decoder, new_codec_state
from tests.codecs.chunks.support import run, sample
from tests.codecs.chunks.test_damaged_chunks import Case, Fenced, damaged_copies

GZIP = Codec("deflate", ("gzip",))


class Unseekable(io.BytesIO):
    """In such a stream, zipfile puts an entry's sizes after its data."""

    def seek(self, *arguments):
        raise OSError


def zip_entry(data, method, stream=io.BytesIO, zip64=False):
    with zipfile.ZipFile(target := stream(), "w", method) as archive:
        with archive.open("c/0", "w", force_zip64=zip64) as entry:
            entry.write(data)
        return target.getvalue()


def without_signature(entry):
    return entry[:-16] + entry[-12:]


def zstd_without_size(data):
    """The frame of a streaming writer: no size, a window of 2 MiB, and one raw block."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + (len(data) << 3 | 1).to_bytes(3, "little") + data


ENCODERS = {
    "gzip": (GZIP, gzip.compress),
    "gzip members": (GZIP, lambda x: gzip.compress(x[:99]) + gzip.compress(x[99:])),
    "deflate": (Codec("deflate"), lambda x: zlib.compress(x, wbits=-15)),
    "lz4": (Codec("sized-lz4"), numcodecs.LZ4().encode),
    "crc32c": (Codec("crc32c"), numcodecs.CRC32C().encode),
    "fletcher32": (Codec("fletcher32"), numcodecs.Fletcher32().encode),
    "zstd checksum": (Codec("zstd"), numcodecs.Zstd(checksum=True).encode),
    "zstd without size": (Codec("zstd"), zstd_without_size),
    "delta": (Codec("delta", ("|u1", "|u1")), numcodecs.Delta("u1").encode),
    "zip unsigned": (Codec("zip-entry"), lambda x: without_signature(zip_entry(x, 8, Unseekable))),
    **{
        f"zip {how[0]} {how[1].__name__} {how[2]}": (
            Codec("zip-entry"),
            lambda x, how=how: zip_entry(x, *how),
        )
        for how in itertools.product([0, 8], [io.BytesIO, Unseekable], [False, True])
    },
}
WITHOUT_CHECKSUM = ["deflate", "lz4", "zstd without size", "delta"]


class FencedCase(Case):
    def __init__(self, name):
        codec, encode = ENCODERS[name]
        self.values = sample("i4", 301)
        self.stored = bytes(encode(self.values.tobytes()))
        self.decoder, self.state = find_decoder(codec), new_codec_state()
        self._source, self._target = Fenced(len(self.stored)), Fenced(self.values.nbytes)


@pytest.mark.parametrize("name", ENCODERS)
def test_what_a_library_encodes_is_decoded(name):
    codec, encode = ENCODERS[name]
    for size in [*range(1, 20), 100, 4099, 100_001]:
        data = sample("u1", size, size).tobytes()
        stored = bytes(encode(data))
        assert run(find_decoder(codec), stored, size) == data
        too_large = run(find_decoder(codec), stored, size - 1)
        assert explain(too_large) == "decodes to more than the chunk's size"


@pytest.mark.parametrize("name", ENCODERS)
def test_damage_stays_in_bounds_and_gets_past_no_checksum(name):
    case = FencedCase(name)
    data = case.values.tobytes()

    def is_noticed(decoded):
        return isinstance(decoded, int) or len(decoded) < len(data)

    for number, damaged in enumerate(damaged_copies(case.stored, 200)):
        decoded = case.decode(damaged, at_end=number % 3 > 0)
        assert is_noticed(decoded) or decoded == data or name in WITHOUT_CHECKSUM
    for size in range(len(case.stored)):
        decoded = case.decode(case.stored[:size])
        assert is_noticed(decoded) or decoded == data
    assert case.decode(case.stored) == data


def test_no_size_in_a_zip_entrys_descriptor_is_taken_for_the_other():
    noise = np.random.default_rng(0).bytes(100)
    for data in (noise + bytes(zeros) for zeros in range(60)):
        stored = zip_entry(data, zipfile.ZIP_DEFLATED, Unseekable, zip64=True)
        assert run(find_decoder(Codec("zip-entry")), stored, len(data)) == data


@pytest.mark.parametrize(
    ("values", "differences"),
    [
        ("<i4", "<i4"),
        (">i4", ">i4"),
        ("<u8", "<u8"),
        ("<i8", ">i2"),
        ("<u4", "|i1"),
        (">i2", "|u1"),
        ("<f4", "<f4"),
        (">f8", ">f8"),
    ],
)
def test_delta_adds_up_as_numpy_does(values, differences):
    assert delta.can_decode(np.dtype(values), np.dtype(differences))
    stored = sample(differences, 1001)
    if stored.dtype.kind == "f":
        stored[:] = [-0.0, *np.random.default_rng(0).normal(0, 1e3, 1000)]
    expected = numcodecs.Delta(values, differences).decode(stored).tobytes()
    decoder = find_decoder(Codec("delta", (values, differences)))
    assert run(decoder, stored.tobytes(), len(expected)) == expected
    assert explain(run(decoder, stored.tobytes(), len(expected) - 1)).startswith("decodes to more")


def test_crc32c_has_its_check_value_also_without_the_instruction():
    assert crc32c.checksum(b"123456789") == 0xE3069283
    script = (
        "from stoker.codecs.chunks import crc32c; "
        "print(crc32c._INSTRUCTION, crc32c.checksum(bytes(range(251))))"
    )
    variables = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    expected = bytes(numcodecs.CRC32C().encode(bytes(range(251))))[-4:]
    assert printed.split() == ["None", str(int.from_bytes(expected, "little"))]
