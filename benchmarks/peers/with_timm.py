"""Exports a pretrained timm model, and classifies photographs with it in PyTorch.

Usage: with_timm.py MODEL SIDE PHOTOS FOLDER. It writes model.onnx, images.npy and logits.npy.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

name, side, photos, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4])
model = timm.create_model(name, pretrained=True).eval()
settings = timm.data.resolve_model_data_config(model) | {"input_size": (3, side, side)}
prepare = timm.data.create_transform(**settings)
images = torch.stack([prepare(Image.open(x).convert("RGB")) for x in sorted(photos.glob("*/*"))])
with torch.no_grad():
    np.save(folder / "logits.npy", torch.cat([model(batch) for batch in images.split(10)]))
np.save(folder / "images.npy", images)
torch.onnx.export(model, (images[:1],), folder / "model.onnx")
