"""Trains a convolutional network on scikit-learn's handwritten digits, in PyTorch and then on Ortolan.

The data is the UCI set "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional


def network(dropout: float) -> nn.Module:
    """Smooth throughout: at the kinks of ReLU and max pooling, one rounding error can set two runs apart."""
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.GELU(), nn.Conv2d(32, 64, 3), nn.GELU(), nn.AvgPool2d(2), nn.Dropout(dropout)),
        *(nn.Flatten(), nn.Linear(256, 128), nn.GELU(), nn.Dropout(dropout), nn.Linear(128, 10), nn.LogSoftmax(1)),
    )


def train(backend: str | None, dropout: float, epochs: int) -> tuple[list[float], float]:
    """Gives each epoch's mean loss, and the accuracy on images that it has not seen."""
    pixels, digits = load_digits(return_X_y=True)
    pixels = (pixels / 16).astype("float32").reshape(-1, 1, 8, 8)
    parts = train_test_split(pixels, digits, test_size=0.2, random_state=0)
    images, test_images, labels, test_labels = map(torch.from_numpy, parts)

    torch.manual_seed(0)
    model = network(dropout)
    if backend:
        model = torch.compile(model, backend=backend)  # The only line that Ortolan needs.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    shuffler = torch.Generator().manual_seed(0)
    losses = []
    for _ in range(epochs):
        total = 0.0
        for batch in torch.randperm(len(images), generator=shuffler).split(32):
            optimizer.zero_grad()
            loss = functional.nll_loss(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        losses.append(total / len(images))

    model.eval()
    with torch.no_grad():
        return losses, (model(test_images).argmax(1) == test_labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dropout", type=float, default=0.25, help="at 0, both have the same losses")
    parser.add_argument("--epochs", type=int, default=12)
    arguments = parser.parse_args()
    eager, ours = (train(backend, arguments.dropout, arguments.epochs) for backend in (None, "ortolan"))
    print("epoch      eager  Ortolan")
    for epoch, (theirs, own) in enumerate(zip(eager[0], ours[0], strict=True), start=1):
        print(f"{epoch:<8} {theirs:7.4f} {own:8.4f}")
    print(f"accuracy {eager[1]:7.1%} {ours[1]:8.1%}")


if __name__ == "__main__":
    main()
