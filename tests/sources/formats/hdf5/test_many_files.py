"""Many files or groups: what opening costs, what `cache=` keeps of it, and what is shown."""

import os
import pickle
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import stoker
from stoker.io.cache import file_set
from stoker.io.cache.flattening import Flattener
from stoker.io.file import File
from stoker.sources.formats import progress
from stoker.sources.formats.hdf5.plain import PlainDatasets
from stoker.sources.source import view_of
from tests.sources.formats.hdf5.support import flip, numbers, write


@pytest.fixture
def opened(monkeypatch):
    """The names that HDF5 is asked to open."""
    names, real = [], h5py.h5f.open
    monkeypatch.setattr(h5py.h5f, "open", lambda x, *a, **k: names.append(x) or real(x, *a, **k))
    return names


def write_parts(folder, count=3):
    folder.mkdir(exist_ok=True)
    rows = np.arange(4 * count).reshape(count, 4)
    return [write(folder / f"p{k}.h5", {"x": x}, compression=1) for k, x in enumerate(rows)]


def write_everything(group, k):
    group.create_dataset("x", data=numbers((4, 3, 2), seed=k), chunks=(2, 2, 1), compression=1)
    group["text"], group["fixed"] = [f"é{k}{n}" for n in range(4)], np.array([b"a", b"bc"] * 2)
    group.create_dataset("ragged", (4,), h5py.vlen_dtype("i4"))[1] = [k, 2]
    group["table"] = np.array([(k, (n, 1)) for n in range(4)], [("a", ">i2"), ("b", "f4", 2)])
    group["kind"] = np.array([0, 1, 1, 0], h5py.enum_dtype({"ab"[k % 2]: 0, "c": 1}, "u1"))
    group["time"], group["packed"] = np.arange(4), np.array([1, 2, -1, 4], "i2")
    group["time"].attrs["units"] = f"days since 200{k}-01-01"
    group["packed"].attrs.update(scale_factor=0.5 + k, _FillValue=np.int16(-1))
    group.create_dataset("gaps", (4,), "f4", chunks=(2,), fillvalue=7)[0] = k
    group["hits"], group["cuts"], group["land"] = np.arange(6) + k, [0, 1, 1, 4, 6], np.eye(2)
    group.attrs.update(nu=k / 2, run=f"run {k}")
    matrix = group.create_group("X")
    matrix.attrs.update({"encoding-type": "csr_matrix", "shape": (4, 3)})
    matrix.update(data=[1.0, k], indices=[0, 2], indptr=[0, 1, 1, 2, 2])


def described(paths, **options):
    """All that a user can tell of a source."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        source = stoker.HDF5(paths, **options)
    samples = [(source.name(k), source[k]) for k in range(len(source))]
    state = stoker.Loader(pickle.loads(pickle.dumps(source)), 2).state_dict()
    return repr([[str(x.message) for x in caught], source, source.categories, samples, state])


@pytest.mark.parametrize(
    "options",
    [
        {"fields": ["x", "text", "fixed", "ragged", "table", "gaps", "X"]},
        {"fields": ["kind", "time", "packed"]},
        {"fields": ["kind", "time", "packed"], "decode": True},
        {"fields": "hits", "offsets": {"hits": "cuts"}, "constants": ["land", "@nu", "@run"]},
        {"fields": "x", "group_axis": 1, "groups": "/"},
        {"fields": "x", "sample_axis": None, "groups": "demo_*"},
    ],
)
def test_a_source_from_the_cache_is_the_same_and_opens_no_file(tmp_path, opened, options):
    for k in range(2):
        with h5py.File(tmp_path / f"{k}.h5", "w") as file:
            write_everything(file, k)
            write_everything(file.create_group("demo_0"), k + 2)
    expected = described(tmp_path, **options)
    assert described(tmp_path, cache=tmp_path / "cache", **options) == expected
    opened.clear()
    with warnings.catch_warnings(action="ignore"):
        stoker.HDF5(tmp_path, cache=tmp_path / "cache", **options)
    assert not opened
    assert described(tmp_path, cache=tmp_path / "cache", **options) == expected


def rewrite_and_restore_the_time(paths):
    before = paths[1].stat()
    with h5py.File(paths[1], "r+") as file:
        file.move("x", "y")
        file["x"] = [9]
    os.utime(paths[1], ns=(before.st_atime_ns, before.st_mtime_ns))


def swap(paths):
    paths[0].rename(spare := paths[0].with_name("spare"))
    paths[1].rename(paths[0])
    spare.rename(paths[1])


CHANGES = {
    "rewritten": rewrite_and_restore_the_time,
    "swapped": swap,
    "added": lambda paths: shutil.copy(paths[0], paths[0].with_name("p9.h5")),
    "removed": lambda paths: paths[1].unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_at_once(tmp_path, change):
    paths, options = write_parts(tmp_path / "data"), {"fields": "x", "cache": tmp_path / "cache"}
    before = described(tmp_path / "data", **options)
    CHANGES[change](paths)
    assert (
        before
        != described(tmp_path / "data", **options)
        == described(tmp_path / "data", fields="x")
    )


def test_a_file_that_changes_while_the_others_are_opened_is_not_kept(tmp_path, monkeypatch, opened):
    paths, flatten = write_parts(tmp_path), Flattener.flatten
    with monkeypatch.context() as patch:
        patch.setattr(Flattener, "flatten", lambda *x: paths[0].touch() or flatten(*x))
        stoker.HDF5(paths, cache=tmp_path / "cache")
    assert not [*tmp_path.rglob("*.entry")]


def test_files_with_coarse_times_are_kept_only_once_they_are_seconds_old(tmp_path, monkeypatch):
    paths, summary, now = write_parts(tmp_path), file_set.summary, file_set.time.time_ns()
    for age, is_kept in ((0, False), (4, True)):
        changed = (now // 10**9 - age) * 10**9
        monkeypatch.setattr(file_set, "summary", lambda x, t=changed: (*summary(x)[:2], t, 0))
        monkeypatch.setattr(file_set.time, "time_ns", lambda: now)
        stoker.HDF5(paths, cache=tmp_path / "cache")
        assert any(tmp_path.rglob("*.entry")) == is_kept


def test_the_same_names_elsewhere_and_other_arguments_are_told_apart(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    for count in (2, 3):
        monkeypatch.chdir(write_parts(tmp_path / str(count), count)[0].parent)
        write("p1.h5", {"x": [count] * 4})
        for options in ({}, {"sample_axis": None}, {"fields": {"y": "x"}}):
            paths = ["p0.h5", "p1.h5"]
            assert described(paths, cache=cache, **options) == described(paths, **options)


@pytest.mark.parametrize("way", ["link", "virtual", "external"])
def test_what_draws_on_other_files_is_opened_each_time(tmp_path, way):
    paths = write_parts(tmp_path / "data")
    for value in (1, 2):
        write(other := tmp_path / "other.h5", {"v": [value]})
        np.array([value]).tofile(tmp_path / "raw")
        for path in paths * (value == 1):
            with h5py.File(path, "r+") as file:
                if way == "link":
                    file["c"] = h5py.ExternalLink(other, "v")
                elif way == "external":
                    file.create_dataset("c", (1,), "i8", external=str(tmp_path / "raw"))
                else:
                    layout = h5py.VirtualLayout((1,), "i8")
                    layout[:] = h5py.VirtualSource(other, "v", (1,))
                    file.create_virtual_dataset("c", layout)
        assert stoker.HDF5(paths, "x", constants="c", cache=tmp_path / "cache")[0]["c"] == [value]


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize("name", ["x", "unused"])
def test_a_link_counts_in_the_first_file_or_if_a_field_follows_it(tmp_path, opened, number, name):
    paths, options = write_parts(tmp_path / "data"), {"fields": "x", "cache": tmp_path / "cache"}
    with h5py.File(paths[number], "r+") as file:
        file.pop(name, None)
        file[name] = h5py.ExternalLink(tmp_path / "other.h5", "v")
    for rows in (5, 6):
        write(tmp_path / "other.h5", {"v": np.arange(rows)})
        opened.clear()
        assert len(stoker.HDF5(paths, **options)) == (8 + rows if name == "x" else 12)
    assert bool(opened) == (name == "x" or number == 0)


def test_a_damaged_cache_is_built_again(tmp_path, opened):
    paths, cache = write_parts(tmp_path), tmp_path / "cache"
    expected = described(paths, cache=cache)
    for damage in (lambda x: flip(x, 100), lambda x: os.truncate(x, 50), os.unlink):
        for entry in [*cache.rglob("*.entry")]:
            damage(entry)
        assert described(paths, cache=cache) == expected
        opened.clear()
        stoker.HDF5(paths, cache=cache)
        assert not opened


def test_ranks_may_race(tmp_path):
    paths = write_parts(tmp_path, 20)
    with ThreadPoolExecutor(6) as pool:
        sources = [*pool.map(lambda _: stoker.HDF5(paths, cache=tmp_path / "cache"), range(12))]
    assert all(source.column("x").tolist() == [*range(80)] for source in sources)


def test_a_later_run_has_its_state_without_reading(tmp_path, monkeypatch):
    paths = write_parts(tmp_path)

    def state(derive, **options):
        return stoker.Loader(derive(stoker.HDF5(paths, **options)), 2).state_dict()

    derived = [lambda x: x, lambda x: x.subset([3, 1]), lambda x: stoker.concat([x, x])]
    expected = [*map(state, derived)]
    assert [state(x, cache=tmp_path / "cache") for x in derived] == expected
    monkeypatch.setattr(File, "read_each", lambda *_: pytest.fail("a file was read"))
    assert [state(x, cache=tmp_path / "cache") for x in derived[:2]] == expected[:2]


def test_a_file_that_changes_after_opening_from_the_cache_is_named(tmp_path):
    paths = write_parts(tmp_path)
    source = [stoker.HDF5(paths, cache=tmp_path / "cache") for _ in range(2)][1]
    write(paths[1], {"x": np.arange(50)})
    with pytest.raises(stoker.DataError, match=r"p1\.h5"):
        source[5]


@pytest.mark.parametrize("seed", range(30))
def test_plain_datasets_are_described_as_any_other(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 6, random.integers(1, 4)).tolist())
    chunks = {"chunks": tuple(random.integers(1, np.add(shape, 1)).tolist())}
    options = [{}, chunks, chunks | {"compression": 1, "shuffle": True}][seed % 3]
    values = numbers(shape, random.choice(["u1", ">i2", "f4", "c8"]))
    path = write(
        tmp_path / "a.h5",
        {"g/X": values},
        file_options={"libver": ["earliest", "latest"][seed % 2]},
        **options,
    )
    axis = [None, *range(-1, len(shape))][random.integers(len(shape) + 2)]

    def described_part():
        (column,) = view_of(stoker.HDF5(path, groups="g", sample_axis=axis)).columns
        (part,) = column.parts
        return repr(
            [
                column.storage,
                part.shape,
                part.dtype,
                part.index[1:],
                part.fallback and [*vars(part.fallback).values()][1:],
            ]
        )

    found, rows = [], PlainDatasets.rows
    monkeypatch.setattr(PlainDatasets, "rows", lambda *x: found.append(rows(*x)) or found[-1])
    quick = described_part()
    assert found and all(found)
    monkeypatch.setattr(PlainDatasets, "rows", lambda *_: None)
    assert quick == described_part()


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize(
    "units",
    [
        ["K", "K", "degC", "degC"],
        [None, "m", "m", b"km"],
        ["hours", "days", "days", "hours"],
        ["days since 2000-01-01", None, "days since 2001-01-01", "days since 2001-01-01"],
    ],
)
def test_units_that_come_again_are_treated_as_the_first_time(tmp_path, monkeypatch, units, decode):
    for path, text in zip(paths := write_parts(tmp_path, 4), units, strict=True):
        with h5py.File(path, "r+") as file:
            file["x"].attrs.update({"units": text} if text else {})
    quick = described(paths, decode=decode)
    assert not quick.startswith("[[], ") or decode
    monkeypatch.setattr(PlainDatasets, "rows", lambda *_: None)
    assert quick == described(paths, decode=decode)


def calls_during(work):
    calls = []
    sys.setprofile(lambda _, event, __: event == "call" and calls.append(None))
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(calls)


def test_each_further_file_takes_little_python(tmp_path):
    paths = write_parts(tmp_path, 120)

    def start(count):
        source = stoker.HDF5(paths[:count], cache=tmp_path / "cache")
        with stoker.Loader(source, 4, shuffle=True) as loader:
            next(iter(loader))
            loader.state_dict()

    start(20), start(120)
    assert calls_during(lambda: start(120)) - calls_during(lambda: start(20)) < 100 * 60
    few, many = (calls_during(lambda n=n: stoker.HDF5(paths[:n])) for n in (20, 120))
    assert many - few < 100 * 190


@pytest.mark.parametrize(
    ("variables", "is_shown"),
    [
        ({"FORCE_COLOR": "1"}, True),
        ({"FORCE_COLOR": "1", "RANK": "0", "WORLD_SIZE": "2"}, True),
        ({"FORCE_COLOR": "1", "RANK": "1", "WORLD_SIZE": "2"}, False),
        ({}, False),
    ],
)
def test_progress_is_shown_on_a_terminal_by_one_rank(
    tmp_path, monkeypatch, capsys, variables, is_shown
):
    paths = write_parts(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e9)
    stoker.HDF5(paths)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    stoker.HDF5(paths)
    shown = capsys.readouterr()
    assert not shown.out and bool(shown.err) == is_shown
    assert ("3 of 3 files" in " ".join(shown.err.split())) == is_shown


def test_progress_counts_the_datasets_of_images(tmp_path, monkeypatch, capsys):
    start_of_a_jpeg = np.frombuffer(b"\xff\xd8\xff\xe0" + bytes(60), np.uint8)
    path = write(tmp_path / "a.h5", dict.fromkeys("abc", start_of_a_jpeg))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    stoker.HDF5(path, {"image": "."}, groups="*", sample_axis=None)
    assert "3 datasets" in " ".join(capsys.readouterr().err.split())
