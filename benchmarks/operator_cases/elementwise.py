from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from operator_cases import Case, normal


def cases(scale: int) -> Iterator[Case]:
    rows = 128 * scale
    x, other, image = normal(rows, 768), normal(rows, 768)[::-1].copy(), normal(scale, 64, 56, 56)
    for op in ("Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Neg", "Floor", "Elu", "Atan", "Sin", "IsNaN"):
        yield Case(f"elementwise {op}", op, [x])
    for op in ("Add", "Div", "Max", "Less"):
        yield Case(f"elementwise {op}", op, [x, other])
    yield Case("elementwise Add tiny", "Add", [normal(scale, 8), normal(scale, 8)])
    yield Case("elementwise Add bias", "Add", [x, normal(768)])
    yield Case("elementwise Add float16", "Add", [x.astype(np.float16), other.astype(np.float16)])
    yield Case("elementwise Add int64", "Add", [x.astype(np.int64), other.astype(np.int64)])
    yield Case("elementwise Add uint8", "Add", [np.abs(x).astype(np.uint8), np.abs(other).astype(np.uint8)])
    yield Case("elementwise Add float64", "Add", [x.astype(np.float64), np.array(2.0)])
    yield Case("elementwise Sub by row", "Sub", [x, normal(rows, 1)])
    yield Case("elementwise Mul by channel", "Mul", [image, normal(64, 1, 1)])
    yield Case("elementwise Mul small planes", "Mul", [normal(scale, 960, 7, 7), normal(scale, 960, 1, 1)])
    yield Case("elementwise Mul short rows", "Mul", [normal(scale, 224, 224, 3), normal(3)])
    yield Case("elementwise Pow square", "Pow", [x, np.array(2, np.float32)], constants=[1])
    yield Case("elementwise Pow root", "Pow", [np.abs(x), np.array(0.5, np.float32)], constants=[1])
    yield Case("elementwise Pow", "Pow", [np.abs(x) + 1, other])
    yield Case("elementwise PRelu", "PRelu", [image, normal(64, 1, 1)], constants=[1])
    yield Case("elementwise Where", "Where", [x > 0, x, np.array(0, np.float32)])
    yield Case("elementwise And", "And", [x > 0, other > 0])
    yield Case("elementwise Equal int64", "Equal", [x.astype(np.int64), np.array(0, np.int64)])
    yield Case("elementwise Cast to float16", "Cast", [x], {"to": TensorProto.FLOAT16})
    yield Case("elementwise Cast to int64", "Cast", [x], {"to": TensorProto.INT64})
    yield Case("elementwise Cast from uint8", "Cast", [np.abs(x).astype(np.uint8)], {"to": TensorProto.FLOAT})
    yield Case("elementwise Cast from bool", "Cast", [x > 0], {"to": TensorProto.FLOAT})
