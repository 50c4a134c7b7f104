import importlib.util
import sys
from pathlib import Path

import pytest

import stoker
from tests.loader.distributed.support import finish, start
from tests.loader.support import counting


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_on_each_back_end(backend, monkeypatch, tmp_path):
    if not all(map(importlib.util.find_spec, ("keras", backend))):
        pytest.skip(f"needs keras and {backend}")
    monkeypatch.setenv("KERAS_BACKEND", backend)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    checks = Path(__file__).with_name("keras_checks.py")
    done = finish(start("-m", "pytest", "-q", "-p", "no:cacheprovider", checks))
    assert done.returncode == 0, done.stdout


def test_without_keras_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    with pytest.raises(stoker.ConfigError, match=r"as_keras.*pip install keras"):
        stoker.Loader(counting(4), 2).as_keras()
