"""The networks of gpu_models.py. Their weights are seeded and random, so they need no download."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn


class Network(NamedTuple):
    module: nn.Module
    make_input: Callable[[int], Tensor]  # From the batch size.


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(x)[0]


def images(side: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randn(batch, 3, side, side)


def tokens(length: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randint(100, (batch, length))


def bert(small: bool) -> Network:
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(**(sizes | {"vocab_size": 100} if small else {}))
    return Network(FirstOutput(transformers.BertModel(config, add_pooling_layer=False)), tokens(8 if small else 128))


def llama(small: bool) -> Network:
    """A prompt through a decoder with the sizes of SmolLM2-135M, but a third of its layers."""
    width, inner, layers, words = (72, 64, 1, 100) if small else (576, 1536, 10, 49152)
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    )
    return Network(FirstOutput(transformers.LlamaForCausalLM(config)), tokens(8 if small else 512))


def resnet50(small: bool) -> Network:
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=1000, **(sizes if small else {}))
    )
    make_input = images(32 if small else 224)
    # Statistics from data keep the activations within the range of float16.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(make_input(4))
    return Network(FirstOutput(model), make_input)


def conv_block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.SiLU())


class UNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = conv_block(3, width), conv_block(width, 2 * width, 2)
        self.bottom = nn.Sequential(conv_block(2 * width, 4 * width, 2), conv_block(4 * width, 4 * width))
        self.up = nn.ConvTranspose2d(4 * width, 2 * width, 2, 2)
        self.third, self.fourth = conv_block(4 * width, width), conv_block(2 * width, width)
        self.head = nn.Conv2d(width, 4, 1)

    def forward(self, x: Tensor) -> Any:
        first = self.first(x)
        second = self.second(first)
        third = self.third(torch.cat([self.up(self.bottom(second)), second], 1))
        doubled = nn.functional.interpolate(third, scale_factor=2.0, mode="bilinear")
        return self.head(self.fourth(torch.cat([doubled, first], 1)))


def unet(small: bool) -> Network:
    return Network(UNet(8 if small else 64), images(16 if small else 256))


NETWORKS = {make.__name__: make for make in (bert, llama, resnet50, unet)}


def make(name: str, small: bool) -> Network:
    torch.manual_seed(0)
    network = NETWORKS[name](small)
    network.module.eval().requires_grad_(False)
    return network


def export(name: str, dtype: str, small: bool, path: Path) -> None:
    """With the input "x", whose batch size is free, and the output "y"."""
    torch.set_num_threads(2)
    module, make_input = make(name, small)
    example = make_input(2)
    example = example.to(getattr(torch, dtype)) if example.is_floating_point() else example
    torch.onnx.export(
        module.to(getattr(torch, dtype)),
        (example,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        verbose=False,
    )
