"""Chooses the extra, "cuda12" or "cuda13", to advise when CuPy is missing."""

import importlib.util
import re
from pathlib import Path


def cuda_extra() -> str:
    """The one for the installed PyTorch's CUDA. pip cannot install the other beside it."""
    return "cuda13" if _cuda_of_torch() >= 13 else "cuda12"


def _cuda_of_torch() -> int:
    """Its major version, or 0. It is read from a file, since importing PyTorch takes seconds."""
    try:
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            return 0
        text = Path(spec.origin).with_name("version.py").read_text(encoding="utf-8")
    except (OSError, ValueError):
        return 0
    # The line is like this one: cuda: Optional[str] = '13.0'
    found = re.search(r"""^cuda\b[^=\n]*= *['"](\d+)""", text, re.MULTILINE)
    return int(found[1]) if found else 0
