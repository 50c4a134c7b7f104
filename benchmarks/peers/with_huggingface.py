"""Hugging Face's datasets under a DataLoader, streaming the shards in place."""

import os
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
from torch.utils.data import DataLoader

from benchmarks.peers import workloads as w
from benchmarks.peers.with_torch import augment_encoded


def shards(setting: w.Setting) -> w.Epoch:
    return _epochs("webdataset", w.list_shards(setting.data), "jpg", "cls", setting)


def _epochs(builder: str, files: list[str], image: str, label: str, setting: w.Setting) -> w.Epoch:
    options = {"split": "train", "streaming": True, "cache_dir": str(setting.scratch)}
    dataset = datasets.load_dataset(builder, data_files=files, **options)
    dataset = dataset.cast_column(image, datasets.Image(decode=False))

    def augment(sample: dict[str, Any]) -> dict[str, Any]:
        return {"x": augment_encoded(sample[image]["bytes"]), "y": sample[label]}

    dataset = dataset.shuffle(buffer_size=w.SHUFFLE_BUFFER)
    dataset = dataset.map(augment, remove_columns=dataset.column_names)
    loader = DataLoader(dataset, w.JPEG_BATCH, num_workers=setting.cores, persistent_workers=True)
    return lambda: sum(len(batch["y"]) for batch in loader)
