"""Batches of like size."""

import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import stoker
from stoker.sources.ops.sizes import sizes_of
from stoker.sources.source import view_of
from tests.loader.support import write_repeated_chunk

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")

LENGTHS = np.ceil(np.random.default_rng(0).lognormal(5, 1, 4000)).astype(int)
A_QUARTER = int(LENGTHS.sum())


def write_ragged(path, lengths, chunk=2048):
    """Each row holds its own number."""
    with h5py.File(path, "w") as file:
        values = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        file.create_dataset("hits", data=values, chunks=(min(chunk, len(values)),), compression=1)
        file["ends"] = np.append(0, np.cumsum(lengths))
    return stoker.HDF5(path, ["hits"], offsets={"hits": "ends"})


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    return write_ragged(tmp_path_factory.mktemp("ragged") / "hits.h5", LENGTHS)


def batches_of(loader, lengths=LENGTHS):
    """The ids in each batch, whose rows must be right."""
    batches = []
    for batch in loader:
        batches.append(ids := batch["_id"].copy())
        assert list(map(len, batch["hits"])) == lengths[ids].tolist()
        assert (np.concatenate(batch["hits"]) == ids.repeat(lengths[ids])).all()
    return batches


def bucketed(source, **options):
    return stoker.Loader(
        source, 32, **{"shuffle": True, "bucket_by": "hits", "ids": True} | options
    )


def padding_of(batches, lengths=LENGTHS):
    return 1 - sum(lengths[x].sum() for x in batches) / sum(
        lengths[x].max() * len(x) for x in batches
    )


@pytest.mark.parametrize("memory", ["1GB", A_QUARTER])
@pytest.mark.parametrize("world", [1, 3, 8])
def test_there_is_little_padding_and_ranks_take_like_sizes(ragged, memory, world):
    ranks = [batches_of(bucketed(ragged, memory=memory, shard=(k, world))) for k in range(world)]
    batches = [batch for rank in ranks for batch in rank]
    assert sorted(np.concatenate(batches)) == list(range(4000))
    assert padding_of(batches) < 0.15
    usual = np.log([[np.median(LENGTHS[x]) for x in rank] for rank in ranks])
    assert usual.std(axis=0).mean() < 0.15 * usual.std()
    assert np.ptp([sum(LENGTHS[x].sum() for x in rank) for rank in ranks]) < LENGTHS.sum() / 8


def test_ranks_take_like_sizes_when_their_row_groups_differ(tmp_path):
    lengths = np.sort(LENGTHS)
    source = write_ragged(tmp_path / "sorted.h5", lengths, chunk=8192)
    ranks = [
        batches_of(bucketed(source, memory=A_QUARTER, shard=(k, 4)), lengths) for k in range(4)
    ]
    usual = np.log([[np.median(lengths[x]) for x in rank] for rank in ranks])
    assert usual.std(axis=0).mean() < 0.25 * usual.std()


@pytest.mark.parametrize("memory", ["1GB", A_QUARTER])
def test_batches_come_at_random_and_have_other_members_each_epoch(ragged, memory):
    loader = bucketed(ragged, memory=memory)
    first, second = batches_of(loader), batches_of(loader)
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < 5
    sizes = np.log([LENGTHS[x].max() for x in first])
    assert abs(np.corrcoef(sizes[1:], sizes[:-1])[0, 1]) < 0.3
    assert abs(np.corrcoef(sizes, np.arange(len(sizes)))[0, 1]) < 0.3


def test_without_a_shuffle_every_epoch_rises_in_size(ragged):
    loader = bucketed(ragged, shuffle=False)
    for _ in range(2):
        assert np.concatenate(batches_of(loader)).tolist() == LENGTHS.argsort(stable=True).tolist()


def test_what_drop_leaves_out_is_of_any_size():
    loader = stoker.Loader(
        stoker.Arrays({"n": np.arange(100)}), 30, shuffle=True, last="drop", bucket_by="n"
    )
    counts = np.bincount([n for _ in range(150) for batch in loader for n in batch["n"]])
    assert 115 < counts.min() <= counts.max() < 150


def test_a_loops_batches_keep_their_sizes_across_epochs(ragged):
    batches = iter(bucketed(ragged.subset(range(3001)), loop=True, shard=(1, 2)))
    assert padding_of(batches_of(next(batches) for _ in range(200))) < 0.15


def test_a_draw_is_bucketed(ragged):
    batches = batches_of(bucketed(ragged.sample(6000, weights=LENGTHS), memory=4 * A_QUARTER // 3))
    assert padding_of(batches) < 0.15


def test_much_streamed_data_is_decoded_about_once_and_within_memory(tmp_path):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        write_repeated_chunk(file, 80_000)
        file["n"] = np.tile(LENGTHS, 20)
    source, options = stoker.HDF5(tmp_path / "large.h5"), {"shuffle": True, "bucket_by": "n"}
    list(stoker.Loader(source.subset(range(2000)), 8, memory="4MB", **options))
    tracemalloc.start()
    try:
        loader = stoker.Loader(source, 32, memory="80MB", **options)
        assert sum(int(batch["x"][:, -1].sum()) for batch in loader) == 7 * 80_000
        assert 40e6 < tracemalloc.get_traced_memory()[1] < 88e6
    finally:
        tracemalloc.stop()
    assert loader.stats().decoded_chunks < 1.25 * 2500


def test_shapes_that_differ_by_file_are_not_mixed(tmp_path):
    for number, shape in enumerate([(6, 8), (8, 6), (6, 9), (6, 8)]):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["x"] = np.ones((40, *shape), np.float32)
    transform = {"x": stoker.transforms.PadTo(9)}
    source = stoker.HDF5(tmp_path / "*.h5")
    for batch in stoker.Loader(source, 8, shuffle=True, bucket_by="x", transform=transform):
        assert len(np.unique(batch["x_size"], axis=0)) == 1


class Rows(stoker.Source):
    """A user's own rows of several lengths."""

    def __init__(self, rows):
        self.rows, self.fields = rows, {"hits": stoker.Field((), object)}

    def __len__(self):
        return len(self.rows)

    def read(self, ids, out):
        for place, row in enumerate(ids):
            out["hits"][place] = self.rows[row]


def test_sizes_are_the_same_however_rows_are_held(tmp_path):
    lengths = np.array([3, 0, 7, 1, 12, 5])
    rows = np.empty(6, object)
    rows[:] = [np.ones(length, np.int32) for length in lengths]
    matrix = scipy.sparse.csr_array(np.arange(12) < lengths[:, np.newaxis], dtype=np.float32)
    with h5py.File(tmp_path / "kinds.h5", "w") as file:
        file.create_dataset("vlen", data=rows, dtype=h5py.vlen_dtype(np.int32))
        file["text"] = ["a" * length for length in lengths]
        file["padded"] = np.array([b"a" * length for length in lengths])
        file["length"] = lengths[:, np.newaxis].astype(np.float32)
        group = file.create_group("sparse")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
        group["data"], group["indices"], group["indptr"] = (
            matrix.data,
            matrix.indices,
            matrix.indptr,
        )
    flat = write_ragged(tmp_path / "flat.h5", lengths)
    names = ("vlen", "text", "padded", "length", "sparse")
    sources = [stoker.HDF5(tmp_path / "kinds.h5", {"hits": name}) for name in names]
    sources += [flat, stoker.Arrays({"hits": rows}), Rows(rows)]

    def sizes(source):
        return sizes_of(view_of(source), "hits").tolist()

    for source in sources:
        assert sizes(source) == lengths.tolist()
        turned = stoker.join([stoker.Arrays({"y": lengths}), source.subset(slice(None, None, -1))])
        assert sizes(stoker.concat([turned, turned.subset([1])])) == [5, 12, 1, 7, 0, 3, 12]
    assert sizes(flat.windows(2)) == [3, 7, 7, 12, 12]
    assert sizes(flat.windows({"hits": ("hits", [-1, 0])}, pad="edge")) == [3, 3, 7, 7, 12, 12]
    # After a join, a window's offsets still count in the field's own rows.
    for source in (sources[0], flat):
        for pad in (None, "edge"):
            windows = source.windows(2, stride=2, pad=pad).subset([2, 0])
            assert sizes(stoker.join([windows, stoker.Arrays({"y": np.arange(2)})])) == [12, 3]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "no field 'absent'"),
        (3, "a field's name"),
        ("wide", r"field 'wide'.*every sample is float64 \(2,\)"),
        ("n", "row 1, field 'n': bucket_by= needs a finite number of at least 0, not -4"),
    ],
)
def test_a_field_without_sizes_is_refused(name, message):
    source = stoker.Arrays({"wide": np.zeros((2, 2)), "n": np.array([1, -4])})
    with pytest.raises(stoker.StokerError, match=message):
        stoker.Loader(source, 2, bucket_by=name)


def test_images_are_not_bucketed_by_their_bytes(tmp_path):
    (tmp_path / "a").mkdir()
    Image.new("L", (3, 2)).save(tmp_path / "a" / "0.png")
    with pytest.raises(stoker.ConfigError, match="not known before it is decoded"):
        stoker.Loader(stoker.ImageFolder(tmp_path), 2, bucket_by="image")
