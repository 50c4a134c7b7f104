"""Random transforms for a composition, and the check of its samples and batches."""

import numpy as np

import stoker
from stoker import transforms as T
from tests.stress.compositions.model import Photo

SIDE, FILL = 8, 5
# Each other shape would compile a kernel.
FUSED = [stoker.Field((2, 11, 13), np.int16), stoker.Field((2, 6, 6), np.int16)]
TRANSFORMS = ["CenterCrop", "PadTo", "RandomHorizontalFlip", "Map", "MapBatch", "MixUp"]


def assert_same(found, expected):
    if expected.dtype != object:
        is_alike = (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if not (is_alike and np.array_equal(found, expected)):  # This is the quicker test.
            np.testing.assert_array_equal(found, expected, strict=True)
    elif isinstance(expected.flat[0], Photo):
        frames = [x.pixels for x in expected.flat]
        assert_same(found, np.stack(frames).reshape(*expected.shape, *frames[0].shape))
    else:
        assert np.shape(found) == expected.shape or not expected.shape
        for one, other in zip(
            found.flat if expected.shape else [found], expected.flat, strict=True
        ):
            assert_same(np.asarray(one), np.asarray(other))


def holds(values, kind):
    return values.dtype == object and isinstance(values.flat[0], kind)


def negated(values):
    return -values


def with_marks(batch):
    ids = batch["_id"]
    return batch | {"mixed": ids[:, None].astype("f4"), "class": ids % 3}


class Batches:
    """`options` are for a loader, whose batches `check` compares with the model."""

    def __init__(self, rng, source, model):
        self._model, self._fields, self._checks, entries = model, source.fields, {}, {}
        for name, example in model.samples[0].values.items():
            field = source.fields[name]
            if holds(example, Photo):
                entries[name], self._checks[name] = [T.CenterCrop(SIDE)], self._check_cropped
            elif -1 in field.shape or (holds(example, np.ndarray) and rng.random() < 0.5):
                is_rows = -1 not in field.shape and example.flat[0].ndim < 3
                size = 64 if is_rows and rng.random() < 0.3 else "longest"
                multiple = 1 if size == 64 else int(rng.choice([1, 8]))
                entries[name] = [T.PadTo(size, FILL, multiple=multiple)]
                self._checks[name] = self._check_padded
            elif field in FUSED and rng.random() < 0.7:
                entries[name] = [T.RandomHorizontalFlip(), T.ToFloat()]
                self._checks[name] = self._check_flipped
            elif field.dtype.kind in "if" and rng.random() < 0.05:
                entries[name], self._checks[name] = [T.Map(negated)], self._check_negated
        steps = [T.MapBatch(with_marks), T.MixUp(num_classes=3, image="mixed", label="class")]
        self._steps = steps[: rng.choice([0, 0, 0, 0, 1, 2])]
        self.transform = [entries, *self._steps] if self._steps else entries or None
        self.used = [type(x).__name__ for y in (*entries.values(), self._steps) for x in y]
        self.sized = [
            name
            for name, x in model.samples[0].values.items()
            if holds(x, np.ndarray) or (-1 in source.fields[name].shape and not holds(x, Photo))
        ]

    def check(self, batch):
        """Gives the ids of its samples."""
        batch = dict(batch)
        ids = batch.pop("_id")
        valid = batch.pop("_valid", ids >= 0)
        assert (valid == (ids >= 0)).all()
        if self._steps:
            self._check_steps(ids[valid], batch.pop("mixed")[valid, 0], batch.pop("class")[valid])
        for place in np.flatnonzero(valid):
            found = {name: x[place] for name, x in batch.items()}
            expected = self._model.expected(ids[place], found.get("_origin"))
            for name, values in expected.items():
                try:
                    self._checks.get(name, self._check_plain)(found, name, values)
                except AssertionError as error:
                    error.add_note(f"in the field {name!r} of sample {ids[place]}")
                    raise
            assert not found, list(found)
        return ids[valid].tolist()

    def _check_plain(self, found, name, expected):
        assert_same(found.pop(name), expected)

    def _check_negated(self, found, name, expected):
        assert_same(found.pop(name), -expected)

    def _check_flipped(self, found, name, expected):
        values, expected = found.pop(name), expected.astype("f4")
        assert_same(values, expected if np.array_equal(values, expected) else expected[..., ::-1])

    def _check_cropped(self, found, name, expected):
        middles = np.stack([x.middle(SIDE) for x in expected.flat])
        assert_same(found.pop(name), middles.reshape(*expected.shape, 3, SIDE, SIDE))

    def _check_padded(self, found, name, expected):
        values, sizes = found.pop(name), found.pop(f"{name}_size")
        if expected.dtype == object:
            pairs = [(values[at], expected[at]) for at in np.ndindex(expected.shape)]
            lengths = [n for _, x in pairs for n in (x.shape[-3:] if x.ndim > 2 else x.shape[:1])]
        else:
            pairs = [(values, expected)]
            lengths = np.compress(np.equal(self._fields[name].shape, -1), expected.shape).tolist()
            lengths *= np.size(sizes) // len(lengths)  # For each element of a stack or a window.
        assert np.ravel(sizes).tolist() == lengths, (sizes, lengths)
        for padded, row in pairs:
            widths = [(0, x) for x in np.subtract(padded.shape, row.shape)]
            assert_same(padded, np.pad(row, widths, constant_values=FILL))

    def _check_steps(self, ids, mixed, classes):
        if len(self._steps) == 1:
            assert (mixed == ids).all() and (classes == ids % 3).all()
            return
        if not len(ids):
            return
        partners = np.roll(ids, 1)
        at = np.abs(ids - partners).argmax()
        share = (mixed[at] - partners[at]) / ((ids[at] - partners[at]) or 1)
        np.testing.assert_allclose(mixed, share * ids + (1 - share) * partners, 1e-5, 0.01)
        shares = share * np.eye(3)[ids % 3] + (1 - share) * np.eye(3)[partners % 3]
        np.testing.assert_allclose(classes, shares, atol=0.01)
