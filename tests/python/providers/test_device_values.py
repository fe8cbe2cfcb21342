"""OrtValues in the sample's memory, which the processor cannot read."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node as node

import ortolan
from ortolan import OrtValue
from provider_support import CPU, SAMPLE, X, in_a_row, load_on
from small_models import tensor
from support import assert_same, build_model

pytestmark = pytest.mark.usefixtures("sample")


def on_device(array, device=0):
    return OrtValue.ortvalue_from_numpy(array, "sample", device)


def run_bound(session, inputs, outputs):
    """An output is bound to an OrtValue, or to new memory on a device."""
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in outputs.items():
        binding.bind_ortvalue_output(name, value) if isinstance(value, OrtValue) else binding.bind_output(name, *value)
    session.run_with_iobinding(binding)
    return binding.get_outputs()


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool, np.complex64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("array", [X, X.T, X[:0], X[1, 1, ...]], ids=["dense", "strided", "empty", "scalar"])
def test_there_and_back(array, dtype):
    value = on_device(array := array.astype(dtype), 1)
    assert (value.device_name(), value.shape(), value.tensor_size_in_bytes()) == (
        "sample",
        [*array.shape],
        array.nbytes,
    )
    assert value.data_type() == OrtValue.ortvalue_from_numpy(array).data_type()
    for twin in (value, pickle.loads(pickle.dumps(value)), OrtValue.from_dlpack(value)):
        assert twin.__dlpack_device__() == (12, 1)
        assert_same(twin.numpy(), array)


def test_copies_in_every_direction():
    first, second = on_device(X), OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32, "sample", 1)
    assert not second.numpy().any()
    first.update_inplace(X + 1)
    ortolan.copy_tensors([first, second], [second, OrtValue.ortvalue_from_numpy(host := np.empty_like(X))])
    assert_same(host, X + 1)
    with pytest.raises(ValueError, match=r"cannot copy float32\[4\] into float32\[3, 4\]"):
        first.update_inplace(X[0])


def test_dlpack_shares_the_memory_and_keeps_it_alive(calls):
    value = on_device(X)
    twin = OrtValue.from_dlpack(value.__dlpack__(stream=1))
    assert twin.data_ptr() == value.data_ptr()
    value.update_inplace(-X)
    del value
    gc.collect()
    assert "free" not in calls()
    assert_same(twin.numpy(), -X)
    assert_same(np.from_dlpack(twin, device="cpu"), -X)
    del twin
    assert calls().count("free") == 1


def test_a_bound_run_copies_nothing(calls):
    session, x, target = load_on(in_a_row("Neg", "Mul"), SAMPLE), on_device(X), on_device(0 * X)
    calls()
    (fresh,) = run_bound(session, {"x": x}, {"y": ("sample", 0)})
    assert calls() == ["run", "allocate"]
    (written,) = run_bound(session, {"x": x}, {"y": target})
    assert calls() == ["run"]
    assert (fresh.device_name(), written.data_ptr()) == ("sample", target.data_ptr())
    assert_same([fresh.numpy(), target.numpy(), x.numpy()], [-X * X, -X * X, X])


def test_binding_by_address():
    session, both = load_on(in_a_row("Neg"), SAMPLE), on_device(np.stack([X, X]))
    binding = session.io_binding()
    binding.bind_input("x", "sample", 0, np.float32, X.shape, both.data_ptr())
    binding.bind_output("y", "sample", 0, np.float32, X.shape, both.data_ptr() + X.nbytes)
    session.run_with_iobinding(binding)
    assert_same([both.numpy(), *binding.copy_outputs_to_cpu()], [np.stack([X, -X]), -X])


@pytest.mark.parametrize("ops", [["Neg"], ["Neg", "Sin"], ["Sin", "Neg"], ["Sin"]], ids="-".join)
@pytest.mark.parametrize("provider", [(SAMPLE, {}), (SAMPLE, {"device_id": 1}), (CPU, {})], ids=str)
def test_inputs_and_outputs_may_lie_anywhere(ops, provider):
    session, places = load_on(in_a_row(*ops), provider), [("cpu", 0), ("sample", 0), ("sample", 1)]
    (expected,) = session.run(None, {"x": X})
    for source in places:
        x = OrtValue.ortvalue_from_numpy(X, *source)
        assert_same(session.run(None, {"x": x}), [expected])
        for place in places:
            for bound in (place, target := OrtValue.ortvalue_from_numpy(0 * X, *place)):
                (y,) = run_bound(session, {"x": x}, {"y": bound})
                assert y.__dlpack_device__() == target.__dlpack_device__()
                assert_same(y.numpy(), expected)


def test_an_output_may_share_its_input(calls):
    session, cache = load_on(in_a_row("Add"), SAMPLE), on_device(X)
    calls()
    for _ in range(3):
        run_bound(session, {"x": cache}, {"y": cache})
    assert calls() == ["run"] * 3
    assert_same(cache.numpy(), 8 * X)


def test_an_input_that_is_read_later_is_not_written_early():
    nodes = [node("Neg", "x", "y"), node("Abs", "y", "a"), node("Add", "ax", "z")]
    session, shared = load_on(build_model(nodes, [tensor("x", [3, 4])], ["y", "z"]), SAMPLE), on_device(X)
    y, z = run_bound(session, {"x": shared}, {"y": shared, "z": ("sample", 0)})
    assert_same([y.numpy(), z.numpy()], [-X, abs(X) + X])


def test_two_inputs_swap_places():
    model = build_model(
        [node("Identity", "a", "y"), node("Identity", "b", "z")], [tensor(n, [3, 4]) for n in "ab"], "yz"
    )
    a, b = on_device(X), on_device(-X)
    run_bound(load_on(model, SAMPLE), {"a": a, "b": b}, {"y": b, "z": a})
    assert_same([a.numpy(), b.numpy()], [-X, X])


def test_an_output_is_the_callers_alone():
    model = build_model([node("Identity", "x", "y")], [tensor("x", [3, 4])], ["y"])
    (y,) = run_bound(load_on(model, SAMPLE), {"x": (x := on_device(X))}, {"y": ("sample", 0)})
    x.update_inplace(-X)
    assert_same(y.numpy(), X)


def test_mistakes():
    session = load_on(in_a_row("Neg"), SAMPLE)
    with pytest.raises(ValueError, match=r'output "y" is float32\[3, 4\], but is bound to float32\[4\]'):
        run_bound(session, {"x": on_device(X)}, {"y": on_device(X[0])})
    with pytest.raises(ValueError, match='input "x" is float64'):
        session.run(None, {"x": on_device(X.astype(float))})
    with pytest.raises(ValueError, match='no device 2 of "sample": the last is 1'):
        on_device(X, 2)
    with pytest.raises(ValueError, match="a tensor of string cannot lie on the device"):
        on_device(np.array(["a"]))
    with pytest.raises(ortolan.NotImplemented, match='no provider has the device "npu"'):
        session.io_binding().bind_output("y", "npu")
