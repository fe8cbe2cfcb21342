"""The formats of DequantizePacked that rest on ggml's codebooks, on ggml's own package."""

import numpy as np

from .._errors import Unsupported
from .._values.types import Array
from .custom import custom_op


@custom_op("gguf", "Decode")
def decode(blocks: Array, format: str) -> Array:
    try:
        import gguf
    except ImportError:
        raise Unsupported(f"the format {format} needs ggml's codebooks: pip install gguf") from None
    if blocks.size == 0:
        return np.empty(0, np.float32)
    kind = gguf.GGMLQuantizationType[format.removeprefix("gguf:").upper()]
    with np.errstate(all="ignore"):
        return np.asarray(gguf.dequantize(blocks, kind), np.float32)
