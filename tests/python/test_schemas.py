"""Every operator of the standard runs with every element type, and at every opset, that its schemas allow."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ortolan
from examples import Example, examples, full_name
from support import load, single_node

OLDEST_OPSET = 7
# These have no example here: they take maps, or name other nodes. See ops/test_features.py and test_gradients.py.
TESTED_APART = {"ai.onnx.ml:CastMap", "ai.onnx.ml:DictVectorizer", "ai.onnx.preview.training:Gradient"}
SCHEMAS = {full_name(each.domain, each.name): each for each in onnx.defs.get_all_schemas()}
OPERATORS = sorted(SCHEMAS.keys() - TESTED_APART)
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type", "stash_type")
TENSOR_ATTRIBUTES = {"value", "values_tensor", "default_tensor"}
# Inputs that must have one type, although they have two constraints.
ALIKE = {"SequenceInsert", "SequenceMap"}
# Their results are random, or rightly depend on the type.
INCOMPARABLE = re.compile("Random|Bernoulli|Multinomial|BitCast|BitwiseNot|^Pack|Unpack|^Quantize|QLinear|Window")
# These look their input up in attributes of its type.
LOOK_UPS = {"TfIdfVectorizer", "CategoryMapper", "Imputer", "OneHotEncoder"}
# The schema allows it, but strings have no sum.
MEANINGLESS = {("Col2Im", "object")}


def model_of(schema, example, opset=None):
    opsets = {schema.domain: opset or schema.since_version}
    op = full_name(schema.domain, schema.name)
    model, feeds = single_node(op, example.inputs, outputs=example.outputs, opsets=opsets, **example.attributes)
    if feeds and all(each.startswith("optional") for each in schema.inputs[0].types):
        model.graph.input[0].type.CopyFrom(helper.make_optional_type_proto(model.graph.input[0].type))
    return model, feeds


def run(schema, example, opset=None):
    model, feeds = model_of(schema, example, opset)
    return load(model).run(None, feeds)


def formal(parameters, index):
    return parameters[min(index, len(parameters) - 1)]


def element_types(constraint):
    names = {name for text in constraint.allowed_type_strs for name in re.findall(r"tensor\((\w+)\)", text)}
    return [helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name.upper())) for name in sorted(names)]


def is_valid(schema, example, opset=None):
    """In onnx's own judgement, which it does not give on a deprecated operator."""
    if schema.deprecated:
        return True
    try:
        model, _ = model_of(schema, example, opset)
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {o.domain: o.version for o in model.opset_import}
        onnx.checker.check_node(model.graph.node[0], context)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def is_float(dtype):
    return "float" in dtype.name or dtype.kind == "c"


def converted(value, dtype):
    if isinstance(value, list):
        return [converted(item, dtype) for item in value]
    if value.dtype == dtype:
        return value
    # The empty string stands for 0.
    numbers = (np.where(value == "", "0", value) if value.dtype.kind == "O" else value.real).astype(np.float64)
    if dtype.kind == "O":
        return np.where(numbers == 0, "", numbers.astype(np.int64).astype(str)).astype(object)
    return numbers.astype(dtype)


def retyped(value, dtype):
    """The value in another type, and the very same numbers in its own."""
    if isinstance(value, list):
        return tuple(map(list, zip(*(retyped(item, dtype) for item in value), strict=True)))
    if value.dtype == dtype:
        return value, value
    numbers = np.arange(value.size).reshape(value.shape) if value.dtype.kind == "O" else value.astype(np.float64)
    there = converted(numbers, dtype)
    back = converted(converted(there, value.dtype), np.dtype(np.float64))
    if not all(np.allclose(each, numbers, 0.1 * is_float(dtype), 0) for each in (converted(there, back.dtype), back)):
        numbers = np.asarray(np.abs(numbers) * 7 // 1 % 2 + 1)
    changed = converted(numbers, dtype)
    return changed, converted(changed, value.dtype)


def with_retyped(example, inputs, attributes, dtype):
    """The example with those inputs and attributes in that type, and with the same numbers in the types they had."""
    pair = [replace(example, inputs=list(example.inputs), attributes=dict(example.attributes)) for _ in range(2)]
    for index in inputs:
        pair[0].inputs[index], pair[1].inputs[index] = retyped(example.inputs[index], dtype)
    for name in attributes:
        arrays = retyped(numpy_helper.to_array(example.attributes[name]), dtype)
        pair[0].attributes[name], pair[1].attributes[name] = map(numpy_helper.from_array, arrays)
    return pair


def variants(schema, parameter, dtype):
    for example in examples()[full_name(schema.domain, schema.name)]:
        given = [i for i, value in enumerate(example.inputs) if value is not None]
        tensors = {name: numpy_helper.to_array(t) for name, t in example.attributes.items() if type(t) is TensorProto}
        if schema.name == "BitCast":
            yield Example([np.ones(4).astype(dtype)], {"to": helper.np_dtype_to_tensor_dtype(dtype)}), example
        elif chosen := [i for i in given if formal(schema.inputs, i).type_str == parameter]:
            old = dtype_of(example.inputs[chosen[0]])
            if schema.name in ALIKE:
                chosen = [i for i in given if dtype_of(example.inputs[i]) == old]
            yield with_retyped(example, chosen, [name for name in tensors if tensors[name].dtype == old], dtype)
        elif all(each.type_str != parameter for each in schema.inputs):
            for name in schema.attributes.keys() & TYPE_ATTRIBUTES:
                attributes = {**example.attributes, name: helper.np_dtype_to_tensor_dtype(dtype)}
                yield replace(example, attributes=attributes), example
            if names := tensors.keys() & TENSOR_ATTRIBUTES:
                yield with_retyped(example, [], names, dtype)


def dtype_of(value):
    return (value[0] if isinstance(value, list) else value).dtype


def assert_near(actual, expected, dtype):
    """As far as the types can tell: where the result fits, and to a few units of the coarsest type."""
    if isinstance(expected, list):
        for got, wanted in zip(actual, expected, strict=True):
            assert_near(got, wanted, dtype)
        return
    assert actual.shape == expected.shape
    got, wanted = converted(actual, np.dtype(np.float64)), converted(expected, np.dtype(np.float64))
    with np.errstate(all="ignore"):
        tolerance = max(
            [1e-5, *(4 * float(ml_dtypes.finfo(t).eps) for t in (dtype, actual.dtype, expected.dtype) if is_float(t))]
        )
        fitted = converted(converted(np.nan_to_num(wanted), actual.dtype), wanted.dtype)
        fits = np.isfinite(wanted) & np.isclose(fitted, wanted, tolerance, 0)
    np.testing.assert_allclose(got[fits], wanted[fits], tolerance, tolerance * np.abs(wanted[fits]).max(initial=0))


def check_type(schema, parameter, dtype):
    """An example's attributes may rule a type out, so one that runs is enough."""
    refusal = "there is no example"
    for changed, original in variants(schema, parameter, dtype):
        if not is_valid(schema, changed):
            continue
        try:
            actual = run(schema, changed)
        except ortolan.Error as error:
            refusal = str(error)
            continue
        if schema.name not in LOOK_UPS and not INCOMPARABLE.search(schema.name):
            assert_near(actual, run(schema, original), dtype)
        return
    raise AssertionError(refusal)


def can_be_chosen(schema, parameter):
    """The type of any other output follows from the inputs, the labels or the bodies."""
    is_input = any(each.type_str == parameter for each in schema.inputs)
    return is_input or bool(schema.attributes.keys() & {*TYPE_ATTRIBUTES, *TENSOR_ATTRIBUTES})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", OPERATORS)
def test_every_type(op):
    schema, failures = SCHEMAS[op], []
    for constraint in schema.type_constraints:
        parameter, types = constraint.type_param_str, element_types(constraint)
        for dtype in types if len(types) > 1 and can_be_chosen(schema, parameter) else ():
            try:
                if (op, dtype.name) not in MEANINGLESS:
                    check_type(schema, parameter, dtype)
            except AssertionError as error:
                failures.append(f"{parameter} as {dtype.name}: {' '.join(str(error).split())}")
    assert not failures, "\n".join(failures)


def at_older_schema(example, newest, schema):
    """Inputs go by name, or become the attributes that they were."""
    names = [formal(newest.inputs, i).name.lower() for i in range(len(example.inputs))]
    values = {name: value for name, value in zip(names, example.inputs, strict=True) if value is not None}
    attributes = {name: value for name, value in example.attributes.items() if name in schema.attributes}
    moved = values.keys() & schema.attributes.keys()
    for name in moved:
        is_single = schema.attributes[name].type.name in ("INT", "FLOAT") and values[name].size == 1
        attributes[name] = values[name].item() if is_single else values[name].tolist()
    inputs = [value for name, value in zip(names, example.inputs, strict=True) if name not in moved]
    return Example(inputs, attributes, example.outputs)


def older_schemas():
    for schema in onnx.defs.get_all_schemas_with_history():
        op, opset = (
            full_name(schema.domain, schema.name),
            max(schema.since_version, 1 if schema.domain else OLDEST_OPSET),
        )
        if (
            op in OPERATORS
            and onnx.defs.get_schema(schema.name, opset, schema.domain).since_version == schema.since_version
        ):
            yield pytest.param(op, schema, opset, id=f"{op}-{opset}")


@pytest.mark.parametrize(("op", "schema", "opset"), sorted(older_schemas(), key=lambda case: case.id))
def test_every_opset(op, schema, opset):
    candidates = (at_older_schema(example, SCHEMAS[op], schema) for example in examples()[op])
    example = next((each for each in candidates if is_valid(schema, each, opset)), None)
    assert example, "no example"
    assert len(run(schema, example, opset)) == example.outputs
