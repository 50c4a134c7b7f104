import re
import shutil
import subprocess

import pytest

import stoker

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
def gl(validate, compiled):
    """The headless device. From here on, every shader that compiles is validated too."""
    try:
        device = stoker.device("gl")
    except stoker.DeviceError as error:
        pytest.skip(str(error))
    context_type = type(device.context)
    build = context_type.program

    def build_and_validate(context, vertex_shader, fragment_shader):
        program = build(context, vertex_shader, fragment_shader)
        validate(vertex_shader, "vert")
        validate(fragment_shader, "frag")
        compiled.append(fragment_shader)
        return program

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context_type, "program", build_and_validate)
        yield device


@pytest.fixture
def own_context(gl):
    """A context as a caller would make it."""
    import moderngl

    context = moderngl.create_context(standalone=True, backend="egl")
    yield context
    context.release()


@pytest.fixture
def calls(gl, monkeypatch):
    """`calls("Texture", "use")` is a list that gains the object of each such moderngl call."""
    import moderngl

    def calls(owner, method):
        seen, original = [], getattr(getattr(moderngl, owner), method)

        def spy(self, *arguments, **options):
            seen.append(self)
            return original(self, *arguments, **options)

        monkeypatch.setattr(getattr(moderngl, owner), method, spy)
        return seen

    return calls
