"""`python -m tests.stress.damage KIND SEED` repeats one trial, and leaves its sound files."""

import sys
import tempfile
from pathlib import Path

from tests.stress.damage import arrays, documents, files
from tests.stress.damage.trials import Trials

kind, seed = sys.argv[1:]
print(folder := Path(tempfile.mkdtemp(), "damaged"))
make = (arrays.KINDS | files.KINDS | documents.KINDS)[kind]
print(Trials(kind, make, folder).run(int(seed), print))
