"""Cases that other HDF5 readers got wrong. Those about types and links have their own files."""

import fcntl
import subprocess
import sys
import tracemalloc

import h5py
import hdf5plugin
import numpy as np
import pytest
import xarray

import stoker
from tests.sources.formats.hdf5.support import (
    assert_reads,
    assert_same,
    damage,
    epoch,
    numbers,
    on_fast_path,
    routes_of,
    run_python,
    write,
    write_virtual,
)

FORKING = """
import os, numpy as np, stoker
source = stoker.HDF5(sys.argv[1])
loader = stoker.Loader(source, 8, shuffle=True, ids=True)
def check(batches):
    for batch in batches:
        for name in ("fast", "slow"):
            assert (batch[name][:, 0] == batch["_id"]).all()
        assert batch["text"].tolist() == list(map(str, batch["_id"]))
        yield from batch["_id"]
    assert source[7]["slow"][0] == 7
running = iter(loader)
seen = list(check([next(running)]))
children = []
for _ in range(4):
    if not (pid := os.fork()):
        os._exit(sorted(check(loader)) != list(range(96)))
    children.append(pid)
assert sorted(seen + list(check(running))) == list(range(96))
print([os.waitpid(pid, 0)[1] for pid in children])
"""


@pytest.mark.timeout(120)
def test_h1_reading_in_forked_children(tmp_path):
    values = np.arange(96).repeat(16).reshape(96, 16)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("fast", data=values, chunks=(4, 16), compression="gzip")
        file.create_dataset("slow", data=values, chunks=(4, 16), scaleoffset=0)
        file["text"] = values[:, 0].astype("S2")
    assert run_python(FORKING, tmp_path / "a.h5").strip() == "[0, 0, 0, 0]"


# One look-up for each of a million chunks would take hours.
@pytest.mark.timeout(120)
@pytest.mark.parametrize("count", [16_000, 32_000, 1_000_000])
def test_h2_many_chunks(tmp_path, count):
    values = numbers(count, "u1")
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        dataset = file.create_dataset("x", (count,), "u1", chunks=(1,))
        for first in range(0, count, 1000):
            dataset[first : first + 1000] = values[first : first + 1000]
    source = stoker.HDF5(tmp_path / "a.h5")
    batch = next(iter(stoker.Loader(source, 64, ids=True, threads=1, prefetch=1)))
    assert on_fast_path(source)
    assert_same(batch["x"], values[batch["_id"]])
    assert source[-1]["x"] == values[-1]


def test_too_many_chunks_are_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**12,), "u1", chunks=(1,))
    with pytest.raises(stoker.DataError, match=r"a\.h5.*the limit is 100,000,000"):
        stoker.HDF5(tmp_path / "a.h5")


@pytest.mark.filterwarnings("ignore:.*poorly mixed")
@pytest.mark.parametrize("memory", ["2GB", "1.5MB"])
@pytest.mark.parametrize("chunks", [None, (1, 64), (1024, 64), (256, 10)], ids=str)
def test_h3_each_chunk_is_decoded_once(tmp_path, chunks, memory):
    values = numbers((8192, 64))
    path = write(tmp_path / "a.h5", {"x": values}, chunks=chunks, compression=chunks and "lzf")
    loader = stoker.Loader(stoker.HDF5(path), 64, shuffle=True, ids=True, memory=memory)
    count = np.prod(-(-np.array(values.shape) // chunks)) if chunks else 0
    for epochs in (1, 2):
        found = epoch(loader)
        assert_same(found["x"], values[found["_id"]])
        assert loader.stats().decoded_chunks == count * (1 if memory == "2GB" else epochs)
    assert routes_of(loader) == {"KEPT" if memory == "2GB" else "STREAMED" if chunks else "MAPPED"}


def test_h4_a_finished_file_that_is_locked(tmp_path):
    path = write(tmp_path / "a.h5", {"x": [1, 2], "text": ["a", "b"]})
    with path.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="lock"):
            h5py.File(path)
        assert stoker.HDF5(path)[1] == {"text": "b", "x": 2}


@pytest.mark.parametrize("code", [37, 38, 95, 524])  # ENOLCK, ENOSYS, EOPNOTSUPP, ENOTSUPP
def test_h4_a_file_system_without_locks(tmp_path, monkeypatch, code):
    path, plain_open = write(tmp_path / "a.h5", {"x": [1, 2]}), h5py.h5f.open

    def open_without_locks(name, flags, fapl):
        if fapl.get_file_locking()[0]:
            raise OSError(code, "unable to lock file")
        return plain_open(name, flags, fapl=fapl)

    monkeypatch.setattr(h5py.h5f, "open", open_without_locks)
    assert stoker.HDF5(path)[1] == {"x": 2}


@pytest.mark.parametrize(("libver", "swmr"), [("earliest", 0), ("latest", 0), ("latest", 1)])
def test_h4_a_live_writer_is_named(tmp_path, libver, swmr):
    path = write(tmp_path / "a.h5", {"x": [1, 2]}, file_options={"libver": libver})
    program = (
        f"import h5py; f = h5py.File({str(path)!r}, 'r+', libver={libver!r})\n"
        f"if {swmr}: f.swmr_mode = True\nprint(flush=True); input(); f.close()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(stoker.DataError, match=r"a\.h5 is being written by another process"):
            stoker.HDF5(path)
        writer.communicate(b"\n")
    assert len(stoker.HDF5(path)) == 2


def test_h4_a_file_that_this_process_has_open(tmp_path):
    path = write(tmp_path / "a.h5", {"x": [1, 2]})
    with h5py.File(path, "r+"), pytest.raises(stoker.DataError, match="open for writing in this"):
        stoker.HDF5(path)
    for locking in (None, False):
        with h5py.File(path, locking=locking) as file:
            assert stoker.HDF5(path)[1]["x"] == file["x"][1]


@pytest.mark.parametrize("size", [512, 4096])
@pytest.mark.parametrize("options", [{}, {"chunks": (4, 8)}, {"compression": "gzip"}], ids=str)
@pytest.mark.parametrize("added", ["on writing", "afterwards"])
def test_h6_user_blocks(tmp_path, size, options, added):
    values, block = numbers((40, 8)), {"userblock_size": size} if added == "on writing" else {}
    path = write(tmp_path / "a.h5", {"x": values}, file_options=block, **options)
    if not block:
        path.write_bytes(bytes(size) + path.read_bytes())
    assert_reads({"x": values}, path)
    assert on_fast_path(stoker.HDF5(path))


def test_h6_addresses_that_leave_out_the_user_block(tmp_path, monkeypatch):
    values, block = numbers((40, 8)), {"userblock_size": 512}
    path = write(tmp_path / "a.h5", {"x": values}, file_options=block, chunks=(4, 8))
    chunks = stoker.sources.formats.hdf5.chunks
    report = chunks._reported_chunks
    monkeypatch.setattr(
        chunks, "_reported_chunks", lambda x: (report(x)[0], report(x)[1] - (512, 0, 0))
    )
    assert_reads({"x": values}, path)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"scaleoffset": 0}], ids=str)
def test_h7_unwritten_chunks(tmp_path, options):
    expected = np.full((64, 4), -7)
    expected[:32] = numbers((32, 4))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (64, 4), "i8", chunks=(32, 4), fillvalue=-7, **options)
        dataset[:32] = expected[:32]
    with pytest.warns(stoker.StokerWarning, match=r"chunks are missing: 50\.0% of 'x' in .*a\.h5"):
        assert_reads({"x": expected}, tmp_path / "a.h5")


def test_h8_a_checksum_before_the_shuffle(tmp_path):
    values, properties = numbers((12, 5)), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_fletcher32()
    properties.set_shuffle()
    path = write(tmp_path / "a.h5", {"x": values}, chunks=(4, 5), dcpl=properties)
    assert_reads({"x": values}, path)
    damage(path, "x", 1)
    with pytest.raises(stoker.DataError, match=r"a\.h5, row 4, field 'x'.*rows 4 to 7.*checksum"):
        epoch(stoker.Loader(stoker.HDF5(path), 3))


WITHOUT_PLUGINS = """
sys.modules["hdf5plugin"] = None
import stoker
from stoker.codecs.chunks import symbols
fast, blosc, virtual = sys.argv[1:]
print(stoker.HDF5(fast).column("x").sum())
def unavailable(*names):
    raise symbols.Unavailable
symbols.addresses = unavailable
for path in (blosc, virtual):
    try:
        stoker.HDF5(path)
    except stoker.DataError as error:
        print(error)
del sys.modules["hdf5plugin"]
print(stoker.HDF5(virtual).column("x").sum())
"""


def test_h9_a_codec_that_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)  # Importing netCDF4 sets it.
    ones = np.ones((8, 500), "i4")
    fast = write(tmp_path / "fast.h5", {"x": ones}, **hdf5plugin.Zstd())
    virtual = write_virtual(tmp_path, [ones], **hdf5plugin.Blosc())
    first, *refusals, last = run_python(
        WITHOUT_PLUGINS, fast, tmp_path / "part0.h5", virtual
    ).splitlines()
    assert first == last == "4000"
    for name, refusal in zip(("part0.h5", "virtual.h5"), refusals, strict=True):
        assert all(x in refusal for x in (name, "filter blosc", 'pip install ".[hdf5-filters]"'))


def test_h12_matlab(tmp_path):
    images = numbers((5, 4, 3))  # In MATLAB, five samples of 4 by 3.
    path = tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("images", data=images.T, compression="gzip")
        file["nothing"] = np.uint64([0, 0])
        file["nothing"].attrs["MATLAB_empty"] = np.uint8(1)
        file["#refs#/a"] = [1.0]
        file["cells"] = np.array([[file["#refs#/a"].ref]], h5py.ref_dtype)
    assert_reads({"images": images.swapaxes(1, 2)}, path, "images", sample_axis=-1)
    with pytest.raises(stoker.DataError, match=r"a\.mat: 'nothing' is empty"):
        stoker.HDF5(path, "nothing")
    with pytest.raises(stoker.DataError, match=r"a\.mat: 'cells' holds references"):
        stoker.HDF5(path, "cells")


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_h13_packed_netcdf(tmp_path, real):
    paths, expected = [tmp_path / "a.nc", tmp_path / "b.nc"], []
    for number, path in enumerate(paths, start=1):
        values = numbers((6, 5), "f8", number) / 7
        values[number, 2] = np.nan
        packing = {"scale_factor": real(0.01 * number), "add_offset": real(number)}
        encoding = {"dtype": "int16", "_FillValue": -999 * number, "zlib": number == 1, **packing}
        dataset = xarray.Dataset({"t2m": (("time", "x"), values)})
        dataset.to_netcdf(path, engine="h5netcdf", encoding={"t2m": encoding})
        expected.append(xarray.load_dataset(path, engine="h5netcdf")["t2m"].values)
    assert_reads({"t2m": np.concatenate(expected)}, paths, "t2m", decode=True)
    with pytest.warns(stoker.StokerWarning, match=r"'t2m' in .*a\.nc are packed; decode=True"):
        assert stoker.HDF5(paths, "t2m")[1]["t2m"][2] == -999
    # netCDF stores a dimension without coordinates as a dataset that was never written.
    assert list(stoker.HDF5(paths, decode=True).fields) == ["t2m"]


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("row", [(), (1024,)], ids=["rows past 2^32", "bytes past 2^32"])
def test_h14_more_elements_than_32_bits_count(tmp_path, row, mmap):
    count = (2**32 + 4096) // int(np.prod(row))
    with h5py.File(tmp_path / "a.h5", "w") as file:  # Sparse, so it takes no room.
        file.create_dataset("x", (count, *row), "u1", fill_time="never")[-2:] = 9
    source = stoker.HDF5(tmp_path / "a.h5", mmap=mmap)
    assert len(source) == count
    next(iter(stoker.Loader(source, 4, memory="16MB")))  # Compiling is not to be counted.
    tracemalloc.start()
    try:
        (batch,) = stoker.Loader(source.subset([count - 1, 0]), 2, memory="16MB")
        shuffled = stoker.Loader(source, 16, shuffle=True, ids=True, memory="16MB", prefetch=1)
        assert next(iter(shuffled))["_id"].max() > count // 2
        assert tracemalloc.get_traced_memory()[1] < 32e6
    finally:
        tracemalloc.stop()
    assert_same(batch["x"].reshape(2, -1)[:, -1], np.uint8([9, 0]))


@pytest.mark.parametrize("memory", ["2GB", "1MB"])
def test_h15_batches_mix_the_files(tmp_path, memory):
    for label in range(10):
        datasets = {"x": numbers((256, 256)), "y": np.full((256, 1), label)}
        with h5py.File(tmp_path / f"{label}.h5", "w") as file:
            for name, values in datasets.items():
                file.create_dataset(
                    name, data=values, chunks=(4, values.shape[1]), compression="lzf"
                )
    loader = stoker.Loader(stoker.HDF5(tmp_path), 64, shuffle=True, memory=memory)
    classes = [len(np.unique(batch["y"])) for batch in loader]
    assert ("STREAMED" in routes_of(loader)) == (memory == "1MB")
    assert min(classes) >= 7
    assert np.mean(classes) > 9.5


def test_h16_rows_that_disagree_in_shape(tmp_path):
    write(tmp_path / "a.h5", {"x": np.ones((4, 3, 2))})
    write(tmp_path / "b.h5", {"x": np.ones((4, 3))})
    with pytest.raises(stoker.DataError, match=r"'x'.*\(3, 2\) in .*a\.h5 but \(3,\) in .*b\.h5"):
        stoker.HDF5(tmp_path)


@pytest.mark.parametrize("fields", [None, ["x", "y"]])
def test_h16_fields_that_disagree_in_length(tmp_path, fields):
    path = write(tmp_path / "a.h5", {"x": np.ones(4), "y": np.ones(5)})
    with pytest.raises(stoker.StokerError, match=r"a\.h5.*'x' .*4.*'y' .*5"):
        stoker.HDF5(path, fields)
