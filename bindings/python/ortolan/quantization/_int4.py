"""Weights of 4 bits with a scale for each block, as MatMulNBits takes them."""

from collections.abc import Collection

import numpy as np
from onnx import ModelProto, NodeProto, helper

from ortolan._errors import InvalidArgument
from ortolan._values.types import Array

from ._rewriter import Builder, Path, Progress, Selection, load, rewrite, save

BLOCK_SIZES = (16, 32, 64, 128, 256)


def round_blocks(matrix: Array, block_size: int) -> list[Array]:
    """The weight of the largest size in each block becomes -8, so that all 16 levels are used."""
    depth, columns = matrix.shape
    blocks = np.pad(matrix.T, ((0, 0), (0, -depth % block_size))).reshape(columns, -1, block_size)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -8
    levels = np.clip(np.rint(blocks / np.where(scales == 0, 1, scales)) + 8, 0, 15).astype(np.uint8)
    return [levels[..., ::2] | levels[..., 1::2] << 4, scales[..., 0]]


def quantize_int4(
    model_input: Path | ModelProto,
    model_output: Path,
    *,
    block_size: int = 32,
    accuracy_level: int = 4,
    nodes_to_exclude: Collection[str] | None = None,
    use_external_data_format: bool = False,
    progress: Progress | None = None,
) -> int:
    """Quantises the weights of MatMul and Gemm, and returns how many nodes it has changed.

    An `accuracy_level` of 4 lets a runtime round the inputs to 8 bits, and 1 keeps them in float32.
    """
    if block_size not in BLOCK_SIZES:
        raise InvalidArgument(f"the block size must be one of {BLOCK_SIZES}, got {block_size}")
    if accuracy_level not in range(5):
        raise InvalidArgument(f"accuracy_level must be from 0 to 4, got {accuracy_level}")

    def rule(graph: Builder, node: NodeProto, weights: Array) -> bool:
        def multiply(x: str, key: tuple[object, ...], matrix: Array) -> str:
            stored = graph.store(key, lambda: round_blocks(matrix, block_size))
            sizes = {"K": matrix.shape[0], "N": matrix.shape[1], "bits": 4, "block_size": block_size}
            return graph.op("MatMulNBits", x, *stored, domain="com.microsoft", accuracy_level=accuracy_level, **sizes)

        return graph.product(node, weights, multiply)

    model = load(model_input)
    count = rewrite(model, Selection(("MatMul", "Gemm"), excluded=nodes_to_exclude), rule, progress)
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    save(model, model_output, model_input, use_external_data_format)
    return count
