import os
import re
import shutil
import subprocess

import pytest

import stoker
from stoker.devices import gles

# Read when the driver loads. Mesa would otherwise give its newest OpenGL ES.
os.environ["MESA_GLES_VERSION_OVERRIDE"] = "2.0"

# The optional freedoms of GLSL ES 1.00 (its appendix A), which the smallest GPUs lack.
FREEDOMS = r"^(nonInductiveForLoops|whileLoops|doWhileLoops|general\w+Indexing) 1$"


@pytest.fixture(scope="session")
def validate(tmp_path_factory):
    """`validate(source, stage)` fails unless that is GLSL ES 1.00 at its strictest."""
    if not shutil.which("glslangValidator"):
        pytest.skip("needs glslangValidator (Debian: glslang-tools)")
    folder = tmp_path_factory.mktemp("glslang")
    limits = subprocess.check_output(["glslangValidator", "-c"], text=True)
    (folder / "strict.conf").write_text(re.sub(FREEDOMS, r"\1 0", limits, flags=re.MULTILINE))
    passed = set()

    def validate(source, stage):
        if source not in passed:
            assert source.startswith("#version 100\n")
            (folder / f"shader.{stage}").write_text(source)
            command = ["glslangValidator", "strict.conf", f"shader.{stage}"]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert result.returncode == 0, f"{result.stdout}\n{source}"
            passed.add(source)

    return validate


@pytest.fixture(scope="session")
def compiled():
    """Every fragment shader that the driver has compiled so far."""
    return []


@pytest.fixture(scope="session")
def opened(validate, compiled):
    """`opened(name)` is that device. From then on, each shader of its kind is validated too."""
    watched = set()

    def watch(context_type, build):
        def build_and_validate(context, vertex_shader, fragment_shader):
            program = build(context, vertex_shader, fragment_shader)
            validate(vertex_shader, "vert")
            validate(fragment_shader, "frag")
            compiled.append(fragment_shader)
            return program

        patch.setattr(context_type, "program", build_and_validate)
        watched.add(context_type)

    def opened(name):
        try:
            device = stoker.device(name)
        except stoker.DeviceError as error:
            pytest.skip(str(error))
        if (context_type := type(device.context)) not in watched:
            watch(context_type, context_type.program)
        return device

    with pytest.MonkeyPatch.context() as patch:
        yield opened


@pytest.fixture(scope="session")
def desktop(opened):
    return opened("gl")


@pytest.fixture(scope="session")
def board(opened):
    """OpenGL ES as on a small board. What is past its limits fails, as it would in that driver."""
    opened("gles")
    device = gles.open_device(0)
    device.units, device.max_texture_size, device.max_uniform_vectors = 8, 2048, 16
    context = device.context
    context.default_texture_unit = 7

    def texture(size, *arguments):
        assert max(size) <= 2048
        return type(context).texture(context, size, *arguments)

    def program(*shaders):
        linked = type(context).program(context, *shaders)
        samplers = set(re.findall(r"sampler2D (\w+)", shaders[1]))
        lengths = {name: linked[name].array_length for name in linked}
        assert sum(n for name, n in lengths.items() if name in samplers) <= 8
        rows = (
            n * -(-linked[x].element_size // 16) for x, n in lengths.items() if x not in samplers
        )
        assert sum(rows) <= 16
        return linked

    context.texture, context.program = texture, program
    return device


@pytest.fixture(scope="session", params=["gl", "gles", "board"])
def gl(request, opened):
    """Desktop OpenGL, OpenGL ES 2.0, and that within a small board's limits."""
    return request.getfixturevalue("board") if request.param == "board" else opened(request.param)


@pytest.fixture
def own_context(desktop):
    """A context as a caller would make it."""
    import moderngl

    context = moderngl.create_context(standalone=True, backend="egl")
    yield context
    context.release()


@pytest.fixture
def calls(gl, monkeypatch):
    """`calls("Texture", "use")` is a list that gains the first argument of each such call."""

    def calls(owner, method):
        owner = gl.context if owner == "Context" else getattr(gl.binding, owner)
        seen, original = [], getattr(owner, method)

        def spy(first, *arguments, **options):
            seen.append(first)
            return original(first, *arguments, **options)

        monkeypatch.setattr(owner, method, spy)
        return seen

    return calls
