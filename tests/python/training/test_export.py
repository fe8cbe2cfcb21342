"""ortolan.training.export."""

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import ortolan
from ortolan import training


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 8)),
            *(nn.InstanceNorm2d(8), nn.Dropout(), nn.AvgPool2d(2, 1), nn.Flatten(2)),
        )
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.table = nn.Embedding(5, 4)

    def forward(self, images, words, unused, scale=2.0):
        hidden = self.encoder(self.features(images) + self.table(words)[:, None])
        return {"scores": hidden.mean(1) * scale + torch.tensor([1.0, 2, 3, 4]), "best": hidden[..., 0].argmax(1)}


def batch(size):
    return {"images": torch.randn(size, 3, 8, 8), "words": torch.randint(5, (size,)), "unused": torch.zeros(1)}


def test_the_bytes_are_standard_onnx_with_a_free_batch_size():
    torch.manual_seed(0)
    model = Net()
    exported = training.export(training.ORTModule(model), (*batch(2).values(), 3.0))
    assert model.training
    onnx.checker.check_model(exported, full_check=True)
    feed = batch(5)
    expected = [each.detach().numpy() for each in model.eval()(**feed, scale=3.0).values()]
    for runtime in (ortolan, onnxruntime):
        actual = runtime.InferenceSession(exported).run(None, {name: each.numpy() for name, each in feed.items()})
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_keywords_and_free_sizes_of_the_callers_choice():
    exported = training.export(
        nn.Linear(2, 3), {"input": torch.ones(2, 4, 2)}, dynamic_shapes=[{1: torch.export.Dim.AUTO}]
    )
    session = ortolan.InferenceSession(exported)
    assert [isinstance(size, str) for size in session.get_inputs()[0].shape] == [False, True, False]
    assert session.run(["output"], {"input": torch.ones(2, 7, 2).numpy()})[0].shape == (2, 7, 3)


class Special(nn.Module):
    def forward(self, x):
        return x.lgamma()


def test_mistakes():
    with pytest.raises(training.UnsupportedError, match="cannot export Special: only PyTorch can run aten.lgamma"):
        training.export(Special(), torch.ones(2))
    with pytest.raises(ortolan.InvalidArgument, match="on the CPU"):
        training.export(Special(), torch.ones(2, device="meta"))
    with pytest.raises(TypeError, match="takes a torch.nn.Module"):
        training.export(torch.sin, torch.ones(2))
