"""Today's code goes on, bit for bit, from the checkpoints and scenes that a release writes."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.promises.released import program
from tests.promises.released.releases import RELEASES, unpack


@pytest.fixture(scope="module", params=RELEASES)
def stored(request, tmp_path_factory):
    """The folder in which the release has run the program."""
    folder = tmp_path_factory.mktemp("release")
    environment = os.environ | {"PYTHONPATH": str(unpack(request.param, "src", folder))}
    subprocess.run([sys.executable, program.__file__], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture
def released(stored, monkeypatch):
    """What the release itself got when it went on."""
    monkeypatch.chdir(stored)
    results = pickle.loads(Path("results.pickle").read_bytes())
    assert Path(results["package"]).is_relative_to(stored)
    return results


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        assert_array_equal(found[name], expected[name], name, strict=True)


@pytest.mark.parametrize("name", program.LOADERS)
def test_a_checkpoint_goes_on(released, name):
    assert len(released[name]) > 4
    for found, expected in zip(program.resume(name), released[name], strict=True):
        assert_same(found, expected)


def test_a_scene_goes_on(released):
    assert released["scene"]["split"] and released["scene"]["render"].max() > 0.5
    found, expected = program.reopen_scene(), released["scene"]
    # A difference of large numbers, which shows that rays now use a fused multiply-add.
    assert_allclose(found.pop("variance"), expected.pop("variance"), rtol=2**-23, atol=1e-12)
    assert_same(found, expected)
