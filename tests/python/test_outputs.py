"""Outputs are ordinary arrays, and the memory that a caller binds is what a run reads and writes."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import ortolan
from formulas import Formula
from ortolan import OrtValue
from small_models import affine, features, passing
from support import assert_same, load, randn
from test_generation import MODELS, empty_cache

X = features()
WAYS = {
    "run": lambda session, names, feeds: session.run(names, feeds),
    "values": lambda session, names, feeds: [each.numpy() for each in session.run_with_ort_values(names, feeds)],
}


def assert_ordinary(outputs, others=()):
    assert all(each.flags.c_contiguous and each.flags.writeable for each in outputs)
    pairs = [*itertools.combinations(outputs, 2), *itertools.product(outputs, others)]
    assert not any(np.may_share_memory(a, b) for a, b in pairs)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("level", list(ortolan.GraphOptimizationLevel))
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_outputs_share_memory_with_no_input_no_weight_and_no_other(dtype, level, way):
    graph = Formula(dtype)
    x, weights = graph.input(randn(4, 6, dtype=dtype)), graph.op("Identity", randn(4, 6, dtype=dtype, seed=1))
    y, twin = x.Neg(), x.Neg()
    views = [
        [each.Identity(), each.Transpose(), each.Slice([1], [4]), each.Expand([2, 4, 6])] for each in (x, weights, y)
    ]
    session = load(graph.model(x, weights, y, twin, *itertools.chain(*views)), level)
    names = [port.name for port in session.get_outputs()] * 2
    first = WAYS[way](session, names, graph.feeds)
    expected = [each.copy() for each in first]
    for each in first:
        each[...] = 7
    second = WAYS[way](session, names, graph.feeds)
    assert_ordinary(first + second, graph.feeds.values())
    assert_same(second, expected, 0, 0)


def test_the_items_of_a_sequence_are_ordinary_too():
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    first, second = load(passing(helper.make_sequence_type_proto(floats))).run(["y", "y"], {"x": [X, X]})
    assert_ordinary(first + second, [X])
    assert_same([first, second], [[X, X]] * 2, 0, 0)


@pytest.mark.parametrize("kind", MODELS)
def test_a_cache_that_is_fed_back_can_be_reordered_in_place(kind):
    model, feeds = MODELS[kind]
    session, history = load(model), [empty_cache()]
    for tokens in (3, 1, 1, 1):
        past = history[-1]
        _, *present = session.run(None, feeds(past, tokens))
        assert_ordinary(present, list(itertools.chain(*history)))
        assert_same([each[:, :, :-tokens] for each in present], past, 0, 0)
        for each in present:
            each[:] = each[[1, 0]]
        history.append(present)


def unaligned():
    return np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)


LAYOUTS = {
    "transposed": lambda: np.zeros((4, 3), np.float32).T,
    "with gaps": lambda: np.zeros((3, 8), np.float32)[:, ::2],
    "reversed": lambda: np.zeros((3, 4), np.float32)[::-1],
    "unaligned": unaligned,
}
WRAPPERS = {
    "numpy": OrtValue.ortvalue_from_numpy,
    "bits": lambda array: OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint32), TensorProto.FLOAT),
    "dlpack": OrtValue.from_dlpack,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bound_memory_of_any_layout_is_read_and_written_in_each_run(layout, wrapper):
    session, x, y = load(affine()), LAYOUTS[layout](), LAYOUTS[layout]()
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", WRAPPERS[wrapper](x))
    binding.bind_ortvalue_output("y", WRAPPERS[wrapper](y))
    for step in range(2):
        x[...] = X + step
        session.run_with_iobinding(binding)
        assert_same(y, 2 * x + 1)
    assert_ordinary(binding.copy_outputs_to_cpu(), [y])


def test_a_strided_value_has_no_address():
    with pytest.raises(ortolan.InvalidArgument, match="not contiguous"):
        OrtValue.ortvalue_from_numpy(X.T).data_ptr()


@pytest.mark.parametrize(
    "value",
    [
        OrtValue.ortvalue_from_numpy(X.astype(X.dtype.newbyteorder())),
        OrtValue.ortvalue_from_numpy(np.array(["text"])),
        OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([0x21, 0]), TensorProto.INT4),
    ],
    ids=["swapped bytes", "strings", "packed"],
)
def test_a_converted_copy_cannot_be_bound(value):
    binding = load(affine()).io_binding()
    for bind in (binding.bind_ortvalue_input, binding.bind_ortvalue_output):
        with pytest.raises(ortolan.InvalidArgument, match="converted copy"):
            bind("x", value)
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(value.numpy()))


@pytest.mark.parametrize(
    "array", [np.frombuffer(X.tobytes(), np.float32), np.lib.stride_tricks.as_strided(features(), strides=(0, 4))]
)
def test_an_output_cannot_be_bound_to_memory_that_cannot_hold_it(array):
    with pytest.raises(ortolan.InvalidArgument, match="read-only or broadcast"):
        load(affine()).io_binding().bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(array))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_channels_last_tensor_of_pytorch_is_written(dtype):
    import torch

    graph = Formula(dtype)
    session = load(graph.model(graph.input(randn(1, 2, 3, 4, dtype=dtype)).Neg()))
    target = torch.zeros(1, 2, 3, 4, dtype=getattr(torch, np.dtype(dtype).name)).to(memory_format=torch.channels_last)
    binding = session.io_binding()
    binding.bind_cpu_input("x0", graph.feeds["x0"])
    binding.bind_ortvalue_output("t0", OrtValue.from_dlpack(target))
    session.run_with_iobinding(binding)
    assert_same(target.float().numpy(), -graph.feeds["x0"].astype(np.float32), 0, 0)
