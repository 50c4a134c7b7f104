"""`Loader.from_caffe`, against the rules of Caffe's HDF5Data layer."""

import itertools

import h5py
import numpy as np
import pytest

import stoker
from tests.sources.formats.hdf5.support import assert_same, write

NET = """name: "net"  # A comment with a } in it.
layer {
  name: "train" type: "HDF5Data" top: "data" top: "label"
  include { phase: TRAIN }
  hdf5_data_param { source: "train.txt" batch_size: 4 }
}
layer {
  name: 'test', type: 'HDF5Data'; top: ["label"]
  include: { phase: TEST }
  hdf5_data_param: < source: "test.txt" batch_size: 2 shuffle: false >
}
layer {
  name: "fc" type: "InnerProduct" bottom: "data" top: "fc" param { lr_mult: 1e-1 }
  inner_product_param { num_output: 2 weight_filler { type: "xavier" min: -.5 } }
  python_param { param_str: "{'hdf5_data_param': {}}" }
  reshape_param { shape { dim: [0, -1] } }
}
"""
TRAIN_RULE = "include { phase: TRAIN }"


@pytest.fixture
def net(tmp_path):
    """Writes a prototxt beside its lists. Training rows are 0 to 10, test rows 20 to 22."""
    for name, rows in {"a": range(6), "b": range(6, 11), "c": range(20, 23)}.items():
        data = np.float32(rows).repeat(2000).reshape(-1, 2000)
        datasets = {"data": data, "label": np.float32(rows), "unused": [0]}
        write(tmp_path / f"{name}.h5", datasets, compression="gzip", chunks=True)
    (tmp_path / "train.txt").write_text("a.h5\nb.h5\n")
    (tmp_path / "test.txt").write_text("c.h5\n")

    def save(text=NET):
        (tmp_path / "net.prototxt").write_bytes(text.encode())
        return tmp_path / "net.prototxt"

    return save


def labels(loader, batches):
    return [batch["label"].tolist() for batch in itertools.islice(loader, batches)]


@pytest.mark.parametrize("text", [NET, "\ufeff" + NET.replace("\n", "\r\n")], ids=["lf", "windows"])
def test_batches_run_endlessly_across_file_ends(net, text):
    loader = stoker.Loader.from_caffe(net(text))
    assert labels(loader, 30) == (np.arange(120) % 11).reshape(30, 4).tolist()
    assert list(next(iter(loader))) == ["data", "label"]
    with pytest.raises(TypeError):
        len(loader)


def test_train_is_sharded_and_test_is_not(net, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert labels(stoker.Loader.from_caffe(net(), "train"), 2) == [[1, 4, 7, 10], [2, 5, 8, 0]]
    assert labels(stoker.Loader.from_caffe(net(), "TEST"), 2) == [[20, 21], [22, 20]]


def test_shuffling_gives_each_row_once_an_epoch(net):
    loader = stoker.Loader.from_caffe(net(NET.replace("size: 4", "size: 4 shuffle: true")), seed=3)
    epochs = np.reshape(labels(loader, 11), (4, 11))
    assert (np.sort(epochs) == np.arange(11)).all()
    assert len({tuple(order) for order in epochs}) == 4


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_caffes_own_files(shared_data, tmp_path, monkeypatch, world_size):
    folder, tops = shared_data / "hdf5/caffe", ("data", "label", "label2")
    (tmp_path / "src/caffe/test").mkdir(parents=True)
    (tmp_path / "src/caffe/test/test_data").symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.prototxt").write_text(
        f'layer {{ type: "HDF5Data" top: {list(tops)} hdf5_data_param {{ batch_size: 5 '
        'source: "src/caffe/test/test_data/sample_data_list.txt" } }'
    )
    with (
        h5py.File(folder / "sample_data.h5") as a,
        h5py.File(folder / "sample_data_2_gzip.h5") as b,
    ):
        rows = {top: np.concatenate([a[top], b[top]]) for top in tops}
    for rank in range(world_size):
        loader = stoker.Loader.from_caffe("net.prototxt", shard=(rank, world_size))
        kept = (count % 20 for count in itertools.count() if count % world_size == rank)
        for batch in itertools.islice(loader, 13):
            wanted = list(itertools.islice(kept, 5))
            for top in tops:
                assert_same(batch[top], rows[top][wanted])


def test_ranks_keep_their_rows_when_the_data_is_streamed(net, tmp_path):
    rows = np.arange(101)
    datasets = {"data": rows.repeat(500).reshape(-1, 500), "label": rows[:, None].repeat(500, 1)}
    write(tmp_path / "a.h5", datasets, chunks=(2, 500), compression="gzip")
    (tmp_path / "train.txt").write_text("a.h5")
    loader = stoker.Loader.from_caffe(net(), shard=(2, 3), memory="400kB")
    assert np.array(labels(loader, 40))[..., 0].ravel().tolist() == [
        x % 101 for x in range(2, 480, 3)
    ]
    assert loader.stats().decoded_chunks > 102


def test_the_old_layers_syntax(net):
    text = (
        'layers { type: HDF5_DATA top: "label" hdf5_data_param {source: "test.txt" batch_size: 3}}'
    )
    assert labels(stoker.Loader.from_caffe(net(text)), 1) == [[20, 21, 22]]


@pytest.mark.parametrize(
    ("rule", "state", "active"),
    [
        ("", "", True),
        ("exclude { phase: TEST }", "", True),
        ("exclude { phase: TRAIN }", "", False),
        ("include { phase: TEST } include { phase: TRAIN }", "", True),
        ("include: [{ phase: TEST }, { phase: TRAIN }]", "", True),
        ('include { stage: "a" }', "", False),
        ('include { stage: "a" }', 'stage: "a" stage: "b"', True),
        ('include { not_stage: "a" }', "", True),
        ('include { not_stage: "a" }', 'stage: "a"', False),
        ("include { min_level: 1 }", "", False),
        ("include { min_level: 1 }", "level: 2", True),
        ("include { max_level: 1 }", "level: 2", False),
    ],
)
def test_rules_choose_the_layer(net, rule, state, active):
    path = net(f"state {{ {state} }}\n" + NET.replace(TRAIN_RULE, rule))
    if active:
        assert labels(stoker.Loader.from_caffe(path), 1) == [[0, 1, 2, 3]]
    else:
        with pytest.raises(
            stoker.DataError, match="one HDF5Data layer in phase TRAIN; it has none"
        ):
            stoker.Loader.from_caffe(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (TRAIN_RULE, "transform_param { scale: 0.5 }", "'train' has a transform_param"),
        (TRAIN_RULE, "transform_param {}", "'train' has a transform_param"),
        ("phase: TEST", "phase: TRAIN", "it has 'train', 'test'"),
        ("batch_size: 4", "", "needs a source, a batch_size and a top"),
        ("batch_size: 4", "batch_size: -4", "not a Caffe network definition"),
        ("batch_size: 4", "batch_size: 4 shufle: true", "shufle"),
        ("phase: TRAIN", "phaze: TRAIN", "phaze"),
        ("train.txt", "gone.txt", "source 'gone.txt', which is neither"),
        (NET, NET[:-3], "not a Caffe network definition"),
        (NET, "a {" * 5000, "not a Caffe network definition"),
        (NET, 'net: "other.prototxt" base_lr: 0.1', "it has none"),
    ],
    ids=lambda text: text[:24],
)
def test_definitions_that_are_refused(net, old, new, cause):
    with pytest.raises(stoker.DataError, match=rf"net\.prototxt.*{cause}"):
        stoker.Loader.from_caffe(net(NET.replace(old, new)))


def test_a_top_that_the_files_lack_and_an_unknown_phase(net):
    with pytest.raises(stoker.DataError, match=r"a\.h5 has no dataset 'image'"):
        stoker.Loader.from_caffe(net(NET.replace('top: "data"', 'top: "image"')))
    with pytest.raises(stoker.ConfigError, match="phase must be"):
        stoker.Loader.from_caffe(net(), "validate")
