"""Records the cases with the first release, commit fe74c57. From the repository's root:

    mkdir /tmp/release && git archive fe74c57 src | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/src python -m tests.loader.order.version_1.write

Data files that exist are left alone, so the records of unchanged cases come out the same.
"""

import json
import multiprocessing

# Later commits have no such module, so they cannot write the records by mistake.
from stoker.codecs.filters import symbols

from tests.loader.order.version_1 import cases, files


def record(group, missing):
    """The records of one group of cases, with some codecs denied their native route."""
    find = symbols.addresses

    def addresses(codec, *functions):
        if codec in missing:
            raise symbols.Unavailable(codec)
        return find(codec, *functions)

    symbols.addresses = addresses
    return {name: case.record() for name, case in getattr(cases, group).items()}


def main():
    files.make_missing()
    groups = {"CASES": [], "WITHOUT_CODECS": ["deflate", "zstd"], "WITHOUT_GZIP": ["deflate"]}
    records = {}
    for group, missing in groups.items():
        # A process looks for each codec only once.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            records |= pool.apply(record, (group, missing))
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in records.items()]
    cases.RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
