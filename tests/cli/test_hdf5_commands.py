"""`stoker inspect` and `stoker check`."""

import os
import re

import h5py
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import stoker
from stoker.cli import app
from tests.sources.formats.hdf5.support import damage, numbers, write

GZIP = {"chunks": (4, 64), "compression": "gzip"}


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def line(lines, start):
    (found,) = (x for x in lines if x.startswith(start))
    return found


def sorted_classes(path, chunks):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=numbers((4000, 256)), chunks=chunks, compression="lzf")
        file["y"] = np.arange(10, dtype="u1").repeat(400)
    return path


def test_inspect_shows_layout_codec_and_read_path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("fast", data=numbers((500, 64)), shuffle=True, **GZIP)
        file.create_dataset("slow", data=numbers(500, "i2"), chunks=(100,), compression="szip")
        file["plain"] = numbers((500, 1000), "u1")
        file["[red]text\x1b"] = ["a"] * 500
    lines = run("inspect", tmp_path / "a.h5", "--memory", "400kB", "--batch-size", 4)
    assert lines[0] == "HDF5: 500 samples"
    assert line(lines, "fast") == (
        "fast (64,) float32 chunks (4, 64), shuffle, gzip "
        "decoded on all threads; read once, then kept in memory"
    )
    assert line(lines, "slow").startswith("slow () int16 chunks (100,), szip through h5py")
    assert line(lines, "plain") == "plain (1000,) uint8 contiguous gathered from the mapped file"
    assert line(lines, r"[red]text\x1b").endswith("read once, then kept in memory")
    assert line(lines, "Shuffle").endswith(": full")
    assert "'slow' is read through h5py" in line(lines, "Advice")


@pytest.mark.filterwarnings("ignore:.*poorly mixed")
@pytest.mark.parametrize(("chunks", "good"), [((4, 256), True), ((200, 32), False)])
def test_inspect_foretells_the_loaders_entropy(tmp_path, chunks, good):
    path = sorted_classes(tmp_path / "a.h5", chunks)
    lines = run("inspect", path, "--memory", "2MB", "--batch-size", 50, "--label", "y")
    ours, full = map(float, re.findall(r"\d\.\d+", line(lines, "Entropy")))

    def entropy(memory):
        loader = stoker.Loader(stoker.HDF5(path), 50, shuffle=True, memory=memory)
        shares = [np.unique(batch["y"], return_counts=True)[1] / 50 for batch in loader]
        return np.mean([-(x * np.log2(x)).sum() for x in shares])

    assert (ours, full) == pytest.approx((entropy("2MB"), entropy("2GB")), abs=1e-3)
    assert (ours > 0.97 * full) == good
    assert f"of {4000 // chunks[0]:,} row groups mixed" in line(lines, "Shuffle")
    assert any("poorly mixed" in x for x in lines) != good
    assert any("h5repack" in x for x in lines) != good
    enough = re.search(r"; (.+) would buy", line(lines, "Shuffle"))[1]
    lines = run("inspect", path, "--memory", enough, "--batch-size", 50)
    assert line(lines, "Shuffle").endswith(": full")


@pytest.mark.parametrize(
    ("shape", "chunks", "advice"),
    [((2000, 8), (1, 8), "hold only 32 bytes"), ((64, 20_000), (64, 100), "decoding of 64 rows")],
)
def test_inspect_advises_on_chunks(tmp_path, shape, chunks, advice):
    path = write(tmp_path / "a.h5", {"x": np.zeros(shape, "f4")}, chunks=chunks, compression="lzf")
    assert advice in line(run("inspect", path), "Advice")
    assert "too small" in line(run("inspect", path, "--memory", "100"), "Shuffle")


@pytest.mark.parametrize("other", [[1, 2], np.full(3, h5py.Reference(), h5py.ref_dtype), 7])
def test_inspect_lists_datasets_that_do_not_belong_together(tmp_path, other):
    path = write(tmp_path / "a.h5", {"x": numbers((3, 2)), "other": other, "g/name": "a"})
    lines = run("inspect", path)
    assert line(lines, "x ") == "x (3, 2) float32 contiguous"
    assert line(lines, "g/name") == "g/name () str contiguous"
    assert "--field" in lines[-1]
    assert run("inspect", path, "-f", "x")[0] == "HDF5: 3 samples"


def test_inspect_takes_a_label_inside_a_compound(tmp_path):
    table = np.array([(0.5, "a"), (1.5, "b")], [("x", "f4"), ("kind", "S1")])
    lines = run("inspect", write(tmp_path / "a.h5", {"t": table}), "-f", "t", "--label", "t.kind")
    assert "1.000 bits" in line(lines, "Entropy")


def test_check_lists_damage_by_file_and_row(tmp_path):
    datasets = dict.fromkeys(("x", "y", "nested/z"), numbers((40, 64)))
    a, b, c = (write(tmp_path / f"{name}.h5", datasets, **GZIP) for name in "abc")
    assert run("check", tmp_path) == ["No problems in 9 arrays, 92.2 KB decoded"]
    os.truncate(a, 2000)
    for path, name, chunk in ((b, "x", 2), (b, "x", 3), (b, "y", 2), (c, "nested/z", 9)):
        damage(path, name, chunk)
    first, *chunks, summary = run("check", tmp_path, status=1)
    assert first.startswith(f"{a} is damaged or cut off")
    assert [x.partition(": the chunk is damaged: ")[0] for x in chunks] == [
        f"{b}, rows 8 to 11, field 'x'",
        f"{b}, rows 12 to 15, field 'x'",
        f"{b}, rows 8 to 11, field 'y'",
        f"{c}, rows 36 to 39, field 'nested/z'",
    ]
    assert summary.startswith("5 problems")
    assert len(run("check", b, c, "-f", "y", status=1)) == 2
    assert run("check", c, "--groups", "nested", status=1)[0].startswith(f"{c}:/nested, rows 36")


def test_check_finds_files_that_disagree(tmp_path):
    write(tmp_path / "a.h5", {"x": numbers((4, 2))})
    write(tmp_path / "b.h5", {"x": numbers((4, 2, 3))})
    assert "(2,) in" in run("check", tmp_path, status=1)[0]


def test_both_take_other_sources(tmp_path):
    np.save(tmp_path / "x.npy", numbers((5, 2)))
    assert line(run("inspect", tmp_path / "x.npy"), "x ").startswith("x (2,) float32")
    assert run("check", tmp_path / "x.npy")[0].startswith("No problems")
    root = tmp_path / "images"
    for name in ("cat/1.png", "dog/2.png", "dog/3.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(numbers((30, 30, 3), "u1")).save(root / name)
    assert "2 classes: cat, dog" in run("inspect", root, "--label", "label")
    for name in "23":
        os.truncate(root / f"dog/{name}.png", 200)
    *problems, _ = run("check", root, status=1)
    assert [x.partition(": ")[0] for x in problems] == [f"{root}/dog/{n}.png" for n in "23"]
