import os
from pathlib import Path

import hypothesis
import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real public files, which is kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs ../shared/data")
    return SHARED_DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _fail_skips_in_ci((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_skips_in_ci((yield), collector)


def _fail_skips_in_ci(report, node):
    if report.skipped and os.environ.get("CI") and not node.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"CI must not skip this test: {report.longrepr}"
    return report
