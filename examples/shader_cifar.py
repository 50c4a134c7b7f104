"""Train a small all-convolutional network in PyTorch, then run it in GLSL ES 1.00 shaders.

    python examples/shader_cifar.py FOLDER [--epochs N]

FOLDER holds CIFAR-10's binary files. CIFAR-10 was collected and labelled by Alex Krizhevsky,
Vinod Nair and Geoffrey Hinton. This needs PyTorch and the `gl` extra.
"""

import argparse
import time

import numpy as np
import torch
from torch import nn

import stoker
from stoker import textures
from stoker import transforms as T

CLASSES = 10
# Inputs, outputs, kernel and stride. A texel holds four channels, so ten scores take twelve.
LAYERS = [(3, 16, 3, 2), (16, 32, 3, 2), (32, 32, 3, 1), (32, 64, 3, 2), (64, 12, 1, 1)]
# Scores lie in [0, 1] like every other activation, and the loss needs a wider range.
LOGIT_SCALE = 20


class Layer(nn.Module):
    """What `textures.conv2d` computes with "same" padding, and batch normalisation for training."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        # TensorFlow's rule, where the stride divides the side. An odd row of padding goes last.
        margin = kernel - stride
        self.pad = nn.ZeroPad2d((margin // 2, margin - margin // 2) * 2)
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        nn.init.constant_(self.norm.weight, 0.3)  # Start well below the upper clamp.

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.hardtanh(self.norm(self.conv(self.pad(x))), 0, 1)

    def for_shaders(self) -> tuple[np.ndarray, np.ndarray, int]:
        """HWIO weights and a bias, with the normalisation folded in, and the stride."""
        conv = nn.utils.fuse_conv_bn_eval(self.conv, self.norm).requires_grad_(False)
        return conv.weight.permute(2, 3, 1, 0).numpy(), conv.bias.numpy(), conv.stride[0]


def scores(network: nn.Sequential, images: torch.Tensor) -> torch.Tensor:
    return network(images.contiguous(memory_format=torch.channels_last)).mean((2, 3))[:, :CLASSES]


def train(source: stoker.Source, epochs: int) -> nn.Sequential:
    torch.manual_seed(0)
    network = nn.Sequential(*(Layer(*shape) for shape in LAYERS))
    transform = {"image": [T.RandomHorizontalFlip(), T.ToFloat()]}
    with stoker.Loader(source, 64, shuffle=True, transform=transform, output="torch") as loader:
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(loader))
        for epoch in range(epochs):
            total = 0.0
            for batch in loader:
                logits = LOGIT_SCALE * scores(network, batch["image"])
                loss = nn.functional.cross_entropy(logits, batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                total += loss.item()
            print(f"epoch {epoch + 1}: loss {total / len(loader):.3f}")
    return network.eval()


@torch.no_grad()
def classify_in_pytorch(network: nn.Sequential, source: stoker.Source) -> np.ndarray:
    with stoker.Loader(source, 500, output="torch") as loader:
        return np.concatenate([scores(network, batch["image"] / 255).argmax(1) for batch in loader])


def classify_in_shaders(network: nn.Sequential, source: stoker.Source) -> np.ndarray:
    layers = [layer.for_shaders() for layer in network]
    guesses = []
    with stoker.Loader(source, 500) as loader:
        # Eight texture units are all that OpenGL ES 2.0 promises.
        for tensor in textures.feed(loader, "image", units=8):
            for weights, bias, stride in layers:
                tensor = textures.conv2d(tensor, weights, bias, stride, "same")
            pooled = textures.avg_pool2d(tensor, tensor.size.width)
            guesses.append(pooled.read()[0, 0, :CLASSES].argmax())
    return np.array(guesses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="where CIFAR-10's binary files are")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be 1 or more")
    try:
        device = stoker.device("gl")
        training, test = (stoker.Cifar(arguments.folder, split) for split in ("train", "test"))
    except stoker.StokerError as error:
        raise SystemExit(str(error)) from None

    network = train(training, arguments.epochs)
    labels, in_pytorch = test.column("label"), classify_in_pytorch(network, test)
    start = time.perf_counter()
    in_shaders = classify_in_shaders(network, test)
    milliseconds = 1000 * (time.perf_counter() - start) / len(test)
    print(f"PyTorch: {np.mean(in_pytorch == labels):.2%} of {len(test):,} test images")
    print(f"Shaders: {np.mean(in_shaders == labels):.2%}, at {milliseconds:.1f} ms an image")
    print(f"Same answer: {np.mean(in_shaders == in_pytorch):.2%} ({device.description})")


if __name__ == "__main__":
    main()
