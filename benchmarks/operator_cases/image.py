"""Resizing, sampling and detection."""

from collections.abc import Iterator

import numpy as np

from operator_cases import Case, integers, normal


def resize(label: str, shape: tuple[int, ...], factors: list[float], **attributes: object) -> Case:
    inputs = [normal(*shape), None, np.array(factors, np.float32)]
    return Case(f"resize {label}", "Resize", inputs, attributes, constants=[2])


def cases(scale: int) -> Iterator[Case]:
    features, photo = (scale, 64, 40, 40), (scale, 3, 480, 640)
    as_pytorch = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    yield resize("nearest", features, [1, 1, 2, 2], **as_pytorch)
    yield resize("linear", features, [1, 1, 2, 2], mode="linear")
    yield resize("cubic", features, [1, 1, 2, 2], mode="cubic")
    yield resize("linear shrinking", photo, [1, 1, 0.35, 0.35], mode="linear")
    yield resize("antialias", photo, [1, 1, 0.35, 0.35], mode="linear", antialias=1)
    yield resize("channels last", (scale, 120, 160, 3), [1, 2, 2, 1], mode="linear")
    yield resize("volume", (scale, 8, 16, 16, 16), [1, 1, 2, 2, 2], mode="linear")

    for channels, side in ((3, 192), (64, 48)):
        inputs = [normal(scale, channels, side, side), np.tanh(normal(scale, side, side, 2))]
        yield Case(f"sample grid of {channels} channels", "GridSample", inputs)
    corners = 20 * abs(normal(30 * scale, 2))
    regions = [normal(1, 256, 50, 50), np.hstack([corners, corners + 14]), np.zeros(30 * scale, np.int64)]
    yield Case(
        "sample regions", "RoiAlign", regions, {"output_height": 7, "output_width": 7, "sampling_ratio": 2}, opset=16
    )
    boxes = [abs(normal(1, 1000 * scale, 4)), normal(1, 20, 1000 * scale), integers(100), np.array([0.5], np.float32)]
    yield Case("sample suppression", "NonMaxSuppression", boxes, constants=[2, 3])
