"""Replays the cases of some seeds."""

import argparse
import sys

from tests.stress.compositions.cases import run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("seeds", type=int, nargs="+")
parser.add_argument("--size", type=int, default=1, help="times the usual data")
arguments = parser.parse_args()
failures, reached, growth = run(arguments.seeds, arguments.size)
print(*failures, f"Reached: {reached}", f"Growth: {growth}", sep="\n")
sys.exit(bool(failures))
