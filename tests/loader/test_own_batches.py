"""Nothing in a batch is shared with its source, another sample or an earlier batch."""

import dataclasses

import h5py
import numpy as np
import pytest

import stoker
from stoker import transforms as T


@dataclasses.dataclass
class Boxed:
    values: list


# How to make a row that holds a 1, and how to reach the sequence that holds it.
KINDS = {
    "array": (lambda: np.ones(2), lambda row: row),
    "list": (lambda: [1], lambda row: row),
    "bytearray": (lambda: bytearray([1]), lambda row: row),
    "dict": (lambda: {"boxes": [1]}, lambda row: row["boxes"]),
    "tuple": (lambda: (np.ones(2), "name"), lambda row: row[0]),
    "dataclass": (lambda: Boxed([1]), lambda row: row.values),
}


def objects(make, count=5):
    return np.fromiter((make() for _ in range(count)), object)


class Lending(stoker.Source):
    """A user's source that hands out the objects that it keeps."""

    def __init__(self, rows):
        self.rows, self.fields = rows, {"r": stoker.Field((), object)}

    def __len__(self):
        return len(self.rows)

    def read(self, ids, out):
        out["r"][:] = self.rows[ids]


def rows_by_every_way(source):
    """Each row of each way of reading, one after the other."""
    kept = source.column("r")
    lend = {"r": [T.Map(lambda batch: kept[np.zeros(len(batch), int)])]}
    loaders = [
        stoker.Loader(source, 2),
        stoker.Loader(source, 4, last="pad"),
        stoker.Loader(source.subset([1, 1, 1]), 3),
        stoker.Loader(source.select({"a": "r", "b": "r"}), 5),
        stoker.Loader(source.windows(3), 3),
        stoker.Loader(source, 2, transform=lend),
    ]
    for _ in range(2):
        yield source[0]["r"]
        yield from source.column("r")
        for batch in (batch for loader in loaders for batch in loader):
            batch.pop("_valid", None)
            yield from (row for values in batch.values() for row in values.flat)


def assert_all_distinct(source, inner):
    for row in rows_by_every_way(source):
        assert inner(row)[0] == 1
        inner(row)[0] = 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("make_source", [Lending, lambda rows: stoker.Arrays({"r": rows})])
def test_changing_a_row_changes_no_other(kind, make_source):
    make, inner = KINDS[kind]
    assert_all_distinct(make_source(objects(make)), inner)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_changing_a_ragged_row_of_a_file_changes_no_other(tmp_path, options):
    rows = np.fromiter((np.ones(k + 1, "f4") for k in range(5)), object)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("r", data=rows, dtype=h5py.vlen_dtype("f4"), **options)
    assert_all_distinct(stoker.HDF5(tmp_path / "a.h5"), lambda row: row)


def test_an_object_that_equals_only_itself_is_not_copied():
    rows = objects(object)
    assert next(iter(stoker.Loader(Lending(rows), 5)))["r"].tolist() == rows.tolist()


class OneHot(stoker.Source):
    """Writes one element of "x" and nothing of "y". With `fussy`, it fails on several rows."""

    def __init__(self, fussy):
        self.fields = {"x": stoker.Field((7,), "f4"), "y": stoker.Field((), "M8[s]")}
        self.fussy = fussy

    def __len__(self):
        return 40

    def read(self, ids, out):
        if self.fussy and (len(ids) > 1 or ids[0] == 39):
            out["x"][...], out["y"][...] = 9, np.datetime64(9, "s")
            raise OSError("half done")
        out["x"][np.arange(len(ids)), ids % 7] = 1


@pytest.mark.parametrize("fussy", [False, True])
@pytest.mark.parametrize("fields", [["x", "y"], {"x": "x", "again": "x", "y": "y"}])
def test_what_read_leaves_unwritten_is_zero(fussy, fields):
    source = OneHot(fussy).select(fields)
    for batch in stoker.Loader(source, 40, shuffle=True, ids=True, on_error="mask"):
        assert batch["_valid"].sum() == 40 - fussy
        assert (batch["x"] == np.eye(7)[batch["_id"] % 7] * batch["_valid"][:, None]).all()
        assert not batch["y"].view(np.int64).any()
    assert source[3]["x"].tolist() == np.eye(7)[3].tolist()


def test_a_reused_slot_is_zeroed_for_read():
    for batch in stoker.Loader(OneHot(False), 2, ids=True, prefetch=1):
        assert (batch["x"] == np.eye(7)[batch["_id"] % 7]).all()
        batch["x"][...] = 5
