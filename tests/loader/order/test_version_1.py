"""States that the first release wrote go on bit for bit. `version_1/write.py` recorded them."""

import itertools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import stoker
from stoker import transforms as T
from tests.loader.order.version_1 import cases
from tests.loader.support import counting

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")

FOLDER = cases.RECORDS.parent
RECORDS = json.loads(cases.RECORDS.read_text())
FIRST_RECORDS = json.loads((FOLDER / "checkpoint_v1.json").read_text())
THROUGH_H5PY = cases.WITHOUT_CODECS | cases.WITHOUT_GZIP

RECORD_WITHOUT_CODECS = """
import json, sys
from stoker.codecs.chunks import symbols

def addresses(codec, *functions):
    raise symbols.Unavailable(codec)

symbols.addresses = addresses
from tests.loader.order.version_1.cases import CASES
print(json.dumps({name: CASES[name].record() for name in sys.argv[1:]}))
"""


def check_resuming(name, case):
    record = RECORDS[name]
    resumed = case.resume(record["state"])
    assert resumed["batches"] == record["batches"]
    assert resumed["last_state"] == record["last_state"]


def check_stopping(name, case):
    assert case.stopped_state() == RECORDS[name]["state"]


@pytest.mark.parametrize("name", cases.CASES)
def test_a_released_state_gives_the_batches_that_it_always_gave(name):
    check_resuming(name, cases.CASES[name])


@pytest.mark.parametrize("name", cases.CASES)
def test_a_fresh_loader_writes_the_released_state(name):
    check_stopping(name, cases.CASES[name])


@pytest.mark.parametrize("name", THROUGH_H5PY)
def test_a_state_that_was_written_without_native_codecs_goes_on_with_them(name):
    check_resuming(name, THROUGH_H5PY[name])


def test_a_process_without_native_codecs_gives_the_same_states_and_batches():
    names = ["kept", "rows", "gzip and zstd", "kept labels", "random patches", "files"]
    command = [sys.executable, "-W", "ignore", "-c", RECORD_WITHOUT_CODECS, *names]
    root = Path(__file__).parents[3]
    output = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(output) == {name: RECORDS[name] for name in names}


def test_every_case_has_a_record_and_is_streamed_if_it_says_so():
    assert RECORDS.keys() == cases.CASES.keys() | THROUGH_H5PY.keys()
    windows = {name: RECORDS[name]["state"]["segments"][0]["window"] for name in cases.CASES}
    assert {name for name, window in windows.items() if window} == cases.STREAMED.keys()


@pytest.mark.parametrize("case", FIRST_RECORDS, ids=lambda x: f"{x['source']} {x['options']}")
def test_the_earliest_states_give_the_batches_that_they_always_gave(case):
    in_memory = case["source"] == "arrays"
    source = counting(400) if in_memory else stoker.HDF5(FOLDER / "checkpoint_v1.h5")
    flip = {"x": [T.RandomFlip(0)]}
    loader = stoker.Loader(source, shuffle=True, transform=flip, **case["options"])
    loader.load_state_dict(case["state"])
    assert [batch["x"][:, 0].tolist() for batch in itertools.islice(loader, 4)] == case["batches"]


def test_a_copy_of_such_a_loader_keeps_its_order_and_an_ordinary_state_ends_it():
    name, source = "h5py, streamed", cases.rows()
    loader = stoker.Loader(source, **THROUGH_H5PY[name].options)
    ordinary = loader.state_dict()
    ordinary_ids = [batch["_id"].tolist() for batch in loader]
    loader.load_state_dict(RECORDS[name]["state"])
    copied = pickle.loads(pickle.dumps(loader))
    assert copied.state_dict() == RECORDS[name]["state"]
    ids = [" ".join(map(str, batch["_id"])) for batch in copied]
    assert ids == [line.partition(" #")[0] for line in RECORDS[name]["batches"][: len(ids)]]
    loader.load_state_dict(ordinary)
    assert loader.state_dict() == ordinary
    assert [batch["_id"].tolist() for batch in loader] == ordinary_ids
