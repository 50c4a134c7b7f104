import os
import tarfile

import numpy as np
import pytest

import stoker

NAMES = [f"class {number}" for number in range(100)]


def write_records(path, count, label_limits=(10,)):
    random = np.random.default_rng(list(path.name.encode()))
    labels = [random.integers(limit, size=(count, 1)) for limit in label_limits]
    records = np.hstack([*labels, random.integers(256, size=(count, 3072))]).astype(np.uint8)
    records.tofile(path)
    return records


@pytest.fixture
def ten(tmp_path):
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    train = [write_records(folder / f"data_batch_{n}.bin", 2 + n) for n in range(1, 4)]
    (folder / "batches.meta.txt").write_text("\n".join(NAMES[:10]) + "\n\n")
    return folder, {"train": np.vstack(train), "test": write_records(folder / "test_batch.bin", 7)}


def pack(folder):
    archive = folder.parent / "download.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive


def assert_holds(source, records, **options):
    (batch,) = stoker.Loader(source, len(records), **options)
    np.testing.assert_array_equal(
        batch["image"], records[:, -3072:].reshape(-1, 3, 32, 32), strict=True
    )
    np.testing.assert_array_equal(batch["label"], records[:, -3073].astype(np.int64), strict=True)


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("form", [lambda folder: folder, lambda folder: folder.parent, pack])
def test_cifar_10_in_each_form(ten, form, split):
    folder, records = ten
    source = stoker.open(form(folder), split=split)
    assert isinstance(source, stoker.Cifar)
    assert source.classes == NAMES[:10]
    assert_holds(source, records[split])


@pytest.mark.parametrize("packed", [False, True])
def test_cifar_100_adds_the_coarse_label(tmp_path, packed):
    folder = tmp_path / "cifar-100-binary"
    folder.mkdir()
    records = write_records(folder / "train.bin", 9, (20, 100))
    (folder / "fine_label_names.txt").write_text("\n".join(NAMES))
    source = stoker.Cifar(pack(folder) if packed else folder)
    assert (list(source.fields), source.classes) == (["image", "label", "coarse_label"], NAMES)
    assert source.column("coarse_label").tolist() == records[:, 0].tolist()
    assert_holds(source, records)


def test_samples_are_named_and_indexed_through_the_files(ten):
    folder, records = ten
    source = stoker.Cifar(folder)
    assert source.name(4) == f"{folder / 'data_batch_2.bin'}, row 1"
    assert source[-1]["image"].ravel().tolist() == records["train"][-1, 1:].tolist()
    assert_holds(stoker.Cifar(folder / "test_batch.bin"), records["test"])


@pytest.mark.parametrize("memory", ["2GB", "10MB"])
def test_the_real_images_equal_numpys(shared_data, memory):
    folder = shared_data / "cifar10" / "from-jpeg"
    files = sorted(folder.glob("data_batch_*.bin"))
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
    source, seen = stoker.Cifar(folder), []
    assert source.classes[:2] == ["airplane", "automobile"]
    for batch in stoker.Loader(source, 512, shuffle=True, ids=True, memory=memory):
        assert np.array_equal(batch["image"].reshape(-1, 3072), records[batch["_id"], 1:])
        assert np.array_equal(batch["label"], records[batch["_id"], 0])
        seen += batch["_id"].tolist()
    assert sorted(seen) == list(range(10_000))


def test_names_in_capitals_and_a_windows_list_of_classes_change_nothing(ten):
    folder, records = ten
    (folder / "batches.meta.txt").write_text("\r\n\r\n".join(NAMES[:10]), encoding="utf-8-sig")
    for file in list(folder.iterdir()):
        file.rename(file.with_name(file.name.upper()))
    source = stoker.Cifar(folder, "TEST")
    assert source.classes == NAMES[:10]
    assert_holds(source, records["test"])


def test_bad_files_are_named_on_opening(ten):
    folder, records = ten
    file = folder / "test_batch.bin"
    records["test"][5, 0] = 10
    records["test"].tofile(file)
    with pytest.raises(stoker.DataError, match=r"test_batch.bin, row 5: label 10"):
        stoker.Cifar(folder, "test")
    os.truncate(file, 2 * 3073 + 100)
    with pytest.raises(stoker.DataError, match=r"test_batch.bin is cut off: record 2 has 100"):
        stoker.Cifar(folder, "test")
    file.unlink()
    with pytest.raises(stoker.DataError, match="no CIFAR test split"):
        stoker.Cifar(folder, "test")
    (folder / "batches.meta.txt").write_text("\n".join(["classes", *NAMES[:10]]))
    with pytest.raises(stoker.DataError, match=r"batches.meta.txt must list 10 classes"):
        stoker.Cifar(folder)
    with pytest.raises(stoker.ConfigError, match="split"):
        stoker.Cifar(folder, "validation")
    with pytest.raises(stoker.DataError, match="nowhere"):
        stoker.Cifar(folder / "nowhere")


def test_a_gap_among_the_training_files_warns(ten):
    (ten[0] / "data_batch_2.bin").unlink()
    with pytest.warns(stoker.StokerWarning, match="lacks some training files"):
        stoker.Cifar(ten[0])


@pytest.mark.parametrize(
    "form", [lambda folder: folder, lambda folder: folder / "test_batch", pack]
)
def test_the_pickled_version_is_refused(tmp_path, form):
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    (folder / "test_batch").write_bytes(b"\x80\x02}q\x01.")
    with pytest.raises(stoker.DataError, match="binary version"):
        stoker.open(form(folder))


def test_a_flipped_or_cut_archive_is_refused_or_right(ten):
    folder, records = ten
    archive, random, refused = pack(folder), np.random.default_rng(0), 0
    whole = np.fromfile(archive, np.uint8)
    for attempt in range(60):
        damaged = whole[: random.integers(len(whole)) if attempt % 2 else None].copy()
        damaged[random.integers(len(damaged), size=1 - attempt % 2)] ^= 0x10
        damaged.tofile(archive)
        try:
            assert_holds(stoker.Cifar(archive), records["train"])
        except stoker.DataError as error:
            refused += archive.name in str(error)
    assert refused >= 55


def test_a_bin_file_of_tokens_is_sent_to_arrays(tmp_path):
    np.arange(5000, dtype="u2").tofile(tmp_path / "train.bin")
    with pytest.raises(stoker.DataError, match=r"not CIFAR's.*np\.memmap"):
        stoker.open(tmp_path / "train.bin")
