"""Fourier transforms."""

from collections.abc import Iterator

import numpy as np

from operator_cases import Case, normal


def cases(scale: int) -> Iterator[Case]:
    yield Case("fourier 512", "DFT", [normal(32 * scale, 512, 1)], {"onesided": 1})
    yield Case("fourier prime", "DFT", [normal(4 * scale, 509, 2)])
    yield Case("fourier long", "DFT", [normal(1, 4096 if scale == 1 else 32768, 2)])
    frames = [normal(1, 4000 * scale, 1), np.array(160), normal(400)]
    yield Case("fourier frames", "STFT", frames, constants=[1, 2])
