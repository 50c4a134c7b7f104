"""Sources side by side, and one after the other."""

import pickle

import h5py
import numpy as np
import pytest
import xarray
from PIL import Image

import stoker
from stoker import transforms as T
from tests.sources.ops.support import OwnSource, epoch, joined, tolerating, write

ROWS = 2400
A, B = np.random.default_rng(0).integers(0, 99, (2, ROWS, 256), np.int32)
A_QUARTER = (A.nbytes + B.nbytes) // 4


def cut(folder, name, values, cuts, chunk):
    paths = [
        write(folder / f"{name}_{k}.h5", (chunk, 256), **{name: x})
        for k, x in enumerate(np.split(values, cuts))
    ]
    return stoker.HDF5(paths, name)


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    return cut(tmp_path_factory.mktemp("a"), "a", A, [800, 1600], 8)


@pytest.fixture(scope="module")
def b(tmp_path_factory):
    return cut(tmp_path_factory.mktemp("b"), "b", B, [1000], 4)


def decoded_in_two_epochs(source, **options):
    with stoker.Loader(source, 32, shuffle=True, ids=True, **options) as loader:
        batches = [joined(loader), joined(loader)]
        return batches[1], loader.stats().decoded_bytes / (A.nbytes + B.nbytes)


@pytest.mark.parametrize(("memory", "passes"), [("1GB", 1), (A_QUARTER, 2)])
def test_a_join_decodes_no_more_than_one_file_would(a, b, memory, passes):
    with tolerating("poorly mixed", "row groups"):
        found, decoded = decoded_in_two_epochs(stoker.join([a, b]), memory=memory)
    assert (found["a"] == A[found["_id"]]).all() and (found["b"] == B[found["_id"]]).all()
    assert decoded == pytest.approx(passes, rel=0.03)


@pytest.mark.parametrize(("memory", "passes"), [("1GB", 1), (A_QUARTER, 2)])
def test_a_concat_is_mixed_within_batches_and_decoded_as_one(a, b, memory, passes):
    both = stoker.concat([a.select({"x": "a"}), b.select({"x": "b"})])
    with tolerating("poorly mixed", "row groups"):
        found, decoded = decoded_in_two_epochs(both, memory=memory)
    assert (found["x"] == np.concatenate([A, B])[found["_id"]]).all()
    assert decoded == pytest.approx(passes, rel=0.03)
    from_a = (found["_id"] < ROWS).reshape(-1, 32).mean(axis=1)
    assert np.mean((from_a > 0.2) & (from_a < 0.8)) > 0.9


def test_a_join_is_cut_wherever_one_of_its_sources_is(a, b):
    both = stoker.join([a, b])
    assert np.bincount(both.group_ids()).tolist() == [800, 200, 600, 800]
    assert len(both.windows(3)) == ROWS - 4 * 2
    assert len(both.windows(3, across_files=True)) == ROWS - 2


def test_damage_in_a_join_is_named_by_its_own_file_and_row(tmp_path):
    a, b = cut(tmp_path, "a", A[:40], [8], 4), cut(tmp_path, "b", B[:40], [20], 4)
    with h5py.File(tmp_path / "b_1.h5") as file:
        place = file["b"].id.get_chunk_info(1).byte_offset
    del b
    with (tmp_path / "b_1.h5").open("r+b") as file:
        file.seek(place)
        file.write(bytes(64))
    both = stoker.join([a, stoker.HDF5(tmp_path / "b_*.h5", "b")])
    with pytest.raises(stoker.DataError, match=r"b_1\.h5, row 4\b.*'b'"):
        epoch(both, 4)
    assert np.flatnonzero(~epoch(both, 4, on_error="mask")["_valid"]).tolist() == [24, 25, 26, 27]


def test_a_join_refuses_what_cannot_stand_side_by_side(a, b):
    with pytest.raises(stoker.DataError, match=r"'a'.*a_0\.h5.*2,400.*'b'.*b_0\.h5.*2,399"):
        stoker.join([a, b.subset(slice(1, None))])
    with pytest.raises(stoker.ConfigError, match=r"'a' is in both .*a_0\.h5 and .*b_0\.h5"):
        stoker.join([a, b.select({"a": "b"})])
    with pytest.raises(stoker.ConfigError, match="join first"):
        stoker.join([a.patches(4), b.patches(4)])
    with pytest.raises(stoker.ConfigError, match="sample"):
        stoker.join([a.sample(), b])


@pytest.mark.parametrize("combine", [stoker.join, stoker.concat])
def test_they_take_a_list_of_sources(a, combine):
    for given in ([], a, "a.h5", None):
        with pytest.raises(stoker.ConfigError, match="needs a list of sources"):
            combine(given)
    with pytest.raises(stoker.ConfigError, match=r"stoker\.Source is needed"):
        combine([a, A])
    assert (combine(x for x in [a]).column("a") == A).all()


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"a": A[:9].astype("f4")}, r"'a' is int32.*a_0\.h5, but float32.*other\.h5"),
        ({"a": A[:9, :5]}, r"'a' is .*256.*a_0\.h5, but .*5.*other\.h5"),
        ({"a": A[:9], "b": B[:9]}, r"other\.h5 has the field 'b', which .*a_0\.h5 lacks"),
    ],
)
def test_a_concat_names_the_field_that_disagrees(a, tmp_path, other, cause):
    with pytest.raises(stoker.DataError, match=cause):
        stoker.concat([a, stoker.HDF5(write(tmp_path / "other.h5", **other))])


def categorical(path, names, codes):
    with h5py.File(path, "w") as file:
        group = file.create_group("kind")
        group.attrs["encoding-type"] = "categorical"
        group["categories"], group["codes"] = names, np.array(codes, "i1")
    return stoker.HDF5(path, "kind")


def test_a_concat_counts_codes_in_the_union_of_categories(tmp_path):
    one = categorical(tmp_path / "one.h5", ["B", "T"], [0, 1, -1])
    other = categorical(tmp_path / "other.h5", ["NK", "T", "B"], [0, 1, 2, -1])
    both = stoker.concat([stoker.concat([other, one]), other])
    names = [*both.categories["kind"], None]
    expected = ["NK", "T", "B", None, "B", "T", None, "NK", "T", "B", None]
    assert [names[code] for code in epoch(both)["kind"]] == expected
    with pytest.raises(stoker.DataError, match="only numbers"):
        stoker.concat([one, stoker.Arrays({"kind": np.zeros(2, "i1")})])


def test_a_damaged_code_gets_no_name_from_another_source(tmp_path):
    one = categorical(tmp_path / "one.h5", ["B"], [0, 1])
    other = categorical(tmp_path / "other.h5", ["B", "T"], [1])
    third = categorical(tmp_path / "third.h5", ["NK"], [0])
    both = stoker.concat([third, stoker.concat([one, other])])
    assert [both[k]["kind"] for k in (0, 1, 3)] == [0, 1, 2]
    with pytest.raises(stoker.DataError, match=r"one\.h5, row 1, .* beyond the categories"):
        both[2]


def test_classes_and_assigned_names_stay_those_of_renumbered_codes(tmp_path):
    cells = categorical(tmp_path / "a.h5", ["wasp", "ant"], [0, 1]).select({"label": "kind"})
    folder = photos(tmp_path / "a", ["bee", "wasp"]).select("label")
    both = stoker.concat([cells, folder])
    assert [both.classes[x] for x in both.column("label")] == ["wasp", "ant", "bee", "wasp"]
    renamed = categorical(tmp_path / "b.h5", ["ant", "wasp"], [0]).select({"label": "kind"})
    renamed.categories["label"] = ["Ameise", "Wespe"]
    with pytest.raises(stoker.DataError, match=r"categories of 'label' of .* differ"):
        stoker.concat([cells, renamed])


def test_the_labels_of_a_users_source_are_not_taken_for_renumbered(tmp_path):
    cells = categorical(tmp_path / "a.h5", ["B", "T"], [0, 1]).select({"label": "kind"})
    own = OwnSource({"label": np.array([0, 1], "i1")})
    own.classes = ["T", "B"]
    with pytest.raises(stoker.DataError, match="cannot be renumbered"):
        stoker.concat([cells, own])
    both = stoker.concat([own, cells])
    assert [both.classes[x] for x in both.column("label")] == ["T", "B", "B", "T"]


def photos(root, classes):
    for level, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        Image.new("RGB", (9 + level, 8), (len(name),) * 3).save(root / name / "0.png")
    return stoker.ImageFolder(root)


def test_image_folders_are_combined_if_their_labels_mean_the_same(tmp_path):
    one, other = (photos(tmp_path / name, ["bee", "wasp"]) for name in "ab")
    both = stoker.join([stoker.concat([one, other]), stoker.Arrays({"n": np.arange(4)})])
    found = epoch(both, transform={"image": [T.CenterCrop(4)]})
    assert both.classes == one.classes and found["label"].tolist() == [0, 1, 0, 1]
    assert found["image"].mean(axis=(1, 2, 3)).tolist() == [3, 4, 3, 4]
    with pytest.raises(stoker.DataError, match=r"classes of .* differ"):
        stoker.concat([one, photos(tmp_path / "c", ["ant", "bee"])])


def test_each_source_of_a_concat_keeps_its_packing_and_its_dates(tmp_path):
    sources, expected = [], []
    for year, scale in ((2000, 0.5), (2001, 0.25)):
        dates = np.datetime64(f"{year}-01-01", "ns") + np.arange(3) * np.timedelta64(1, "D")
        data = xarray.Dataset({"t": ("time", [1.0, np.nan, 2.5])}, {"time": dates})
        packing = {"dtype": "i2", "scale_factor": scale, "_FillValue": -1}
        data.to_netcdf(tmp_path / f"{year}.nc", encoding={"t": packing})
        sources.append(stoker.HDF5(tmp_path / f"{year}.nc", ["t", "time"], decode=True))
        expected.append(data)
    with pytest.warns(stoker.StokerWarning, match="'time'.*since 2001"):
        both, expected = stoker.concat(sources), xarray.concat(expected, "time")
    np.testing.assert_array_equal(both.column("t"), expected["t"])
    np.testing.assert_array_equal(both.column("time", dates=True), expected["time"])


def test_fields_that_are_put_together_differently_are_right_with_a_warning(a, b):
    stack, plain = a.select({"x": ["a", "a"]}), stoker.Arrays({"x": B[:8].reshape(4, 2, 256)})
    with pytest.warns(stoker.StokerWarning, match="too differently"):
        both = stoker.concat([plain, stack])
    expected = np.concatenate([B[:8].reshape(4, 2, 256), np.stack([A, A], axis=1)])
    assert (epoch(both)["x"] == expected).all()
    assert np.bincount(both.group_ids()).tolist() == [4, 800, 800, 800]


def test_they_are_pickled_with_a_users_source_in_them(a):
    own = OwnSource({"b": B})
    both = stoker.concat([stoker.join([a, own]), stoker.Arrays({"a": B[:2], "b": A[:2]})])
    copy = pickle.loads(pickle.dumps(both))
    assert (copy.column("b") == np.concatenate([B, A[:2]])).all()


def test_a_state_tells_the_order_of_the_sources_apart(a, b):
    x, y = a.select({"x": "a"}), b.select({"x": "b"})
    state = stoker.Loader(stoker.concat([x, y]), 8).state_dict()
    assert state["version"] == 1
    stoker.Loader(stoker.concat([x, y]), 8).load_state_dict(state)
    with pytest.raises(stoker.ConfigError, match="other data"):
        stoker.Loader(stoker.concat([y, x]), 8).load_state_dict(state)


def test_a_join_of_remote_data_and_a_users_source_has_a_state(tmp_path, http_server):
    url = http_server.url(write(tmp_path / "a.h5", a=A).name)
    remote = stoker.HDF5(url, storage_options=http_server.storage_options)
    state = stoker.Loader(stoker.join([remote, OwnSource({"b": B})]), 8).state_dict()
    local = stoker.join([stoker.HDF5(tmp_path / "a.h5"), OwnSource({"b": B})])
    assert stoker.Loader(local, 8).state_dict()["data"] == state["data"]


@pytest.mark.parametrize("own", [{"cat": 0, "dog": 1}, {"y": 2}, {0: "cat"}, ["cat"], None])
def test_a_subclass_may_keep_anything_as_its_categories(own):
    class Animals(stoker.Arrays):
        categories = own

    source = Animals({"y": np.arange(4) % 2})
    both = stoker.concat([source, source.subset([1])])
    assert both.column("y").tolist() == [0, 1, 0, 1, 1]
    assert both.categories == stoker.join([source]).categories == {}


@pytest.mark.parametrize(
    ("lengths", "advice"), [((5, 1), "repeat it"), ((1, 5), "repeat it"), ((5, 4), "they share")]
)
def test_a_join_of_unequal_lengths_says_what_would_fit(lengths, advice):
    sources = [stoker.Arrays({name: np.ones(n)}) for name, n in zip("ab", lengths, strict=True)]
    with pytest.raises(stoker.DataError, match=advice):
        stoker.join(sources)


@pytest.mark.parametrize("opened", [stoker.ImageFolder, lambda x: stoker.Files({"x": x})])
def test_a_split_by_file_keeps_files_whole_that_are_joined_with_image_files(tmp_path, opened):
    (tmp_path / "frames").mkdir()
    for k in range(12):
        Image.new("RGB", (2, 2)).save(tmp_path / f"frames/{k:02}.png")
    frames = opened(tmp_path / "frames")
    trials = stoker.HDF5([write(tmp_path / f"{k}.h5", trial=np.full(4, k)) for k in range(3)])
    for sources in ([frames, trials], [trials, frames]):
        parts = stoker.join(sources).split([2 / 3, 1 / 3], by="file")
        counts = sum(np.bincount(x.column("trial"), minlength=3) > 0 for x in parts)
        assert counts.tolist() == [1, 1, 1] and [*map(len, parts)] == [8, 4]
    # With nothing else to go by, each image is a file.
    labels = stoker.Arrays({"y": np.arange(12)}).subset(np.arange(12) * 5 % 12)
    for source in (stoker.join([frames, labels]), stoker.concat([frames, frames])):
        assert len(source.split([0.75, 0.25], by="file")[1]) == len(source) // 4
