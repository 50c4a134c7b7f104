"""From URLs to files."""

import numpy as np
import pytest

import stoker
from stoker.io.storage import Storage
from stoker.sources.formats.hdf5.catalog import open_catalog
from stoker.sources.formats.hdf5.paths import is_hdf5
from tests.sources.formats.hdf5.remote.support import remote
from tests.sources.formats.hdf5.support import write


@pytest.fixture
def folder(tmp_path):
    """Each file's one row is its number."""
    (tmp_path / "set" / "inner").mkdir(parents=True)
    for number, name in {2: "p2.h5", 10: "p10.h5", 0: ".hidden.h5", 5: "inner/p5.h5"}.items():
        write(tmp_path / "set" / name, {"x": [number]})
    write(tmp_path / "set" / "q 11", {"x": [11]}, file_options={"userblock_size": 8192})
    (tmp_path / "set" / "README").write_text("Three files.")
    return tmp_path / "set"


def rows(server, paths):
    return stoker.HDF5(paths, storage_options=server.storage_options).column("x").tolist()


def test_prefixes_globs_and_lists(http_server, folder):
    s3 = http_server.s3_url
    assert rows(http_server, s3("set")) == [2, 10, 11]
    assert rows(http_server, s3("set/p*.h5")) == [2, 10]
    assert rows(http_server, s3("set/**/p*.h5")) == [5, 2, 10]
    mixed = [s3("set/p10.h5"), folder / "p2.h5", http_server.url("set/q 11"), s3("set/inner")]
    assert rows(http_server, mixed) == [10, 2, 11, 5]


def test_list_files(http_server, folder):
    listing = folder / "inner" / "list.txt"
    listing.write_text(f"p5.h5 ../p2.h5\n../q 11\n{http_server.url('set/p10.h5')}\n")
    assert rows(http_server, http_server.url(listing)) == [5, 2, 11, 10]
    assert rows(http_server, listing) == [5, 2, 11, 10]
    listing.write_text("/the/writers/folder/p5.h5")
    with pytest.warns(stoker.StokerWarning, match="beside it is read"):
        assert rows(http_server, http_server.url(listing)) == [5]


@pytest.mark.parametrize("line", ["{folder}/p2.h5", "set/p2.h5", "../../../p2.h5", "{other}"])
def test_a_remote_list_stays_in_its_store(http_server, folder, monkeypatch, line):
    monkeypatch.chdir(folder.parent)
    listing = folder / "inner" / "list.txt"
    listing.write_text(line.format(folder=folder, other=http_server.url("set/p2.h5") + "?t=hush"))
    with pytest.raises(stoker.DataError, match="neither beside the list nor") as refusal:
        rows(http_server, http_server.s3_url(listing))
    assert "hush" not in str(refusal.value)
    assert not any(x.key == "set/p2.h5" for x in http_server.requests)


def test_what_is_no_hdf5_file(http_server, tmp_path):
    (tmp_path / "empty.h5").touch()
    (tmp_path / "old.nc").write_bytes(b"CDF\x01" + bytes(2000))
    np.save(tmp_path / "array.npy", np.arange(9))
    causes = {
        "absent.h5": "absent.h5 does not exist",
        "absent": "absent does not exist",
        "empty.h5": "not an HDF5 file: it is empty",
        "old.nc": "classic netCDF",
        "array.npy": "NumPy array",
    }
    for name, cause in causes.items():
        with pytest.raises(stoker.DataError, match=cause):
            remote(http_server, name)


def test_looking_at_a_file(http_server, folder):
    place = Storage(http_server.storage_options).locate(http_server.url("set"))
    assert [is_hdf5(place / x) for x in ("q 11", "README", "absent")] == [True, False, False]
    with open_catalog(place / "p2.h5") as far, open_catalog(folder / "p2.h5") as near:
        assert list(far.entries) == list(near.entries)
