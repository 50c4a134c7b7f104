"""Data for the tests of batches on devices, and ways to compare those with the host's."""

import numpy as np

import stoker
from stoker import transforms as T

IMAGES = np.random.default_rng(0).integers(256, size=(403, 3, 8, 10), dtype=np.uint8)
LABELS = np.arange(len(IMAGES)) * 7
AUGMENT = [
    T.RandomCrop((7, 9), padding=2),
    T.RandomHorizontalFlip(),
    T.ToFloat(),
    T.Normalize([0.4, 0.5, 0.6], [0.2, 0.25, 0.3]),
]


def pictures():
    return stoker.Arrays({"image": IMAGES, "label": LABELS})


class Counted(stoker.Source):
    """The same samples as `pictures`. It notes each that it reads, and fails on the `damaged`."""

    def __init__(self, damaged=frozenset()):
        self.fields, self.damaged, self.read_ids = pictures().fields, damaged, []

    def __len__(self):
        return len(IMAGES)

    def read(self, ids, out):
        if self.damaged.intersection(ids.tolist()):
            raise OSError("unreadable")
        self.read_ids += ids.tolist()
        out["image"][:], out["label"][:] = IMAGES[ids], LABELS[ids]


def fetch(batches):
    """Each batch as a dict of NumPy arrays, taken before the next one is asked for."""
    return [
        {
            name: values.copy() if isinstance(values, np.ndarray) else values.get()
            for name, values in (batch.items() if isinstance(batch, dict) else enumerate(batch))
        }
        for batch in batches
    ]


def assert_same(batches, expected):
    """Floats agree to float32 rounding, and all else exactly."""
    assert [list(batch) for batch in batches] == [list(batch) for batch in expected]
    for batch, reference in zip(batches, expected, strict=True):
        for name, values in batch.items():
            other = reference[name]
            assert (values.dtype, values.shape) == (other.dtype, other.shape), name
            close = values.dtype.kind == "f" and np.abs(values - other).max() <= 1e-6
            assert close or np.array_equal(values, other), name
