"""Splits and subsets are made and planned a piece at a time, and equal the plain way."""

import h5py
import numpy as np
import pytest

import stoker
from stoker.loader.order import rows_used
from stoker.loader.order.costs import counted_spans, gap_rows
from stoker.loader.order.residency import plan_residency
from stoker.loader.order.row_groups import plan_row_groups
from stoker.native.hashing import make_key, permute
from stoker.sources.model import samples
from stoker.sources.ops import splits, strata, subsets
from stoker.sources.source import view_of
from tests.sources.ops.test_costs import peak_bytes

COUNT = 3000


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(samples, "_SCANNED_AT_ONCE", 97)
    for module in (rows_used, splits, strata, subsets):
        monkeypatch.setattr(module, "_AT_ONCE", 61)


def write_rows(path, count):
    with h5py.File(path, "w") as file:
        for name, width in (("narrow", 1), ("wide", 16)):
            file.create_dataset(
                name,
                data=np.zeros((count, width), "f4"),
                chunks=(count // 50, width),
                compression=1,
            )
    return stoker.HDF5(path)


def rows_of(source):
    return view_of(source).samples.rows(np.arange(len(source)))


@pytest.mark.parametrize("sizes", [[2700, 300], [1, 2999], [1000, 0, 1000, 1000], [5, 2000, 995]])
def test_each_part_is_its_share_of_one_permutation(small_pieces, sizes):
    order = permute(np.arange(COUNT), COUNT, make_key("split", 7))
    parts = stoker.Arrays({"x": np.arange(COUNT)}).split(sizes, seed=7)
    for part, share in zip(parts, np.split(order, np.cumsum(sizes)[:-1]), strict=True):
        assert rows_of(part).tolist() == sorted(share)
        assert rows_of(part).dtype == np.int64


@pytest.mark.parametrize("classes", [1, 3, 400])
def test_each_class_fills_the_parts_in_the_shuffled_order(small_pieces, classes):
    labels = np.random.default_rng(classes).integers(classes, size=COUNT)
    parts = stoker.Arrays({"y": labels}).split([0.2, 0.7, 0.1], seed=7, stratify="y")
    owner = np.full(COUNT, -1)
    for number, part in enumerate(parts):
        owner[rows_of(part)] = number
    assert np.bincount(owner).tolist() == [600, 2100, 300]
    order = permute(np.arange(COUNT), COUNT, make_key("split", 7))
    for label in range(classes):
        assert (np.diff(owner[order[labels[order] == label]]) >= 0).all()


DERIVED = {
    "a split": lambda x, _: x.split([0.9, 0.1])[1],
    "any order, with repeats": lambda x, random: x.subset(random.integers(COUNT, size=400)),
    "windows": lambda x, random: x.windows(3).subset(random.permutation(COUNT - 2)[:200]),
    "padded windows": lambda x, _: x.windows(4, stride=70, pad="edge"),
    "rows far apart": lambda x, _: x.windows({"a": ("wide", [0, 900])}, stride=9).subset(slice(99)),
}


@pytest.mark.parametrize("name", DERIVED)
def test_the_rows_in_use_are_those_that_samples_touch(small_pieces, tmp_path, name):
    source = DERIVED[name](write_rows(tmp_path / "a.h5", COUNT), np.random.default_rng(0))
    view, rows = view_of(source), rows_of(source)
    spans = counted_spans(view)
    for column, found in rows_used.rows_used(view.samples, spans).items():
        offsets = [x.offset + k for x in spans if x.column is column for k in range(x.row_count)]
        touched = np.unique(np.add.outer(rows, offsets).clip(max=COUNT - 1))
        runs = np.split(touched, np.flatnonzero(np.diff(touched) > gap_rows(column) + 1) + 1)
        assert found.first.tolist() == [run[0] for run in runs]
        assert found.end.tolist() == [run[-1] + 1 for run in runs]


def test_scattered_samples_are_grouped_by_row_and_then_by_id(small_pieces, tmp_path):
    rows = np.random.default_rng(0).integers(COUNT, size=5000)
    view = view_of(write_rows(tmp_path / "a.h5", COUNT).subset(rows))
    groups = plan_row_groups(view, plan_residency(view, 100_000), 8, True)
    assert groups.order.tolist() == sorted(range(len(rows)), key=lambda x: (rows[x], x))
    assert np.diff(groups.bounds).tolist() == np.bincount(rows // 60).tolist()


def test_the_samples_are_scanned_once_however_many_budgets_are_tried(tmp_path, monkeypatch):
    train, _ = write_rows(tmp_path / "a.h5", 100_000).split([0.9, 0.1])
    scans, scan = [], samples.Chosen.scan
    monkeypatch.setattr(samples.Chosen, "scan", lambda x: scans.append(x) or scan(x))
    with pytest.warns(stoker.StokerWarning, match="poorly mixed"):
        stoker.Loader(train, 16, shuffle=True, memory="3MB")
    assert len(scans) == 1


def test_a_split_takes_six_bytes_a_row():
    source = stoker.Arrays({"x": np.zeros(2_000_000, np.uint8)})
    peak, _ = peak_bytes(lambda: source.split([0.9, 0.1]))
    assert peak < 6 * len(source)


@pytest.mark.parametrize("seed", range(3))
def test_windows_of_a_subset_stay_inside_files_and_runs(small_pieces, tmp_path, seed):
    random = np.random.default_rng(seed)
    ends = np.unique(np.append(random.integers(1, 400, 12), [97, 98, 400]))
    for number, rows in enumerate(np.split(np.arange(400), ends[:-1])):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["x"] = rows
    chosen = np.flatnonzero((random.random(400) < 0.9) | (np.arange(400) < 100))
    with pytest.warns(stoker.StokerWarning, match="too short"):
        windows = stoker.HDF5(tmp_path).subset(chosen).windows(2)
    assert rows_of(windows).tolist() == [x for x in chosen if x + 1 in chosen and x + 1 not in ends]
