"""OrtValue, SparseTensor and IOBinding."""

import gc

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import ortolan
from ortolan import OrtValue, SparseTensor
from small_models import affine, features, passing, two_outputs
from support import assert_same, load

X = features()
DEVICE = ortolan.OrtDevice.make("cpu", 0)


def test_a_tensor_shares_its_arrays_memory():
    x = features()
    value = OrtValue.ortvalue_from_numpy(x)
    assert (value.data_ptr(), value.tensor_size_in_bytes(), value.element_type()) == (x.ctypes.data, 48, 1)
    assert repr(value) == "OrtValue(type='tensor(float)', shape=[3, 4], device='cpu')"
    value.update_inplace(X + 1)
    assert_same([x, np.asarray(value)], [X + 1, X + 1])
    ortolan.copy_tensors([OrtValue.ortvalue_from_numpy(X)], [value])
    assert_same(x, X)
    with pytest.raises(ValueError, match=r"float64\[3, 4\] into float32"):
        value.update_inplace(X.astype(float))


@pytest.mark.parametrize(
    ("element", "expected"), [(np.int32, "int32"), (bool, "bool"), (16, "bfloat16"), (8, "string"), (np.str_, "string")]
)
def test_from_shape_and_type(element, expected):
    value = OrtValue.ortvalue_from_shape_and_type([2, 0, 3], element)
    assert (value.data_type(), value.shape()) == (f"tensor({expected})", [2, 0, 3])


def test_bits_as_another_type():
    halves = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80, 0xC000]), TensorProto.BFLOAT16)
    nibbles = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([[0xF1, 0x07, 0]]), TensorProto.INT4)
    assert_same([halves.numpy(), nibbles.numpy()], [np.array([1, -2], "bfloat16"), np.array([[1, -1, 7]], "int4")])
    with pytest.raises(ValueError, match="bits of float32"):
        OrtValue.ortvalue_from_numpy_with_onnx_type(X, TensorProto.BFLOAT16)
    with pytest.raises(ortolan.NotImplemented, match="int4"):
        nibbles.data_ptr()


def test_other_devices_are_refused():
    with pytest.raises(ortolan.NotImplemented, match="cuda"):
        OrtValue.ortvalue_from_numpy(X, "cuda")


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_dlpack_with_torch(dtype):
    import torch

    x = X.astype(dtype)
    tensor = torch.from_dlpack(OrtValue.ortvalue_from_numpy(x))
    assert (str(tensor.dtype), tensor.float().tolist()) == (f"torch.{x.dtype}", x.astype(float).tolist())
    back, from_capsule = OrtValue.from_dlpack(tensor), OrtValue.from_dlpack(tensor.__dlpack__())
    assert back.data_ptr() == from_capsule.data_ptr() == x.ctypes.data
    assert_same(OrtValue.from_dlpack(tensor.T).numpy(), x.T)
    del tensor, x
    gc.collect()
    assert_same(back.numpy(), X.astype(dtype))
    back.update_inplace(np.zeros_like(X, dtype))
    assert not from_capsule.numpy().any()


def test_a_used_capsule_is_refused():
    capsule = X.__dlpack__()
    OrtValue.from_dlpack(capsule)
    with pytest.raises(ValueError, match="unused"):
        OrtValue.from_dlpack(capsule)


def test_run_with_ort_values_feeds_its_results_back():
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    session = load(passing(helper.make_sequence_type_proto(floats)))
    (empty,) = session.run_with_ort_values(None, {"x": []})
    (value,) = session.run_with_ort_values(["y"], {"x": [X, X]})
    assert (empty.is_tensor_sequence(), value.is_tensor_sequence(), value.is_tensor()) == (True, True, False)
    assert repr(value) == "OrtValue(type='seq(tensor(float))', length=2, device='cpu')"
    assert_same(session.run(None, {"x": value}), [[X, X]])
    assert not load(passing(helper.make_optional_type_proto(floats))).run_with_ort_values(None, {})[0].has_value()


VALUES = np.float32([1, 2, 3])
SPARSE = {
    "coo": lambda: SparseTensor.sparse_coo_from_numpy([3, 4], VALUES, np.array([1, 8, 11]), DEVICE),
    "coo by axis": lambda: SparseTensor.sparse_coo_from_numpy([3, 4], VALUES, [[0, 1], [2, 0], [2, 3]], DEVICE),
    "csr": lambda: SparseTensor.sparse_csr_from_numpy([3, 4], VALUES, [1, 0, 3], [0, 1, 1, 3], DEVICE),
}


@pytest.mark.parametrize("form", SPARSE)
@pytest.mark.parametrize("declare", [helper.make_tensor_type_proto, helper.make_sparse_tensor_type_proto])
def test_sparse_inputs(form, declare):
    value, model = OrtValue.ort_value_from_sparse_tensor(SPARSE[form]()), affine()
    assert (value.is_sparse_tensor(), value.data_type(), value.shape()) == (True, "sparse_tensor(float)", [3, 4])
    model.graph.input[0].type.CopyFrom(declare(TensorProto.FLOAT, [3, 4]))
    expected = 2 * np.float32([[0, 1, 0, 0], [0, 0, 0, 0], [2, 0, 0, 3]]) + 1
    assert_same(load(model).run(None, {"x": value}), [expected])


def test_sparse_views_and_mistakes():
    coo, csr = SPARSE["coo"](), SPARSE["csr"]()
    assert (coo.format().name, coo.as_coo_view().indices().tolist()) == ("ORT_SPARSE_COO", [1, 8, 11])
    assert (csr.format().name, csr.as_csrc_view().outer().tolist()) == ("ORT_SPARSE_CSRC", [0, 1, 1, 3])
    for indices in ([0, 1], [0, 1, 12], [0, 1, -1], [[0, 0], [0, 1], [0, 4]]):
        with pytest.raises(ValueError, match="indices"):
            SparseTensor.sparse_coo_from_numpy([3, 4], VALUES, indices, DEVICE)
    with pytest.raises(ValueError, match="outer"):
        SparseTensor.sparse_csr_from_numpy([3, 4], VALUES, [1, 0, 3], [0, 2, 1, 3], DEVICE)


def test_io_binding_by_address_sees_changes_between_runs():
    session, x, y = load(two_outputs()), features(), np.zeros((3, 4), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("absolute")
    binding.bind_output("negative", "cpu", 0, TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    first, copies = binding.get_outputs()[0], binding.copy_outputs_to_cpu()
    x += 1
    session.run_with_iobinding(binding)
    assert_same([y, first.numpy(), *copies], [-X - 1, X, X, -X])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data


def test_io_binding_with_one_value_as_input_and_output():
    session, state = load(affine()), OrtValue.ortvalue_from_numpy(features())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert_same(state.numpy(), 4 * X + 3)
    binding.clear_binding_outputs()
    binding.bind_output("y")
    binding.bind_cpu_input("x", X[:1])
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [2 * X[:1] + 1])


def test_io_binding_mistakes():
    session = load(affine())
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    with pytest.raises(ValueError, match="no output"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_shape_and_type([1, 4], np.float32))
    with pytest.raises(ValueError, match=r'"y" is float32\[3, 4\], but is bound to float32\[1, 4\]'):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="another session"):
        load(affine()).run_with_iobinding(binding)
    with pytest.raises(ValueError, match="buffer_ptr"):
        binding.bind_input("x", "cpu", 0, np.float32, [3, 4], 0)


def test_run_with_ortvaluevector():
    fetches = ortolan.capi.onnxruntime_pybind11_state.OrtValueVector()
    load(affine()).run_with_ortvaluevector(None, ["x"], [OrtValue.ortvalue_from_numpy(X)], ["y"], fetches, [DEVICE])
    assert_same([each.numpy() for each in fetches], [2 * X + 1])
