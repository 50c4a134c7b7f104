"""The ways of naming files and fields, and what is said when they are wrong."""

import os
import pickle

import h5py
import numpy as np
import pytest

import stoker
from tests.sources.formats.hdf5.support import (
    assert_reads,
    numbers,
    run_python,
    write,
    write_virtual,
)


@pytest.fixture
def folder(tmp_path):
    """Files that hold their own number."""
    folder = tmp_path / "my data"
    folder.mkdir()
    for name, number in {"p1.h5": 1, "p2.dat": 2, "p10.h5": 10, ".hidden.h5": 99}.items():
        write(folder / name, {"x": [number]})
    (folder / "notes.md").write_text("Not data.")
    return folder


def contents(paths):
    return stoker.open(paths).column("x").tolist()


def test_folders_and_globs_go_in_natural_order(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    assert contents(folder) == contents(folder / "p*") == contents("~/p*") == [1, 2, 10]
    assert contents(folder.parent / "**" / "*.h5") == [1, 10]
    assert contents(set(folder.glob("p*"))) == [1, 2, 10]
    assert contents([folder / "p10.h5", str(folder / "p1.h5"), folder / "p10.h5"]) == [10, 1, 10]


@pytest.mark.parametrize(
    "text",
    [
        "p10.h5\np1.h5\n",
        "\ufeffp10.h5\r\n\r\n  p1.h5\t\r\n\r\n",
        "p10.h5 p1.h5",
        "../my data/p10.h5\n{folder}/p1.h5",
    ],
)
def test_list_files(folder, text):
    (folder / "list.txt").write_bytes(text.format(folder=folder).encode())
    assert contents(folder / "list.txt") == [10, 1]


def test_a_list_is_read_from_the_working_directory_first(folder, monkeypatch):
    (folder / "list.txt").write_text("p1.h5\np10.h5\n")
    write(folder.parent / "p1.h5", {"x": [-1]})
    monkeypatch.chdir(folder.parent)
    source = stoker.HDF5("my data/list.txt")
    monkeypatch.chdir(folder)
    assert pickle.loads(pickle.dumps(source)).column("x").tolist() == [-1, 10]


def test_a_list_that_moved_with_its_files(folder):
    (folder / "list.txt").write_text("C:\\old\\p10.h5\n/old/p1.h5\n")
    with pytest.warns(stoker.StokerWarning, match=r"names C:.old.p10\.h5, which is missing"):
        assert contents(folder / "list.txt") == [10, 1]
    (folder / "list.txt").write_text("run1/p1.h5\nrun2/p1.h5\n")
    with pytest.raises(stoker.DataError, match=r"list\.txt.*'run2/p1\.h5'"):
        contents(folder / "list.txt")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.h5", b"<html>Not found</html>", "is not an HDF5 file"),
        ("a.h5", b"", "it is empty"),
        ("a.h5", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.nc", b"CDF\x01\0\0", "classic netCDF"),
        ("a.mat", b"MATLAB 5.0 MAT-file", "-v7.3"),
        ("a.xyz", bytes(range(256)), "is not an HDF5 file"),
        ("a.txt", b"\n\n", "nor UTF-8 text that lists any"),
        ("a.txt", b"gone.h5\n", "names 'gone.h5', which is neither"),
        ("a.txt", b"x" * 10_000, "which is neither"),
        ("a.txt", "p1.h5".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_files_that_are_no_hdf5(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(stoker.DataError, match=f"{name}.*{cause}"):
        stoker.open(tmp_path / name)


@pytest.mark.timeout(60)
def test_paths_that_lead_to_no_file(tmp_path):
    with pytest.raises(stoker.DataError, match="holds no HDF5 files"):
        stoker.open(tmp_path)
    os.mkfifo(tmp_path / "pipe.h5")
    causes = {"*.nc": "no file matches", "gone.h5": "No such file", "pipe.h5": "not a regular file"}
    for name, cause in causes.items():
        with pytest.raises(stoker.DataError, match=cause) as raised:
            stoker.open(tmp_path / name)
        assert name in str(raised.value)
    with pytest.raises(stoker.DataError, match="name too long"):
        stoker.open("x" * 5000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"paths": []}, "is empty"),
        ({"paths": 3}, "paths must be"),
        ({"fields": []}, "fields must be"),
        ({"fields": [1]}, "fields must be"),
        ({"sample_axis": 1}, r"shape \(1,\), so no sample_axis 1"),
        ({"sample_axis": "0"}, "sample_axis must be"),
        ({"sample_axis": {"y": 0}}, "sample_axis must be"),
        ({"groups": [1]}, "groups must be"),
    ],
    ids=str,
)
def test_arguments_that_cannot_work(folder, options, cause):
    with pytest.raises(stoker.ConfigError, match=cause):
        stoker.HDF5(**{"paths": folder} | options)


def test_options_of_another_source_are_refused(folder):
    with pytest.raises(stoker.ConfigError, match=r"opens as HDF5, which takes fields.*not split"):
        stoker.open(folder, split="train")


def test_a_field_that_a_later_file_lacks(folder):
    write(folder / "p3.h5", {"y": [3]})
    with pytest.raises(stoker.DataError, match=r"p3\.h5 has no dataset 'x'; it has y \(1,\)"):
        stoker.HDF5(folder)


def test_files_without_rows_are_passed_over(folder):
    empty = write(folder / "p0.h5", {"x": np.zeros(0, int)})
    assert contents(folder) == [1, 2, 10]
    with pytest.raises(stoker.DataError, match=r"p0\.h5 has no rows to give"):
        stoker.HDF5(empty)


def test_a_sample_axis_for_each_field(tmp_path):
    x, y = numbers((3, 8, 2)), numbers((8, 4))
    path = write(tmp_path / "a.h5", {"x.v1": x, "y": y})
    expected = {"a": x.swapaxes(0, 1), "b": y}
    for axes in ([1, 0], {"a": -2}):
        assert_reads(expected, path, {"a": "x.v1", "b": "/y"}, sample_axis=axes)


def test_each_dataset_as_one_sample(tmp_path):
    volumes = numbers((4, 5, 6))
    for number, volume in enumerate(volumes):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.create_dataset("x", data=volume, chunks=(2, 4) if number % 2 else None)
            file["y"] = number
    assert_reads({"x": volumes, "y": np.arange(4)}, tmp_path, sample_axis=None)


FEW_DESCRIPTORS = """
import resource, numpy as np, stoker
from tests.sources.formats.hdf5.support import epoch, routes_of, tight_loader
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
many, few, virtual, linking, interleaved = sys.argv[1:]
source = stoker.HDF5(many)
loaders = [
    stoker.Loader(source, 64, shuffle=True, ids=True),
    tight_loader(source, 64, shuffle=True, ids=True),
    tight_loader(stoker.HDF5(few, "x", mmap=False), 8, shuffle=True, ids=True),
    stoker.Loader(stoker.HDF5(virtual), 8, shuffle=True, ids=True),
    stoker.Loader(stoker.HDF5(linking, "x", groups="*"), 8, shuffle=True, ids=True),
]
for loader in loaders:
    found = epoch(loader)
    assert all((x.T == found["_id"]).all() for x in found.values())
    print(len(found["_id"]), *sorted(routes_of(loader)))
try:
    stoker.HDF5(interleaved).column("x")
except stoker.DataError as error:
    print("Too many open files" in str(error))
"""


def test_thousands_of_files_under_a_low_descriptor_limit(tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(2000):
        with h5py.File(tmp_path / "many" / f"{number}.h5", "w") as file:
            file["x"] = np.full((1, 64), number)
            file.create_dataset("y", data=[number], compression="gzip")
    virtual = write_virtual(tmp_path, [np.full((1, 64), number) for number in range(100)])
    with h5py.File(tmp_path / "linking.h5", "w") as file:
        for number in range(100):
            file[str(number)] = h5py.ExternalLink(f"part{number}.h5", "/")
    # Every source of this one spans all rows, so they cannot be opened a few at a time.
    layout = h5py.VirtualLayout((6400,), "i8")
    for number in range(100):
        layout[number::100] = h5py.VirtualSource(f"part{number}.h5", "x", (1, 64))
    with h5py.File(interleaved := tmp_path / "interleaved.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    paths = (tmp_path / "many", tmp_path / "part*", virtual, tmp_path / "linking.h5")
    assert run_python(FEW_DESCRIPTORS, *paths, interleaved).splitlines() == [
        "2000 KEPT",
        "2000 MAPPED STREAMED",
        "100 DIRECT",
        "100 KEPT",
        "100 KEPT",
        "True",
    ]


def test_a_percent_sign_before_a_b_makes_no_series_of_sources(tmp_path):
    values = numbers((4, 3))
    write(tmp_path / "50%black.h5", {"x": values})
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[:] = h5py.VirtualSource("50%%black.h5", "x", values.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    np.testing.assert_array_equal(stoker.HDF5(tmp_path / "virtual.h5").column("x"), values)
