"""Saved networks, exported shaders, and the command that runs either kind of model."""

import copy
import json
import os
import re
import shutil
import subprocess
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from stoker import ConfigError, DataError, StokerError
from stoker.cli import app
from stoker.textures import Network
from tests.textures.network.models import FEW_IMAGES, Model, every_layer, reference
from tests.textures.support import noise

pytestmark = FEW_IMAGES

VERSION_1 = Path(__file__).with_name("version_1.network")
# What onnxruntime gives for the model that it was made from, on a ramp from -1 to 1.
VERSION_1_RESULT = [0.0699, 0.0589, 0.0911, 0.2992, 0.4809]
RUNNER = Path(__file__).parents[3] / "examples" / "run_glsl.c"
PHOTOS = noise(8, 12, 10, 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return every_layer().save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def net(board, model):
    return Network.from_onnx(model, PHOTOS, board, mean=0.5, std=0.25)


def test_a_saved_network_gives_the_same_on_any_device(gl, net, tmp_path):
    net.save(tmp_path / "net")
    loaded = Network.load(tmp_path / "net", gl)
    np.testing.assert_allclose(loaded(PHOTOS[0]), net(PHOTOS[0]), atol=1e-4)
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "net").read_bytes()


def test_version_1_still_opens(gl):
    ramp = np.linspace(-1, 1, 360).reshape(3, 12, 10)
    np.testing.assert_allclose(Network.load(VERSION_1, gl)(ramp), VERSION_1_RESULT, atol=0.005)


def test_a_failed_save_leaves_nothing_behind(net, tmp_path):
    (tmp_path / "taken").mkdir()
    for name in ("taken", "missing/net"):
        with pytest.raises(DataError, match="cannot save"):
            net.save(tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*")] == ["taken"]


def parts():
    with zipfile.ZipFile(VERSION_1) as archive:
        return json.loads(archive.read("network.json")), archive.read("numbers.f32")


def written(folder, description, numbers, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(folder / "net", "w", compression) as archive:
        archive.writestr("network.json", json.dumps(description))
        archive.writestr("numbers.f32", numbers)
    return folder / "net"


def changed(description, place, value):
    description = inner = copy.deepcopy(description)
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    return description


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *rest) for rest in places(value[key]))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["version"], 2, "version 2, and this Stoker reads 1"),
        (["input_shape", 0], 4, "do not suit 4 channels"),
        (["input_shape", 1], 2**30, "larger than any texture"),
        (["output_shape"], [6], "cannot have the shape"),
        (["layers", 0, "weights", 0], 2**30, "reaches beyond its numbers"),
        (["layers", 0, "inputs"], [3], "earlier tensors"),
        (["layers", 0, "sliding", "stride"], [0, 1], "no window"),
        (["layers", 0, "activation", "function"], "x); discard; (", "no activation"),
        (["levels", 1, "nbytes"], 3, "levels that do not suit"),
        (["levels", -1, "nbytes"], 1, "need two bytes"),
        (["normalisation"], None, "6 of its numbers belong to nothing"),
    ],
)
def test_each_size_is_checked(board, tmp_path, place, value, message):
    description, numbers = parts()
    with pytest.raises(DataError, match=message):
        Network.load(written(tmp_path, changed(description, place, value), numbers), board)


@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, -1, 0, 1, 7, 2**31 - 1, 1.5, "a", [], [2], {}]))
def test_any_other_description_is_refused_or_is_a_network(board, tmp_path, data, value):
    description, numbers = parts()
    description = changed(description, data.draw(st.sampled_from([*places(description)])), value)
    try:
        net = Network.load(written(tmp_path, description, numbers), board)
    except StokerError:
        return
    assert np.isfinite(net(PHOTOS[0])).all()


def test_damaged_and_foreign_files_are_named(board, tmp_path, model):
    whole, path = VERSION_1.read_bytes(), tmp_path / "net"
    flipped = whole[:-500] + bytes([whole[-500] ^ 1]) + whole[-499:]
    packed = written(tmp_path, *parts(), zipfile.ZIP_DEFLATED).read_bytes()
    for content, message in [(whole[:-30], "not a zip"), (flipped, "CRC"), (packed, "compressed")]:
        path.write_bytes(content)
        with pytest.raises(DataError, match=message):
            Network.load(path, board)
    with pytest.raises(DataError, match=r"use Network\.from_onnx"):
        Network.load(model, board)


def test_an_export_runs_in_a_c_program(net, tmp_path):
    if not (shutil.which("cc") and Path("/usr/include/GLES2").exists()):
        pytest.skip("needs a C compiler, libegl-dev and libgles-dev")
    subprocess.check_call(["cc", RUNNER, "-o", tmp_path / "run", "-lEGL", "-lGLESv2"])
    net.export_glsl(tmp_path / "export")
    image = np.random.default_rng(0).uniform(-2, 2, net.input_shape).astype("f4")
    environment = os.environ | {"EGL_PLATFORM": "surfaceless"}
    command = [tmp_path / "run", tmp_path / "export"]
    output = subprocess.check_output(command, input=image.tobytes(), env=environment)
    np.testing.assert_allclose(np.frombuffer(output, "f4"), net(image), atol=1e-3)


def run(*arguments):
    arguments = ["textures", "run", *map(str, arguments)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_command_prints_the_top_classes_and_each_layers_time(net, model, tmp_path):
    Image.fromarray(PHOTOS[0]).save(photo := tmp_path / "photo.png")
    (labels := tmp_path / "labels.txt").write_text("".join(f"[b]{x}\r\n" for x in "abcde"))
    net.save(tmp_path / "net")
    values = (PHOTOS[:1] / np.float32(255) - 0.5) / 0.25
    expected = reference(model, values.transpose(0, 3, 1, 2))[0]
    best = expected.argsort()[::-1][:2]
    for source in ([model, "--mean", "0.5", "--std", "0.25"], [tmp_path / "net"]):
        printed = run(source[0], photo, *source[1:], "--labels", labels, "--top", 2)
        rows = re.findall(r"^(\d) +([\d.]+)% +\[b\](\w)", printed, re.MULTILINE)
        assert [(int(n), name) for n, _, name in rows] == [(n, "abcde"[n]) for n in best]
        np.testing.assert_allclose([float(x) / 100 for _, x, _ in rows], expected[best], atol=0.02)
        assert len(re.findall(r"^\w+_\d+ +\d+\.\d\d$", printed, re.MULTILINE)) == 10
        assert "ImageNet" not in printed
    assert re.search("this image alone.*as for ImageNet", run(model, photo), re.DOTALL)
    labels.write_text("a\nb\n")
    with pytest.raises(ConfigError, match="2 names, for 5 classes"):
        run(model, photo, "--labels", labels, "--calibrate", tmp_path)


@pytest.mark.parametrize(
    ("logits", "last", "shown"),
    [([1.0], "Identity", ["73.1"]), ([1.0, 2.0], "Sigmoid", ["88.1", "73.1"])],
)
def test_the_command_gives_independent_classes_their_own_probabilities(
    board, tmp_path, logits, last, shown
):
    m = Model(3, 2, 2)
    getattr(m, last)(m.Gemm(m.Flatten("x"), np.zeros((12, len(logits))), logits))
    Image.fromarray(PHOTOS[0]).save(photo := tmp_path / "photo.png")
    with warnings.catch_warnings(action="ignore"):  # A constant lies at the end of its range.
        assert re.findall(r"([\d.]+)%", run(m.save(tmp_path), photo)) == shown
