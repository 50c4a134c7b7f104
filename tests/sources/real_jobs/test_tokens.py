import numpy as np

from tests.sources.real_jobs import files
from tests.sources.real_jobs.support import AMPLE, assert_each_once, cook, two_epochs


def test_packed_tokens():
    shards = [tokens.astype(np.int64) for tokens in files.fineweb()]
    runs = [x[k : k + 1025] for x in shards for k in range(0, len(x) - 1024, 1024)]
    epochs = two_epochs(cook("Packed tokens")["loader"], AMPLE, compressed=False)
    assert_each_once(epochs, [{"x": run[:-1], "y": run[1:]} for run in runs])
