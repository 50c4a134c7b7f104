"""Whole networks: their results, what they allocate, and what they take as an image."""

import gc
import itertools
import warnings

import numpy as np
import pytest
from PIL import Image

from stoker import ConfigError, DataError, DeviceError, StokerWarning
from stoker.devices.gl import is_released
from stoker.textures import Network
from tests.devices.support import run_python
from tests.textures.network.models import FEW_IMAGES, Model, check, compare, every_layer, reference
from tests.textures.support import noise

pytestmark = FEW_IMAGES

SAME = {"kernel": (3, 3), "pads": [1] * 4}


def mobilenet():
    m = Model(3, 32, 32)
    x, channels = m.Clip(m.norm(m.conv("x", 3, 8, **SAME), 8), 0.0, 6.0), 8
    for outputs, stride in [(12, 2), (12, 1), (20, 2), (20, 1)]:
        wide = 6 * channels
        y = m.Clip(m.norm(m.conv(x, channels, wide), wide), 0.0, 6.0)
        y = m.conv(y, wide, wide, group=wide, strides=[stride] * 2, **SAME)
        y = m.norm(m.conv(m.Clip(m.norm(y, wide), 0.0, 6.0), wide, outputs), outputs)
        x, channels = y if stride > 1 else m.Add(x, y), outputs
    m.dense(m.Flatten(m.GlobalAveragePool(x)), channels, 10)
    return m


def resnet():
    m = Model(3, 32, 24)
    x = m.Relu(m.conv("x", 3, 16, (7, 7), strides=[2, 2], pads=[3] * 4))
    x, channels = m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 16
    for outputs, stride in [(16, 1), (32, 2), (32, 1)]:
        y = m.Relu(m.norm(m.conv(x, channels, outputs, strides=[stride] * 2, **SAME), outputs))
        y = m.norm(m.conv(y, outputs, outputs, **SAME), outputs)
        x = m.conv(x, channels, outputs, strides=[2, 2]) if stride > 1 else x
        x, channels = m.Relu(m.Add(y, x)), outputs
    m.dense(m.Flatten(m.GlobalAveragePool(x)), channels, 10)
    return m


@pytest.mark.parametrize(("make", "layers"), [(mobilenet, 15), (resnet, 11), (every_layer, 10)])
def test_a_network_matches_onnxruntime_in_one_draw_for_each_fused_layer(
    gl, tmp_path, calls, make, layers
):
    net = check(m := make(), gl, tmp_path, tolerance=0.02)
    built = [calls("Context", kind) for kind in ("program", "texture", "framebuffer", "buffer")]
    draws = calls("VertexArray", "render")
    net(m.images(1)[0])
    assert (built, len(draws)) == ([[], [], [], []], layers)
    names, seconds = zip(*net.profile(m.images(1)[0]), strict=True)
    assert (names[0], len(names)) == ("conv_0", layers)
    assert min(seconds) > 0


def test_what_pytorch_exports_runs(board, tmp_path):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 12, 3, 2), nn.BatchNorm2d(12), nn.Hardswish())
            self.branch = nn.Sequential(nn.Conv2d(6, 6, 3, padding=2, dilation=2), nn.SiLU())
            self.head = nn.Sequential(nn.Dropout(), nn.Linear(12 * 3 * 4, 5))

        def forward(self, x):
            kept, changed = self.stem(nn.functional.pad(x, (0, 1, 0, 1))).chunk(2, dim=1)
            x = torch.cat([kept, self.branch(changed)], dim=1)
            n, c, h, w = x.shape
            x = x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, -1, h, w)
            return self.head(nn.functional.avg_pool2d(x, 2).view(x.size(0), -1))

    torch.manual_seed(0)
    images, path = torch.randn(8, 3, 12, 16), tmp_path / "net.onnx"
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}, "dynamo": False}
        torch.onnx.export(Net().eval(), (images[:1],), path, **options)
    compare(path, images.numpy(), board, tolerance=0.03)


def test_each_channel_has_a_range_of_its_own(gl, tmp_path):
    m, scales = Model(4, 8, 8), np.array([1e-4, -1, 1e4, 1]).reshape(4, 1, 1)
    offsets = np.array([0, 0, 0, 1000.0]).reshape(4, 1, 1)
    x = m.Add(m.Mul(m.conv("x", 4, 4), scales), offsets)
    m.Conv(x, np.diag(1 / scales.ravel()).reshape(4, 4, 1, 1), -offsets.ravel())
    check(m, gl, tmp_path, tolerance=0.008)


def test_constant_and_dead_channels_do_no_harm(gl, tmp_path):
    m, gains = Model(4, 6, 6), np.array([0, 0, 1e-30, 1, 1]).reshape(5, 1, 1)
    x = m.Add(m.Mul(m.conv("x", 4, 5), gains), np.array([0, 2, 0, -100, 100.0]).reshape(5, 1, 1))
    m.conv(m.Concat(m.Clip(x, 0.0, 6.0), m.HardSwish(x), axis=1), 10, 3, **SAME)
    check(m, gl, tmp_path, tolerance=0.008)


def test_logits_have_room_and_sixteen_bits_even_from_one_image(gl, tmp_path):
    m = Model(20)
    m.dense("x", 20, 100)
    path, images = m.save(tmp_path), m.images(5)
    net, expected = Network.from_onnx(path, images[:1], gl), reference(path, images)
    np.testing.assert_allclose([net(x) for x in images], expected, atol=np.ptp(expected) / 10_000)


@pytest.mark.parametrize(
    ("activation", "cut"), [("Identity", (-8, 8)), ("Relu", (8,)), ("Sigmoid", ())]
)
def test_an_output_beyond_its_range_is_reported(board, tmp_path, activation, cut):
    m = Model(400)
    getattr(m, activation)(m.MatMul("x", np.ones((400, 1))))
    net = Network.from_onnx(m.save(tmp_path), m.images(8), board)
    for value in (-8, 8):
        expected = pytest.warns(StokerWarning, match="cut off")
        with expected if value in cut else warnings.catch_warnings(action="error"):
            net(np.full(400, value))


def test_too_few_calibration_images_are_reported(board, tmp_path):
    path, images = (m := every_layer()).save(tmp_path), m.images(16)
    with pytest.warns(StokerWarning, match="too few calibration images: with 15"):
        Network.from_onnx(path, images[:15], board)
    with warnings.catch_warnings(action="error", category=StokerWarning):
        Network.from_onnx(path, images, board)


def test_layers_of_any_width_share_their_shaders(gl, tmp_path, calls):
    def chain(*widths):
        m, x = Model(widths[0], 3, 2), "x"
        for inputs, outputs in itertools.pairwise(widths):
            x = m.Relu(m.conv(x, inputs, outputs, **SAME))
        check(m, gl, tmp_path, tolerance=0.03)

    chain(4, 4, 4, 4)
    programs = calls("Context", "program")
    chain(3, 300, 70, 9, 33)
    assert programs == []


@pytest.mark.parametrize("outputs", [(700, 1, 1), (131, 5, 3)])
def test_weights_beyond_one_texture_take_several_passes(gl, tmp_path, calls, monkeypatch, outputs):
    m, made = Model(40, *outputs[1:]), calls("Context", "texture")
    m.conv("x", 40, outputs[0], (1, 3), pads=[0, 1, 0, 1])
    monkeypatch.setattr(gl, "max_texture_size", 40)
    check(m, gl, tmp_path)
    assert len(made) > 5
    assert np.max(made) <= 40


def test_a_tensor_beyond_one_texture_is_refused_by_name(board, tmp_path):
    m = Model(1, 2, 2)
    m.conv("x", 1, 1, pads=[0, 0, 0, 1100])
    with pytest.raises(DeviceError, match=r"'conv_0'.*limit is 2048"):
        Network.from_onnx(m.save(tmp_path), m.images(1), board)


# The most bytes alive at once: around the first depthwise layer, and around the stem.
@pytest.mark.parametrize(
    ("make", "alive"), [(mobilenet, 48 * (32**2 + 16**2)), (resnet, 2 * 3 * 768 + 16 * 192)]
)
def test_activations_take_at_most_twice_what_is_alive_at_once(gl, tmp_path, calls, make, alive):
    targets = calls("Context", "framebuffer")
    sampled = calls("Texture", "use")
    net = check(make(), gl, tmp_path, tolerance=0.02)
    written = calls("Texture", "write")
    net(np.zeros(net.input_shape))
    assert alive <= sum(4 * x.width * x.height for x in {*targets, *written}) <= 2 * alive

    del net
    gc.collect()
    gl.activate()
    assert all(map(is_released, sampled))


def test_opengl_es_needs_no_extension_and_no_moderngl(board, tmp_path):
    m = every_layer()
    check(m, board, tmp_path, tolerance=0.02).save(tmp_path / "net")
    expected = reference(m.save(tmp_path), np.ones((1, *m.shape), "f4"))[0]
    from OpenGL import GLES2

    board.activate()
    # Without the one for any size of texture, Mesa also drops what 2.0 itself allows of that.
    extensions = GLES2.glGetString(GLES2.GL_EXTENSIONS).decode().split()
    off = " ".join(f"-{x}" for x in extensions if x != "GL_OES_texture_npot")
    script = f"""
import sys
sys.modules["moderngl"] = sys.modules["onnx"] = None
import numpy as np
from stoker.devices.gles import egl
from stoker.textures import Network
egl._lists_devices = lambda: False
print(*Network.load({str(tmp_path / "net")!r})(np.ones({m.shape})))
"""
    printed = run_python(script, MESA_EXTENSION_OVERRIDE=off, EGL_PLATFORM="surfaceless")
    np.testing.assert_allclose(
        np.array(printed.splitlines()[-1].split(), float), expected, atol=0.01
    )


@pytest.fixture
def copying(tmp_path):
    """A model whose output is its input."""
    m = Model(3, 4, 6)
    m.Identity("x")
    return m.save(tmp_path)


def test_a_photograph_is_turned_upright_cropped_and_normalised(board, tmp_path, copying):
    pixels, folder = noise(4, 10, 3), tmp_path / "photos"
    (folder / "class").mkdir(parents=True)
    (folder / "notes.txt").write_text("not an image")
    (folder / "._turned.png").write_text("what macOS leaves")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(turned := folder / "class" / "turned.PNG", exif=exif)
    mean, std = np.array([0.2, 0.4, 0.6]), 0.25
    net = Network.from_onnx(copying, folder, board, mean=mean, std=std)
    expected = ((pixels[:, 2:8] / 255 - mean) / std).transpose(2, 0, 1)
    with Image.open(turned) as opened:
        for image in (pixels, Image.fromarray(pixels), turned, str(turned), opened, expected):
            np.testing.assert_allclose(net(image), expected, atol=1e-3)
    np.testing.assert_array_equal(net(pixels[..., 0]), net(Image.fromarray(pixels[..., 0])))


def test_a_tensor_of_bytes_is_never_taken_for_the_models_own_units(board, copying):
    torch = pytest.importorskip("torch")
    photos = torch.tensor(np.stack([noise(4, 6, 3)] * 2))
    net = Network.from_onnx(copying, photos, board, mean=0, std=1)
    np.testing.assert_allclose(net(photos[0]), photos[0].permute(2, 0, 1) / 255, atol=1e-3)
    with pytest.raises(ConfigError, match=r"must be \(height, width"):
        Network.from_onnx(copying, photos.permute(0, 3, 1, 2), board, mean=0, std=1)


def test_a_photograph_of_unknown_scale_is_named(board, tmp_path, copying):
    Image.fromarray(np.zeros((4, 6), np.uint16)).save(tmp_path / "depth.png")
    with pytest.raises(DataError, match=r"depth\.png.*mode I;16"):
        Network.from_onnx(copying, tmp_path, board, mean=0, std=1)


def test_any_photograph_is_in_range_however_dull_the_samples(board, copying):
    net = Network.from_onnx(copying, np.full((1, 4, 6, 3), 9, np.uint8), board, mean=0, std=1)
    np.testing.assert_allclose(net(np.full((4, 6, 3), 255, np.uint8)), 1, atol=1e-3)


def test_weights_may_lie_in_a_file_beside_the_model(board, tmp_path):
    m = every_layer()
    path = m.save(tmp_path, save_as_external_data=True, location="weights", size_threshold=0)
    compare(path, m.images(8), board, tolerance=0.02)
    (tmp_path / "weights").unlink()
    with pytest.raises(DataError, match="weights"):
        Network.from_onnx(path, m.images(1), board)


def test_weights_outside_the_models_folder_are_not_read(board, tmp_path):
    m = every_layer()
    path = m.save(tmp_path, save_as_external_data=True, location="xxxweights", size_threshold=0)
    (tmp_path / "xxxweights").rename(tmp_path / "weights")
    (inner := tmp_path / "inner" / "model.onnx").parent.mkdir()
    inner.write_bytes(path.read_bytes().replace(b"xxxweights", b"../weights"))
    with pytest.raises(DataError, match=r"\.\./weights"):
        Network.from_onnx(inner, m.images(1), board)


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (np.zeros((1, 3, 4, 6)), ConfigError, r"takes \(3, 4, 6\) without a batch axis"),
        (noise(4, 6, 3), ConfigError, "needs mean= and std="),
        (Image.new("RGB", (6, 4)), ConfigError, "needs the mean= and std="),
        (np.full((3, 4, 6), np.nan), ConfigError, "finite"),
        (np.full((3, 4, 6), 255), DataError, "same units"),
    ],
)
def test_a_wrong_image_is_named(board, copying, image, error, message):
    net = Network.from_onnx(copying, noise(2, 3, 4, 6) / 255, board)
    with pytest.raises(error, match=message):
        net(image)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"calibrate": []}, ConfigError, "holds no image"),
        ({"calibrate": None}, ConfigError, "several images"),
        ({"calibrate": "nowhere"}, ConfigError, "or their folder"),
        ({"calibrate": np.zeros((3, 4, 6))}, ConfigError, r"not \(4, 6\)"),
        ({"calibrate": [__file__], "mean": 0, "std": 1}, DataError, "cannot be read as an image"),
        ({"mean": 0.5}, ConfigError, "both mean and std"),
        ({"mean": [0, 0], "std": 1}, ConfigError, "one number or 3"),
        ({"mean": 0, "std": 0}, ConfigError, "positive"),
        ({"path": __file__}, DataError, "cannot be read as an ONNX model"),
        ({"path": "missing.onnx"}, DataError, "missing.onnx"),
        ({"device": "cpu"}, ConfigError, '"gles"'),
    ],
)
def test_a_wrong_import_is_named(board, copying, options, error, message):
    arguments = {"path": copying, "calibrate": np.zeros((1, 3, 4, 6)), "device": board}
    with pytest.raises(error, match=message):
        Network.from_onnx(**arguments | options)
