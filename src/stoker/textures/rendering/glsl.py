"""The text of shaders: templates, the GLSL that samples inputs, and readable compiler logs."""

import functools
import re
import string
from importlib import resources
from typing import Any, TypeAlias

from stoker.errors import ConfigError

# For each input, its name and the index of each quad's texture in its sampler array.
Signature: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]

_VERSION = re.compile(r"^[ \t]*#[ \t]*version\b[ \t]*(\w*).*", re.MULTILINE)
_EXTENSION = re.compile(r"^[ \t]*#[ \t]*extension\b.*", re.MULTILINE)
# GLSL reserves the prefix gl_, and two underscores in a row.
_NAME = re.compile(r"(?!gl(_|$)|stoker(_|$))[A-Za-z](_?[A-Za-z0-9])*")
# Mesa writes 0:12(3), NVIDIA 0(12), and most others 0:12.
_PLACE = re.compile(r"\b0[:(](\d+)")


@functools.lru_cache(maxsize=256)
def template(filename: str, **values: Any) -> str:
    text = (resources.files(__package__) / "shaders" / filename).read_text()
    return string.Template(text).substitute(values)


def complete(shader: str, signature: Signature) -> str:
    """A whole GLSL ES 1.00 fragment shader, whose last lines are those of `shader`."""
    shader = shader.removeprefix("\ufeff")  # As read from a file that Windows saved.
    for version in _VERSION.findall(shader):
        if version != "100":
            raise ConfigError(f"shaders are GLSL ES 1.00 (#version 100), not #version {version}")
    # These directives must precede all code. They leave blank lines, to keep the numbering.
    directives = ["#version 100", *_EXTENSION.findall(shader)]
    body = _EXTENSION.sub("", _VERSION.sub("", shader))
    inputs = [_sampling(name, samplers) for name, samplers in signature]
    return "\n".join([*directives, template("prelude.glsl"), *inputs, body])


def explain(log: str, source: str, shader: str) -> str:
    """A compiler's log, numbered as `shader` is, with the source line under each message."""
    lines = source.split("\n")
    supplied = len(lines) - len(shader.split("\n"))
    report = []
    for message in filter(str.strip, log.splitlines()):
        place = _PLACE.search(message)
        if not place or not 1 <= int(place[1]) <= len(lines):
            report.append(message)
            continue
        line = int(place[1])
        if line > supplied:
            report.append(f"{message[: place.start(1)]}{line - supplied}{message[place.end() :]}")
            report.append(f"    line {line - supplied}: {lines[line - 1].strip()}")
        else:
            report += [message, f"    supplied for the inputs: {lines[line - 1].strip()}"]
    return "\n".join(report)


def _sampling(name: str, samplers: tuple[int, ...]) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(f"an input's name must be a GLSL identifier, not {name!r}")
    # GLSL ES 1.00 indexes samplers by constants only, so each quad has a function of its own.
    readers = [
        f"vec4 {name}_{quad}(vec2 at) {{ return texture2D({name}_textures[{sampler}], "
        f"{name}_coordinates({name}_origins[{quad}] + at)); }}"
        for quad, sampler in enumerate(samplers)
    ]
    choices = [f"    if (quad == {q}) value = {name}_{q}(at);" for q in range(len(samplers))]
    return template(
        "input.glsl",
        name=name,
        textures=max(samplers) + 1,
        quads=len(samplers),
        readers="\n".join(readers),
        choices="\n".join(choices),
    )
