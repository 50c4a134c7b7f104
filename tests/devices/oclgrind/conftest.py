import os

import pytest

import stoker


class Log:
    """The file to which Oclgrind writes its reports."""

    def __init__(self, path):
        path.touch()
        self.path = path
        self._read = 0

    def take(self):
        """The reports since the last call."""
        reports = self.path.read_bytes()[self._read :]
        self._read += len(reports)
        return reports.decode()


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    log = Log(tmp_path_factory.mktemp("oclgrind") / "reports.log")
    os.environ["OCLGRIND_LOG"] = str(log.path)
    return log


@pytest.fixture(scope="session")
def device(log):
    device = stoker.device("opencl")
    assert "Oclgrind" in device.description, "run these checks with `make test-oclgrind`"
    # Oclgrind claims to be every type of device, and so would get a processor's launch shapes.
    device.is_processor = False
    return device


@pytest.fixture(autouse=True)
def _any_report_fails(log):
    yield
    if reports := log.take():
        pytest.fail(f"Oclgrind reports:\n{reports[:3000]}", pytrace=False)
