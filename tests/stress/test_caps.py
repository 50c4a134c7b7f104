"""The stress tests rely on these faults being noticed."""

import os
import time

import pytest

from tests.stress import caps


def misbehave(how):
    caps.case("seed 7")
    caps.note(how)
    if how == "hang":
        caps.CASE_SECONDS = 0.1
        caps.case(caps.description())
    if how == "crash":
        os.abort()
    time.sleep(60)


@pytest.mark.parametrize(
    ("how", "sign"), [("crash", "ended with -6"), ("hang", "Timeout"), ("grow", "more than 1 MiB")]
)
def test_a_fault_shows_its_case(how, sign, monkeypatch):
    if how == "grow":
        monkeypatch.setattr(caps, "MEMORY_CAP", 1 << 20)
    with pytest.raises(AssertionError, match=sign) as failure:
        caps.run_capped(misbehave, how)
    assert how == "grow" or f"seed 7\n{how}" in str(failure.value)
