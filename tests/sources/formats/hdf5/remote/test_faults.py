"""Damage, failures of the network, and files that draw on others."""

import gc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker.sources.formats.hdf5.remote import indexes, sparse_copy, stream, trials
from tests.sources.formats.hdf5.remote.support import noise, remote
from tests.sources.formats.hdf5.support import run_python, write, write_virtual


def write_scattered(path):
    """Its attributes and later datasets lie far from its start, and from each other."""
    with h5py.File(path, "w") as file:
        for name in ("x", "time", "y"):
            file.create_dataset(name, data=np.arange(20_000), chunks=(200,))
        file["x"].attrs["units"] = "m"
        file["x"].attrs["scale_factor"] = 2.0
    return path


@pytest.mark.parametrize("tried", [True, False])
def test_a_failed_request_is_neither_damage_nor_absence(http_server, tmp_path, monkeypatch, tried):
    if not tried:  # Each request then fails inside a call of h5py's.
        monkeypatch.setattr(trials, "_MOST_ROUNDS", 0)
    path = write_scattered(tmp_path / "a.h5")
    remote(http_server, path, decode=True)
    spans = {x.range for x in http_server.requests}
    assert len(spans) > 3
    for span in spans:
        http_server.behave()
        http_server.misbehave(status=403, when=lambda x, span=span: x.range == span)
        with pytest.raises(stoker.DataError, match="403") as refusal:
            remote(http_server, path, decode=True)
        assert "damaged" not in str(refusal.value)


def test_no_thread_collects_garbage_while_h5py_waits_for_it(http_server, tmp_path, monkeypatch):
    """To free an object of h5py's, it would need the lock that the waiting thread holds."""
    monkeypatch.setattr(trials, "_MOST_ROUNDS", 0)
    collects = []

    def fetch_wanted(copies):
        if h5py._objects.phil._is_owned():
            collects.append(gc.isenabled())
        sparse_copy.fetch_wanted(copies)

    monkeypatch.setattr(stream, "fetch_wanted", fetch_wanted)
    remote(http_server, write_scattered(tmp_path / "a.h5"), decode=True)
    assert set(collects) == {False}
    assert gc.isenabled()


def test_times_that_cannot_be_fetched_are_not_passed_over(http_server, tmp_path):
    source = remote(http_server, [write_scattered(tmp_path / "a.h5")] * 2, "y")
    http_server.misbehave(status=403, when=lambda x: not x.range.startswith("0-"))
    with pytest.raises(stoker.DataError, match="403"):
        source.windows(4, across_files=True)


def test_h5py_names_a_failed_request_and_a_replaced_object(http_server, tmp_path):
    path = write(tmp_path / "a.h5", {"x": noise((100, 9))}, scaleoffset=0)
    source = remote(http_server, path)
    http_server.misbehave(status=403, times=1)
    with pytest.raises(stoker.DataError, match="403"):
        source[0]
    np.testing.assert_array_equal(source[0]["x"], noise((100, 9))[0])
    write(path, {"x": noise((100, 9), seed=1)}, scaleoffset=0)
    with pytest.raises(stoker.DataError, match="was replaced"):
        source[0]


@pytest.mark.parametrize("size", [20, 1000, 100_000, -1])
def test_a_truncated_object(http_server, tmp_path, size):
    path = write_scattered(tmp_path / "a.h5")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(stoker.DataError, match=r"http://.*a\.h5 is damaged or cut off"):
        remote(http_server, path)


def test_a_damaged_index(http_server, tmp_path):
    path = write_scattered(tmp_path / "a.h5")
    content = path.read_bytes()
    at = content.rindex(b"TREE\1\0")
    path.write_bytes(content[:at] + b"junk" + content[at + 4 :])
    with pytest.raises(stoker.DataError, match="is damaged"):
        remote(http_server, path)


@given(
    signature=st.sampled_from([b"TREE\0", b"TREE\1", b"BTHD", b"FAHD", b"EAHD", b"FRHP"]),
    seed=st.integers(0, 9999),
    most=st.sampled_from([2, 5, 256]),
)
def test_any_bytes_may_look_like_a_node(signature, seed, most):
    content = np.random.default_rng(seed).integers(0, most, 2096, np.uint8).tobytes()
    nodes = [indexes.root_in(0, signature + content[len(signature) :]).node]
    for start in (signature, b"BTIN", b"BTIN"):
        nodes = [
            y for x in nodes[:3] for y in indexes.children_of(x, start + content[len(start) :])
        ]
    assert len(nodes) < len(content)


def test_other_files_are_refused_though_they_are_on_this_machine(
    http_server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_virtual(tmp_path, [np.arange(4), np.arange(4)])
    (tmp_path / "raw").write_bytes(bytes(4))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(4)  # HDF5 would find this in place of the link's target.
        file["link"] = h5py.ExternalLink(tmp_path / "part0.h5", "/x")
        file["alias"] = h5py.SoftLink("/link")
        file.create_dataset("raw", (4,), "u1", external=tmp_path / "raw")
        file["labelled"] = np.zeros((2, 4))
        file["labelled"].dims[1].attach_scale(file["raw"])
    causes = {
        ("virtual.h5", "x"): "in other files.* such as part0.h5",
        ("a.h5", "link"): "links to other files are not followed",
        ("a.h5", "alias"): "links to /link",
        ("a.h5", "raw"): "in other files",
        ("a.h5", "labelled"): "in other files",
    }
    for (name, field), cause in causes.items():
        stoker.HDF5([name, name], field)
        with pytest.raises(stoker.DataError, match=cause):
            remote(http_server, [name, name], field)


def test_a_process_exits_cleanly_while_it_holds_errors(http_server, tmp_path):
    program = """
import stoker
source = stoker.HDF5(sys.argv[1], "x")
try:
    stoker.HDF5(sys.argv[1], "absent")
except stoker.DataError as error:
    kept = error
"""
    run_python(program, http_server.url(write_scattered(tmp_path / "a.h5")))
