"""Rows that differ in shape: from file to file, or from row to row."""

import h5py
import numpy as np
import pytest
import scipy.sparse

import stoker
from stoker.fields import Field
from stoker.sources.source import view_of
from tests.sources.formats.conventions.support import assert_rows

HITS = {"hits": "at"}


def ragged(seed, count, inner=(), first=0):
    """Flat values with a few to spare at the end, their offsets, and the rows."""
    rng = np.random.default_rng(seed)
    offsets = first + np.cumsum([0, *rng.integers(0, 6, count)])
    values = rng.random((offsets[-1] + 2, *inner), np.float32)
    return values, offsets, np.split(values, offsets)[1:-1]


def content_of(source, name):
    return view_of(source).layout(name).content


def test_rows_whose_shapes_differ_by_file_open(anywhere):
    a, b = np.arange(24).reshape(4, 3, 2), np.arange(30).reshape(2, 3, 5)
    source = anywhere.of([{"x": a}, {"x": b}])
    assert source.fields["x"].shape == (3, -1)
    assert_rows(source, "x", [*a, *b])
    with pytest.raises(stoker.ConfigError, match=r"'x' is \(3, 2\) in .*a\..* but \(3, 5\)"):
        stoker.Loader(source, 2)


@pytest.mark.parametrize("inner", [(), (2, 3)])
def test_offsets_cut_flat_values_into_rows(anywhere, inner):
    (a, at_a, rows_a), (b, at_b, rows_b) = ragged(0, 9, inner), ragged(1, 5, inner, first=3)
    files = [
        {"hits": a, "at": at_a.astype(">u2"), "y": np.arange(9)},
        {"hits": a[:0], "at": [0], "y": np.arange(0)},
        {"hits": a[:0], "at": [0, 0, 0], "y": [9, 10]},
        {"hits": b, "at": at_b, "y": np.arange(11, 16)},
    ]
    source = anywhere.of(files, offsets=HITS)
    assert list(source.fields) == ["hits", "y"]
    assert content_of(source, "hits") == Field((-1, *inner), "f4")
    assert_rows(source, "hits", [*rows_a, a[:0], a[:0], *rows_b])
    assert_rows(source, "y", np.arange(16))
    assert source.name(12).endswith("row 1")


def test_fields_share_offsets_along_any_axis(local):
    values, offsets, rows = ragged(2, 7, (2,))
    values = values[: offsets[-1]]
    content = {"e/xy": values.T, "e/q": values[:, 0], "e/at": offsets}
    source = local.of(
        [content],
        {"xy": "e/xy", "q": "e/q"},
        sample_axis=[1, 0],
        offsets={"xy": "e/at", "e/q": "e/at"},
    )
    assert_rows(source, "xy", rows)
    assert_rows(source, "q", [row[:, 0] for row in rows])


@pytest.mark.parametrize("fields", [None, ["hits.e", "hits.at"]])
def test_the_members_of_a_compound_are_cut_alike(local, fields):
    values, offsets, _ = ragged(3, 6)
    values = values[: offsets[-1]]
    table = np.zeros(len(values), [("e", "f4"), ("at", "i2")])
    table["e"], table["at"] = values, np.arange(len(values))
    files = [{"hits": table, "at": offsets}, {"hits": table[:0], "at": [0, 0]}]
    source = local.of(files, fields, offsets=HITS)
    for member in ("e", "at"):
        rows = [*np.split(table[member], offsets)[1:-1], table[member][:0]]
        assert_rows(source, f"hits.{member}", rows)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"at": [0, 4, 3, 6]}, "fall from 4 to 3 at row 1; if they are the rows' lengths"),
        ({"at": np.uint8([0, 4, 3, 6])}, "fall from 4 to 3"),
        ({"at": [-1, 2, 3, 6]}, "outside"),
        ({"at": np.uint64([0, 2, 3, 2**63])}, "outside"),
        ({"at": [0, 2, 3, 7]}, "has 6 values, but the offsets .* end at 7"),
        ({"at": [0.0, 2.0, 3.0, 6.0]}, "must be integers"),
        ({"at": [[0, 2], [2, 6]]}, "along one axis"),
        ({"at": [0, 2, 3]}, "with 3 offsets, has 2 but 'y' has 3"),
        ({"hits": list("abcdef")}, "only numbers"),
    ],
)
def test_offsets_that_cannot_be_right_are_refused(local, change, cause):
    sound = {"hits": np.arange(6), "at": [0, 2, 3, 6], "y": [1, 2, 3]}
    with pytest.raises(stoker.DataError, match=cause) as refusal:
        local.of([sound, sound | change], offsets=HITS)
    assert "/b." in str(refusal.value)
    assert "'hits'" in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"offsets": {"hit": "at"}, "fields": "hits"}, r"names 'hit', which is not one of \['hits"),
        ({"offsets": {"hits": "to"}, "fields": "hits"}, "offsets of field 'hits'.* has no .*'to'"),
        ({"offsets": ["at"]}, "must be a dict"),
        ({"offsets": HITS, "sample_axis": None}, "needs a sample_axis"),
        ({"offsets": HITS, "group_axis": 0}, "cannot be combined"),
    ],
)
def test_arguments_that_cannot_work(local, options, cause):
    with pytest.raises(stoker.StokerError, match=cause):
        local.of([{"hits": np.arange(6), "at": [0, 2, 6]}], **options)


def test_hdf5s_own_ragged_rows_are_known_as_arrays(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2,), h5py.vlen_dtype("i2"))[0] = [1, 2, 3]
        file["text"] = ["a", "b"]
    source = stoker.HDF5(tmp_path / "a.h5")
    assert content_of(source, "x") == Field((-1,), "i2")
    assert content_of(source, "text") is None


def test_arrays_takes_lists_of_arrays_that_differ():
    _, _, rows = ragged(4, 8, (3,))
    objects = np.empty(8, object)
    objects[:] = rows
    words, images = (
        [np.array([1, 2]), [], [3]] * 2 + [[4], [5]],
        [np.ones((3, k + 1, 9 - k)) for k in range(8)],
    )
    source = stoker.Arrays({"list": rows, "objects": objects, "words": words, "images": images})
    assert content_of(source, "list") == content_of(source, "objects") == Field((-1, 3), "f4")
    assert content_of(source, "words") == Field((-1,), "i8")
    assert content_of(source, "images") == Field((3, -1, -1), "f8")
    for name, expected in {"list": rows, "objects": rows, "words": words, "images": images}.items():
        assert_rows(source, name, expected)
    assert stoker.Arrays({"x": [np.ones(3), np.ones(3)]}).fields["x"] == Field((3,), "f8")


@pytest.mark.parametrize(
    "rows", [[np.array(["a"]), ["b", "c"]], [np.ones(1), [[1], [2]]], [[1], 2]]
)
def test_arrays_refuses_lists_that_make_no_rows(rows):
    with pytest.raises(stoker.ConfigError, match="'x' cannot be made an array"):
        stoker.Arrays({"x": rows})


@pytest.mark.parametrize("density", [0, 0.3])
def test_arrays_takes_a_csr_matrix(density):
    matrix = scipy.sparse.random_array((9, 7), density=density, format="csr", rng=0)
    source = stoker.Arrays({"x": matrix, "y": np.arange(9)})
    assert source.fields["x"] == Field((7,), "f8")
    assert_rows(source, "x", matrix.toarray())


def test_ragged_rows_count_as_delivered_by_their_values(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.ones((64, 3), "f4"), chunks=(8, 3), compression="gzip")
        file["cuts"] = [0, 1, 30, 30, 64]
    with stoker.Loader(stoker.HDF5(tmp_path / "a.h5", offsets={"x": "cuts"}), 2) as loader:
        assert len(list(loader)) == 2
        assert loader.stats().decoded_per_delivered == 1


@pytest.mark.parametrize(
    ("at", "doubt"), [([0, 2, 3], "last 3 values.*starts"), ([2, 3, 6], "first 2 values.*ends")]
)
def test_starts_or_ends_alone_do_not_lose_a_row_silently(local, at, doubt):
    with pytest.warns(stoker.StokerWarning, match=doubt) as caught:
        source = local.of([{"hits": np.arange(6), "at": at}] * 2, offsets=HITS)
    assert (len(source), len(caught)) == (4, 1)


def test_patches_of_ragged_rows_are_refused_with_what_to_do(local):
    source = local.of([{"hits": np.arange(6), "at": [0, 2, 6]}], offsets=HITS)
    with pytest.raises(stoker.ConfigError, match="PerSample"):
        source.patches((2,))
