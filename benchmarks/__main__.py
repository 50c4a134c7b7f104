"""Run every benchmark suite, or those named: `python -m benchmarks [suite ...]`."""

import argparse
import importlib
import json
import pkgutil
import tempfile
from pathlib import Path

from benchmarks import measure, suites


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=", ".join(known))
    parser.add_argument("--save", type=Path, help="where to write the figures, as JSON")
    arguments = parser.parse_args()
    chosen = arguments.suites or known
    if unknown := set(chosen) - set(known):
        parser.error(f"no suite {', '.join(unknown)}; choose from {', '.join(known)}")
    print(measure.machine())
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            print(f"\n## {name}")
            importlib.import_module(f"benchmarks.suites.{name}").run(Path(folder))
    if arguments.save:
        found = {"machine": measure.machine(), "races": measure.results, "figures": measure.figures}
        arguments.save.write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
