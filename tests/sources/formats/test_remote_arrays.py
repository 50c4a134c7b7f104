""".npy files at URLs."""

import os

import numpy as np
import pytest

import stoker
from tests.sources.formats.remote_copies import assert_same, bytes_sent
from tests.sources.formats.test_arrays import CUBE, LAYOUTS

KINDS = LAYOUTS | {
    "fortran column": np.asfortranarray(CUBE[:, :1, 0]),
    "fortran big-endian": np.asfortranarray(CUBE.astype(">f4")),
    "fortran dates": np.asfortranarray(CUBE.astype(">M8[s]")),
    "text": np.array(["a", "bé", ""]),
    "records": np.array([(1, b"a", [1, 2]), (2, b"", [3, 4])], "i2, S4, 2>f4"),
    "records in version 3": np.array([(1, 2), (3, 4)], [("温度", "f4"), ("é\\", "u1")]),
}


def arrays(server, **names):
    urls = {field: server.url(name) for field, name in names.items()}
    return stoker.Arrays(urls, storage_options=server.storage_options)


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("array", KINDS.values(), ids=KINDS)
def test_each_kind_is_as_in_a_local_file(http_server, tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    assert_same(arrays(http_server, x="x.npy"), stoker.Arrays({"x": tmp_path / "x.npy"}))


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_versions_of_the_header(http_server, tmp_path, version):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "i4", CUBE.shape, True, version)[:] = CUBE
    np.testing.assert_array_equal(arrays(http_server, x="x.npy").column("x"), CUBE)


def test_files_open_in_one_round_trip_and_mix_with_others(http_server, tmp_path):
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", np.full((100, 1000), ord(name)))
    local = {"a": tmp_path / "a.npy", "n": np.arange(100), "b": tmp_path / "b.npy"}
    local["c"] = tmp_path / "c.npy"
    urls = {"a": http_server.url("a.npy"), "c": http_server.s3_url("c.npy")}
    with http_server.round_trips() as trips:
        source = stoker.Arrays(local | urls, storage_options=http_server.storage_options)
    assert trips.sizes == [2]
    assert bytes_sent(http_server) < 100_000
    assert_same(source, stoker.Arrays(local))


@pytest.mark.filterwarnings("ignore:.*poorly mixed")
@pytest.mark.parametrize("order", "CF")
def test_a_large_file_is_fetched_once_in_few_requests(http_server, tmp_path, order):
    array = np.arange(8_000_000, dtype="i4").reshape(-1, 16).copy(order)
    np.save(tmp_path / "x.npy", array)
    source, total = arrays(http_server, x="x.npy"), 0
    with stoker.Loader(source, 4096, shuffle=True, ids=True, memory="24MB") as loader:
        for batch in loader:
            assert np.array_equal(batch["x"], array[batch["_id"]])
            total += len(batch["x"])
    assert total == len(array)
    assert bytes_sent(http_server) < 1.1 * array.nbytes
    assert len(http_server.requests) < 200


def test_bad_files_are_refused_from_their_headers(http_server, tmp_path):
    def claim(name, shape, descr="<i8", size=200):
        with (tmp_path / name).open("wb") as file:
            header = {"descr": descr, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        os.truncate(tmp_path / name, size)

    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    (tmp_path / "empty.npy").touch()
    (tmp_path / "page.npy").write_text("<html>Please log in</html>")
    claim("huge.npy", (1 << 62, 1 << 62))
    claim("negative.npy", (-2, -2))
    claim("scalar.npy", ())
    claim("cut.npy", (3,), size=50)
    claim("text.npy", (10**9,), "S5", size=6 * 10**9)
    for name, message in {
        "pickled.npy": "Python objects",
        "empty.npy": "not a whole .npy file",
        "page.npy": "not a whole .npy file",
        "huge.npy": "cannot hold the shape",
        "negative.npy": "cannot hold the shape",
        "scalar.npy": "no rows",
        "cut.npy": "not a whole .npy file",
        "text.npy": "only up to 4 GB",
        "absent.npy": "does not exist",
    }.items():
        with pytest.raises(stoker.DataError, match=f"{http_server.url(name)}.*{message}"):
            arrays(http_server, x=name)
    assert bytes_sent(http_server) < 100_000
