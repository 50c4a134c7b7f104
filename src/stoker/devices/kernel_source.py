"""The text that a device compiles: the dialect header, definitions, then the kernel's source."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from stoker.errors import DeviceError

# A `.cl` file, C text, or several of them to be joined in order.
Source: TypeAlias = Path | str | tuple[Path | str, ...]

# What `-D` gives a compiler. A float becomes a float32 literal, and text is C code on one line.
Defines: TypeAlias = Mapping[str, int | float | str | np.number[Any]]

_DIALECT = Path(__file__).with_name("dialect.cl")


def assemble(source: Source, definitions: str = "") -> str:
    """The whole module. A compiler's messages count lines within each part."""
    parts = source if isinstance(source, tuple) else (source,)
    return "\n".join([_numbered(_DIALECT), definitions, *map(_numbered, parts)])


def define_lines(defines: Defines) -> str:
    """`#define` lines, since drivers disagree on how to quote an option that has spaces."""
    return "\n".join(_define_line(name, defines[name]) for name in sorted(defines))


def c_type(dtype: DTypeLike) -> str:
    """The dialect's name for an element. Booleans and 16-bit floats are unsigned integers."""
    dtype = np.dtype(dtype)
    if dtype.isnative and dtype.kind in "iu":
        return f"{dtype.name}_t"
    names = {
        "bool": "uint8_t",
        "float16": "uint16_t",
        "bfloat16": "uint16_t",
        "float32": "float",
        "float64": "double",
    }
    if not dtype.isnative or dtype.name not in names:
        raise DeviceError(f"kernels have no type for {dtype}")
    return names[dtype.name]


def _numbered(part: Path | str) -> str:
    if isinstance(part, str):
        return f'#line 1 "source"\n{part}\n'
    try:
        text = part.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DeviceError(f"the kernel source {part} cannot be read: {error}") from error
    label = re.sub(r"[^\w.-]", "_", part.name, flags=re.ASCII)
    return f'#line 1 "{label}"\n{text}\n'


def _define_line(name: str, value: object) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise DeviceError(f"{name!r} cannot be defined for a kernel: it is not a C name")
    if isinstance(value, int | np.integer | np.bool_):
        return f"#define {name} {int(value)}"
    if isinstance(value, float | np.floating):
        return f"#define {name} ({_float_literal(float(value))})"
    if isinstance(value, str) and value.isprintable() and not value.rstrip().endswith("\\"):
        return f"#define {name} {value}"
    raise DeviceError(f"{name} must be defined as a number or one line of C, not {value!r}")


def _float_literal(value: float) -> str:
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{value!r}f"
