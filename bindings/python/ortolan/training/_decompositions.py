"""Which operators PyTorch writes as simpler ones while it traces."""

import functools

from . import _translations  # noqa: F401 (it fills the tables)
from ._internals import aten, core_decompositions, decompositions_of
from ._registry import DECOMPOSITIONS, TRANSLATIONS, Table

# Beyond those that lead to the core set of ATen.
_MORE = """
    _adaptive_avg_pool2d _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training addmv dist elu hardtanh leaky_relu linalg_vector_norm native_group_norm
    native_layer_norm softshrink_backward hardshrink_backward
"""


@functools.cache
def decompositions() -> Table:
    more = decompositions_of([getattr(aten, name) for name in _MORE.split()])
    table = core_decompositions() | more
    return {operator: rule for operator, rule in table.items() if operator not in TRANSLATIONS} | DECOMPOSITIONS
