"""Runs one suite for `against`, in any tree: it reports each figure, then waits for its turn."""

import collections
import contextlib
import importlib
import io
import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks import measure

# What suites time beside their races, in seconds, and how often each call is made.
_TIMINGS = {"_opening": 1, "_gil_seconds": 5}


def main(suite_name: str, rounds: int) -> None:
    counts = collections.Counter[str]()

    def report(name: str, value: float) -> float:
        print(json.dumps([name, value]), file=sys.__stdout__, flush=True)
        input()
        return value

    def race(
        title: str, contenders: Mapping[str, measure.Contender], seconds: float = 0.4, **_: int
    ) -> dict[str, float]:
        named = {name: run for name, run in contenders.items() if "Stoker" in name}
        for name, run in (named or contenders).items():
            run()
            for _round in range(rounds):
                report(f"{title}: {name}, a second", measure._rate(run, seconds))
        return dict.fromkeys(contenders, 1.0)

    def reporting(name: str, timing: Callable[..., float], times: int) -> Callable[..., float]:
        def run(*arguments: Any) -> float:
            counts[name] += times
            label = f"{suite_name}: {name.strip('_')} {(counts[name] - 1) // 5}, microseconds"
            return [report(label, timing(*arguments) * 1e6) for _ in range(times)][-1]

        return run

    measure.race = race
    suite = importlib.import_module(f"benchmarks.suites.{suite_name}")
    for name in _TIMINGS.keys() & vars(suite).keys():
        setattr(suite, name, reporting(name, getattr(suite, name), _TIMINGS[name]))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        suite.run(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
