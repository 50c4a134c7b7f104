"""Train a small network to segment generated photos, whose masks lie in a folder beside them."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

import stoker
from stoker import transforms as T

COLOURS = np.array([(90, 90, 90), (170, 70, 60), (60, 160, 80), (70, 80, 180)])
IGNORED, SIDE, EPOCHS = 255, 48, 6
NORMALISE = [T.ToFloat(), T.Normalize(0.4, 0.2)]


def write_photos(folder: Path, count: int = 96) -> None:
    """As in Pascal VOC: JPEGs of many sizes, and PNGs whose palette's indices are the classes."""
    random = np.random.default_rng(0)
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for number in range(count):
        mask = Image.new("P", random.integers(60, 120, 2).tolist())
        mask.putpalette(COLOURS.ravel().tolist())
        for label in range(1, len(COLOURS)):
            centre, radii = random.uniform(0, mask.size), random.uniform(10, 30, 2)
            ImageDraw.Draw(mask).ellipse([*centre - radii, *centre + radii], label)
        pixels = random.normal(COLOURS[np.asarray(mask)], 20).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / "images" / f"{number}.jpg", quality=90)
        mask.save(folder / "masks" / f"{number}.png", bits=8)


def make_loaders(folder: Path) -> tuple[stoker.Loader, stoker.Loader]:
    files = {"image": f"{folder}/images/*.jpg", "mask": f"{folder}/masks/*.png"}
    train, test = stoker.Files(files, mode={"mask": "MASK"}).split([0.75, 0.25])
    both, fill = ("image", T.Mask("mask")), {"mask": IGNORED}
    augment = [
        T.ScaleJitter((SIDE, SIDE), (0.5, 2.0)),
        T.RandomCrop(SIDE, pad_if_needed=True, fill=fill),
        T.RandomHorizontalFlip(),
        *NORMALISE,
    ]
    fit = [T.Resize(None, max_size=SIDE), T.PadTo(SIDE, fill), *NORMALISE]
    return (
        stoker.Loader(train, 8, shuffle=True, transform={both: augment}, output="torch"),
        stoker.Loader(test, len(test), transform={both: fit}, output="torch"),
    )


def main() -> None:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, len(COLOURS), 1))
    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder))
        train, test = make_loaders(Path(folder))
        for _ in range(EPOCHS):
            for batch in train:
                scores, classes = network(batch["image"]), batch["mask"][:, 0].long()
                optimizer.zero_grad()
                nn.functional.cross_entropy(scores, classes, ignore_index=IGNORED).backward()
                optimizer.step()
        (batch,) = test
    found, classes = network(batch["image"]).argmax(dim=1), batch["mask"][:, 0]
    wrong, blank = (x[classes != IGNORED].float().mean() for x in (found != classes, classes != 0))
    print(f"wrong pixels in held-out photos: {wrong:.3f}; marking none gives {blank:.3f}")


if __name__ == "__main__":
    main()
