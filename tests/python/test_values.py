"""Every ordinary form of a value crosses in both directions."""

import gc
import sys
import tracemalloc
from types import MappingProxyType

import numpy as np
import pytest
from onnx import TensorProto, helper

import ortolan
from small_models import affine, features, passing, two_outputs
from support import assert_same, load

X = features()
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def through(type_proto, value):
    return load(passing(type_proto)).run(None, {"x": value})[0]


def through_tensor(element, value):
    return through(helper.make_tensor_type_proto(element, None), value)


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return X


FORMS = {
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    "big-endian": X.astype(">f4"),
    "subclass": X.view(np.recarray),
    "lists": X.tolist(),
    "tuples of ints": tuple(map(tuple, X.astype(int).tolist())),
    "list of rows": list(X),
    "array-like": ArrayLike(),
    "OrtValue": ortolan.OrtValue.ortvalue_from_numpy(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_an_array(form):
    assert_same(load(affine()).run(None, {"x": FORMS[form]}), [2 * X + 1], 0, 0)


@pytest.mark.parametrize("x", [X[:0], np.broadcast_to(X[0], (5, 4))])
def test_empty_and_broadcast_arrays(x):
    assert_same(load(affine()).run(None, MappingProxyType({"x": x})), [2 * x + 1], 0, 0)


@pytest.mark.parametrize("scalar", [3, 3.0, np.float32(3), np.array(3, np.float32)])
def test_scalars(scalar):
    assert_same(through(FLOATS, scalar), np.float32(3))


@pytest.mark.parametrize("name", [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")])  # noqa: SIM118
def test_every_element_type(name):
    element = TensorProto.DataType.Value(name)
    x = np.array([[1, 0.5], [1, 1]]).astype(helper.tensor_dtype_to_np_dtype(element))
    for form in (x, x.T):
        y = through_tensor(element, form)
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, form.tobytes())
    assert ortolan.OrtValue.ortvalue_from_numpy(x).element_type() == element


def test_long_long_is_int64():
    assert through_tensor(TensorProto.INT64, np.array([2**62], np.longlong)).tolist() == [2**62]


TEXTS = [["", "naïve"], ["模型 🐦", "a\0b"]]


@pytest.mark.parametrize(
    "x",
    [
        TEXTS,
        np.array(TEXTS),
        np.array(TEXTS, object),
        np.array(TEXTS, "T"),
        np.char.encode(TEXTS),
        np.array(TEXTS).T.copy().T,
    ],
)
def test_strings(x):
    y = through_tensor(TensorProto.STRING, x)
    assert (y.dtype, y.tolist()) == (object, TEXTS)


def test_broken_utf8_survives_a_round_trip():
    once = through_tensor(TensorProto.STRING, [b"\xff\xfe"])
    assert through_tensor(TensorProto.STRING, once)[0].encode(errors="surrogateescape") == b"\xff\xfe"


def test_objects_among_strings_stand_for_their_str():
    assert through_tensor(TensorProto.STRING, np.array([None, np.nan, 7], object)).tolist() == ["None", "nan", "7"]


def test_sequences():
    sequence = helper.make_sequence_type_proto(FLOATS)
    assert_same(through(sequence, (X, [1, 2], X.T)), [X, np.float32([1, 2]), X.T])
    assert through(sequence, []) == []


@pytest.mark.parametrize(
    ("key", "element", "value"),
    [
        (TensorProto.STRING, TensorProto.FLOAT, {"b": 0.5, "a": 2}),
        (TensorProto.INT64, TensorProto.DOUBLE, {7: 0.1, -1: 2}),
        (TensorProto.INT64, TensorProto.STRING, {1: "é"}),
        (TensorProto.STRING, TensorProto.INT64, {}),
    ],
)
def test_maps(key, element, value):
    map_type = helper.make_map_type_proto(key, helper.make_tensor_type_proto(element, []))
    assert through(map_type, value) == value
    assert through(helper.make_sequence_type_proto(map_type), [value, value]) == [value, value]


def test_optionals():
    session = load(passing(helper.make_optional_type_proto(FLOATS)))
    assert session.run(None, {"x": None}) == session.run(None, {}) == [None]
    assert_same(session.run(None, {"x": [1]}), [np.float32([1])])


@pytest.mark.parametrize(
    ("element", "value", "message"),
    [
        (TensorProto.INT64, [float("nan")], "NaN"),
        (TensorProto.UINT8, [300], "300"),
        (TensorProto.FLOAT, [[1], [1, 2]], "inhomogeneous"),
        (TensorProto.FLOAT, ["one"], "could not convert"),
        (TensorProto.FLOAT, [1j], "complex"),
        (TensorProto.FLOAT, object(), "real number"),
        (TensorProto.FLOAT, {"a": 1}, "map"),
        (TensorProto.FLOAT, None, "missing"),
        (TensorProto.FLOAT, np.float64(1), "float64"),
        (TensorProto.FLOAT, np.zeros(1, "M8[s]"), "datetime64"),
        (TensorProto.FLOAT, np.zeros(1, "f4,f4"), "no element type"),
        (TensorProto.FLOAT, np.zeros([1] * 33, np.float32), "32"),
        (TensorProto.STRING, ["\ud800"], "surrogate"),
    ],
)
def test_values_that_do_not_fit(element, value, message):
    with pytest.raises(ortolan.InvalidArgument, match=message) as caught:
        through_tensor(element, value)
    assert '"x"' in str(caught.value)


def test_choice_of_outputs():
    session, feed = load(two_outputs()), {"x": X}
    assert_same(session.run([], feed), [-X, X])
    assert_same(session.run(("absolute", "negative", "absolute"), feed), [X, -X, X])


def test_outputs_are_the_callers_own():
    x = features()
    (same,) = load(passing(FLOATS)).run(None, {"x": x})
    session = load(affine())
    (y,) = session.run(None, {"x": x})
    x += 1
    session.run(None, {"x": x})[0][...] = 0
    del session
    gc.collect()
    assert_same([same, y], [X, 2 * X + 1])


def test_python_copies_neither_inputs_nor_outputs():
    session, x = load(two_outputs()), features(1 << 18)
    tracemalloc.start()
    try:
        session.run(None, {"x": x})
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 100
    finally:
        tracemalloc.stop()


def test_no_reference_leaks():
    session, x = load(affine()), features()
    watched = [x, x.dtype, np.dtype(object)]

    def counts_after_use():
        for _ in range(20):
            session.run(None, {"x": x})
            session.run(None, {"x": x[::-1]})
            with pytest.raises(ValueError, match="string"):
                session.run(None, {"x": x.astype(str)})
        gc.collect()
        return [sys.getrefcount(each) for each in watched]

    assert counts_after_use() == counts_after_use()
