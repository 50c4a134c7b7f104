import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RECORD_BYTES = 3073


def test_shaders_classify_cifar_as_pytorch_does(desktop, shared_data, tmp_path):
    pytest.importorskip("torch")
    # All the training images, but few test images: each takes milliseconds on llvmpipe.
    for path in (shared_data / "cifar10" / "from-jpeg").iterdir():
        end = 300 * RECORD_BYTES if path.name == "test_batch.bin" else None
        (tmp_path / path.name).write_bytes(path.read_bytes()[:end])
    report = subprocess.check_output(
        [sys.executable, ROOT / "examples" / "shader_cifar.py", tmp_path, "--epochs", "1"],
        env={**os.environ, "PYTHONPATH": str(ROOT / "src"), "OMP_NUM_THREADS": "1"},
        text=True,
    )
    pytorch, shaders, same = map(float, re.findall(r"([\d.]+)%", report))
    assert pytorch > 30
    assert abs(shaders - pytorch) <= 2
    assert same > 90
