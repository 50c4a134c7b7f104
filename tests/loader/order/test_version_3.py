"""States with buckets, draws, and samples that came with them go on as they were recorded.

Only `bucket_by` needs version 3. To record new cases, run this file.
"""

import hashlib
import itertools
import json
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

import stoker

pytestmark = pytest.mark.filterwarnings("ignore::stoker.StokerWarning")

RECORDS = Path(__file__).with_name("checkpoint_v3.json")
ROWS = 3000
# Arithmetic, since NumPy's random numbers may change with its version.
SCRAMBLED = np.arange(ROWS) * 2654435761 % 1009
LENGTHS = 20 + SCRAMBLED**3 // 10**6


def write(folder):
    """The shuffle filter makes data streamed, and unlike gzip stores the same bytes everywhere."""
    values, offsets = np.arange(LENGTHS.sum(), dtype=np.int32), np.append(0, LENGTHS.cumsum())
    rows, pixels = values[: ROWS * 128].reshape(ROWS, 128), values[:12_000].reshape(6, 40, 50)
    with h5py.File(folder / "rows.h5", "w") as file:
        for name, data, chunks in (
            ("hits", values, (256,)),
            ("fine", values, (32,)),
            ("a", rows, (8, 128)),
            ("b", rows, (12, 128)),
        ):
            file.create_dataset(name, data=data, chunks=chunks, shuffle=True)
        file["offsets"], file["n"], file["kind"] = offsets, LENGTHS, SCRAMBLED // 300
        file["mask"] = pixels * 7919 % 1013 % 3 * (pixels % 7 == 0)
    return folder / "rows.h5"


def ragged(path, name="hits"):
    return stoker.HDF5(path, name, offsets={name: "offsets"})


def table(path):
    return stoker.HDF5(path, ["a", "n", "kind"])


def mixture(path):
    rows = table(path)
    return stoker.concat(
        [rows.subset(slice(99)).sample(400), rows.subset(slice(99, None)).sample(900)]
    )


STREAMED, ON_A_RANK = {"memory": "600kB"}, {"shard": (1, 3)}
CASES = {
    "ragged rows": (ragged, {"memory": "1.5MB"}),
    "ragged rows in small chunks": (lambda x: ragged(x, "fine"), {"memory": "2MB"}),
    "buckets": (table, {"bucket_by": "n"} | ON_A_RANK),
    "buckets of streamed rows": (ragged, {"bucket_by": "hits"} | STREAMED | ON_A_RANK),
    "buckets in a loop": (table, {"bucket_by": "n", "loop": True} | STREAMED),
    "even draw": (lambda x: table(x).sample(4000), ON_A_RANK),
    "small even draw": (lambda x: table(x).sample(150), {}),
    "weighted draw": (lambda x: table(x).sample(weights="n"), STREAMED),
    "balanced draw": (lambda x: table(x).sample(balance="kind"), STREAMED | ON_A_RANK),
    "mixture": (mixture, STREAMED),
    "stratified": (lambda x: table(x).split([0.3, 0.7], stratify="kind")[0], {}),
    "join": (lambda x: stoker.join([table(x), stoker.HDF5(x, "b")]), STREAMED),
    "slice": (lambda x: stoker.HDF5(x, "b").slice({"b": np.s_[9:99]}), STREAMED),
    "padded windows": (lambda x: table(x).grouped(ends=[7, ROWS]).windows(4, pad="edge"), STREAMED),
    "foreground": (
        lambda x: stoker.HDF5(x, "mask").patches(8, per_sample=40, around="mask", p=0.5),
        {},
    ),
}


def loader_of(name, path):
    source, options = CASES[name]
    return stoker.Loader(source(path), 8, shuffle=True, seed=3, ids=True, **options)


def what_follows(state, loader):
    """A digest of the ids and origins of the next batches, some of them in the next epoch."""
    loader.load_state_dict(state)
    batches = [*itertools.islice(loader, 400), *itertools.islice(loader, 5)]
    places = [x[name].tolist() for x in batches for name in ("_id", "_origin") if name in x]
    return hashlib.sha256(json.dumps(places).encode()).hexdigest()[:16]


def record(name, path):
    with loader_of(name, path) as loader:
        list(itertools.islice(loader, 9))
        state = loader.state_dict()
        return {"state": state, "follows": what_follows(state, loader)}


def check_recorded(name, path):
    recorded = json.loads(RECORDS.read_text())[name]
    assert recorded["state"]["version"] == (3 if "bucket_by" in CASES[name][1] else 1)
    with loader_of(name, path) as loader:
        assert what_follows(recorded["state"], loader) == recorded["follows"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("version_3"))


@pytest.mark.parametrize("name", CASES)
def test_a_recorded_state_gives_the_samples_that_it_always_gave(name, path):
    check_recorded(name, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        written = write(Path(folder))
        lines = [f"{json.dumps(name)}: {json.dumps(record(name, written))}" for name in CASES]
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
