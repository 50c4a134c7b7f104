"""Runs in a peer's environment: one epoch for each line read, answered with its sample count."""

import importlib
import os
import sys
from pathlib import Path

from benchmarks.peers.workloads import Setting


def main(environment: str, workload: str, data: str, scratch: str, cores: str) -> None:
    # The peers print to standard output, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    peer = importlib.import_module(f"benchmarks.peers.with_{environment}")
    epoch = getattr(peer, workload)(Setting(Path(data), Path(scratch), int(cores)))
    for _ in sys.stdin:
        print(epoch(), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
