"""Other loaders as contenders for `measure.race`, each in a process of its own environment.

`make peers` installs them, in the folder that STOKER_PEERS names, or else in `.peers`.
"""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.measure import Contender
from stoker.prefetch.pool import usable_cores

# Each has an environment of its name. The module `with_<name>` has a function for each workload.
PEERS = {"torch": "DataLoader", "dali": "DALI on CPU", "tf": "tf.data", "ffcv": "FFCV"}
# These two share the environment "cells".
CELL_PEERS = {"annbatch": "annbatch, on its converted copy", "scdataset": "scDataset, in place"}
# And these share "shards".
SHARD_PEERS = {
    "webdataset": "WebDataset",
    "huggingface": "Hugging Face, streaming",
    "litdata": "LitData, on its converted copy",
}
VOLUME_PEERS = {"monai": "MONAI"}
# And these "forecast".
FORECAST_PEERS = {"gluonts": "GluonTS", "neuralforecast": "NeuralForecast"}
_SHARED = {"cells": CELL_PEERS, "shards": SHARD_PEERS, "forecast": FORECAST_PEERS}

_PROJECT = Path(__file__).resolve().parents[2]


@contextlib.contextmanager
def contenders(
    workload: str, data: Path, peers: Iterable[str] = tuple(PEERS)
) -> Iterator[dict[str, Contender]]:
    """The installed peers, by their full names. A call runs one epoch.

    For "cifar", `data` holds `data_batch_*.bin`; for "jpeg" and "png", class folders; for
    "segmentation" and "scale_jitter", `images` and `masks`; for "cells", `cells.h5ad`; for
    "shards", tar files; for "warps" and "own_warps", `images.npy` and `masks.npy`. For "panel",
    it is a .npy file of (series, rows).
    """
    root = Path(os.environ.get("STOKER_PEERS") or _PROJECT / ".peers").absolute()
    with contextlib.ExitStack() as stack:
        found = {}
        for peer in peers:
            name = (PEERS | CELL_PEERS | SHARD_PEERS | VOLUME_PEERS | FORECAST_PEERS)[peer]
            environment = next((x for x, sharing in _SHARED.items() if peer in sharing), peer)
            if (root / environment / "installed").exists():
                python = root / environment / "bin" / "python"
                found[name] = stack.enter_context(_serving(python, peer, workload, data))
            else:
                print(f"{name} is not installed, and is left out: make peers ONLY={environment}")
        yield found


@contextlib.contextmanager
def _serving(python: Path, peer: str, workload: str, data: Path) -> Iterator[Contender]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        arguments = [peer, workload, str(data.absolute()), scratch, str(usable_cores())]
        with subprocess.Popen(
            [python, "-m", "benchmarks.peers.serve", *arguments],
            cwd=_PROJECT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
        ) as process:

            def epoch() -> float:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(b"\n")
                if reply := process.stdout.readline():
                    return float(reply)
                log.seek(0)
                raise RuntimeError(f"{peer} failed on {workload}:\n{log.read()}")

            yield epoch
