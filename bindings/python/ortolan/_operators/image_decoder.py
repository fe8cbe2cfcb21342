"""ONNX's ImageDecoder, on Pillow."""

import io

import numpy as np

from .._errors import InvalidArgument, Unsupported
from .._values.types import Array
from .custom import custom_op

# Only those that the standard names: some of Pillow's other readers start programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}


@custom_op("", "ImageDecoder")
def decode_image(encoded: Array, pixel_format: str = "RGB") -> Array:
    """Returns [height, width, channels], which is empty for data that cannot be decoded."""
    try:
        from PIL import Image
    except ImportError:
        raise Unsupported("ImageDecoder needs Pillow: pip install pillow") from None
    if pixel_format not in _MODES:
        raise InvalidArgument(f"ImageDecoder: pixel_format is {pixel_format!r}, which is none of {list(_MODES)}")
    if not isinstance(encoded, np.ndarray) or encoded.dtype != np.uint8:
        raise InvalidArgument("ImageDecoder: needs a tensor of uint8")
    mode = _MODES[pixel_format]
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
            pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except Image.DecompressionBombError as error:
        raise InvalidArgument(f"ImageDecoder: {error}") from None
    except (OSError, SyntaxError, ValueError):
        return np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
