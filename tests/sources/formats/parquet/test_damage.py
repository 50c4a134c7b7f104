"""Null cells, damaged and changed files, files that disagree, and finding the files."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stoker
from tests.sources.formats.parquet.support import KEPT_AND_STREAMED, X, lists, loader_of, write

WITH_A_NULL = {
    "a number": [1, 2, 3, None, 5],
    "a float": [1.0, 2, 3, None, 5],
    "a bool": [True, False, True, None, True],
    "text": ["a", "b", "c", None, ""],
    "a struct": [{"a": 1}, {"a": 2}, {"a": 3}, None, {"a": 5}],
    "a list": [[1, 2], [3, 4], [5, 6], None, [7, 8]],
    "in a list": [[1, 2], [3, 4], [5, 6], [0, None], [7, 8]],
    "a ragged list": [[1], [], [5, 6], None, [7]],
    "in boxes": [[[1, 2]], [], [[5, 6], [7, 8]], [[1, 2], None], [[3, 4]]],
    "in a list of text": [["a"], [], ["b"], [None], ["c"]],
}


def valid_rows(loader):
    return sorted(row for batch in loader for row in batch["_id"][batch["_valid"]].tolist())


@pytest.mark.parametrize("values", WITH_A_NULL.values(), ids=WITH_A_NULL)
def test_a_null_is_named_or_masked_and_spoils_no_other_row(tmp_path, values):
    source = stoker.Parquet(write(tmp_path / "a.parquet", {"x": values}, row_group_size=2))
    with pytest.raises(stoker.DataError, match=r"a.parquet, row 3, field 'x.*': it .* null"):
        list(loader_of(source))
    (batch,) = loader_of(source, shuffle=False, on_error="mask")
    assert batch["_valid"].tolist() == [True, True, True, False, True]
    (name,) = source.fields
    for row in (0, 1, 2, 4):
        expected = values[row]["a"] if name == "x.a" else values[row]
        assert np.asarray(batch[name][row]).tolist() == expected


def test_a_null_list_leaves_the_field_its_shape(tmp_path):
    source = stoker.Parquet(write(tmp_path / "a.parquet", {"x": WITH_A_NULL["a list"]}))
    assert source.fields["x"] == stoker.Field((2,), np.int64)


def test_a_null_spoils_just_the_windows_that_use_it(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": [0, 1, 2, None, 4, 5, 6]}, row_group_size=3)
    windows = stoker.Parquet(path).windows({"x": ("x", [0, 2])})
    assert valid_rows(loader_of(windows, on_error="mask")) == [0, 2, 4]


def test_a_list_of_another_length_that_the_footer_hides_is_named(tmp_path):
    values = [[1, 2]] * 300 + [[1], [1, 2, 3]]
    source = stoker.Parquet(write(tmp_path / "a.parquet", {"x": values}))
    with pytest.raises(stoker.DataError, match=r"row 300, .* another length than the usual 2"):
        source.column("x")


@pytest.mark.parametrize("memory", KEPT_AND_STREAMED)
@pytest.mark.parametrize("column", [0, 1])
def test_a_damaged_row_group_is_named_or_masked(tmp_path, memory, column):
    columns = {"x": lists(X), "blob": [x.tobytes() for x in X]}
    path = write(tmp_path / "a.parquet", columns, row_group_size=20, write_page_checksum=True)
    chunk, content = (
        pq.read_metadata(path).row_group(3).column(column),
        bytearray(path.read_bytes()),
    )
    content[chunk.dictionary_page_offset + 1000] ^= 1
    path.write_bytes(content)
    source = stoker.Parquet(path)
    with pytest.raises(stoker.DataError, match=r"row [67]\d, .* rows 60 to 79 is damaged"):
        list(loader_of(source, memory))
    assert valid_rows(loader_of(source, memory, on_error="mask")) == [*range(60), *range(80, 1500)]


def test_a_file_that_is_rewritten_after_opening_is_noticed(tmp_path):
    options = {"compression": "none", "row_group_size": 2}
    source = stoker.Parquet(write(tmp_path / "a.parquet", {"x": [1, 2, 3, 4]}, **options))
    assert source[0] == {"x": 1}
    write(tmp_path / "a.parquet", {"x": [5, 6, 7, 8]}, **options)
    for row in (1, 3):
        with pytest.raises(stoker.DataError, match="was rewritten after opening"):
            source[row]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[:-9], "b.parquet is cut off"),
        (lambda x: b"", "b.parquet is empty"),
        (lambda x: b"version https://git-lfs", "b.parquet is not a Parquet file"),
        (lambda x: x[:-200] + bytes(192) + x[-8:], "the footer of .*b.parquet is damaged"),
        (lambda x: x[:-8] + b"\xff\xff\xff\x7fPAR1", "b.parquet is damaged: it is longer"),
    ],
)
def test_a_file_that_cannot_be_opened_is_named(tmp_path, spoil, message):
    content = write(tmp_path / "a.parquet", {"x": [1, 2]}).read_bytes()
    (tmp_path / "b.parquet").write_bytes(spoil(content))
    with pytest.raises(stoker.DataError, match=message):
        stoker.open(tmp_path)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"x": lists(X[:2, 0, :2]), "y": [1.5, 2]}, "'y' is int64 in .*a.parquet, but float64 in"),
        ({"x": lists(X[:2, 0, :3]), "y": [1, 2]}, r"\(2,\) in .*a.parquet, but .* \(3,\) in .*b\."),
        ({"x": lists(X[:2, 0, :2])}, "b.parquet has no column 'y'"),
        ({"x": lists(X[:2, 0, :2]), "y": [1, 2], "z": [1, 2]}, "b.parquet has 'z', which .* lacks"),
    ],
)
def test_schemas_that_differ_are_named(tmp_path, other, message):
    write(tmp_path / "a.parquet", {"x": lists(X[:2, 0, :2]), "y": [1, 2]})
    write(tmp_path / "b.parquet", other)
    with pytest.raises(stoker.DataError, match=message):
        stoker.Parquet(tmp_path)


def test_class_names_that_differ_are_refused(tmp_path):
    for name, names in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        features = {"y": {"_type": "ClassLabel", "names": names}}
        write(tmp_path / f"{name}.parquet", {"y": [0, 1]}, features)
    with pytest.raises(stoker.DataError, match=r"other class names in .*b\.parquet"):
        stoker.Parquet(tmp_path)


def test_what_only_the_writer_chose_makes_no_difference(tmp_path):
    write(tmp_path / "a.parquet", {"t": ["a"], "x": pa.array([[1, 2]], pa.list_(pa.int64(), 2))})
    write(tmp_path / "b.parquet", {"x": [[3, 4]], "t": pa.array(["b"], pa.large_string())})
    source = stoker.Parquet(tmp_path)
    assert (source.column("t").tolist(), source.column("x").tolist()) == (
        ["a", "b"],
        [[1, 2], [3, 4]],
    )


def test_folders_globs_and_lists(tmp_path):
    names = ["year=2/p2.parquet", "year=2/p10.parquet", "year=10/p.pq", "_temporary/p.parquet"]
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write(tmp_path / name, {"x": [number]})
    (tmp_path / "year=2" / "_SUCCESS").touch()
    bare = write(tmp_path / "no suffix", {"x": [9]})
    for paths, expected in [
        (tmp_path, [0, 1, 2]),
        (tmp_path / "year=2" / "*", [0, 1]),
        (tmp_path / "year=*", [0, 1, 2]),
        ([bare, tmp_path / names[0]], [9, 0]),
    ]:
        assert stoker.open(paths).column("x").tolist() == expected
    with pytest.raises(stoker.DataError, match=r"gone\.parquet: No such file"):
        stoker.open(tmp_path / "gone.parquet")


def test_a_folder_of_several_splits_warns(tmp_path):
    for name in ("train-00000-of-00001", "test-00000-of-00001"):
        write(tmp_path / f"{name}.parquet", {"x": [1]})
    with pytest.warns(stoker.StokerWarning, match="the splits test, train"):
        stoker.Parquet(tmp_path)


def test_without_pyarrow_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(stoker.StokerError, match=r"\[parquet\]"):
        stoker.Parquet(tmp_path)


def test_no_damaged_byte_of_a_footer_ends_the_process(tmp_path):
    """pyarrow lets some errors of its C++ escape from `metadata`."""
    columns = {"x": [[1.0, 2.0], [3.0, 4.0]]}
    write(tmp_path / "a.parquet", columns, row_group_size=1, store_schema=False)
    data, refused = (tmp_path / "a.parquet").read_bytes(), 0
    for at in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data) - 8):
        for value in (0x7B, data[at] ^ 2):
            (tmp_path / "b.parquet").write_bytes(data[:at] + bytes([value]) + data[at + 1 :])
            try:
                stoker.Parquet(tmp_path / "b.parquet")
            except stoker.DataError:
                refused += 1
    assert refused > 100
