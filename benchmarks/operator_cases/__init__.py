"""Single operators for operators.py. Each module here has `cases(scale)`, where scale 1 is a typical size."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Case(NamedTuple):
    label: str
    op: str  # "Name", or "domain:Name".
    inputs: Sequence[Any]  # Arrays, or None for one that is left out.
    attributes: Mapping[str, Any] = {}
    constants: Sequence[int] = ()  # The inputs that are initializers.
    outputs: int = 1
    opset: int = 23  # Of the default domain.


def normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)
