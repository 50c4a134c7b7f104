"""DINO's training without labels, on 2 large and 8 small crops: python -m examples.dino

Give it a folder with a folder of photos for each class, or it learns generated patterns.
"""

import argparse
import copy
import itertools
import tempfile
from pathlib import Path

import torch
from torch import nn

import stoker
from examples.imagenet import NORMALISE, make_network, predict, write_patterns
from stoker import transforms as T

BATCH_SIZE, PROTOTYPES = 16, 32


def view(side: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> list:
    return [
        T.RandomResizedCrop(side, scale, interpolation="bicubic"),
        T.RandomHorizontalFlip(),
        T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
        T.RandomGrayscale(0.2),
        T.RandomApply([T.GaussianBlur(9)], p=blur),
        T.RandomSolarize(128, p=solarize),
        *NORMALISE,
    ]


def make_loader(photos: stoker.Source, large: int, small: int) -> stoker.Loader:
    """Each file is decoded once, and each view draws on its own."""
    views = {"first": view(large, (0.4, 1), 1), "second": view(large, (0.4, 1), 0.1, 0.2)}
    views |= {f"small_{number}": view(small, (0.05, 0.4), 0.5) for number in range(8)}
    source = photos.select(dict.fromkeys(views, "image"))
    options = {"shuffle": True, "loop": True, "last": "drop", "output": "torch"}
    return stoker.Loader(source, BATCH_SIZE, transform=views, **options)


def distil(student: nn.Module, loader: stoker.Loader, steps: int) -> nn.Module:
    """The student learns to say of any view what its own running mean says of another."""
    teacher, centre = copy.deepcopy(student).requires_grad_(False), torch.zeros(PROTOTYPES)
    optimizer = torch.optim.AdamW(student.parameters(), 0.003)
    for batch in itertools.islice(loader, steps):
        views = list(batch.values())
        large, small = torch.cat(views[:2]), torch.cat(views[2:])
        answers = teacher(large)
        centre = centre.lerp(answers.mean(dim=0), 0.5)
        targets = ((answers - centre) / 0.04).softmax(dim=1).chunk(2)
        guesses = (torch.cat([student(large), student(small)]) / 0.1).chunk(len(views))
        pairs = [(guesses[k], targets[j]) for j in range(2) for k in range(len(views)) if k != j]
        optimizer.zero_grad()
        nn.functional.cross_entropy(*map(torch.cat, zip(*pairs, strict=True))).backward()
        optimizer.step()
        for mean, weights in zip(teacher.parameters(), student.parameters(), strict=True):
            mean.lerp_(weights.detach(), 0.1)
    return teacher


def nearest_neighbour_error(network: nn.Module, photos: stoker.Source, side: int) -> float:
    """How often the image with the most similar features is of another class."""
    features, labels = predict(network[:-1], photos, side)
    nearest = torch.cdist(features, features).fill_diagonal_(torch.inf).argmin(dim=1)
    return (labels[nearest] != labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--sides", nargs=2, type=int, default=[32, 16], help="such as 224 96")
    parser.add_argument("--steps", type=int, default=60)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as generated:
        if not arguments.folder:
            write_patterns(Path(generated))
        photos, network = (
            stoker.ImageFolder(arguments.folder or generated),
            make_network(PROTOTYPES),
        )
        checked = photos.subset(range(0, len(photos), len(photos) // 5000 + 1))
        before = nearest_neighbour_error(copy.deepcopy(network), checked, arguments.sides[0])
        with make_loader(photos, *arguments.sides) as loader:
            teacher = distil(network, loader, arguments.steps)
        after = nearest_neighbour_error(teacher, checked, arguments.sides[0])
    print(f"nearest neighbours of another class: {after:.3f}; before training, {before:.3f}")


if __name__ == "__main__":
    main()
