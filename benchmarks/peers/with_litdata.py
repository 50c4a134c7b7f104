"""LitData, on a copy of the shards in its own format, with torchvision's decoder."""

import tarfile
from typing import Any

import litdata
from litdata.streaming.cache import Cache

from benchmarks.peers import workloads as w
from benchmarks.peers.with_torch import augment_encoded


class _Photos(litdata.StreamingDataset):
    def __getitem__(self, index: Any) -> tuple[Any, int]:
        sample = super().__getitem__(index)
        return augment_encoded(sample["jpg"]), sample["cls"]


def shards(setting: w.Setting) -> w.Epoch:
    paths, samples = w.list_shards(setting.data), []
    for path in paths:
        with tarfile.open(path) as tar:
            members = [tar.extractfile(member).read() for member in tar]
        samples += [
            {"jpg": x, "cls": int(y)} for x, y in zip(members[::2], members[1::2], strict=True)
        ]
    copy = Cache(str(setting.scratch), chunk_size=len(samples) // len(paths))
    for number, sample in enumerate(samples):
        copy[number] = sample
    copy.done()
    copy.merge()
    dataset = _Photos(str(setting.scratch), shuffle=True)
    loader = litdata.StreamingDataLoader(
        dataset, batch_size=w.JPEG_BATCH, num_workers=setting.cores, persistent_workers=True
    )
    return lambda: sum(len(images) for images, _ in loader)
