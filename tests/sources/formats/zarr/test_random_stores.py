"""Seeded stores from zarr-python and TensorStore, in every place and by both routes."""

import collections
import json
import math
import os
import pickle
import random

import numcodecs
import numpy as np
import pytest
import zarr

from stoker.sources.source import view_of
from tests.sources.formats.zarr.support import (
    PLACES,
    assert_same,
    both_routes,
    epoch,
    is_streamed,
    quiet_writers,
    source_at,
)

pytestmark = [
    quiet_writers,
    pytest.mark.filterwarnings("ignore:.*(no chunk at all|absent|row groups fit)"),
]
both_writers = pytest.mark.parametrize("writer", ["zarr-python", "tensorstore"])

EFFORT = int(os.environ.get("STOKER_ZARR_EFFORT", "1"))  # Raise it for a long search.
LARGE_BYTES = 2_500_000
TYPES = ["u1", "i2", "i4", "u8", "f4", "f8", "?", "c8"]


def named(name, **configuration):
    return {"name": name} | ({"configuration": configuration} if configuration else {})


class Plan:
    """A random array, and the document that describes it."""

    def __init__(self, seed, writer, is_large=False):
        self.rng = rng = random.Random(f"{seed} {writer} {is_large}")
        self.is_tensorstore = writer == "tensorstore"
        self.shape = [rng.randint(1, 7) for _ in range(rng.choice([0, 1, 2, 2, 3, 3]))]
        self.chunks = [rng.randint(2, 4) for _ in self.shape]
        self.dtype, self.is_big = np.dtype(rng.choice(TYPES)), rng.random() < 0.3
        self.axis = rng.choice([None, *range(-len(self.shape), len(self.shape))])
        if is_large:
            self._enlarge()
        self.is_tuned = not (self.is_big and self.dtype.kind == "c")
        fills = {"f": [0.0, "NaN", -1.5], "c": [[1.0, 2.0]], "b": [False, True]}
        self.fill, self.is_sharded = rng.choice(fills.get(self.dtype.kind, [0, 7])), False
        self.has_transposed_shards = False
        self.document = self._version_2() if rng.random() < 0.4 else self._version_3()
        numbers = np.random.default_rng(seed).integers(0, 99, self.shape)
        self.values = np.asarray(numbers % 2 if self.dtype == bool else numbers, self.dtype)
        # Only this box is written, so the chunks beside it are absent.
        self.box = tuple(slice(rng.choice([0, 0, n // 2]), n) for n in self.shape)
        self.place = PLACES[1 + seed % (len(PLACES) - 1)]
        if self.place == "deflated zip" and self.has_transposed_shards:
            self.place = "stored zip"  # It would take zarr-python to decode them whole.

    def _enlarge(self):
        rng = self.rng
        self.shape = rng.choice(
            [[rng.randint(300, 400)], [rng.randint(9, 20), rng.randint(20, 40)]]
        )
        self.chunks = [rng.choice([n, n, n // 2 + 1]) for n in self.shape]
        rows = LARGE_BYTES // math.prod(self.shape) // self.dtype.itemsize
        self.axis = rng.choice([0, rng.randint(0, len(self.shape))])
        self.shape.insert(self.axis, rows)
        self.chunks.insert(self.axis, rows // 32 + 1)

    def _version_2(self):
        rng, dtype = self.rng, self.dtype.newbyteorder("<>"[self.is_big])
        blosc = {"id": "blosc", "cname": rng.choice(["lz4", "zstd"]), "clevel": 3, "shuffle": 1}
        compressors = [
            None,
            blosc,
            *({"id": x, "level": 1} for x in ("zlib", "gzip", "zstd", "bz2")),
        ]
        compressor = rng.choice(compressors + [{"id": "lz4"}] * (not self.is_tensorstore))
        self.is_tuned &= compressor is None or compressor["id"] != "bz2"
        filters = [] if self.is_tensorstore else [x.get_config() for x in self._filters(dtype)]
        return {
            "zarr_format": 2,
            "shape": self.shape,
            "chunks": self.chunks,
            "dtype": dtype.str,
            "fill_value": rng.choice([self.fill, self.fill, None]),
            "order": rng.choice("CF") if len(self.shape) > 1 or not self.is_tensorstore else "C",
            "dimension_separator": rng.choice("./"),
            "filters": filters or None,
            "compressor": compressor,
        }

    def _filters(self, dtype):
        filters = [numcodecs.Delta(dtype.str)] * (dtype.kind in "iuf" and self.fill != "NaN")
        filters = [numcodecs.BitRound(5)] if dtype == "<f4" else filters
        filters += [numcodecs.Shuffle(dtype.itemsize), numcodecs.CRC32C()]
        return [x for x in filters if self.shape and self.rng.random() < 0.4]

    def _version_3(self):
        rng, sides = self.rng, self.chunks
        blosc = named("blosc", cname="lz4", clevel=3, shuffle="bitshuffle", typesize=4, blocksize=0)
        zstd = named("zstd", level=1, checksum=rng.random() < 0.5)
        others = [named("gzip", level=1), zstd, blosc, named("crc32c")]
        codecs = self._transposes()
        if not self.is_tensorstore:
            others += [named(f"numcodecs.{x}", level=1) for x in ("zlib", "gzip", "zstd")]
            others += [named("numcodecs.lz4", acceleration=1)]
            if self.dtype.kind == "i" and self.shape and not (codecs or self.is_big):
                codecs = [named("numcodecs.delta", dtype=self.dtype.str)]
        codecs.append(named("bytes", endian="big" if self.is_big else "little"))
        codecs += rng.sample(others, rng.choice([0, 1, 1, 2]))
        if self.shape and rng.random() < 0.6:
            self.is_sharded, sides = True, [side * rng.randint(1, 3) for side in sides]
            before = self._transposes() if self.is_tensorstore else []
            self.has_transposed_shards = bool(before)
            order = before[0]["configuration"]["order"] if before else range(len(sides))
            index = [named("bytes", endian="little"), *[named("crc32c")] * rng.randint(0, 1)]
            sharding = named(
                "sharding_indexed",
                chunk_shape=[self.chunks[axis] for axis in order],
                codecs=codecs,
                index_codecs=index,
                index_location=rng.choice(["start", "end"]),
            )
            codecs = [*before, sharding]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype.name,
            "chunk_grid": named("regular", chunk_shape=sides),
            "chunk_key_encoding": named(rng.choice(["default", "v2"]), separator=rng.choice("./")),
            "fill_value": self.fill,
            "codecs": codecs,
        }

    def _transposes(self):
        order = self.rng.sample(range(len(self.shape)), len(self.shape))
        return [named("transpose", order=order)] if order and self.rng.random() < 0.4 else []

    def write(self, folder):
        """It gives what the writer reads back."""
        version = self.document["zarr_format"]
        if self.is_tensorstore:
            tensorstore = pytest.importorskip("tensorstore")
            spec = {"driver": "zarr3" if version == 3 else "zarr", "metadata": self.document}
            spec |= {"kvstore": f"file://{folder}", "context": {"file_io_sync": False}}
            array = tensorstore.open(spec, create=True).result()
            array[self.box] = self.values[self.box]
            return array.read().result()
        folder.mkdir()
        (folder / ("zarr.json" if version == 3 else ".zarray")).write_text(
            json.dumps(self.document)
        )
        array = zarr.open_array(folder, mode="r+")
        array[self.box] = self.values[self.box]
        return np.asarray(array[...])


def samples_of(values, axis):
    return values[None] if axis is None else np.moveaxis(values, axis, 0)


@pytest.mark.parametrize("seed", range(15 * EFFORT))
@both_writers
def test_a_store_is_the_same_in_every_place_and_by_both_routes(tmp_path, http_server, writer, seed):
    plan, folder, layouts = Plan(seed, writer), tmp_path / "a.zarr", collections.defaultdict(set)
    expected = samples_of(plan.write(folder), plan.axis)
    for place in ["folder", plan.place]:
        source = source_at(folder, place, http_server, {"x": "/"}, sample_axis=plan.axis)
        found, loader = epoch(pickle.loads(pickle.dumps(source)), 2)
        assert_same(found["x"], expected)
        is_tuned = plan.is_tuned and not (plan.is_sharded and place == "deflated zip")
        assert bool(loader.stats().fallbacks) != is_tuned
        table = view_of(source).table
        (part,) = table.columns[0].parts
        assert_same(both_routes(part)[1], expected)
        layouts[table.digest].add((bool(part.index), part.needs_whole_group, part.group_rows))
    # A checkpoint must be refused where it could not be replayed.
    assert all(len(x) == 1 for x in layouts.values())
    assert len(layouts) == 1 or plan.place == "deflated zip"


@pytest.mark.parametrize("seed", range(5 * EFFORT))
@both_writers
def test_a_store_that_does_not_fit_is_streamed(tmp_path, http_server, writer, seed):
    plan, folder = Plan(seed, writer, is_large=True), tmp_path / "a.zarr"
    expected = samples_of(plan.write(folder), plan.axis)
    for place in ["folder", plan.place]:
        source = source_at(folder, place, http_server, {"x": "/"}, sample_axis=plan.axis)
        (part,) = view_of(source).table.columns[0].parts
        # Plain chunks are read in place, or in row groups that may hold most of so small a store.
        has_small_groups = part.group_rows < len(source) / 8
        streams = part.needs_whole_group or (has_small_groups and not part.is_local)
        memory = LARGE_BYTES if streams or part.is_local else "1GB"
        found, loader = epoch(source, 50, memory=memory)
        assert_same(found["x"], expected)
        assert is_streamed(loader) == streams
