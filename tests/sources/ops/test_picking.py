"""Picked parts give what NumPy's indexing of each axis does, however they are stored and read."""

import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
import zarr

import stoker
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import RepeatedPart
from stoker.sources.model.picking import picked
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource, view_of
from tests.sources.ops.support import crop, epoch, tolerating

KINDS = ["array", "contiguous", "plain", "gzip", "unwritten", "zarr", "absent", "fallback"]


def part_of(source):
    return view_of(source).columns[0].parts[0]


def source_of(part, **options):
    return StoredSource(stored_view(["part"], {"x": Member.whole(Column("x", (part,)))}, **options))


def take(values, picks):
    for axis, pick in reversed(list(enumerate(picks, 1))):
        values = values.take(pick, axis)
    return values


def random_pick(rng, length):
    low, high = sorted(rng.integers(0, length, 2).tolist())
    choices = [
        low,
        np.arange(length),
        np.arange(low, high + 1),
        np.arange(low, length, rng.integers(1, 5)),
        np.arange(high, -1, -rng.integers(1, 4)),
        rng.integers(0, length, rng.integers(1, min(length, 30) + 3)),
        np.unique(rng.integers(0, length, min(length, 30))),
    ]
    return choices[rng.integers(len(choices))]


def stored(kind, path, values, rng, server=None):
    """A part of `values`, of which some may have become the fill value."""
    axis = int(rng.integers(values.ndim)) if rng.random() < 0.3 else 0
    data = np.moveaxis(values, 0, axis)
    chunks = tuple(int(rng.integers(max(n // 6, 1), n + 1)) for n in data.shape)
    if kind == "array":
        return part_of(stoker.Arrays({"x": values}))
    written = tuple(slice(None) for _ in chunks)
    if kind in ("unwritten", "absent"):
        data[: chunks[0]], written = 7, slice(chunks[0], None)
    options = {"storage_options": server.storage_options} if server else {}
    where = server.url(path) if server else path
    if kind in ("zarr", "absent"):
        codecs = "auto" if rng.random() < 0.5 else None
        layout = {"chunks": chunks, "compressors": codecs, "fill_value": 7}
        group = zarr.open_group(path, mode="w")
        group.create_array("x", shape=data.shape, dtype=data.dtype, **layout)[written] = data[
            written
        ]
        return part_of(stoker.Zarr(where, ["x"], sample_axis=axis, **options))
    with h5py.File(path, "w") as file:
        layout = {"chunks": None if kind == "contiguous" else chunks, "fillvalue": 7}
        if kind in ("gzip", "fallback") or (kind == "unwritten" and rng.random() < 0.5):
            layout["compression"] = "gzip"
        file.create_dataset("x", data.shape, data.dtype, **layout)[written] = data[written]
    part = part_of(stoker.HDF5(where, sample_axis=axis, **options))
    return replace(part, index=None) if kind == "fallback" else part


def check_random_picks(kind, path, seed, server=None):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    # Large rows are cut at their gaps, and do not fit the scratch.
    shape = [(9, 7, 11, 13), (12, 40), (5, 6, 150, 130), (3, 90_000)][seed % 4]
    values = rng.integers(0, 1 << 30, shape, np.int32)
    whole = stored(kind, path, values, rng, server)
    for _ in range(3):
        part, expected = whole, values
        for _ in range(rng.integers(1, 3)):
            picks = [random_pick(rng, length) for length in part.shape[1:]]
            part, expected = picked(part, picks), take(expected, picks)
        source = source_of(pickle.loads(pickle.dumps(part)), may_map=rng.random() < 0.5)
        np.testing.assert_array_equal(source[1]["x"], expected[1])
        found = epoch(source, 4, shuffle=True, threads=2)
        np.testing.assert_array_equal(found["x"], expected[found["_id"]])
        if size := tuple(int(rng.integers(1, n + 1)) for n in expected.shape[1:]):
            patches = source.patches(size)
            found, first = epoch(patches, 4, threads=2), patches[0]
            for row, x, origin in zip(expected, found["x"], found["_origin"], strict=True):
                np.testing.assert_array_equal(x, crop(row, origin, size))
            np.testing.assert_array_equal(first["x"], crop(expected[0], first["_origin"], size))


@pytest.mark.parametrize("kind", KINDS)
def test_random_picks_match_numpy(kind, tmp_path):
    with tolerating("chunk", "fill value"):
        for seed in range(8):
            check_random_picks(kind, tmp_path / f"{seed}.data", seed)


@pytest.mark.parametrize("kind", KINDS[1:-1])
def test_random_picks_of_remote_arrays_match_numpy(kind, tmp_path, http_server):
    with tolerating("chunk", "fill value"):
        for seed in range(8, 12):
            check_random_picks(kind, tmp_path / f"{seed}.data", seed, http_server)


def test_even_picks_of_a_contiguous_array_can_be_mapped(tmp_path):
    values, rng = np.arange(4 * 6 * 8).reshape(4, 6, 8), np.random.default_rng(0)
    whole = stored("contiguous", tmp_path / "a.h5", values, rng)
    assert picked(whole, [2, np.arange(1, 8, 3)]).can_map
    assert not picked(whole, [2, np.array([0, 1, 5])]).can_map


@pytest.mark.parametrize("kind", ["array", "gzip", "zarr"])
def test_digests_tell_picks_apart(kind, tmp_path):
    whole = stored(kind, tmp_path / "a", np.zeros((4, 6), np.int32), np.random.default_rng(0))
    picks = [0, 1, np.array([0]), np.array([0, 1]), np.array([1, 0]), np.array([0, 1, 3])]
    assert len({picked(whole, [x]).digest for x in picks}) == len(picks)
    assert picked(whole, [np.arange(6)]) is whole


@pytest.mark.parametrize("dtype", [h5py.string_dtype(), "S8"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_text_with_axes(dtype, is_remote, tmp_path, http_server):
    text = np.arange(5 * 4 * 3).astype(str).astype(object).reshape(5, 4, 3)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=text.astype("S8").astype(dtype), chunks=(2, 3, 2))
    options = {"storage_options": http_server.storage_options} if is_remote else {}
    whole = part_of(stoker.HDF5(http_server.url(path) if is_remote else path, **options))
    for picks in ([np.array([3, 0, 0, 1]), 2], [1, 1], [np.arange(1, 4), np.array([2, 0])]):
        for part in (whole, replace(whole, row_index=None)):
            found = epoch(source_of(picked(part, picks)))["x"]
            np.testing.assert_array_equal(found, take(text, picks))


def test_a_repeated_row_is_still_held_once():
    row = np.arange(12).reshape(3, 4)
    for picks in ([np.array([2, 0, 1]), 3], [1, 2]):
        part = picked(RepeatedPart(row, 10**12), picks)
        assert isinstance(part, RepeatedPart)
        np.testing.assert_array_equal(part.values()[-1:], take(row[np.newaxis], picks))
