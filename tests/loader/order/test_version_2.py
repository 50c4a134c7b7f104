"""States of streamed remote data go on in the order that was recorded for them.

Only the order is worked out, so that the data can be large. To record new cases, run this file.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import stoker
from stoker.io.objects import EXTENT, Objects
from stoker.loader.order.checkpoint import Checkpoint
from stoker.loader.order.cursor import Cursor
from stoker.loader.order.jobs import jobs_from
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.group_index import GroupIndex
from stoker.sources.model.parts import Part
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")

RECORDS = Path(__file__).with_name("checkpoint_v2.json")
# Rows of 64 kB, `memory`, whether the copy that goes on is local, and if the rows lie in a
# library's row groups, the rows in each and their size.
CASES = {
    "little memory": (2000, "30MB", False),
    "ample memory": (40_000, "1GB", False),
    "much memory": (200_000, "8GB", False),
    "moved to a local copy": (2000, "30MB", True),
    "large row groups": (40_000, "200MB", False, (400, 64_000)),
    "short rows in groups": (400_000, "5MB", False, (500, 20)),
}


class Zeros(Objects):
    """Bytes that are all zero."""

    def __init__(self, is_local):
        self.is_local = is_local

    def name(self, number):
        return "zeros"

    def read(self, number, offset, size):
        return bytes(size)


class GroupedPart(Part):
    """Variable-length rows, as Parquet has them."""

    def excerpts(self):
        yield b""


def in_groups(rows, group_rows, row_bytes, objects):
    starts = np.arange(0, rows + 1, group_rows)
    extents, sizes = np.zeros(len(starts) - 1, EXTENT), np.full(len(starts) - 1, row_bytes)
    extents["size"] = row_bytes * group_rows
    groups = GroupIndex("none", objects, extents, starts, sizes, None, bytes)
    return GroupedPart((rows,), np.dtype(object), groups=groups)


def loader_of(rows, memory, is_local, grouping=None):
    part = Part.contiguous(Zeros(is_local), 0, (rows, 64_000), np.dtype("u1"))
    part = in_groups(rows, *grouping, Zeros(is_local)) if grouping else part
    source = StoredSource(stored_view(["zeros"], {"x": Member.whole(Column("x", (part,)))}))
    return stoker.Loader(source, 8, shuffle=True, memory=memory)


def state_after(steps, loader):
    loader._iterations.cursor(loader._iteration).step(steps)
    return loader.state_dict()


def ids_after(state, loader, steps):
    loader.load_state_dict(state)
    engine, stored = loader._engine, Checkpoint.from_dict(state)
    cursor = Cursor.after(engine.total, engine.config, stored.epoch, stored.segments)
    options = {"seed": stored.seed, "shuffle": True, "rank": 0, "batches": 1}
    jobs = jobs_from(cursor, engine.view, engine._plan.streaming, **options)
    return [int(x) for job in itertools.islice(jobs, steps) for x in job.samples.ids]


def record(name):
    rows, memory, _, *grouping = CASES[name]
    state = state_after(100, loader_of(rows, memory, False, *grouping))
    return {"state": state, "ids": ids_after(state, loader_of(*CASES[name]), 2)}


def check_recorded(name):
    recorded = json.loads(RECORDS.read_text())[name]
    assert ids_after(recorded["state"], loader_of(*CASES[name]), 2) == recorded["ids"]
    assert record(name) == recorded


@pytest.mark.parametrize("name", CASES)
def test_a_recorded_state_gives_the_samples_that_it_always_gave(name):
    check_recorded(name)


def test_only_a_state_of_streamed_remote_data_needs_version_2():
    copies = [("30MB", False), ("30MB", True), ("1GB", False)]
    assert [state_after(1, loader_of(2000, *copy))["version"] for copy in copies] == [2, 1, 1]


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(record(name))}" for name in CASES)
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
