"""No number that the order or the digest depends on can change without a fixture noticing."""

import pytest

import stoker
from stoker.loader.order import constants
from stoker.sources.model import excerpts, parts
from stoker.sources.reading import chunk_buffer, column_info, fixed
from tests.loader.order import test_version_3
from tests.loader.order.test_version_1 import check_resuming
from tests.loader.order.test_version_2 import check_recorded
from tests.loader.order.version_1.cases import CASES, STREAMED

pytestmark = pytest.mark.filterwarnings("ignore::stoker.StokerWarning")

FROZEN = {name: home for home in (constants, excerpts) for name in vars(home) if name.isupper()}
# For each of them, one recorded case that depends on it.
NOTICED_BY = {
    "BATCH_SHARE": "rows, batches of 2",
    "FEWEST_BATCHES": "rows",
    "SCRATCH_CHUNKS": "rows",
    "SCRATCH_GROWTH": "large chunks",
    "SCRATCH_PAGE": "rows",
    "SCRATCH_LINE": "rows",
    "PLAIN_SCRATCH_BYTES": "plain and gzip files, large batches",
    "PLAIN_GROUP_BYTES": "plain and gzip files",
    "PAGE": "plain and gzip files, samples last",
    "WIDEST_GAP": "windows, wide gap",
    "RUN_OVERHEAD": "rows",
    "CHUNK_OVERHEAD": "rows, cropped",
    "SAMPLE_OVERHEAD": "rows, cropped",
    "SMALL_COLUMNS_SHARE": "kept labels",
    "WINDOW_STEPS": "rows",
    "SMALL_BLOCK_BYTES": "large",
    "LARGEST_BLOCK_SHARE": "rows, batches of 24",
    "OVERHANG_FACTOR": "windows",
    "FEWEST_JOINED_GROUPS": "windows, little memory",
    "FEWEST_VOLUMES": "random patches",
    "EXCERPT_BYTES": "npy",
    "EXCERPT_VALUES": "arrays with long rows",
    "ARRAY_EXCERPTS": "arrays with text",
    "FILE_EXCERPTS": "png folder",
    "EXTENT_STEPS": "rows",
    "CORNER_SIDE": "compound",
}
NOTICED_IN_VERSION_2 = {
    "REMOTE_SHARE": "little memory",
    "LARGEST_FETCH_SHARE": "little memory",
    "AMPLE_FETCH_BYTES": "ample memory",
    "REMOTE_GROUP_BYTES": "much memory",
    "FEWEST_REMOTE_GROUPS": "ample memory",
    "GROUP_SCRATCH_BYTES": "large row groups",
    "GROUP_ROW_OVERHEAD": "short rows in groups",
}
NOTICED_IN_VERSION_3 = {
    "MOST_RAGGED_CHUNKS": "ragged rows in small chunks",
    "FEWEST_RAGGED_GROUPS": "ragged rows",
}


def check_case_for(name, folder):
    if name in NOTICED_IN_VERSION_3:
        test_version_3.check_recorded(NOTICED_IN_VERSION_3[name], test_version_3.write(folder))
    elif name in NOTICED_IN_VERSION_2:
        check_recorded(NOTICED_IN_VERSION_2[name])
    else:
        check_resuming(NOTICED_BY[name], CASES[NOTICED_BY[name]])


@pytest.mark.parametrize("name", FROZEN)
def test_a_fixture_fails_if_a_frozen_number_is_doubled(monkeypatch, name, tmp_path_factory):
    check_case_for(name, tmp_path_factory.mktemp("before"))
    monkeypatch.setattr(FROZEN[name], name, 2 * getattr(FROZEN[name], name))
    with pytest.raises((AssertionError, stoker.ConfigError)):
        check_case_for(name, tmp_path_factory.mktemp("after"))


def test_the_readers_own_numbers_can_be_tuned(monkeypatch):
    monkeypatch.setattr(parts, "PLAIN_GROUP_BYTES", 50_000)
    monkeypatch.setattr(chunk_buffer, "_REGION_BYTES", 1000)
    monkeypatch.setattr(fixed, "_WIDEST_GAP", 7)
    monkeypatch.setattr(column_info, "_PLAIN_SCRATCH_BYTES", 4096)
    for name, case in STREAMED.items():
        check_resuming(name, case)
