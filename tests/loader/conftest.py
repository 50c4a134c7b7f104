import pytest

import stoker
from tests.loader.support import write_counting


@pytest.fixture(scope="session")
def compressed(tmp_path_factory):
    """3,000 counting rows, 768 kB decoded, in 8-row gzip chunks."""
    return stoker.HDF5(write_counting(tmp_path_factory.mktemp("gzip"), [1001, 5, 1994]))
