"""Chunks as the HDF5 library writes them, and decoders run between guard bytes."""

import io

import h5py
import numpy as np
from hdf5plugin import LZ4, Bitshuffle, Blosc, Blosc2, Zstd

from stoker.codecs.chunks import find_decoder, new_codec_state
from stoker.sources.formats.hdf5.filters import Filter

GUARD = 256
SLACK = 64

COMPRESSORS = ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
PLUGINS = {
    "lzf": {"compression": "lzf"},
    "zstd": Zstd(),
    "lz4": LZ4(),
    "lz4 in small blocks": LZ4(nbytes=100),
    **{f"blosc {name}": Blosc(name) for name in [*COMPRESSORS, "snappy"]},
    **{f"blosc shuffle {mode}": Blosc(shuffle=mode) for mode in (0, 2)},
    **{f"blosc2 {name}": Blosc2(name) for name in COMPRESSORS},
    **{f"blosc2 filter {mode}": Blosc2(filters=mode) for mode in (0, 2)},
    "blosc2 stored": Blosc2(clevel=0),
    **{f"bitshuffle {name}": Bitshuffle(cname=name) for name in ["none", "lz4", "zstd"]},
    **{f"bitshuffle {name} by 24": Bitshuffle(24, cname=name) for name in ["none", "lz4"]},
}


def sample(dtype, shape, seed=0):
    """Values that compress, though not to nothing."""
    dtype = np.dtype(dtype)
    rng = np.random.default_rng(seed)
    patterns = rng.integers(0, 256, (5, dtype.itemsize), np.uint8)
    picks = rng.integers(0, 5, int(np.prod(shape))).repeat(3)[: int(np.prod(shape))]
    return patterns[picks].view(dtype).reshape(shape)


def filters_of(dataset, mask=0):
    plist = dataset.id.get_create_plist()
    stored = [plist.get_filter(i) for i in range(plist.get_nfilters())]
    return [(f[0], f[2]) for i, f in enumerate(stored) if not mask >> i & 1]


def write(values, **options):
    """`values` as one chunk: the filters that were applied to it, and its stored bytes."""
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=values.shape, **options)
        mask, stored = dataset.id.read_direct_chunk((0,) * values.ndim)
        return filters_of(dataset, mask), stored


def decoder_for(number, parameters):
    """The decoder that undoes an HDF5 filter, or None."""
    codec = Filter(number, parameters, "").codec
    return codec and find_decoder(codec)


def run(decoder, stored, capacity, state=None):
    """The decoded bytes, or a negative code."""
    scratch = max(len(stored), capacity)
    source = np.full(scratch + 2 * GUARD, 0xA5, np.uint8)
    source[GUARD : GUARD + len(stored)] = np.frombuffer(stored, np.uint8)
    target = np.full(capacity + 2 * GUARD, 0xA5, np.uint8)
    words = new_codec_state() if state is None else state
    size = decoder.kernel(
        source[GUARD:], len(stored), target[GUARD:], capacity, decoder.parameters, words
    )
    for buffer in (source, target):
        assert (buffer[:GUARD] == 0xA5).all() and (buffer[-GUARD:] == 0xA5).all()
    assert size <= capacity
    return size if size < 0 else target[GUARD : GUARD + size].tobytes()


def decode(filters, stored, capacity):
    for stored_filter in reversed(filters):
        stored = run(decoder_for(*stored_filter), stored, capacity)
        if isinstance(stored, int):
            break
    return stored
