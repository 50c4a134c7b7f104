"""Patches with `pad=` and `around=`."""

import collections
import concurrent.futures
import pickle

import h5py
import numpy as np
import pytest

import stoker
from stoker import ConfigError, DataError
from stoker.sources.ops import foreground, sweep
from tests.sources.formats.zarr.support import is_streamed
from tests.sources.ops.support import OwnSource, crop, epoch, joined, write

SHAPES = [(12, 14, 16), (5, 20, 7), (3, 4, 5), (8, 8, 8)]


def volumes(folder, chunks=(4, 4, 4), shapes=SHAPES):
    """Images and masks, each in a file of its own."""
    rng, cases = np.random.default_rng(0), []
    folder.mkdir(exist_ok=True)
    for k, shape in enumerate(shapes):
        mask = (rng.integers(1, 4, shape) * (rng.random(shape) < 0.3)).astype(np.uint8)
        cases.append({"image": rng.random((2, *shape), np.float32), "mask": mask})
        write(folder / f"{k}.h5", chunks, **cases[-1])
    return stoker.HDF5(sorted(folder.glob("*.h5")), sample_axis=None), cases


def padded_crop(values, origin, size, fill):
    widths = [(0, 0)] * (values.ndim - len(size)) + [(0, side) for side in size]
    return crop(np.pad(values, widths, constant_values=fill), origin, size)


@pytest.mark.parametrize("chunks", [None, (4, 4, 4)])
@pytest.mark.parametrize("options", [{"per_sample": 3}, {"stride": 5}, {"around": "mask"}])
def test_small_samples_are_filled_out(chunks, options, tmp_path):
    (source, cases), size = volumes(tmp_path, chunks), (8, 8, 8)
    pad = {"image": np.nan, "mask": 255}
    patches = source.patches(size, pad=pad, **options)
    found = epoch(patches, 3, shuffle=True)
    assert sorted(found["_id"]) == list(range(len(patches)))
    for k, number in enumerate(patches.group_ids()[found["_id"]]):
        origin, case = found["_origin"][k], cases[number]
        assert (origin <= np.maximum(np.subtract(case["mask"].shape, size), 0)).all()
        for name, fill in pad.items():
            np.testing.assert_array_equal(
                found[name][k], padded_crop(case[name], origin, size, fill)
            )
    last = patches[-2]
    mask = cases[patches.group_ids()[-2]]["mask"]
    np.testing.assert_array_equal(last["mask"], padded_crop(mask, last["_origin"], size, 255))


@pytest.mark.parametrize("make", [stoker.Arrays, OwnSource])
def test_a_padded_slice_of_windows(make):
    x = np.arange(5 * 3 * 9).reshape(5, 3, 9)
    patches = make({"x": x}).slice({"x": np.s_[[2, 0, 1], ::-1]}).windows(2).patches(4, pad=-1)
    found = epoch(patches)
    for k, origin in enumerate(found["_origin"]):
        expected = padded_crop(x[k : k + 2, [2, 0, 1], ::-1], origin, (4, 4), -1)
        np.testing.assert_array_equal(found["x"][k], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"1\.h5.*larger than its data.*pad="),
        ({"pad": -1}, "does not fit field 'mask'"),
        ({"pad": 0.5}, "does not fit field 'mask'"),
        ({"pad": np.nan}, "does not fit field 'mask'"),
        ({"pad": {"image": 1e60, "mask": 0}}, "does not fit field 'image'"),
        ({"pad": {"image": 1j, "mask": 0}}, "does not fit field 'image'"),
        ({"pad": {"image": 0}}, r"1\.h5.*no value for \['mask'\]"),
        ({"pad": {"other": 0}}, "no field 'other'"),
        ({"pad": "edge"}, "must be a number"),
        ({"pad": 0, "around": "other"}, "no field 'other'"),
        ({"pad": 0, "around": "mask", "p": 1.5}, "share"),
        ({"pad": 0, "around": "mask", "p": np.nan}, "share"),
        ({"pad": 0, "around": "mask", "stride": 4}, "grid"),
        ({"pad": 0, "p": 0.3}, "needs around"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        volumes(tmp_path)[0].patches((8, 8, 8), **options)


def test_what_patches_cannot_crop():
    x = np.ones((2, 3, 6, 6), np.uint8)
    source = stoker.Arrays({"a": x, "b": x, "label": np.ones(2)})
    with pytest.raises(ConfigError, match="concatenated along"):
        source.select({"x": ["a", "b"]}, concatenate=True, axis=1).patches((4, 4))
    with pytest.raises(ConfigError, match="padded patches"):
        source.patches((8, 8), pad=0).patches((2, 2))
    with pytest.raises(ConfigError, match="must be a mask"):
        source.patches((4, 4), around="label")
    with pytest.raises(ConfigError, match="random patches"):
        source.patches((4, 4)).patches((2, 2), around="a")


def test_patches_of_joined_and_concatenated_fields(tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 99, (6, 3, 9, 9)), rng.integers(0, 99, (6, 9, 9))
    files = [write(tmp_path / f"{k}.h5", (1, 2, 4, 4), a=x) for k, x in enumerate([a[:2], a[2:]])]
    both = stoker.join([stoker.HDF5(files), stoker.Arrays({"b": b})])
    small = stoker.Arrays({"a": a + 1, "b": b + 1})
    source = stoker.concat([both, small]).select({"x": ["b", "a"]}, concatenate=True)
    found = epoch(source.patches((4, 11), pad=-1, around="x"))
    whole = np.concatenate([b[:, None], a], 1)
    for x, patch, origin in zip([*whole, *whole + 1], found["x"], found["_origin"], strict=True):
        np.testing.assert_array_equal(patch, padded_crop(x, origin, (4, 11), -1))


def test_patches_of_a_draw():
    x = np.arange(4)[:, None, None] * np.ones((4, 6, 6), int)
    patches = stoker.Arrays({"x": x}).sample(4, weights=[0, 3, 0, 1]).patches(2, per_sample=5)
    assert collections.Counter(epoch(patches)["x"][:, 0, 0].tolist()) == {1: 15, 3: 5}


def centres(source, count=3000, name="mask", rank=2, **options):
    """The places of patches of one element, by sample."""
    patches = source.patches((1,) * rank, per_sample=count, around=name, **options)
    return patches.column("_origin").reshape(len(source), count, rank)


def test_classes_are_drawn_evenly_and_so_are_their_elements():
    mask = np.zeros((2, 100, 100), np.int16)
    mask[0, 50:], mask[0, 3, 4:8], mask[0, 9, 9] = 1, 700, -2
    places = centres(stoker.Arrays({"mask": mask}))
    classes = collections.Counter(mask[0][tuple(places[0].T)].tolist())
    assert classes.keys() == {1, 700, -2}
    assert all(900 < count < 1100 for count in classes.values())
    small = np.bincount(places[0][places[0, :, 0] == 3, 1])[4:]
    assert len(small) == 4
    assert small.min() > 190
    np.testing.assert_allclose(places[0][places[0, :, 0] >= 50].mean(axis=0), (74.5, 49.5), atol=6)
    plain = stoker.Arrays({"mask": mask}).patches(1, per_sample=3000).column("_origin")
    np.testing.assert_array_equal(places[1], plain[3000:])


def test_a_share_is_centred_and_then_clipped():
    mask = np.zeros((2, 64, 64), bool)
    mask[0, 30, 41] = mask[1, 1, 63] = True
    patches = stoker.Arrays({"mask": mask}).patches((8, 5), per_sample=1000, around="mask", p=0.3)
    origins = epoch(patches, 250)["_origin"].reshape(2, 1000, 2)
    for own, expected in zip(origins, [(26, 39), (0, 59)], strict=True):
        assert 250 < (own == expected).all(axis=1).sum() < 350


def test_float_masks_with_channels():
    mask = np.full((1, 2, 40, 40), np.nan, np.float32)
    mask[0, 0, :10] = np.random.default_rng(0).uniform(0.1, 0.9, (10, 40))
    mask[0, 1, 20, 20], mask[0, 1, 30:] = 2, 0
    (places,) = centres(stoker.Arrays({"mask": mask}))
    is_whole = (places == 20).all(axis=1)
    assert 1400 < is_whole.sum() < 1600
    assert (places[~is_whole, 0] < 10).all()


def test_a_window_has_the_foreground_of_all_its_rows():
    mask = np.eye(6, dtype=np.uint8)[:, None].repeat(2, axis=1) * np.uint8([[0], [1]])
    places = centres(stoker.Arrays({"mask": mask}).windows(2), 40)
    assert [{*map(tuple, x.tolist())} for x in places] == [{(1, k), (1, k + 1)} for k in range(5)]


def test_thousands_of_instances():
    mask = np.arange(64 * 64).reshape(1, 64, 64).repeat(4, axis=1).repeat(4, axis=2) + 1
    (places,) = centres(stoker.Arrays({"mask": mask}), 60_000)
    assert len(np.unique(mask[0][tuple(places.T)])) == 64 * 64
    (places,) = centres(stoker.Arrays({"mask": np.arange(64 * 64).reshape(1, 64, 64)}))
    assert 200 < len(np.unique(places, axis=0)) <= 256


def test_places_depend_on_neither_chunks_nor_pieces_nor_order(tmp_path, monkeypatch):
    shapes = [(40, 50, 60), (70, 30, 45), (20, 20, 20)]
    expected = centres(volumes(tmp_path / "a", None, shapes)[0], 200, rank=3)
    monkeypatch.setattr(sweep, "_PIECE_BYTES", 9000)
    monkeypatch.setattr(foreground, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(foreground, "_MERGED_AT_ONCE", 100)
    source, cases = volumes(tmp_path / "b", (7, 9, 11), shapes)
    patches = pickle.loads(pickle.dumps(source.patches(1, per_sample=200, around="mask")))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(patches.__getitem__, [599, 250, 599, 0]))
    np.testing.assert_array_equal(patches.column("_origin"), expected.reshape(-1, 3))
    assert all(x["mask"][tuple(y.T)].all() for x, y in zip(cases, expected, strict=True))


def test_checkpoints_rely_on_these_places():
    mask = (np.arange(2 * 50 * 50).reshape(2, 50, 50) % 7).astype(np.uint8)
    expected = [[[35, 20], [44, 13], [1, 16]], [[17, 22], [17, 35], [11, 39]]]
    assert centres(stoker.Arrays({"mask": mask}), 3, p=0.8).tolist() == expected


def test_masks_are_searched_once_and_only_when_needed(monkeypatch):
    class Counting(OwnSource):
        def read(self, ids, out):
            reads.update(ids.tolist())
            super().read(ids, out)

    monkeypatch.setattr(foreground, "_BLOCK_BYTES", 2 * 36)
    reads = collections.Counter()
    source = Counting({"mask": np.ones((6, 6, 6), np.uint8)}).subset([5, 0, 3, 1, 4, 2])
    patches = source.patches(2, around="mask")
    assert not reads
    patches[0]
    assert reads.keys() == {4, 5}
    reads.clear()
    for _ in range(2):
        patches.column("_origin")
    assert reads == dict.fromkeys(range(4), 1)


def test_streamed_patches_resume_without_their_mask(tmp_path):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 255, (200, 128, 128), np.uint8)
    mask = (image > 253).astype(np.uint8)

    def loader(name, mask):
        source = stoker.HDF5(write(tmp_path / name, (2, 32, 32), image=image, mask=mask))
        patches = source.patches(33, per_sample=4, around="mask").select(["image"])
        return stoker.Loader(patches, 8, shuffle=True, ids=True, memory="2MB", threads=2)

    with loader("a.h5", mask) as first, loader("b.h5", mask) as second:
        assert is_streamed(first)
        batches = iter(first)
        next(batches)
        second.load_state_dict(state := first.state_dict())
        found = joined(batches)
        np.testing.assert_equal(joined(second), found)
    for number, patch, origin in zip(
        found["_id"] // 4, found["image"], found["_origin"], strict=True
    ):
        np.testing.assert_array_equal(patch, crop(image[number], origin, (33, 33)))
        assert patch[16, 16] > 253 or {0, 95} & {*origin}
    with loader("c.h5", mask[::-1]) as other, pytest.raises(stoker.StokerError):
        other.load_state_dict(state)


def test_a_damaged_mask_fails_only_the_patches_that_need_its_foreground(tmp_path):
    mask = np.ones((3, 16, 16), np.uint8)
    path = write(tmp_path / "a.h5", (1, 8, 8), image=mask, mask=mask)
    with h5py.File(path) as file:
        chunk = file["mask"].id.get_chunk_info_by_coord((1, 8, 0))
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)
    patches = stoker.HDF5(path).patches(4, per_sample=40, around="mask", p=0.5).select(["image"])
    with pytest.raises(DataError, match=r"a\.h5, row 1, field 'mask'.*foreground is not known"):
        epoch(patches, 8)
    valid = epoch(patches, 8, on_error="mask")["_valid"].reshape(3, 40)
    assert valid[[0, 2]].all()
    assert 8 < valid[1].sum() < 32
