"""How far apart two values are, and what in one is not finite."""

import math

import numpy as np

from ortolan._values.plain import flatten
from ortolan._values.types import Array


def difference(value: object, reference: object) -> float:
    """The relative L2 distance of measures, else the share of unequal elements. Infinite if they are not alike."""
    ours, theirs = dict(flatten("", value)), dict(flatten("", reference))
    if ours.keys() != theirs.keys():
        return math.inf
    return max((_of_arrays(ours[key], theirs[key]) for key in ours), default=0.0)


def detail(value: object, reference: object) -> str:
    """The worst of the difference, in words."""
    ours, theirs = dict(flatten("", value)), dict(flatten("", reference))
    if ours.keys() != theirs.keys():
        return "the two have different items"
    key = max(ours, key=lambda key: _of_arrays(ours[key], theirs[key]))
    array, other, item = ours[key], theirs[key], f"in item {key[1:]}, " if key else ""
    if array.shape != other.shape or array.dtype.kind != other.dtype.kind:
        return f"{item}it is {array.dtype}{list(array.shape)} against {other.dtype}{list(other.shape)}"
    gaps = array != other
    if _is_measure(array):
        with np.errstate(all="ignore"):
            distance = np.nan_to_num(np.abs(_widened(array) - _widened(other)), nan=math.inf)
        gaps = np.where(gaps & ~(np.isnan(array) & np.isnan(other)), distance, 0)
    place = np.unravel_index(np.argmax(gaps), array.shape)
    return f"{item}element {list(map(int, place))} is {array[place]!s} against {other[place]!s}"


def count_nonfinite(value: object) -> dict[str, int]:
    """Of "NaN" and of "infinity". A kind that the value lacks is left out."""
    arrays = [array for _, array in flatten("", value) if array.dtype.kind in "fc"]
    tests = {"NaN": np.isnan, "infinity": np.isinf}
    return {kind: count for kind, test in tests.items() if (count := sum(int(test(each).sum()) for each in arrays))}


def _is_measure(array: Array) -> bool:
    """Bytes are mostly levels of quantised floats. Wider integers are labels and indices, which are never near."""
    return array.dtype.kind in "fc" or array.dtype.name in ("int8", "uint8")


def _widened(array: Array) -> Array:
    return array.astype(np.result_type(array.dtype, np.float64))


def _of_arrays(array: Array, reference: Array) -> float:
    if array.shape != reference.shape or array.dtype.kind != reference.dtype.kind:
        return math.inf
    if array.size == 0:
        return 0.0
    if not _is_measure(array):
        return float(np.mean(array != reference))
    array, reference = _widened(array).ravel(), _widened(reference).ravel()
    # A masked score is the lowest float. Beside it every real difference would vanish, so it counts as infinite.
    ordinary = (np.abs(array) < 1e30) & (np.abs(reference) < 1e30)
    if not np.allclose(array[~ordinary], reference[~ordinary], rtol=1e-2, atol=0, equal_nan=True):
        return math.inf
    array, reference = array[ordinary], reference[ordinary]
    scale = max(np.linalg.norm(array), np.linalg.norm(reference))
    return float(np.linalg.norm(array - reference) / scale) if scale else 0.0
