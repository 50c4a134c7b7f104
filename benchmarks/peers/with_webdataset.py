"""WebDataset under a DataLoader: shuffled shards, a buffer of 1,000, and torchvision's decoder."""

import webdataset
from torch.utils.data import DataLoader

from benchmarks.peers import workloads as w
from benchmarks.peers.with_torch import augment_encoded


def shards(setting: w.Setting) -> w.Epoch:
    return _epochs(w.list_shards(setting.data), setting)


def remote_shards(setting: w.Setting) -> w.Epoch:
    """`setting.data` is a file with one URL a line."""
    return _epochs(setting.data.read_text().split(), setting)


def _epochs(paths: list[str], setting: w.Setting) -> w.Epoch:
    dataset = (
        webdataset.WebDataset(paths, shardshuffle=len(paths))
        .shuffle(w.SHUFFLE_BUFFER)
        .to_tuple("jpg", "cls")
        .map_tuple(augment_encoded, int)
    )
    loader = DataLoader(dataset, w.JPEG_BATCH, num_workers=setting.cores, persistent_workers=True)
    return lambda: sum(len(images) for images, _ in loader)
