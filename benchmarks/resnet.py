"""A residual network of bottleneck blocks, and its training step. It needs only PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

RESNET_50 = (3, 4, 6, 3)  # The blocks at each resolution.
_EXPANSION = 4


def training_step(
    blocks: Sequence[int], width: int, device: torch.device
) -> Callable[[torch.Tensor, torch.Tensor], None]:
    """Takes float32 NCHW images and their labels. On a GPU it only queues its work."""
    network = resnet(blocks, width).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9)
    is_mixed = device.type == "cuda" and torch.cuda.is_bf16_supported()

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed):
            scores = network(images.contiguous(memory_format=torch.channels_last))
            loss = nn.functional.cross_entropy(scores, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def resnet(blocks: Sequence[int], width: int, classes: int = 1000) -> nn.Module:
    layers = [_convolution(3, width, 7, stride=2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for level, count in enumerate(blocks):
        for number in range(count):
            layers.append(_Block(channels, width << level, 2 if level and not number else 1))
            channels = (width << level) * _EXPANSION
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
    )


class _Block(nn.Module):
    def __init__(self, channels: int, narrow: int, stride: int) -> None:
        super().__init__()
        wide = narrow * _EXPANSION
        self.residual = nn.Sequential(
            _convolution(channels, narrow, 1),
            nn.ReLU(inplace=True),
            _convolution(narrow, narrow, 3, stride),
            nn.ReLU(inplace=True),
            _convolution(narrow, wide, 1),
        )
        is_alike = channels == wide and stride == 1
        self.shortcut = nn.Identity() if is_alike else _convolution(channels, wide, 1, stride)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return (self.residual(values) + self.shortcut(values)).relu_()


def _convolution(channels: int, new_channels: int, side: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, new_channels, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(new_channels))
