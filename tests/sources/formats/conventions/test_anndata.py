"""AnnData's sparse matrices and categoricals as fields."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import stoker
from stoker.fields import Field
from tests.sources.formats.conventions.support import assert_rows, categorical, genes, sparse


def matrix(seed, rows=9, width=6, density=0.4, dtype="f4"):
    found = scipy.sparse.random_array((rows, width), density=density, format="csr", rng=seed)
    return (found * 100).astype(dtype)


def dense(*matrices):
    return np.concatenate([x.toarray() for x in matrices])


@pytest.mark.parametrize("path", ["X", "layers/counts", "obsm/peaks"])
def test_a_csr_matrix_gives_dense_rows(anywhere, path):
    a, b, c = matrix(0), matrix(1, 3, density=0), matrix(2, 5, dtype="i2")
    files = [sparse(path, a), sparse(path, matrix(0, 0)), sparse(path, b), sparse(path, c, "i8")]
    source = anywhere.of([x | genes("abcdef") for x in files], {"x": path})
    assert source.fields["x"] == Field((6,), "f4")
    assert_rows(source, "x", dense(a, b, c))


def test_the_matrix_is_the_default_field(local):
    content = sparse("X", matrix(0)) | categorical("obs/y", ["a"], [0] * 9)
    assert list(local.of([content]).fields) == ["X"]


@pytest.mark.parametrize("stored", [sparse("X", matrix(0)), {"X": dense(matrix(0))}])
def test_an_empty_raw_is_no_field(local, stored):
    content = stored | {"raw": np.array(False), "raw@encoding-type": "null"}
    assert list(local.of([content]).fields) == ["X"]


def test_the_layout_before_anndata_0_7(tmp_path):
    old = matrix(0)
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        group = file.create_group("raw.X")
        group.attrs.update(h5sparse_format="csr", h5sparse_shape=old.shape)
        group.update({"data": old.data, "indices": old.indices, "indptr": old.indptr})
        file["obs"] = np.int8([1, 0, -1] * 3).view([("type", "i1")])
        file["uns/type_categories"] = [b"T", b"B"]
    source = stoker.HDF5(tmp_path / "a.h5ad", {"x": "raw.X", "y": "obs/type"})
    assert_rows(source, "x", old.toarray())
    assert_rows(source, "y", [1, 0, -1] * 3)
    assert source.categories == {"y": ["T", "B"]}


def test_genes_in_another_order_are_named_or_put_in_order(anywhere):
    a, b, order = matrix(0), matrix(1), [2, 0, 1, 5, 3, 4]
    names = np.array(list("abcdef"))
    paths = anywhere.write_all(
        sparse("X", a) | genes(names), sparse("X", b[:, order]) | genes(names[order])
    )
    with pytest.warns(stoker.StokerWarning, match="b.*'var' in another order; decode=True"):
        assert_rows(anywhere.open(paths, "X"), "X", dense(a, b[:, order]))
    assert_rows(anywhere.open(paths, "X", decode=True), "X", dense(a, b))


def test_other_genes_are_named(local):
    files = [sparse("X", matrix(0)) | genes(names) for names in ("abcdef", "abcdez")]
    with pytest.warns(stoker.StokerWarning, match="such as 'z' for 'f'"):
        local.of(files, "X", decode=True)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (sparse("X", matrix(0).tocsc()), r"is a CSC matrix.*tocsr\(\)"),
        (sparse("X", matrix(0, width=7)), "has 6 columns in .*a.* but 7 in"),
        ({"X": np.ones((9, 6))}, "sparse in .*/a.* but dense in .*stoker.concat"),
        (sparse("X", matrix(0)) | {"X@shape": (8, 6)}, "8 rows, but an indptr for 9"),
        (sparse("X", matrix(0)) | {"X@shape": "?"}, "without a shape"),
        (sparse("X", matrix(0)) | {"X/indptr": [0, 5, 4, *[6] * 7]}, "fall from 5 to 4"),
        (sparse("X", matrix(0)) | {"X/data": [1.0]}, "has 1 values, but the offsets"),
        (sparse("X", matrix(0), "f4") | {"X/indptr": matrix(0).indptr}, "integer indices"),
        ({"Y": [1]}, "has no sparse matrix 'X'"),
    ],
)
def test_matrices_that_cannot_be_read_are_refused(local, other, cause):
    with pytest.raises(stoker.DataError, match=cause) as refusal:
        local.of([sparse("X", matrix(0)), other], "X")
    assert "/b." in str(refusal.value)


def test_a_sparse_matrix_after_a_dense_one_is_refused(local):
    with pytest.raises(stoker.DataError, match=r"sparse in .*/b.* dense in .*/a.*stoker\.concat"):
        local.of([{"X": np.ones((9, 6))}, sparse("X", matrix(0))], "X")


def test_a_sparse_matrix_has_one_sample_axis(local):
    with pytest.raises(stoker.ConfigError, match="'X' is a sparse matrix"):
        local.of([sparse("X", matrix(0))], "X", sample_axis=1)


@pytest.mark.parametrize("most", [3, 100])
def test_categoricals_come_in_the_union_of_all_categories(anywhere, most):
    rng, files, expected = np.random.default_rng(most), [], []
    for count in (0, most, most, most):
        names = np.array([f"n{k}" for k in rng.permutation(2 * most)])[:count]
        codes = rng.integers(-1, count, 12)
        files.append(categorical("obs/type", names, codes))
        expected.append(pd.Categorical.from_codes(codes, names.astype(object)))
    source = anywhere.of(files, {"y": "obs/type"})
    names = source.categories["y"]
    assert sorted(names) == sorted({name for x in expected for name in x.categories})
    assert_rows(source, "y", np.concatenate([x.set_categories(names).codes for x in expected]))


@pytest.mark.parametrize("decode", [False, True])
def test_a_damaged_code_gets_no_name_from_another_file(local, decode):
    files = [categorical("y", ["B", "T"], [0, 2, -1]), categorical("y", ["NK", "B"], [2, 0, 1])]
    source = local.of(files, "y", decode=decode)
    assert source.categories["y"] == ["B", "T", "NK"]
    assert [source[k]["y"] for k in (0, 2, 4, 5)] == [0, -1, 2, 0]
    for sample, place in ((1, r"a\.\w+, row 1"), (3, r"b\.\w+, row 0")):
        with pytest.raises(stoker.DataError, match=f"{place}, field 'y': its code is beyond"):
            source[sample]


def test_old_and_new_categoricals_are_joined(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["obs/y"], file["obs/__categories/y"] = np.int8([0, 1]), ["B", "T"]
        file["obs/y"].attrs["categories"] = file["obs/__categories/y"].ref
    with h5py.File(tmp_path / "b.h5ad", "w") as file:
        file["obs/y/codes"], file["obs/y/categories"] = np.int8([0, -1, 1]), ["NK", "B"]
    source = stoker.HDF5(tmp_path, "obs/y")
    assert source.categories == {"obs/y": ["B", "T", "NK"]}
    assert source.column("obs/y").tolist() == [0, 1, 2, -1, 0]


def test_codes_without_categories_in_one_file_are_named(local):
    files = [categorical("y", [5, 7], [0, 1]), {"y/codes": np.int8([5, 7])}]
    with pytest.warns(stoker.StokerWarning, match="is a categorical in .* but not in"):
        assert not local.of(files, "y/codes").categories


def test_codes_are_not_mixed_with_plain_numbers(local):
    with pytest.raises(stoker.DataError, match=r"'obs/y' is a categorical in .*/b.* not in .*/a"):
        local.of([{"obs/y": [5, 7]}, categorical("obs/y", [5, 7], [0, 1])], "obs/y")


@pytest.mark.parametrize("name", ["anndata_0.7.0.h5ad", "anndata_0.7.0.zarr.zip"])
def test_files_of_anndata_0_7(shared_data, name):
    path = shared_data / "cells" / name
    paths = ["X", "raw/X", "layers/sparse", "obsm/sparse"]
    source = stoker.open(path, fields=[*paths, "obs/obs_cat"])
    is_zip = path.suffix == ".zip"
    with zarr.storage.ZipStore(path) if is_zip else h5py.File(path) as file:
        root = zarr.open_group(file, mode="r") if is_zip else file
        for field in paths:
            arrays = tuple(root[f"{field}/{x}"][:] for x in ("data", "indices", "indptr"))
            expected = scipy.sparse.csr_array(arrays, tuple(root[field].attrs["shape"]))
            assert_rows(source, field, expected.toarray())
        names = root["obs/__categories/obs_cat"][:].tolist()
        assert source.categories["obs/obs_cat"] == [x if is_zip else x.decode() for x in names]
        assert_rows(source, "obs/obs_cat", root["obs/obs_cat"][:])


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_real_cells(shared_data):
    path = shared_data / "cells/pbmc68k_reduced.zarr.zip"
    source = stoker.Zarr(path, {"x": "layers/counts", "y": "obs/bulk_labels"})
    with zarr.storage.ZipStore(path) as store:

        def read(name):
            return zarr.open_array(store, path=name, mode="r")[:]

        arrays = tuple(read(f"layers/counts/{x}") for x in ("data", "indices", "indptr"))
        expected = scipy.sparse.csr_array(arrays, (700, 765)).toarray()
        np.testing.assert_array_equal(source.column("x"), expected)
        np.testing.assert_array_equal(source.column("y"), read("obs/bulk_labels/codes"))
    assert "CD14+ Monocyte" in source.categories["y"]
