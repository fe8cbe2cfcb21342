import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import assert_same, check_node, peer, run_node
from two_engines import assert_agree, parse

NARROW_FLOATS = ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
NARROW_FLOATS += ["FLOAT4E2M1", "FLOAT6E2M3", "FLOAT6E3M2"]
INTEGERS = [sign + str(bits) for sign in ("INT", "UINT") for bits in (2, 4, 8, 16, 32, 64)]

# Every float16 that is a number, which takes in each tie of the narrower types.
HALVES = np.arange(1 << 16).astype(np.uint16).view(np.float16)
HALVES = HALVES[~np.isnan(HALVES)].astype(np.float32)


def type_named(name):
    number = TensorProto.DataType.Value(name)
    return number, helper.tensor_dtype_to_np_dtype(number)


def cast(x, name, **attributes):
    return run_node("Cast", [x], to=type_named(name)[0], **attributes)[0]


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_narrow_floats_agree_with_ml_dtypes(name):
    dtype = type_named(name)[1]
    expected = HALVES.astype(dtype)
    assert_same(cast(HALVES, name, saturate=0), expected, rtol=0, atol=0)
    assert_same(cast(expected, "FLOAT"), expected.astype(np.float32), rtol=0, atol=0)
    if name.startswith("FLOAT8"):
        assert_same(cast(HALVES, name), numpy_helper.saturate_cast(HALVES, dtype), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two(mode):
    x = HALVES[(HALVES > 0) & np.isfinite(HALVES)]
    expected = numpy_helper.to_float8e8m0(x, True, mode).astype(ml_dtypes.float8_e8m0fnu)
    assert_same(cast(x, "FLOAT8E8M0", round_mode=mode), expected, rtol=0, atol=0)


@pytest.mark.parametrize("source", [*INTEGERS, "BOOL"])
def test_integers_wrap_around(source):
    x = np.array([0, 1, -1, 5, -7, 200, -40000, 2**40 + 3]).astype(type_named(source)[1])
    for target in [*INTEGERS, "BOOL"]:
        assert_same(cast(x, target), x.astype(np.int64).astype(type_named(target)[1]))
    assert_same(cast(x, "DOUBLE"), x.astype(np.float64))


@pytest.mark.parametrize(
    "x",
    [
        np.float32([0, 1, -2.5, 0.1, 1e-9, 3.1415927, 1e20, 123456789, np.nan, np.inf, -np.inf]),
        np.float64([0.1, 1 / 3, 1e300, 20]),
        np.float16([0.1, 65504]),
        np.int64([0, -(2**63)]),
        np.uint64([2**64 - 1]),
        np.int8([-5, 65]),
        np.array([True, False]),
    ],
)
def test_strings_are_those_of_onnxruntime(x):
    check_node("Cast", [x], to=TensorProto.STRING, opset=21, against=peer)


def test_parsing():
    texts = np.array(["3.14", " +1E3 ", "-inf", "+INF", "nAn", "1e999", "-1e-999", ".5"], object)
    assert_same(cast(texts, "DOUBLE"), np.array([3.14, 1e3, -np.inf, np.inf, np.nan, np.inf, 0, 0.5]), rtol=0, atol=0)
    assert cast(np.array(["9007199254740993", "-7", "100.5"], object), "INT64").tolist() == [2**53 + 1, -7, 100]
    assert cast(np.array([str(2**64 - 1)], object), "UINT64").tolist() == [2**64 - 1]


@pytest.mark.parametrize("text", ["", "hello", "1 2", "+-1", "1e"])
def test_text_that_is_no_number(text):
    with pytest.raises(Exception, match=r'cannot convert the string ".*" to float32'):
        cast(np.array([text], object), "FLOAT")


def test_bit_cast():
    x = np.float32([1, -2])
    check_node("BitCast", [x], to=TensorProto.INT32, against=[x.view(np.int32)])
    with pytest.raises(Exception, match="cannot read the bits of float32 as int64"):
        run_node("BitCast", [x], to=TensorProto.INT64)


@pytest.mark.parametrize("name", ["INT2", "UINT2", "INT4", "UINT4"])
def test_floats_round_to_integers_of_under_8_bits(name):
    number, dtype = type_named(name)
    limits = ml_dtypes.iinfo(dtype)
    x = np.arange(limits.min - 0.75, limits.max + 1, 0.25, np.float32)
    graph = f"g (float[n] x) => (float[n] y) {{ narrow = Cast<to={number}>(x)  y = Cast<to=1>(narrow) }}"
    assert_agree(parse(graph, 25), x=x)
