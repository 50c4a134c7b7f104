import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

import stoker

CUBE = np.arange(7 * 4 * 6).reshape(7, 4, 6)
LAYOUTS = {
    "plain": CUBE.astype("f4"),
    "big-endian": CUBE.astype(">i4"),
    "fortran": np.asfortranarray(CUBE.astype("u1")),
    "reversed": CUBE[::-1, ::2, ::-1],
    "broadcast": np.broadcast_to(CUBE[0], CUBE.shape),
    "bool": CUBE % 3 == 0,
    "complex": (CUBE * 1j).astype(">c16"),
    "dates": CUBE.astype("datetime64[s]"),
}


@pytest.mark.parametrize("saved", [None, "2GB", "5kB"])
@pytest.mark.parametrize("array", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_numpys_values_in_native_order(tmp_path, array, saved):
    np.save(tmp_path / "x.npy", array)
    source = stoker.open(tmp_path / "x.npy") if saved else stoker.Arrays({"x": array})
    expected = array.astype(array.dtype.newbyteorder("="))
    assert source.fields["x"] == stoker.Field(expected.shape[1:], expected.dtype)
    for batch in stoker.Loader(source, 2, shuffle=True, ids=True, memory=saved or "2GB"):
        np.testing.assert_array_equal(batch["x"], expected[batch["_id"]], strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source))[3]["x"], expected[3])


def test_records_give_one_field_a_member_and_text_gives_str():
    table = np.array([(1, "é".encode()), (2, b"")], [("id", "i2"), ("name", "S4")])
    source = stoker.Arrays({"t": table, "word": ["a", "bc"]})
    assert list(source) == [
        {"t.id": 1, "t.name": "é", "word": "a"},
        {"t.id": 2, "t.name": "", "word": "bc"},
    ]


def test_bad_arrays_are_refused(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    np.save(tmp_path / "cut.npy", CUBE)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    for arrays, message in [
        ({"a": CUBE, "b": CUBE[1:]}, "'a' has 7, 'b' has 6"),
        ({"a": 3}, "no rows"),
        ({"a": [[[1]], [[1, 2]]]}, "cannot be made an array"),
        ({"a": tmp_path / "pickled.npy"}, "pickled.npy"),
        ({"a": tmp_path / "cut.npy"}, "cut.npy"),
        ({"a": tmp_path / "absent.npy"}, "absent.npy"),
        (CUBE, "dict"),
    ]:
        with pytest.raises(stoker.StokerError, match=message):
            stoker.Arrays(arrays)


def test_masked_values_are_not_taken_for_data():
    with pytest.raises(stoker.DataError, match=r"'x' has masked values.*filled"):
        stoker.Arrays({"x": np.ma.masked_equal([1.0, -999.0], -999.0)})
    assert stoker.Arrays({"x": np.ma.masked_equal([1.0, 2.0], -999.0)})[1]["x"] == 2


def test_an_npz_archive_names_the_way_to_read_it(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(3))
    with pytest.raises(stoker.StokerError, match=r"data\.npz.*Arrays\(numpy\.load"):
        stoker.open(tmp_path / "data.npz")
    with np.load(tmp_path / "data.npz") as archive:
        assert stoker.Arrays(archive)[2]["x"] == 2


def test_an_array_that_lies_in_a_file_is_loaded_with_a_warning(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(5)
        with pytest.warns(stoker.StokerWarning, match="'x' is an array of h5py.* whole"):
            source = stoker.Arrays({"x": file["x"]})
    assert source.column("x").tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["csc_matrix", "coo_array", "dok_array"])
def test_a_sparse_matrix_is_refused_as_such(kind):
    matrix = getattr(pytest.importorskip("scipy.sparse"), kind)(np.eye(3))
    with pytest.raises(stoker.ConfigError, match=r"'x' is a sparse matrix.*toarray"):
        stoker.Arrays({"x": matrix})


def test_a_categorical_gives_its_values_and_its_codes_give_numbers():
    column = pd.Series(["dog", "cat", "dog"], dtype="category")
    (batch,) = stoker.Loader(stoker.Arrays({"name": column, "code": column.cat.codes}), 3)
    assert batch["name"].tolist() == ["dog", "cat", "dog"]
    assert batch["code"].tolist() == [1, 0, 1]
