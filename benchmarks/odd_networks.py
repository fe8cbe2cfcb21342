"""Further workloads, at odd sizes, that show whether the speed of those in zoo.py is general.

python odd_networks.py [ARGUMENTS OF race.py]
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import race
import zoo
from zoo import Feeds, normal, workload


def export(model: nn.Module, path: Path, *shape: int, dynamo: bool = True) -> list[Feeds]:
    example = (torch.zeros(shape),)
    torch.onnx.export(model.eval(), example, path, input_names=["x"], dynamo=dynamo, verbose=False)
    return [{"x": normal(*shape)} for _ in range(2)]


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


@workload
def vision_transformer(path: Path) -> list[Feeds]:
    """Six layers over 13 by 11 patches, from the older exporter."""
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 336, "num_attention_heads": 7, "intermediate_size": 1300, "image_size": (208, 176)}
    feeds = [{"pixel_values": normal(1, 3, 208, 176)} for _ in range(2)]
    zoo.export(ViTModel(ViTConfig(num_hidden_layers=6, **sizes)), feeds[0], path, dynamo=False)
    return feeds


class UNet(nn.Module):
    """One level, around the levels below. They upsample by turns with a transposed convolution and by interpolating."""

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        below = UNet(2 * width, levels - 1) if levels > 1 else conv(2 * width, 2 * width)
        interpolate = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), conv(2 * width, width, 1))
        up = nn.ConvTranspose2d(2 * width, width, 2, 2) if levels % 2 else interpolate
        self.inner = nn.Sequential(nn.MaxPool2d(2), conv(width, 2 * width), below, up)
        self.before, self.after = conv(width, width), conv(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.before(x)
        return self.after(torch.cat([x, self.inner(x)], 1))


@workload
def unet(path: Path) -> list[Feeds]:
    return export(nn.Sequential(conv(3, 20), UNet(20, 3), nn.Conv2d(20, 2, 1)), path, 1, 3, 168, 216)


class GroupedBlock(nn.Module):
    """A bottleneck of grouped convolutions with squeeze and excitation, as in RegNetY."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(conv(width, width, 1), conv(width, width, groups=width // 24))
        squeeze = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, width // 4, 1), nn.SiLU())
        self.gate = nn.Sequential(squeeze, nn.Conv2d(width // 4, width, 1), nn.Sigmoid())
        self.project = nn.Conv2d(width, width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mixed = self.mix(x)
        return torch.relu(x + self.project(mixed * self.gate(mixed)))


@workload
def grouped_convnet(path: Path) -> list[Feeds]:
    layers = [conv(3, 32, stride=2)]
    for before, width in [(32, 48), (48, 120), (120, 336), (336, 888)]:
        layers += [conv(before, width, stride=2, groups=4), GroupedBlock(width), GroupedBlock(width)]
    return export(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), path, 1, 3, 231, 199)


@workload
def speech_encoder(path: Path) -> list[Feeds]:
    """A small wav2vec 2.0: seven 1-D convolutions, a grouped one of 128 taps, and three transformer layers."""
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    sizes = {"hidden_size": 320, "num_attention_heads": 5, "intermediate_size": 1100, "conv_dim": (200,) * 7}
    feeds = [{"input_values": normal(1, 37_123)} for _ in range(2)]
    zoo.export(Wav2Vec2Model(Wav2Vec2Config(num_hidden_layers=3, **sizes)), feeds[0], path, dynamo=False)
    return feeds


@workload
def lstm(path: Path) -> list[Feeds]:
    """Two layers in both directions over 3 sequences of 97 steps."""
    return export(nn.LSTM(83, 210, num_layers=2, bidirectional=True), path, 97, 3, 83, dynamo=False)


@workload
def speech_synthesiser(path: Path) -> list[Feeds]:
    """Piper's VITS, which has thousands of nodes, with its noise turned off."""
    zoo.from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    phonemes = zoo.rng.integers(3, 60, (2, 1, 45))
    return [{"input": row, "input_lengths": np.array([45]), "scales": np.array([0, 1, 0], "f")} for row in phonemes]


if __name__ == "__main__":
    sys.exit(race.main_for(__name__))
