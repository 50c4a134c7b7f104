"""torchvision's ImageNet recipe, with larger images from halfway: python examples/imagenet.py

Give it a folder with a folder of photos for each class, or it learns generated patterns.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import stoker
from stoker import transforms as T

BATCH_SIZE = 32
NORMALISE = [T.ToFloat(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
POLICIES = {"ra": T.RandAugment(), "ta_wide": T.TrivialAugmentWide(), "auto": T.AutoAugment()}


def write_patterns(folder: Path) -> None:
    """JPEGs of different sizes and colours, with rows, columns or squares."""
    random = np.random.default_rng(0)
    for number in range(240):
        y, x = np.indices(random.integers(64, 96, 2)) // random.integers(6, 10)
        name, pattern = [("rows", y), ("columns", x), ("squares", x + y)][number % 3]
        colors = random.integers(0, 80, (2, 3), np.uint8) + np.uint8([[0], [170]])
        (folder / name).mkdir(exist_ok=True)
        Image.fromarray(colors[pattern % 2]).save(folder / name / f"{number}.jpg")


def make_loader(source: stoker.Source, classes: int, side: int, policy: str) -> stoker.Loader:
    crop = [T.RandomResizedCrop(side, interpolation="bicubic"), T.RandomHorizontalFlip()]
    steps = [
        {"image": [*crop, POLICIES[policy], *NORMALISE, T.RandomErasing(0.1)]},
        T.RandomChoice([T.MixUp(alpha=0.2, num_classes=classes), T.CutMix(num_classes=classes)]),
    ]
    options = {"shuffle": True, "loop": True, "last": "drop", "output": "torch"}
    return stoker.Loader(source, BATCH_SIZE, transform=steps, **options)


def growing_batches(
    source: stoker.Source, classes: int, sides: list[int], steps: int, policy: str
) -> Iterator[dict[str, torch.Tensor]]:
    """A state leaves out the transforms, so each size goes on where the last one stopped."""
    state = None
    for side in sides:
        with make_loader(source, classes, side, policy) as loader:
            if state:
                loader.load_state_dict(state)
            yield from itertools.islice(loader, steps // len(sides))
            state = loader.state_dict()


def make_network(outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, outputs))


@torch.no_grad()
def predict(network: nn.Module, source: stoker.Source, side: int) -> tuple[torch.Tensor, ...]:
    """The outputs for each image's centre, and the labels."""
    network.eval()
    centre = [T.Resize(side * 8 // 7, "bicubic"), T.CenterCrop(side), *NORMALISE]
    loader = stoker.Loader(source, BATCH_SIZE, transform={"image": centre}, output="torch")
    pairs = [(network(batch["image"]), batch["label"].clone()) for batch in loader]
    return tuple(map(torch.cat, zip(*pairs, strict=True)))


def fit(folder: Path, sides: list[int], steps: int, policy: str) -> None:
    photos = stoker.ImageFolder(folder)
    train, test = photos.split([0.8, 0.2], stratify="label")
    network = make_network(classes := len(photos.classes))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
    for batch in growing_batches(train, classes, sides, steps, policy):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(batch["image"]), batch["label"]).backward()
        optimizer.step()
        schedule.step()
    scores, labels = predict(network, test, sides[-1])
    wrong = (scores.argmax(dim=1) != labels).float().mean()
    print(f"wrong among held-out images: {wrong:.3f}; guessing gives {1 - 1 / classes:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--sides", nargs="+", type=int, default=[24, 32], help="such as 176 224")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--policy", choices=POLICIES, default="ra")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as generated:
        if not arguments.folder:
            write_patterns(Path(generated))
        fit(arguments.folder or Path(generated), arguments.sides, arguments.steps, arguments.policy)


if __name__ == "__main__":
    main()
