"""Decoders run between pages that cannot be touched, so any stray access ends the test run."""

import ctypes
import mmap

import numpy as np
import pytest
from hdf5plugin import Blosc2

from stoker.codecs.chunks import explain, new_codec_state
from tests.codecs.chunks.support import PLUGINS, decoder_for, run, sample, write

BOXES = {"compression": Blosc2.filter_id, "compression_opts": (0, 512, 0, 0, 5, 1, 1)}
CASES = {
    **{name: (options, 3001) for name, options in PLUGINS.items()},
    "gzip": ({"compression": "gzip"}, 3001),
    "shuffle": ({"shuffle": True}, 3001),
    "fletcher32": ({"fletcher32": True}, 3001),
    "blosc2 delta": (Blosc2(filters=Blosc2.DELTA), 3001),
    "blosc2 one box": (Blosc2(), (30, 101)),
    "blosc2 boxes": (BOXES, (5, 21, 29)),
}
WITHOUT_FRAMING = ["shuffle", "bitshuffle none", "bitshuffle none by 24", "lzf"]


class Fenced:
    """Memory between two pages that may be neither read nor written."""

    def __init__(self, size):
        page = mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, (size // page + 3) * page), np.uint8)
        for fence in (pages, pages[-page:]):
            address = ctypes.c_void_p(fence.ctypes.data)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
        self._inside = pages[page:-page]

    def take(self, size, at_end):
        start = len(self._inside) - size if at_end else 0
        return self._inside[start:][:size]


class Case:
    def __init__(self, name):
        options, shape = CASES[name]
        self.values = sample("i4", shape)
        (applied,), self.stored = write(self.values, **options)
        self.decoder = decoder_for(*applied)
        self.state = new_codec_state()
        self._source, self._target = Fenced(len(self.stored)), Fenced(self.values.nbytes)

    def decode(self, stored, at_end=True):
        capacity = self.values.nbytes
        source, target = self._source.take(len(stored), at_end), self._target.take(capacity, at_end)
        source[:] = np.frombuffer(stored, np.uint8)
        size = self.decoder.kernel(
            source, len(stored), target, capacity, self.decoder.parameters, self.state
        )
        assert size <= capacity
        assert size >= 0 or "unknown" not in explain(size)
        return size if size < 0 else target[:size].tobytes()


def damaged_copies(stored, count, seed=0):
    """Each bit at either end flipped in turn, since headers lie there; then random changes."""
    for position in {*range(min(256, len(stored))), *range(len(stored))[-96:]}:
        for bit in range(8):
            copy = bytearray(stored)
            copy[position] ^= 1 << bit
            yield copy
    rng = np.random.default_rng(seed)
    for _ in range(count):
        copy = bytearray(stored)
        reach = min(len(stored), rng.choice([32, 256, len(stored)]))
        for position in rng.integers(0, reach, rng.integers(1, 5)):
            copy[position] = rng.choice([0, 0x7F, 0x80, 0xFF, rng.integers(256)])
        yield copy


@pytest.mark.parametrize("name", CASES)
def test_changed_bytes_stay_in_bounds_and_leave_the_state_usable(name):
    case = Case(name)
    for number, damaged in enumerate(damaged_copies(case.stored, 500)):
        case.decode(damaged, at_end=number % 3 > 0)
    assert case.decode(case.stored) == case.values.tobytes()


@pytest.mark.parametrize("name", ["gzip", "fletcher32"])
def test_checksums_let_no_changed_value_through(name):
    case = Case(name)
    for damaged in damaged_copies(case.stored, 500):
        decoded = case.decode(damaged)
        assert isinstance(decoded, int) or decoded == case.values.tobytes()


@pytest.mark.parametrize("name", CASES)
def test_a_truncated_chunk_fails_or_comes_out_short(name):
    case = Case(name)
    sizes = range(len(case.stored))
    for size in {*sizes[:300], *sizes[::37], *sizes[-100:]}:
        decoded = case.decode(case.stored[:size])
        if not isinstance(decoded, int):
            assert name in WITHOUT_FRAMING and len(decoded) < case.values.nbytes


@pytest.mark.parametrize("name", CASES)
def test_a_chunk_that_does_not_fit_is_refused(name):
    case = Case(name)
    for capacity in (0, 100, case.values.nbytes - 1):
        code = run(case.decoder, case.stored, capacity)
        assert explain(code) == "decodes to more than the chunk's size"
