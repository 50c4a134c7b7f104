"""Resident CIFAR on CUDA, the host's side alone: the simulated driver, and kernels that do nothing.

This is the most that any GPU can be fed. The time includes the simulator's own, whose calls are
Python. It must be installed before CuPy is imported, so the suite runs in a process of its own.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import stoker
from benchmarks import measure
from benchmarks.datasets import write_cifar
from benchmarks.suites.cifar import TRANSFORM

TARGETS = {100: 10, 512: 30}  # Million images a second, by batch size.
# Lots of batches are sized by the card's memory. This is an H100's.
CARD_BYTES = 80 << 30


def run(folder: Path) -> None:
    if not importlib.util.find_spec("cupy"):
        print("This is left out: it needs CuPy, from requirements-dev.txt")
        return
    sys.stdout.flush()
    command = [sys.executable, "-m", __name__, write_cifar(folder / "cifar")]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


def _measure(data: Path) -> None:
    from tests.devices.simulated_cuda import install, kernels

    install.install()
    kernels.Kernel.prepare = lambda *arguments: lambda: None
    stoker.device("cuda:0").memory_bytes = CARD_BYTES
    source = stoker.Cifar(data)
    contenders = {f"Stoker, batch {size}": _epochs(source, size) for size in TARGETS}
    rates = measure.race("cifar, resident, with empty kernels", contenders)
    for (size, target), rate in zip(TARGETS.items(), rates.values(), strict=True):
        measure.verdict(f"million images a second at batch {size}", rate / 1e6, at_least=target)


def _epochs(source: stoker.Source, batch_size: int) -> measure.Contender:
    options = {"shuffle": True, "transform": TRANSFORM, "device_memory": "200MB"}
    loader = stoker.Loader(source, batch_size, device="cuda:0", **options)
    return lambda: sum(len(batch["label"]) for batch in loader)


if __name__ == "__main__":
    _measure(Path(sys.argv[1]))
