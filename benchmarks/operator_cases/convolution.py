"""Convolutions and pooling."""

from collections.abc import Iterator

from operator_cases import Case, integers, normal


def cases(scale: int) -> Iterator[Case]:
    def weighted(label: str, op: str, x: tuple[int, ...], w: tuple[int, ...], **attributes: object) -> Case:
        return Case(label, op, [normal(*x), normal(*w)], attributes, constants=[1])

    yield weighted("conv 1-d", "Conv", (1, 128, 500 * scale), (128, 128, 5), pads=[2, 2])
    yield weighted("conv 1-d audio", "Conv", (1, 1, 16000 * scale), (128, 1, 10), strides=[5])
    yield weighted("conv 3-d", "Conv", (1, 16, 4 * scale, 28, 28), (32, 16, 3, 3, 3), pads=[1] * 6)
    double = {"strides": [2, 2], "pads": [1] * 4}
    yield weighted("conv transpose", "ConvTranspose", (1, 128, 16 * scale, 32), (128, 64, 4, 4), **double)
    yield weighted("conv transpose to rgb", "ConvTranspose", (1, 32, 32 * scale, 64), (32, 3, 4, 4), **double)
    yield weighted("conv transpose 2x2", "ConvTranspose", (1, 24, 64 * scale, 64), (24, 24, 2, 2), strides=[2, 2])
    yield weighted("conv transpose 1-d", "ConvTranspose", (1, 256, 50 * scale), (256, 128, 16), strides=[8])
    depthwise = {"group": 64, **double}
    yield weighted("conv transpose depthwise", "ConvTranspose", (1, 64, 16 * scale, 32), (64, 1, 4, 4), **depthwise)
    columns = [normal(scale, 32 * 9, 900), integers(32, 32), integers(3, 3)]
    yield Case("conv col2im", "Col2Im", columns, constants=[1, 2])

    for side, channels in ((112, 32), (28, 256)):
        image = [normal(scale, channels, side, side)]
        yield Case(f"pool max {side}", "MaxPool", image, {"kernel_shape": [3, 3], **double})
        yield Case(f"pool average {side}", "AveragePool", image, {"kernel_shape": [2, 2], "strides": [2, 2]})
        yield Case(f"pool global {side}", "GlobalAveragePool", image)
    yield Case("pool global 7", "GlobalAveragePool", [normal(scale, 2048, 7, 7)])
    indexed = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield Case("pool with indices", "MaxPool", [normal(scale, 64, 56, 56)], indexed, outputs=2)
