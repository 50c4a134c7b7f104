"""Race this checkout against a commit: `python -m benchmarks.against REVISION [suite ...]`.

Each tree runs its own suites in a process of its own. The two take turns at every timing, so that
both meet the same machine, and only Stoker's own contenders are run.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOADER_SUITES = ["cifar", "h5_plain", "h5_gzip", "h5_scale", "jpeg", "samples", "overhead"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("suites", nargs="*", default=LOADER_SUITES)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # Suites look for real data beside their checkout.
        (Path(folder) / "shared").symlink_to(ROOT.parent / "shared")
        (other := Path(folder) / "tree").mkdir()
        archive = subprocess.check_output(["git", "archive", arguments.revision], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=other, check=True)
        print(f"{'':<72}{arguments.revision:>14}{'this':>14}{'ratio':>8}")
        for suite in arguments.suites:
            _compare(*_in_turns([other, ROOT], suite, arguments.rounds))


def _in_turns(trees: list[Path], suite: str, rounds: int) -> list[dict[str, list[float]]]:
    """Each tree's figures by name. One tree waits while the other runs."""
    runners = [_turns(tree, suite, rounds) for tree in trees]
    figures: list[dict[str, list[float]]] = [{} for _ in trees]
    for turn in itertools.zip_longest(*runners):
        for found, figure in zip(figures, turn, strict=True):
            if figure:
                found.setdefault(figure[0], []).append(figure[1])
    return figures


def _turns(tree: Path, suite: str, rounds: int) -> Iterator[tuple[str, float]]:
    command = [sys.executable, ROOT / "benchmarks" / "turns.py", suite, str(rounds)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree / "src"), str(tree)])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tree, env=environment, **pipes) as process:
        for line in process.stdout:
            yield json.loads(line)
            print(file=process.stdin, flush=True)
    if process.returncode:
        raise SystemExit(f"the suite {suite} failed in {tree}")


def _compare(theirs: dict[str, list[float]], ours: dict[str, list[float]]) -> None:
    """The ratio is the median over turns, which cancels the machine's drift."""
    for name in (name for name in ours if name in theirs):
        pairs = zip(ours[name], theirs[name], strict=True)
        ratio = statistics.median(own / other for own, other in pairs)
        medians = (statistics.median(figures[name]) for figures in (theirs, ours))
        print(f"{name[:71]:<72}{''.join(f'{x:>14,.3f}' for x in medians)}{ratio:>8.3f}", flush=True)


if __name__ == "__main__":
    main()
