"""The commands on Zarr stores and at URLs."""

import re
import shutil

import numpy as np
import pytest
import zarr
from PIL import Image

import stoker
from stoker.cli import storage
from tests.cli.test_hdf5_commands import line, run
from tests.cli.test_messages import run_main
from tests.sources.formats.hdf5.support import damage, numbers, write

IMAGES = np.random.default_rng(0).integers(256, size=(8, 3, 32, 32), dtype="u1")
NO_RETRIES = ["--storage-option", "retry_config.max_retries=0"]


def write_store(path, arrays):
    group = zarr.open_group(path, mode="w")
    for name, values in arrays.items():
        codecs = [zarr.codecs.GzipCodec()]
        group.create_array(name, data=values, chunks=(4, *values.shape[1:]), compressors=codecs)
    return path


@pytest.fixture
def s3(http_server):
    """The arguments for a path in the server's bucket."""
    pairs = (f"endpoint={http_server.endpoint}", "skip_signature=true")
    flags = [x for pair in pairs for x in ("--storage-option", pair)]
    return lambda path: [http_server.s3_url(path), *flags]


def test_inspect_lists_arrays_and_then_shows_fields(tmp_path, s3):
    for name in "ab":
        write_store(tmp_path / f"{name}.zarr", {"data/x": IMAGES, "meta/ends": np.arange(3)})
    for path in ([tmp_path], s3("*.zarr")):
        lines = run("inspect", *path)
        assert re.fullmatch(r"The arrays of .*/a\.zarr:", lines[0])
        assert line(lines, "data/x") == "data/x (8, 3, 32, 32) uint8 chunks (4, 3, 32, 32), gzip"
        lines = run("inspect", *path, "-f", "data/x")
        assert lines[0] == "Zarr: 16 samples in 2 stores"
        assert any(x.startswith("Remote") for x in lines) == (path != [tmp_path])


def test_inspect_tells_the_remote_route(tmp_path, http_server, s3, data_sets):
    np.save(tmp_path / "x.npy", numbers((4000, 1024)))
    lines = run("inspect", *s3("x.npy"), "--memory", "8MB", "--batch-size", 4)
    assert line(lines, "Remote").startswith("Remote: s3://bucket; fetched as it is needed, and")
    assert line(lines, "x ").endswith("streamed through the shuffle window")
    lines = run("inspect", *s3("x.npy"), "--cache", tmp_path / "cache")
    assert line(lines, "Remote").endswith(f"through the cache in {tmp_path / 'cache'}")
    assert line(lines, "x ").endswith("kept in memory")
    shutil.copytree(data_sets / "cifar", tmp_path / "cifar")
    lines = run("inspect", http_server.url("cifar"))
    assert line(lines, "Remote") == f"Remote: {http_server.endpoint}; loaded whole on opening"


def test_a_list_file_is_followed_with_the_storage_options(tmp_path, http_server):
    write(tmp_path / "a.h5", {"x": numbers((3, 2)), "y": numbers(5)})
    (tmp_path / "list.txt").write_text(http_server.url("a.h5"))
    http_server.misbehave(when=lambda x: x.headers.get("x-pass") != "a=b", status=403)
    path = [tmp_path / "list.txt", "--storage-option", "client_options.default_headers.x-pass=a=b"]
    assert line(run("inspect", *path), "y ").startswith("y (5,)")
    assert http_server.endpoint in line(run("inspect", *path, "-f", "x"), "Remote")
    assert run("check", *path) == ["No problems in 2 arrays, 44 bytes decoded"]


def test_check_lists_damage_by_store_and_row(tmp_path, s3):
    arrays = {"x": numbers((40, 64)), "nested/y": numbers((8, 5))}
    a, b, c = (write_store(tmp_path / f"s/{name}.zarr", arrays) for name in "abc")
    assert run("check", a.parent) == ["No problems in 6 arrays, 31.2 KB decoded"]
    (a / "zarr.json").write_text("{")
    (b / "x/c/2/0").write_bytes(b"no gzip")
    (c / "nested/y/c/1/0").write_bytes(b"no gzip")
    for path, start in (([a.parent], a.parent), (s3("s"), "s3://bucket/s")):
        first, *chunks, summary = run("check", *path, status=1)
        assert first.startswith(f"{start}/a.zarr/zarr.json is damaged")
        assert [x.partition(": ")[0] for x in chunks] == [
            f"{start}/b.zarr, rows 8 to 11, field 'x'",
            f"{start}/c.zarr, rows 4 to 7, field 'nested/y'",
        ]
        assert summary.startswith("3 problems in 4 arrays")
    assert run("check", b, "-f", "nested/y")[0].startswith("No problems in 1 array")
    with pytest.raises(stoker.ConfigError, match=r"opens as Zarr.*not split"):
        run("check", b, "--split", "test")


def test_check_finds_stores_that_disagree(tmp_path):
    for shape in [(4, 2), (4, 2, 3)]:
        write_store(tmp_path / f"{len(shape)}.zarr", {"x": numbers(shape)})
    assert "(2,) in" in run("check", tmp_path, status=1)[0]


def test_check_takes_other_formats_at_a_url(tmp_path, s3, data_sets):
    damage(
        write(tmp_path / "a.h5", {"x": numbers((40, 64))}, chunks=(4, 64), compression=1), "x", 2
    )
    assert run("check", *s3("*.h5"), status=1)[0].startswith("s3://bucket/a.h5, rows 8 to 11")
    shutil.copytree(data_sets / "images", tmp_path / "images")
    (tmp_path / "images/dog/1.png").write_bytes(b"no picture")
    problem, _ = run("check", *s3("images"), status=1)
    assert problem.startswith("s3://bucket/images/dog/1.png: ")


def test_preview_draws_a_remote_store(tmp_path, s3):
    write_store(tmp_path / "store", {"x": IMAGES[:1]})
    run("preview", *s3("store"), "-o", tmp_path / "grid.png")
    tile = np.asarray(Image.open(tmp_path / "grid.png"))[4:100:3, 4:100:3]
    np.testing.assert_array_equal(tile, IMAGES[0].transpose(1, 2, 0))


def test_bench_counts_bytes_requests_and_retries(tmp_path, http_server, s3):
    store = write_store(tmp_path / "a.zarr", {"x": IMAGES})
    size = sum(x.stat().st_size for x in store.glob("x/c/*/0/0/0"))

    def traffic(*arguments):
        output = "\n".join(run("bench", *arguments, "--seconds", 0))
        found = re.search(r"([\d.]+) \w+ fetched in (\d+) requests, (\d+) of them retries", output)
        return found and tuple(map(float, found.groups()))

    assert traffic(store) is None
    assert traffic(*s3(store)) == (pytest.approx(size / 1000, abs=0.1), 2, 0)
    # Every other answer for one chunk fails.
    asked = []
    http_server.misbehave("*/c/1/*", when=lambda x: asked.append(x) or len(asked) % 2, status=503)
    assert traffic(*s3(store))[1:] == (3, 1)
    cached = [*s3(store), "--cache", tmp_path / "cache", "--cache-size", "10MB"]
    traffic(*cached)
    assert traffic(*cached) == (0, 0, 0)


@pytest.mark.parametrize("command", ["inspect", "check", "preview", "bench"])
def test_no_secret_is_printed(tmp_path, http_server, monkeypatch, capsys, command):
    write(tmp_path / "a.h5", {"x": numbers((3, 2)), "y": numbers(5)})
    monkeypatch.chdir(tmp_path)
    http_server.misbehave(token="hush")
    link = http_server.url("a.h5").replace("//", "//me:hush@") + "?token=hush"
    keys = [f"endpoint={http_server.endpoint}", "access_key_id=me", "secret_access_key=hush"]
    flags = [x for pair in keys for x in ("--storage-option", pair)]
    for arguments, status, said in [
        ([link, "-f", "x"], 0, ""),
        ([link, "--sample-axis", 0], int(command != "inspect"), "a.h5"),
        ([link, "--split", "test"], 1, "not split"),
        ([link + "-not"], 1, "403"),
        ([http_server.s3_url("folder"), *flags], 1, "403"),
        ([link, "--storage-option", "hush"], 1, "KEY=VALUE"),
        ([link, "--storage-option", "hush=="], 1, "KEY=VALUE"),
    ]:
        brief = ["--seconds", 0] * (command == "bench")
        assert run_main(monkeypatch, command, *arguments, *brief, *NO_RETRIES) == status
        output = "".join(capsys.readouterr())
        assert said in output and "hush" not in output


def test_flags_that_cannot_work():
    for arguments, cause in [
        ((None, None, "1GB"), "--cache-size needs --cache"),
        ((None, "folder", "much"), "--cache-size must be"),
        ((["a=1", "a.b=2"], None, None), "number 2 leads into"),
    ]:
        with pytest.raises(stoker.ConfigError, match=cause):
            storage.options_of(*arguments)


@pytest.mark.filterwarnings("ignore:.*chunks of .* are absent", "ignore:.*decode=True")
@pytest.mark.parametrize(
    ("name", "field", "problems"),
    [
        ("java_index_at_start.zarr", None, 0),
        ("ome_0.4.zarr", None, 0),
        ("ome_0.5.zarr", None, 0),
        ("pusht.zarr", "data/state", 0),
        ("xcube.zarr", "conc_chl", 0),
        ("zarrita_v2_in_parent.zip", "1d.chunked.i2", 1),  # zarr-python refuses its JSON array.
        ("zarrita_v3.zip", "1d.chunked.i2", 0),
    ],
)
def test_real_stores(shared_data, tmp_path, name, field, problems):
    path, fields = shared_data / "zarr" / name, ["-f", field] * bool(field)
    assert run("inspect", path)[0].startswith("The arrays of" if field else "Zarr: ")
    assert len(run("check", path, status=problems)) == problems + 1
    run("preview", path, *fields, "-o", tmp_path / "grid.png", "--count", 4)
    assert np.std(Image.open(tmp_path / "grid.png")) > 0
    assert "samples/s" in line(run("bench", path, *fields, "--seconds", 0), "first epoch")
