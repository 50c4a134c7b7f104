"""A whole format and a whole kind of place, made in this one file from the seams alone.

A toy store is a folder with a header and a few packs. The chunks of its one array are dealt over
the packs, in no particular order, and so are its captions.
"""

import json
import threading
import warnings

import imagecodecs
import numpy as np
import pytest

import stoker
from stoker.codecs.chunks import Codec
from stoker.io.file_list import FileList
from stoker.io.objects import EXTENT, Fetched, Objects, Traffic
from stoker.io.remote.threads import in_background
from stoker.native.records import address
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import (
    CHUNK,
    UNWRITTEN,
    ArrayPart,
    ChunkIndex,
    Part,
    RowIndex,
    dense_strides,
)
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource

PACKS, CHUNK_SHAPE, FILL = 3, (8, 5, 16), -7
VALUES = np.arange(1203 * 12 * 16, dtype=np.int32).reshape(1203, 12, 16)
CAPTIONS = np.array([f"row {row} " * (row % 400) for row in range(len(VALUES))], object)


class Toy(StoredSource):
    """The format: it says where each chunk and caption lies, and which codecs undo a chunk."""

    def __init__(self, folder, place=FileList):
        header = json.loads((folder / "header.json").read_text())
        packs, dtype = place(folder, [f"pack{k}" for k in range(PACKS)]), np.dtype(np.int32)
        index = ChunkIndex(
            packs,
            np.array([(*chunk, 0) for chunk in header["chunks"]], CHUNK),
            CHUNK_SHAPE,
            dense_strides(CHUNK_SHAPE, dtype.itemsize),
            tuple(map(Codec, header["codecs"])),
            dtype.type(FILL).tobytes(),
        )
        extents = ArrayPart(np.array([*map(tuple, header["captions"])], EXTENT))
        parts = {
            "x": Part(tuple(header["shape"]), dtype, index),
            "text": Part(extents.shape, np.dtype(object), row_index=RowIndex(extents, text, packs)),
        }
        members = {name: Member.whole(Column(name, (part,))) for name, part in parts.items()}
        super().__init__(stored_view([str(folder)], members))


def text(row):
    return str(row, "utf-8")


class FarAway(Objects):
    """The place: its bytes come only by asking for them, on threads of its own."""

    def __init__(self, folder, names):
        self.paths = [folder / name for name in names]
        self.fetched_bytes, self.asked_by, self.broken = [], [], set()

    def name(self, number):
        return f"far://{self.paths[number].name}"

    def read(self, number, offset, size):
        return self.paths[number].read_bytes()[offset : offset + size]

    def fetch(self, extents, gap=0):
        self.fetched_bytes.append(int(extents["size"].sum()))
        self.asked_by.append(threading.current_thread())
        return in_background(lambda: self._get(extents.tolist()))

    def _get(self, extents):
        packs = [np.fromfile(path, np.uint8) for path in self.paths]
        pieces = [packs[number][offset:][: size + 1].copy() for number, offset, size in extents]
        lost = [k for k, (number, _, _) in enumerate(extents) if number in self.broken]
        addresses = np.array([address(piece) for piece in pieces])
        addresses[lost] = 0
        errors = dict.fromkeys(lost, stoker.DataError("no answer"))
        return Fetched(addresses, np.array([x[2] for x in extents]), pieces, errors, Traffic())


KEPT_AND_STREAMED = [(FileList, "2GB"), (FileList, "600kB"), (FarAway, "2GB"), (FarAway, "2.2MB")]


def write_toy(folder, codecs, unwritten=()):
    padded = np.pad(
        VALUES, [(0, -n % side) for n, side in zip(VALUES.shape, CHUNK_SHAPE, strict=True)]
    )
    corners = np.ndindex(*(n // side for n, side in zip(padded.shape, CHUNK_SHAPE, strict=True)))
    chunks = [padded[8 * i :][:8, 5 * j :][:, :5].tobytes() for i, j, _ in corners]
    blobs = [imagecodecs.zstd_encode(chunk) if codecs else chunk for chunk in chunks]
    blobs += [caption.encode() for caption in CAPTIONS]
    packs, extents = [bytearray() for _ in range(PACKS)], [None] * len(blobs)
    for turn, number in enumerate(np.random.default_rng(0).permutation(len(blobs)).tolist()):
        pack = packs[turn % PACKS]
        extents[number] = [turn % PACKS, len(pack), len(blobs[number])]
        pack += blobs[number] + b"gap"
    for number in unwritten:
        extents[number] = [0, UNWRITTEN, 0]
    for number, pack in enumerate(packs):
        (folder / f"pack{number}").write_bytes(pack)
    header = {"shape": VALUES.shape, "codecs": codecs, "chunks": extents[: len(chunks)]}
    (folder / "header.json").write_text(json.dumps(header | {"captions": extents[len(chunks) :]}))
    return folder


@pytest.fixture(scope="module", params=[["zstd"], []], ids=["zstd", "plain"])
def folder(request, tmp_path_factory):
    return write_toy(tmp_path_factory.mktemp("toy"), request.param)


def loader_of(source, memory, **options):
    with warnings.catch_warnings(action="ignore"):
        return stoker.Loader(source, 16, shuffle=True, ids=True, memory=memory, **options)


def checked_epoch(loader):
    ids = []
    for batch in loader:
        np.testing.assert_array_equal(batch["x"], VALUES[batch["_id"]])
        assert batch["text"].tolist() == CAPTIONS[batch["_id"]].tolist()
        ids += batch["_id"].tolist()
    return ids


def far_away(folder):
    places = []
    source = Toy(folder, lambda *arguments: places.append(FarAway(*arguments)) or places[0])
    return source, places[0]


@pytest.mark.parametrize(("place", "memory"), KEPT_AND_STREAMED)
def test_each_sample_comes_once_with_its_values_and_resumes(folder, place, memory):
    source = Toy(folder, place)
    ranks = [checked_epoch(loader_of(source, memory, shard=(rank, 2))) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == list(range(len(VALUES)))

    stopped, resumed = (loader_of(source, memory, shard=(1, 2)) for _ in range(2))
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert checked_epoch(resumed) == ranks[1][16:]


@pytest.mark.parametrize(("place", "memory"), KEPT_AND_STREAMED)
def test_every_source_method_works(folder, place, memory):
    source = Toy(folder, place)
    np.testing.assert_array_equal(source.column("x"), VALUES)
    assert source[1201]["text"] == CAPTIONS[1201]
    assert source.moments("x")[0] == pytest.approx(VALUES.mean())
    for batch in loader_of(source.subset(slice(100, 700)).windows(3).patches((6, 4)), memory):
        for x, captions, first, (top, left) in zip(
            *map(batch.get, ["x", "text", "_id", "_origin"]), strict=True
        ):
            rows = slice(100 + first, 103 + first)
            np.testing.assert_array_equal(x, VALUES[rows, top : top + 6, left : left + 4])
            assert captions.tolist() == CAPTIONS[rows].tolist()


@pytest.mark.parametrize("place", [FileList, FarAway])
def test_a_chunk_that_was_never_written_is_the_fill_value(tmp_path, place):
    expected = VALUES.copy()
    expected[8:16, 5:10] = FILL
    source = Toy(write_toy(tmp_path, ["zstd"], unwritten=[4]), place)
    np.testing.assert_array_equal(source.column("x"), expected)


def test_what_fits_is_fetched_once(folder):
    source, place = far_away(folder)
    loader = loader_of(source, "2GB")
    checked_epoch(loader)
    fetched = sum(place.fetched_bytes)
    checked_epoch(loader)
    assert sum(place.fetched_bytes) == fetched


@pytest.mark.parametrize("field", ["x", "text"])
def test_what_does_not_fit_is_streamed_and_fetched_before_any_worker_needs_it(folder, field):
    source, place = far_away(folder)
    loader = loader_of(source.select(field), "1.6MB")
    delivered = [batch["_id"] for batch in loader]
    assert sorted(np.concatenate(delivered)) == list(range(len(VALUES)))
    assert loader.state_dict()["segments"][0]["window"]
    assert {thread.name for thread in place.asked_by} == {"stoker-fetcher"}
    assert len(place.asked_by) < len(delivered) / 2
    assert max(place.fetched_bytes) < 600_000
    assert sum(place.fetched_bytes) < sum(path.stat().st_size for path in place.paths)


@pytest.mark.parametrize("memory", ["2GB", "2.2MB"])
@pytest.mark.parametrize("field", ["x", "text"])
def test_a_failed_fetch_names_its_cause_and_is_tried_again(folder, field, memory):
    source, place = far_away(folder)
    loader, place.broken = loader_of(source.select(field), memory), {1}
    with pytest.raises(stoker.DataError, match=rf"row \d+, field '{field}': no answer"):
        list(loader)
    place.broken = set()
    for batch in loader:
        expected = (VALUES if field == "x" else CAPTIONS)[batch["_id"]]
        np.testing.assert_array_equal(batch[field], expected)
