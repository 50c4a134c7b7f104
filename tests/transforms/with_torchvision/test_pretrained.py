"""A pretrained model sees the same through Stoker as through its own preprocessing."""

from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

import stoker
from stoker import transforms as T

MODEL = Path(__file__).parents[3] / "build" / "resnet18.a1_in1k"


def test_resnet18_names_the_same_classes(shared_data):
    if not (MODEL / "model.safetensors").exists():
        pytest.skip("needs timm/resnet18.a1_in1k, which `make test-torchvision` downloads")
    model = timm.create_model(f"local-dir:{MODEL}", pretrained=True).eval()
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photos = stoker.ImageFolder(shared_data / "images" / "photos")
    transform = {"image": T.from_torchvision(own)}
    ours, theirs = [], []
    with torch.inference_mode():
        for batch in stoker.Loader(photos, 20, transform=transform, output="torch", ids=True):
            files = [Image.open(photos.name(number)) for number in batch["_id"].tolist()]
            theirs += model(torch.stack([own(x.convert("RGB")) for x in files])).argmax(1).tolist()
            ours += model(batch["image"]).argmax(1).tolist()
    assert len(ours) == 100 and len(set(theirs)) >= 20
    assert sum(x == y for x, y in zip(ours, theirs, strict=True)) >= 99
