"""The "gl" and "gles" back ends themselves."""

import re

import numpy as np
import pytest

import stoker
from stoker import textures
from stoker.devices import gles
from stoker.devices.registry import survey
from tests.devices.support import run_python
from tests.textures.support import noise, stored


def test_the_survey_names_the_renderer(desktop, board):
    details = {status.name: status.detail for status in survey() if status.works}
    assert desktop.context.info["GL_RENDERER"] in details["gl:0"]
    assert "OpenGL ES 2.0 " in details["gles:0"]


def test_a_binding_is_needed_only_for_its_device():
    script = """
import sys
sys.modules["moderngl"] = sys.modules["OpenGL"] = sys.modules["onnx"] = None
import stoker.textures
for name in ("gl", "gles"):
    try:
        stoker.device(name)
    except stoker.DeviceError as error:
        print(error)
"""
    assert re.findall(r'pip install "\.\[(\w+)\]"', run_python(script)) == ["gl", "gles"]


@pytest.mark.parametrize("kind", ["gl", "gles"])
def test_a_missing_device_says_what_it_needs(opened, kind):
    opened(kind)
    with pytest.raises(stoker.DeviceError, match=rf"{kind}:99 cannot be opened.*libegl1"):
        stoker.device(f"{kind}:99")


def test_a_driver_that_stops_at_opengl_3_1_is_enough(desktop):
    script = """
import os
os.environ["MESA_GL_VERSION_OVERRIDE"] = "3.1"
import stoker
from stoker import textures
storage = textures.Storage("gl", textures.Size(1, 1, 4), pad=0)
textures.Binder().run("void main() { gl_FragColor = vec4(0.2); }", storage)
print(list(storage.view().texture().read()))
"""
    assert "[51, 51, 51, 51]" in run_python(script)


def test_only_textures_can_be_allocated(gl):
    with pytest.raises(stoker.DeviceError, match="only RGBA8"):
        gl.allocate((8, 3, 32, 32), np.dtype("float32"))


def test_textures_need_a_gl_device():
    with pytest.raises(stoker.ConfigError, match='need the device "gl"'):
        textures.Storage("cpu", textures.Size(1, 1, 4))


def test_a_context_has_one_device(desktop, own_context):
    assert stoker.device(own_context) is stoker.device(own_context)
    assert stoker.device(desktop.context) is desktop


def test_two_contexts_take_turns_on_one_thread(gl, own_context):
    tensors = [noise(4, 4, 8, seed=seed) for seed in (0, 1)]
    storages = [stored(gl, tensors[0]), stored(own_context, tensors[1])]
    results = [textures.max_pool2d(storage, 1) for storage in storages]
    np.testing.assert_array_equal([result.read() for result in results], tensors)


def test_a_released_context_is_reported(own_context):
    storage = stored(own_context, noise(2, 2, 4))
    own_context.release()
    with pytest.raises(stoker.DeviceError, match="has been released"):
        storage.push()


def test_a_forked_child_is_refused_and_the_parent_exits_cleanly(desktop):
    script = """
import os, stoker
from stoker.textures import Size, Storage
storage = Storage("gl", Size(2, 2, 4))
if os.fork() == 0:
    try:
        storage.allocate()
    except stoker.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
storage.allocate()
"""
    assert "does not survive a fork" in run_python(script)


def test_opengl_es_without_high_precision_is_refused(board, monkeypatch):
    monkeypatch.setattr(board.binding.GL, "glGetShaderPrecisionFormat", lambda *arguments: None)
    with pytest.raises(stoker.DeviceError, match="no highp"):
        gles.open_device(0)
