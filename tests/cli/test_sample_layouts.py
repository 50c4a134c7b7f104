"""The commands on files with attributes, and with ragged, sparse and categorical fields."""

import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import stoker
from tests.cli.test_hdf5_commands import line, run
from tests.sources.formats.conventions.support import Format, categorical, genes, sparse
from tests.sources.formats.hdf5.support import damage

MATRIX = scipy.sparse.random_array((9, 6), density=0.5, format="csr", dtype="f4", rng=0)
CELLS = sparse("X", MATRIX) | genes("abcdef") | categorical("obs/type", ["B", "T"], [0, 1, -1] * 3)
EVENTS = {"hits": np.ones((9, 3), "f4"), "at": [0, 0, 4, 9], "y": [1, 2, 3], "@run": 7}


@pytest.fixture(params=["hdf5", "zarr3"])
def files(request, tmp_path):
    return Format(request.param, tmp_path)


def test_inspect_shows_what_anndata_holds(files):
    path = files.write("a", CELLS | sparse("layers/spliced", MATRIX.tocsc()))
    lines = run("inspect", path)
    assert line(lines, "X ").startswith("X (6,) sparse float32 chunks")
    assert line(lines, "obs/type ").startswith("obs/type (9,) categorical int8")
    assert line(lines, "layers/spliced ").startswith("layers/spliced (9, 6) sparse float32 (CSC)")
    assert not [x for x in lines if x.startswith(("X/", "obs/type/"))]
    lines = run("inspect", path, "-f", "X", "--label", "obs/type")
    assert line(lines, "obs/type ").startswith("obs/type () categorical int8")
    assert "2 categories of 'obs/type': B, T" in lines
    assert "1.585 bits" in line(lines, "Entropy")


def test_inspect_shows_ragged_rows_and_attributes(files):
    path = files.write("a", EVENTS | {"hits@units": "m\x1bm", "y@range": np.arange(99.0)})
    listed = run("inspect", path)
    assert "--offsets" in listed[-1]
    options = ["--offsets", "hits=at", "--constant", "run=@run"]
    lines = run("inspect", path, *options, "-f", "hits", "-f", "y", "--label", "run")
    for shown in (listed, lines):
        assert line(shown, "@run") == "@run () int64 7"
        assert line(shown, "hits@units") == r"hits@units () str m\x1bm"
        assert line(shown, "y@range").startswith("y@range (99,) float64 0.0, 1.0, 2.0")
    assert line(lines, "hits ").startswith("hits (any, 3) ragged float32")
    assert line(lines, "run ").startswith("run () int64 constant")
    assert "bucket_by='hits'" in line(lines, "Advice")


def test_advice_counts_the_values_of_ragged_rows(tmp_path):
    content = {"hits": np.ones(3_300_000, "f4"), "at": np.arange(0, 3_300_001, 100)}
    lines = run("inspect", Format("hdf5", tmp_path).write("a", content), "--offsets", "hits=at")
    (advice,) = (x for x in lines if "h5repack" in x)
    assert "the decoding of 1,100,001 values" in advice
    assert advice.endswith("chunks of 65,536 values.")


def test_the_commands_take_groups_by_name_and_along_an_axis(files):
    path = files.write("a", {f"{name}/u": np.ones((2, 3, 4)) for name in "pqr"})
    options = ["--groups", "r", "--groups", "p", "--group-axis", "0"]
    assert run("inspect", path, *options)[0].endswith("12 samples in 4 groups")
    assert run("check", path, *options) == ["No problems in 1 array, 384 bytes decoded"]
    with pytest.raises(stoker.ConfigError, match="--offsets takes a name and a path"):
        run("inspect", path, "--offsets", "u")


def test_a_csc_matrix_is_listed_and_is_no_damage(files):
    path = files.write("a", sparse("X", MATRIX.tocsc()))
    assert "(CSC)" in line(run("inspect", path), "X ")
    assert run("check", path)[0].startswith("No problems in 3 arrays")
    with pytest.raises(stoker.ConfigError, match=r"'X' is a CSC matrix.*tocsr"):
        stoker.open(path)


def test_check_finds_an_index_out_of_range(files):
    assert run("check", files.write("a", CELLS))[0].startswith("No problems in 3 arrays")
    indices = MATRIX.indices.copy()
    indices[MATRIX.indptr[4]] = 6
    problem, _ = run("check", files.write("b", CELLS | {"X/indices": indices}), status=1)
    assert "rows 4 to 4, field 'X'" in problem


def test_check_names_the_ragged_rows_in_a_damaged_chunk(tmp_path):
    path = Format("hdf5", tmp_path).write("a", {"hits": np.arange(900.0), "at": [0, 9, 400, 900]})
    assert run("check", path, "--offsets", "hits=at") == ["No problems in 1 array, 7.2 KB decoded"]
    damage(path, "hits", 1)
    problem, _ = run("check", path, "--offsets", "hits=at", status=1)
    assert problem.startswith(f"{path}, rows 1 to 2, field 'hits'")


@pytest.mark.parametrize(
    ("content", "options", "drawn"),
    [(EVENTS, ["--offsets", "hits=at"], "hits"), (CELLS, ["-f", "X", "-f", "obs/type"], "X")],
)
def test_preview_and_bench_take_such_fields(tmp_path, content, options, drawn):
    path, picture = Format("hdf5", tmp_path).write("a", content), tmp_path / "grid.png"
    assert f"of {drawn!r}" in run("preview", path, *options, "-o", picture)[0]
    assert np.ptp(Image.open(picture))
    assert "samples/s" in line(run("bench", path, *options, "--seconds", 0), "first epoch")
