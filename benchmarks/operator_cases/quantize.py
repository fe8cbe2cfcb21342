from collections.abc import Iterator

import numpy as np

from operator_cases import Case, normal


def cases(scale: int) -> Iterator[Case]:
    x, step, zero = normal(128 * scale, 768), np.array(0.02, np.float32), np.array(128, np.uint8)
    levels = np.abs(x * 40).astype(np.uint8)
    yield Case("quantize QuantizeLinear", "QuantizeLinear", [x, step, zero], constants=[1, 2])
    yield Case("quantize DequantizeLinear", "DequantizeLinear", [levels, step, zero], constants=[1, 2])
    yield Case("quantize DynamicQuantizeLinear", "DynamicQuantizeLinear", [x], outputs=3)
