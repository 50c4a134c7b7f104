"""`.slice()` against NumPy's indexing, one axis at a time."""

import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse

import stoker
from stoker import ConfigError
from stoker.sources.source import view_of
from tests.sources.formats.zarr.support import is_streamed
from tests.sources.ops.support import OwnSource, crop, epoch, write

s_ = np.s_


def taken(values, *indices):
    """Each axis after the samples' is indexed on its own."""
    for axis, index in reversed(list(enumerate(indices, 1))):
        values = values[(slice(None),) * axis + (index,)]
    return values


def noise(*shape, seed=0, dtype=np.int32):
    return np.random.default_rng(seed).integers(1, 1 << 14, shape).astype(dtype)


def random_index(rng, length):
    low, high = sorted(rng.integers(0, length, 2).tolist())
    mask = rng.random(length) < 0.5
    mask[low] = True
    choices = [
        low - length * int(rng.integers(2)),
        s_[:],
        s_[low : high + 1],
        s_[low - length :: int(rng.integers(1, 4))],
        s_[high :: -int(rng.integers(1, 3))],
        rng.integers(-length, length, rng.integers(1, 6)).tolist(),
        mask,
    ]
    return choices[rng.integers(len(choices))]


def composed(source, kind):
    if kind == "stacked":
        return source.select({"x": ["a", "b", "a"]})
    if kind == "windows":
        return source.select({"x": ["a", "b"]}).windows(3)
    if kind == "padded":
        return source.windows({"x": ("a", [-2, 0, 1])}, pad="zero")
    if kind == "concatenated":
        return source.select({"x": ["a", "c", "b"]}, concatenate=True, axis=1).windows(2)
    return source.select({"x": "a", "y": "a"})


def expected_of(arrays, kind):
    a, b, c = arrays.values()
    if kind == "stacked":
        return np.stack([a, b, a], 1)
    if kind == "padded":
        padded = np.pad(a, [(2, 1), (0, 0), (0, 0), (0, 0)])
        return np.stack([padded[:-3], padded[2:-1], padded[3:]], 1)
    if kind == "windows":
        both = np.stack([a, b], 1)
        return np.stack([both[:-2], both[1:-1], both[2:]], 1)
    if kind == "concatenated":
        whole = np.concatenate([a, c[:, :, None], b], 2)
        return np.stack([whole[:-1], whole[1:]], 1)
    return a


@pytest.mark.parametrize("place", ["file", "arrays", "own"])
@pytest.mark.parametrize("kind", ["shared", "stacked", "windows", "padded", "concatenated"])
def test_random_slices_of_composed_fields(kind, place, tmp_path):
    arrays = {"a": noise(9, 4, 5, 6), "b": noise(9, 4, 5, 6, seed=1), "c": noise(9, 4, 6, seed=2)}
    if place == "file":
        source = stoker.HDF5(write(tmp_path / "a.h5", (2, 3, 2, 4), **arrays))
    else:
        source = (stoker.Arrays if place == "arrays" else OwnSource)(arrays)
    for seed in range(12):
        rng, part = np.random.default_rng(seed), composed(source, kind)
        expected = expected_of(arrays, kind)
        for _ in range(1 + seed % 2):
            indices = tuple(random_index(rng, n) for n in expected.shape[1:])
            part, expected = part.slice({"x": indices}), taken(expected, *indices)
        assert part.fields["x"].shape == expected.shape[1:]
        found = epoch(pickle.loads(pickle.dumps(part)), 4, threads=1)
        np.testing.assert_array_equal(found["x"], expected)
        np.testing.assert_array_equal(part.column("x"), expected)
        if kind == "shared":
            np.testing.assert_array_equal(found["y"], arrays["a"])


def test_dots_and_keys_of_several_fields():
    a, b = noise(3, 4, 5, 6), noise(3, 5, 6)
    found = epoch(stoker.Arrays({"a": a, "b": b}).slice({("a", "b"): s_[..., [4, 0], 1::2]}))
    np.testing.assert_array_equal(found["a"], a[..., [4, 0], 1::2])
    np.testing.assert_array_equal(found["b"], b[..., [4, 0], 1::2])


def test_the_mask_of_padded_windows_follows_their_time_axis():
    source = stoker.Arrays({"a": noise(5, 3)}).windows({"x": ("a", [-1, 0, 1, 2])}, pad="edge")
    found = epoch(source.slice({"x": s_[[3, 0], 1]}))
    np.testing.assert_array_equal(found["x_valid"], epoch(source)["x_valid"][:, [3, 0]])
    stack = source.select({"y": ["x"] * 4, "y_valid": "x_valid"}).slice({"y": s_[0, 1:]})
    np.testing.assert_array_equal(epoch(stack)["y_valid"], epoch(source)["x_valid"][:, 1:])


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(("memory", "route"), [("6MB", "kept"), ("3MB", "streamed")])
def test_only_the_chunks_under_a_slice_are_decoded(memory, route, is_remote, tmp_path, http_server):
    z = noise(240, 13, 64, 64, dtype=np.int16)
    path = write(tmp_path / "a.h5", (1, 1, 32, 64), z=z)
    options = {"storage_options": http_server.storage_options} if is_remote else {}
    source = stoker.HDF5(http_server.url(path) if is_remote else path, **options)
    indices = s_[[10, 7, 10], 4:60, 3:-5]
    if route == "kept":
        indices = s_[[10, 7, 10], 24:44, ::2]
    with stoker.Loader(
        source.slice({"z": indices}), 4, shuffle=True, ids=True, memory=memory, threads=2
    ) as loader:
        assert is_streamed(loader) == (route == "streamed")
        for _ in range(1 + (route == "kept")):
            for batch in loader:
                np.testing.assert_array_equal(batch["z"], taken(z[batch["_id"]], *indices))
        under = 240 * 2 * 2
        # A streamed loader has begun on the next epoch.
        assert under <= loader.stats().decoded_chunks <= under * (1 if route == "kept" else 1.5)
        assert loader.stats().fetched_bytes < path.stat().st_size * 0.3


def test_a_remote_contiguous_array_is_fetched_only_around_its_slices(tmp_path, http_server):
    z = noise(8, 13, 128, 128)
    path = write(tmp_path / "a.h5", z=z)
    source = stoker.HDF5(http_server.url(path), storage_options=http_server.storage_options)
    local = stoker.HDF5(path).slice({"z": s_[[7, 10], :16]})
    assert view_of(local).columns[0].parts[0].can_map
    np.testing.assert_array_equal(epoch(local)["z"], z[:, [7, 10], :16])
    with stoker.Loader(source.slice({"z": s_[[7, 10], :16]}), 8) as loader:
        np.testing.assert_array_equal(next(iter(loader))["z"], z[:, [7, 10], :16])
        assert loader.stats().fetched_bytes < z.nbytes / 40


def test_shapes_that_differ_by_file(tmp_path):
    arrays = [noise(3, 2, n, seed=n) for n in (7, 10, 4)]
    source = stoker.HDF5(
        [write(tmp_path / f"{k}.h5", (2, 1, 3), x=x) for k, x in enumerate(arrays)]
    )
    expected = np.concatenate([x[:, 1, -4:] for x in arrays])
    np.testing.assert_array_equal(epoch(source.slice({"x": s_[1, -4:]}))["x"], expected)
    halved = source.slice({"x": s_[:, ::2]})
    assert halved.fields["x"].shape == (2, -1)
    np.testing.assert_array_equal(halved[4]["x"], arrays[1][1, :, ::2])
    with pytest.raises(ConfigError, match=r"2\.h5, field 'x'.*-5:.*axis 1, whose length is 4"):
        source.slice({"x": s_[:, -5:]})
    large = source.subset(s_[:6]).slice({"x": s_[:, -5:]})
    expected = np.concatenate([x[..., -5:] for x in arrays[:2]])
    np.testing.assert_array_equal(epoch(large)["x"], expected)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_an_array_inside_a_record(options, tmp_path):
    records = np.zeros(40, [("n", "u1"), ("image", ">i2", (3, 4, 5))])
    records["n"], records["image"] = np.arange(40), noise(40, 3, 4, 5)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        chunks = (8,) if options else None
        file.create_dataset("t", data=records, chunks=chunks, **options)
    source = stoker.HDF5(path, {"n": "t.n", "image": "t.image"})
    found = epoch(source.slice({"image": s_[[2, 0, 1], 1, 1:]}))
    np.testing.assert_array_equal(found["image"], records["image"][:, [2, 0, 1], 1, 1:])
    np.testing.assert_array_equal(found["n"], records["n"])


def test_after_patches_the_other_axes_can_be_sliced(tmp_path):
    x = noise(6, 5, 12, 12)
    patches = stoker.HDF5(write(tmp_path / "a.h5", (1, 2, 5, 5), x=x)).patches((4, 4))
    found = epoch(patches.slice({"x": [4, 1]}))
    for row, patch, origin in zip(x, found["x"], found["_origin"], strict=True):
        np.testing.assert_array_equal(patch, crop(row[[4, 1]], origin, (4, 4)))
    with pytest.raises(ConfigError, match="before patches"):
        patches.slice({"x": s_[:, :2]})


def test_inner_axes_of_ragged_rows(tmp_path):
    hits, offsets = noise(20, 4), np.array([0, 3, 3, 11, 20])
    path = write(tmp_path / "a.h5", (6, 3), hits=hits, starts=offsets)
    source = stoker.HDF5(path, ["hits"], offsets={"hits": "starts"})
    rows = epoch(source.slice({"hits": s_[:, [3, 0, 1]]}))["hits"]
    for row, expected in zip(rows, np.split(hits, offsets[1:-1]), strict=True):
        np.testing.assert_array_equal(row, expected[:, [3, 0, 1]])
    with pytest.raises(ConfigError, match=r"a\.h5, field 'hits': axis 0 is ragged"):
        source.slice({"hits": s_[:2]})


def test_some_genes_of_sparse_rows(tmp_path):
    matrix = scipy.sparse.random(30, 50, 0.3, "csr", np.float32, np.random.default_rng(0))
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
        group.update({"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr})
    source, genes = stoker.HDF5(path, ["X"]), [40, 2, 7, -1, 30]
    some = source.slice({"X": genes})
    np.testing.assert_array_equal(epoch(some)["X"], matrix.toarray()[:, genes])
    fewer = epoch(some.slice({"X": s_[::-2]}))["X"]
    np.testing.assert_array_equal(fewer, matrix.toarray()[:, genes[::-2]])
    for index, message in [([1, 1], "repeat"), (3, r"write \[3\]"), ([50], "out of range")]:
        with pytest.raises(ConfigError, match=rf"a\.h5ad, field 'X'.*{message}"):
            source.slice({"X": index})
    with pytest.raises(ConfigError, match="sparse"):
        source.patches(4)
    assert_states_differ(some, source.slice({"X": genes[::-1]}))


def assert_states_differ(one, other):
    with stoker.Loader(one, 2) as loader:
        state = loader.state_dict()
    with stoker.Loader(other, 2) as loader, pytest.raises(stoker.StokerError, match="other"):
        loader.load_state_dict(state)


def test_a_checkpoint_tells_slices_apart(tmp_path):
    source = stoker.HDF5(write(tmp_path / "a.h5", (2, 8), x=noise(6, 8)))
    assert_states_differ(source.slice({"x": s_[:4]}), source.slice({"x": s_[4:]}))
    assert_states_differ(source.patches(9, pad=0), source.patches(9, pad=1))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (4, "index 4 is out of range for axis 0, whose length is 4"),
        (s_[:, [0, -7]], "index -7 is out of range for axis 1"),
        (s_[:, 2:7], "2:7 is out of range"),
        (s_[-5:], "-5: is out of range"),
        (s_[4::-1], "out of range"),
        (s_[2:2], "empty.*length is 4$"),
        (s_[3:1], "empty.*to wrap around"),
        (s_[-1:1], "empty.*to wrap around"),
        ([], "empty"),
        ([False] * 4, "empty"),
        ([True] * 3, "mask of 3"),
        (s_[0, 0, 0], "3 axes, but a sample has 2"),
        (s_[..., 0, ...], "only one"),
        (s_[::0], "step is not 0"),
        (10**30, "out of range"),
        *[(x, "indexed by") for x in (None, 1.0, True, "a", [[0]], [[0], [1, 2]], s_[0.5:])],
    ],
)
def test_bad_slices_name_the_file_and_the_field(index, message, tmp_path):
    source = stoker.HDF5(write(tmp_path / "a.h5", x=noise(3, 4, 6)))
    with pytest.raises(ConfigError, match=rf"a\.h5, field 'x': .*{message}"):
        source.slice({"x": index})


def test_bad_keys():
    source = stoker.Arrays({"x": noise(3, 4)})
    for fields, message in [({"y": 0}, "no field"), (0, "dict"), ({"x": 0, ("x",): 1}, "two")]:
        with pytest.raises(ConfigError, match=message):
            source.slice(fields)
