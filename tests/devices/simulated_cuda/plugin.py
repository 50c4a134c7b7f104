"""A pytest plugin that runs the `gpu` tests on the simulator: `-p` and this module's name."""

import os
import sys
from pathlib import Path

import pytest

from tests.devices.simulated_cuda import api, install

_SITE = Path(__file__).with_name("site")


def pytest_configure():
    # A pytest-xdist worker inherits these settings, and so starts with the simulator.
    if "STOKER_SIMULATED_CUDA" not in os.environ:
        install.install()
    os.environ["STOKER_SIMULATED_CUDA"] = "1"
    os.environ["STOKER_REQUIRE_DEVICES"] = "cuda"
    # For the processes that tests start, whichever of the two they pass on.
    sys.path[:0] = [str(_SITE), str(_SITE.parents[3])]
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("real_gpu"):
        pytest.skip(f"needs a real GPU: {marker.kwargs['reason']}")


@pytest.fixture(autouse=True)
def _idle_gpus():
    """Work that an earlier test never waited for would be over by now on a real GPU."""
    api.finish_all_work()
