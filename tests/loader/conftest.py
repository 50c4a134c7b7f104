import threading

import pytest

import stoker
from tests.loader.support import earlier_threads, write_counting


@pytest.fixture(autouse=True)
def only_own_workers():
    earlier_threads.clear()
    earlier_threads.update(threading.enumerate())


@pytest.fixture(scope="session")
def compressed(tmp_path_factory):
    """3,000 counting rows, 768 kB decoded, in 8-row gzip chunks."""
    return stoker.HDF5(write_counting(tmp_path_factory.mktemp("gzip"), [1001, 5, 1994]))
