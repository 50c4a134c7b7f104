"""CIFAR and MNIST at URLs."""

import os

import pytest

import stoker
from tests.sources.formats import test_mnist
from tests.sources.formats.remote_copies import BOTH_KINDS_OF_URL, assert_same, bytes_sent
from tests.sources.formats.test_cifar import NAMES, pack, ten, write_records  # noqa: F401


@pytest.fixture
def folder(ten):  # noqa: F811
    return ten[0]


def cifar(server, path, *arguments, kind="url", **options):
    url = getattr(server, kind)(path)
    return stoker.Cifar(url, *arguments, storage_options=server.storage_options, **options)


@pytest.mark.parametrize("kind", BOTH_KINDS_OF_URL)
@pytest.mark.parametrize(
    "form",
    [
        lambda folder: folder,
        lambda folder: folder.parent,
        lambda folder: folder / "test_batch.bin",
        pack,
        lambda folder: pack(folder).rename(folder.parent / "download"),
    ],
    ids=["folder", "parent", "file", "archive", "bare archive"],
)
def test_cifar_in_each_form(http_server, folder, form, kind):
    path = form(folder)
    assert_same(cifar(http_server, path, kind=kind), stoker.Cifar(path))


@pytest.mark.parametrize("kind", BOTH_KINDS_OF_URL)
def test_cifar_100(http_server, tmp_path, kind):
    write_records(tmp_path / "test.bin", 9, (20, 100))
    (tmp_path / "fine_label_names.txt").write_text("\n".join(NAMES))
    assert_same(cifar(http_server, "", "test", kind=kind), stoker.Cifar(tmp_path, "test"))


@pytest.mark.parametrize("kind", BOTH_KINDS_OF_URL)
def test_cifar_is_fetched_once_in_few_round_trips(http_server, folder, kind, tmp_path):
    for number in (4, 5):
        write_records(folder / f"data_batch_{number}.bin", 2)
    with http_server.round_trips() as trips:
        source = cifar(http_server, folder, kind=kind, cache=tmp_path / "cache")
    assert trips.count <= 3
    assert_same(source, stoker.Cifar(folder))
    needed = sum(x.stat().st_size for x in folder.iterdir() if x.name != "test_batch.bin")
    assert bytes_sent(http_server) == needed
    assert_same(cifar(http_server, folder, kind=kind, cache=tmp_path / "cache"), source)
    assert bytes_sent(http_server) == needed


def test_a_bucket_that_forbids_what_is_absent(http_server, folder):
    http_server.misbehave(status=403, when=lambda x: not (http_server.folder / x.key).is_file())
    assert_same(cifar(http_server, folder, "test"), stoker.Cifar(folder, "test"))
    with pytest.raises(stoker.DataError, match=r"data_batch_4\.bin.*403"):
        cifar(http_server, folder)
    with pytest.raises(stoker.DataError, match="403"):
        cifar(http_server, "elsewhere")


def test_a_signed_link_needs_no_neighbours(http_server, folder):
    http_server.misbehave("*.bin", token="hunter2")
    http_server.misbehave(status=403)
    url = http_server.url(folder / "test_batch.bin") + "?token=hunter2"
    source = stoker.Cifar(url, storage_options=http_server.storage_options)
    assert (len(source), source.classes) == (7, None)
    assert source.name(1) == f"{url.partition('?')[0]}, row 1"


def test_no_training_file_is_left_out_unnoticed(http_server, folder):
    for number in (4, 5, 6):
        write_records(folder / f"data_batch_{number}.bin", 2)
    assert len(cifar(http_server, folder, kind="s3_url")) == len(stoker.Cifar(folder))
    with pytest.raises(stoker.DataError, match="more than five training files"):
        cifar(http_server, folder)
    (folder / "data_batch_6.bin").unlink()
    http_server.misbehave("*_5.bin", status=500)
    with pytest.raises(stoker.DataError, match=r"data_batch_5\.bin.*500"):
        cifar(http_server, folder)


@pytest.mark.parametrize("kind", BOTH_KINDS_OF_URL)
def test_bad_cifar_is_named_before_it_is_fetched(http_server, folder, tmp_path, kind):
    os.truncate(folder / "test_batch.bin", 3073 + 100)
    os.truncate(folder / "data_batch_1.bin", 3073 * 2_000_000)
    (tmp_path / "pickled").mkdir()
    (tmp_path / "pickled" / "data_batch_1").write_bytes(b"\x80\x02}q\x01.")
    for path, split, message in [
        (folder, "test", r"test_batch\.bin is cut off: record 1 has 100"),
        (folder, "train", "more than 4 GB"),
        ("pickled", "train", "binary version"),
        ("nowhere", "train", "nowhere has no CIFAR train split"),
        ("nowhere.bin", "train", "nowhere.bin does not exist"),
        ("nowhere.tgz", "train", "nowhere.tgz does not exist"),
    ]:
        with pytest.raises(stoker.DataError, match=message):
            cifar(http_server, path, split, kind=kind)
    assert not bytes_sent(http_server)


def test_a_failed_request_is_not_taken_for_a_damaged_archive(http_server, folder):
    http_server.misbehave(method="GET", status=503)
    with pytest.raises(stoker.DataError, match=r"^http\S+download\.tar\.gz: .*503"):
        cifar(http_server, pack(folder))


@pytest.mark.parametrize("kind", BOTH_KINDS_OF_URL)
@pytest.mark.parametrize(
    ("nested", "suffix", "dash"), [("", "", "-"), ("raw", "", "."), ("MNIST/raw", ".gz", "-")]
)
def test_mnist_in_each_layout(http_server, tmp_path, nested, suffix, dash, kind):
    test_mnist.write(tmp_path / nested, suffix=suffix, dash=dash)
    source = stoker.Mnist(getattr(http_server, kind)(), storage_options=http_server.storage_options)
    assert suffix or bytes_sent(http_server) == 16 + 8 + len(source)
    assert_same(source, stoker.Mnist(tmp_path))


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_bad_mnist_is_named(http_server, tmp_path, suffix):
    images, labels = test_mnist.idx(test_mnist.IMAGES), test_mnist.idx(test_mnist.LABELS + 1)
    for damage, split, message in [
        ({"images": images[:-1]}, "train", "images.* is cut off"),
        ({"images": images[:9]}, "train", "images.* cut off"),
        ({"labels": labels}, "train", "row 5: label 10"),
        ({}, "test", "has no t10k-images idx file"),
    ]:
        test_mnist.write(tmp_path, suffix=suffix, **damage)
        with pytest.raises(stoker.DataError, match=f"{http_server.endpoint}.*{message}"):
            stoker.Mnist(http_server.url(), split, storage_options=http_server.storage_options)
