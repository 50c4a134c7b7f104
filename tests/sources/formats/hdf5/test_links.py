"""Groups, links, and datasets whose values lie in other files."""

import os

import h5py
import numpy as np
import pytest

import stoker
from tests.sources.formats.hdf5.support import (
    assert_reads,
    numbers,
    on_fast_path,
    write,
    write_virtual,
)

WORDS = np.array(["x", "y"], h5py.string_dtype())


@pytest.fixture
def linking(tmp_path):
    write(tmp_path / "target.h5", {"a/b/x": numbers((2, 3)), "a/b/words": WORDS})
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["group"] = h5py.ExternalLink("target.h5", "/a")
        file["circle"] = h5py.SoftLink("/circle")
        file["broken"] = h5py.ExternalLink("gone.h5", "/x")
        for name in ("x", "words"):
            file[f"external/{name}"] = h5py.ExternalLink("target.h5", f"/a/b/{name}")
            file[f"soft/{name}"] = h5py.SoftLink(f"/group/b/{name}")
    return tmp_path / "links.h5"


@pytest.mark.parametrize("group", ["group/b", "external", "soft"])
def test_links_are_followed(linking, group):
    fields = {name: f"{group}/{name}" for name in ("x", "words")}
    assert_reads({"x": numbers((2, 3)), "words": WORDS}, linking, fields)
    assert on_fast_path(stoker.HDF5(linking, f"{group}/x"))


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ("broken", "links to gone.h5:/x, which is missing"),
        ("circle", "links to /circle"),
        ("group/b", r"'group/b' is a group, not a dataset; it has group/b/words \(2,\), group/b/x"),
        ("nope", r"has no dataset 'nope'; it has external/words \(2,\), .*group/b/x \(2, 3\)"),
    ],
)
def test_a_field_that_leads_nowhere(linking, field, cause):
    with pytest.raises(stoker.DataError, match=rf"links\.h5.*{cause}"):
        stoker.HDF5(linking, field)


def test_a_group_that_holds_itself_can_be_listed(tmp_path):
    with h5py.File(write(tmp_path / "a.h5", {"g/x": [1]}), "r+") as file:
        file["g/again"] = file["g"]
    with pytest.raises(stoker.ConfigError, match=r"it has g/x \(1,\)$"):
        stoker.HDF5(tmp_path / "a.h5")


def test_names_that_are_no_utf8(tmp_path):
    path = write(tmp_path / "a.h5", {b"caf\xe9": [1, 2], "tea": [3, 4]})
    assert stoker.HDF5(path)[1] == {"caf\udce9": 2, "tea": 4}


def test_groups_act_as_files_in_natural_order(tmp_path):
    datasets = {f"data/demo_{n}/obs/x": np.full(n, n) for n in (10, 2, 1)}
    path = write(tmp_path / "a.h5", datasets | {"data/mask/obs/x": [0], "data/demo_list": [0]})
    expected = np.repeat([1, 2, 10], [1, 2, 10])
    assert_reads({"obs/x": expected}, path, "obs/x", groups="data/demo_*")
    assert (
        stoker.HDF5(path, "obs/x", groups="data/demo_*").name(4) == f"{path}:/data/demo_10, row 1"
    )
    with pytest.raises(stoker.ConfigError, match=r"a\.h5 has no group like 'run_\*'"):
        stoker.HDF5(path, groups="run_*")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("count", [3, 20])
def test_virtual_datasets(tmp_path, axis, count):
    pieces = [numbers((4, 4), seed=k) for k in range(count)]
    path = write_virtual(tmp_path, pieces, axis, compression="gzip")
    assert_reads({"x": np.concatenate(pieces, axis)}, path)


@pytest.mark.parametrize("missing", ["file", "dataset"])
def test_h5_a_virtual_dataset_with_a_source_missing(tmp_path, missing):
    path = write_virtual(tmp_path, [numbers((4, 2))] * 3)
    opened_before = stoker.HDF5(path)
    (tmp_path / "part1.h5").unlink()
    if missing == "dataset":
        write(tmp_path / "part1.h5", {"y": [1]})
    with pytest.raises(stoker.DataError, match=r"virtual\.h5.*part1\.h5.* is missing"):
        stoker.HDF5(path)
    with pytest.raises(stoker.DataError, match=r"part1\.h5"):
        opened_before[5]


def test_holes_in_a_virtual_dataset_give_a_warning(tmp_path):
    path = write_virtual(tmp_path, [numbers((4, 2))] * 2)
    with h5py.File(tmp_path / "part1.h5", "w") as file:
        file.create_dataset("x", (4, 2), "f4", chunks=(2, 2))[:2] = 1
    with pytest.warns(stoker.StokerWarning, match=r"25\.0% of 'x' in .*virtual\.h5"):
        stoker.HDF5(path)


def test_values_in_a_raw_file(tmp_path):
    values, raw = numbers((6, 2)), tmp_path / "raw.bin"
    path = write(tmp_path / "a.h5", {"x": values}, external=[(raw, 16, h5py.h5f.UNLIMITED)])
    assert_reads({"x": values}, path)
    os.truncate(raw, 16 + values.nbytes - 1)
    with pytest.raises(stoker.DataError, match=r"a\.h5.*raw\.bin, which is cut off"):
        stoker.HDF5(path)
    raw.unlink()
    with pytest.raises(stoker.DataError, match=r"a\.h5.*raw\.bin, which is missing"):
        stoker.HDF5(path)
