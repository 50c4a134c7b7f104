import itertools
import zlib

import h5py
import numpy as np
import pytest

from stoker.codecs.chunks import explain
from tests.codecs.chunks.support import SLACK, decode, decoder_for, run, sample, write

DTYPES = ["u1", "i2", "S3", ">f4", "f8", "S12", "c16", "S300"]
LENGTHS = [1, 2, 31, 32, 33, 513, 5000]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options", [{"compression": "gzip"}, {"shuffle": True}, {"fletcher32": True}], ids=str
)
def test_each_filter_gives_back_what_was_written(dtype, options):
    for length in LENGTHS:
        values = sample(dtype, length)
        filters, stored = write(values, **options)
        assert len(filters) == 1
        assert decode(filters, stored, values.nbytes) == values.tobytes()


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["deflate", "shuffle", "fletcher32"]))
)
def test_filters_in_any_order(order):
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for name in order:
        getattr(plist, f"set_{name}")()
    values = sample("f8", 777)
    filters, stored = write(values, dcpl=plist)
    assert len(filters) == 3
    assert decode(filters, stored, values.nbytes + SLACK) == values.tobytes()


def test_gzip_verifies_its_checksum():
    stored = bytearray(zlib.compress(b"abc" * 100))
    stored[-1] ^= 1
    assert explain(run(decoder_for(1, (4,)), stored, 300)) == "damaged compressed data"


@pytest.mark.parametrize("byte", [0, 1, 255])
@pytest.mark.parametrize("length", [1, 2, 512, 131070, 1_000_001])
def test_fletcher32_at_the_extremes_of_its_sums(byte, length):
    values = np.full(length, byte, np.uint8)
    assert decode(*write(values, fletcher32=True), length) == values.tobytes()


def test_fletcher32_accepts_the_legacy_byte_order_and_no_other():
    values = sample("u1", 1001)
    filters, stored = write(values, fletcher32=True)
    for order in itertools.permutations(range(4)):
        decoded = decode(filters, stored[:-4] + bytes(stored[i - 4] for i in order), 1001)
        if order in [(0, 1, 2, 3), (1, 0, 3, 2)]:
            assert decoded == values.tobytes()
        else:
            assert explain(decoded) == "checksum mismatch"


@pytest.mark.parametrize("stored_filter", [(4, ()), (307, (9,)), (2, ()), (2, (0,))])
def test_no_decoder_for_unknown_filters_or_senseless_parameters(stored_filter):
    assert decoder_for(*stored_filter) is None
