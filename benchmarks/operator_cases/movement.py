"""Copies, transposes, gathers and scatters."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from . import Case, integers, normal


def below(size: int, *shape: int) -> NDArray[np.int64]:
    return np.random.default_rng(shape).integers(0, size, shape)


def cases(scale: int) -> Iterator[Case]:
    yield from copies(scale)
    yield from indexing(scale)


def copies(scale: int) -> Iterator[Case]:
    image, heads = normal(scale, 64, 56, 56), normal(scale, 128, 12, 64)
    yield Case("copy transpose matrix", "Transpose", [normal(512 * scale, 768)])
    yield Case("copy transpose heads", "Transpose", [heads], {"perm": [0, 2, 1, 3]})
    yield Case("copy transpose channels", "Transpose", [image], {"perm": [0, 2, 3, 1]})
    yield Case("copy transpose rgb", "Transpose", [normal(scale, 224, 224, 3)], {"perm": [0, 3, 1, 2]})
    yield Case("copy concat channels", "Concat", [image, image + 1, image + 2], {"axis": 1})
    yield Case("copy concat columns", "Concat", [normal(20000 * scale, 1)] * 4, {"axis": 1})
    yield Case("copy split", "Split", [normal(128 * scale, 2304)], {"axis": 1, "num_outputs": 3}, outputs=3)
    bounds = [integers(0, 1), integers(56, 56), integers(2, 3), integers(2, 2)]
    yield Case("copy slice steps", "Slice", [image, *bounds], constants=[1, 2, 3, 4])
    yield Case("copy expand", "Expand", [normal(scale, 1, 1, 128), integers(1, 12, 128, 128)], constants=[1])
    yield Case("copy tile", "Tile", [normal(64 * scale, 64), integers(4, 8)], constants=[1])
    for mode in ("constant", "reflect"):
        yield Case(f"copy pad {mode}", "Pad", [image, integers(0, 0, 1, 1, 0, 0, 1, 1)], {"mode": mode}, [1])
    yield Case("copy depth to space", "DepthToSpace", [image], {"blocksize": 2, "mode": "CRD"})
    yield Case("copy space to depth", "SpaceToDepth", [image], {"blocksize": 2})
    yield Case("copy trilu", "Trilu", [normal(scale, 512, 512)])


def indexing(scale: int) -> Iterator[Case]:
    rows = 256 * scale
    matrix = normal(rows, 512)
    yield Case("index gather rows", "Gather", [normal(8000, 768), below(8000, 128 * scale)], constants=[0])
    yield Case("index gather columns", "Gather", [matrix, below(512, 256)], {"axis": 1})
    yield Case("index gather elements", "GatherElements", [matrix, below(512, rows, 256)], {"axis": 1})
    yield Case("index gather points", "GatherND", [matrix, below(256, 100 * rows, 2)])
    edges = [matrix, below(rows, rows, 512), matrix]
    yield Case("index scatter elements", "ScatterElements", edges, {"reduction": "add"})
    yield Case("index scatter rows", "ScatterND", [matrix, np.arange(0, rows, 2)[:, None], normal(rows // 2, 512)])
    yield Case("index non-zero", "NonZero", [matrix > 1])
    yield Case("index compress", "Compress", [matrix, matrix.ravel() > 0])
    yield Case("index unique", "Unique", [below(1000, 100 * rows)], outputs=4)
