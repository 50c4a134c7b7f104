"""Train a small network on CIFAR: python examples/train_cifar.py cifar-10-batches-bin"""

import argparse

import torch
from torch import nn

import stoker
from stoker import transforms as T

BATCH_SIZE = 128


def make_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, classes))
    return network.to(memory_format=torch.channels_last)


def make_loaders(
    train: stoker.Source, test: stoker.Source, seed: int = 0, **options: object
) -> tuple[stoker.Loader, stoker.Loader]:
    mean, std = train.moments("image", keep_axis=0)
    normalise = [T.ToFloat(), T.Normalize(mean / 255, std / 255)]
    augment = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *normalise]
    options = {"shuffle": True, "seed": seed, "output": "torch", **options}
    return (
        stoker.Loader(train, BATCH_SIZE, transform={"image": augment}, **options),
        stoker.Loader(test, 500, transform={"image": normalise}, output="torch"),
    )


def fit(network: nn.Module, loader: stoker.Loader, epochs: int) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, epochs * len(loader))
    for epoch in range(epochs):
        total = 0.0
        for batch in loader:
            loss = nn.functional.cross_entropy(network(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(loader):.3f}")


@torch.no_grad()
def accuracy(network: nn.Module, loader: stoker.Loader) -> float:
    network.eval()
    hits = [network(batch["image"]).argmax(dim=1) == batch["label"] for batch in loader]
    return torch.cat(hits).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the binary version of CIFAR-10 or CIFAR-100")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()

    train, test = (stoker.Cifar(arguments.path, split) for split in ("train", "test"))
    train_loader, test_loader = make_loaders(train, test)
    torch.manual_seed(0)
    network = make_network(100 if "coarse_label" in train.fields else 10)
    fit(network, train_loader, arguments.epochs)
    print(f"test accuracy: {accuracy(network, test_loader):.1%}")
    print(train_loader.stats())


if __name__ == "__main__":
    main()
