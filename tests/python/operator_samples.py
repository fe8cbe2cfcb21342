"""PyTorch's own samples of its operators (OpInfo), run forward and backward on Ortolan."""

import functools
import random
import re
import warnings

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ortolan import training
from ortolan.training._decompositions import decompositions
from ortolan.training._registry import TRANSLATIONS
from torch_support import compiled, step, twin

TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-9, torch.float16: 1e-2, torch.bfloat16: 5e-2}
# Of each operator, how many samples are taken in each type, and whether their sizes are symbolic.
VARIANTS = {
    "float32": (torch.float32, 6, False),
    "int64": (torch.int64, 4, False),
    "bool": (torch.bool, 3, False),
    "bfloat16": (torch.bfloat16, 2, False),
    "float64-symbolic": (torch.float64, 2, True),
}
# Eager mode is itself further from the truth than the tolerance, so the reference is float64. It leaves noise in the
# gradient of a normalised row of one element, sums convolutions in bfloat16 on processors that oneDNN declines, and
# rounds inside attention.
NOISY_IN_EAGER = {
    "float32": re.compile(r"native_layer_norm|nn\.functional\.layer_norm"),
    "bfloat16": re.compile(r"nn\.functional\.conv(_transpose)?\dd|.*flash_attention_for_cpu"),
}
# Which of equal elements they choose is not defined, and small types have many.
WITH_TIES = {("topk", "int64"), ("topk", "bfloat16")}
# They branch on a tensor's values, which Dynamo leaves to eager mode. So the branch that the samples take is compiled.
READING_VALUES = {"nn.functional.one_hot", "nn.functional.gaussian_nll_loss"}
# Their results are garbage, or only a GPU runs them.
UNREPEATABLE = re.compile(r"empty|jiterator|_attention_forward")


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.operators.add(operator)
        return operator(*arguments, **keywords or {})


def _samples(info, dtype, count):
    torch.manual_seed(0)
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=differentiable))
    samples = random.Random(0).sample(samples, min(count, len(samples)))
    takes_strides = info.name != "native_group_norm"
    return [each.noncontiguous() if index % 3 == 2 and takes_strides else each for index, each in enumerate(samples)]


@functools.cache
def _concerns_ortolan(index):
    """Whether its results are fixed, and it runs an operator that has a translation or leads to some."""
    info = op_db[index]
    dtype = next((each for each in (torch.float32, torch.int64) if each in info.supported_dtypes("cpu")), None)
    is_random = "wrapper_set_seed" in getattr(getattr(info.op, "__code__", None), "co_names", ())
    if is_random or dtype is None or UNREPEATABLE.search(info.name):
        return False
    with warnings.catch_warnings(action="ignore"):
        sample = next(iter(info.sample_inputs("cpu", dtype)), None)
        if sample is None or getattr(sample.input, "layout", torch.strided) != torch.strided:
            return False
        with _Recorder() as recorder:
            info.op(sample.input, *sample.args, **sample.kwargs)
    return bool(recorder.operators) and all(
        each in TRANSLATIONS or each in decompositions() or each._schema.is_mutable for each in recorder.operators
    )


def cases(count=None):
    """Pairs of an OpInfo and a variant: all of them, or a seeded share."""
    pairs = [(index, variant) for index in range(len(op_db)) for variant in VARIANTS]
    if count:
        random.Random(0).shuffle(pairs)
    found = []
    for index, variant in pairs:
        info = op_db[index]
        applies = VARIANTS[variant][0] in info.supported_dtypes("cpu") and (info.name, variant) not in WITH_TIES
        if applies and _concerns_ortolan(index):
            found.append((info, variant))
        if len(found) == count:
            break
    return found


def name_of(value):
    return getattr(value, "full_name", value)


def _branch_taken(function, tensors):
    module = make_fx(function, _error_on_data_dependent_ops=False)(*map(twin, tensors))
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def check_samples(info, variant):
    """All samples go into one graph, which is much quicker to compile."""
    dtype, count, symbolic = VARIANTS[variant]
    leaves, layout = pytree.tree_flatten([(s.input, s.args, s.kwargs) for s in _samples(info, dtype, count)])
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [leaves[index] for index in places]
    in_double = variant in NOISY_IN_EAGER and bool(NOISY_IN_EAGER[variant].fullmatch(info.name))

    @torch.compiler.allow_in_graph  # Dynamo need not understand PyTorch's test code.
    def call_each(*given):
        filled = [given[places.index(index)] if index in places else leaf for index, leaf in enumerate(leaves)]
        results = [info.op(first, *rest, **keywords) for first, rest, keywords in pytree.tree_unflatten(filled, layout)]
        return [each for each in pytree.tree_leaves(results) if isinstance(each, torch.Tensor)]

    def traced(*given):
        return call_each(*given)

    with warnings.catch_warnings(action="ignore"):
        expected = step(
            call_each,
            [each.double() for each in tensors] if in_double else tensors,
            cotangent_type=dtype if in_double else None,
        )
        function = _branch_taken(call_each, tensors) if info.name in READING_VALUES else traced
        actual = step(compiled(function, dynamic=symbolic), tensors)
    tolerance = TOLERANCES.get(dtype, 1e-4)
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=not in_double
    )
    assert [graph.reason for graph in training.report().graphs if graph.provider is None] == []
