"""Ortolan has every operator, type and old opset that the installed onnxruntime's CPU provider has a kernel for.

After an upgrade of onnxruntime, the failures here list what it has gained.
"""

import re
from collections import defaultdict
from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi import _pybind_state

import ortolan
from contrib_examples import EXAMPLES
from examples import Example, examples, full_name
from ortolan import _core
from support import assert_same, build_model, check_node, load, peer, randn, single_node
from test_ort_format import loop
from test_schemas import SCHEMAS, at_older_schema, converted, formal, is_valid

# They only test or extend onnxruntime itself.
NOT_IN_MODELS = {"com.microsoft:SampleOp", "com.microsoft:EPContext", "org.pytorch.aten:ATen"}
# onnxruntime cannot run these from a node and constants alone: they need subgraphs, bound memory or a sparse input.
TESTED_APART = {
    f"com.microsoft:{name}"
    for name in (
        "BeamSearch",
        "GreedySearch",
        "Sampling",
        "WhisperBeamSearch",
        "SparseAttention",
        "SparseToDenseMatMul",
    )
}

KERNELS = defaultdict(list)
for each in _pybind_state.get_all_opkernel_def():
    if each.provider == "CPUExecutionProvider" and full_name(each.domain, each.op_name) not in NOT_IN_MODELS:
        KERNELS[full_name(each.domain, each.op_name)].append(each)
THEIR_SCHEMAS = defaultdict(list)
for each in sorted(_pybind_state.get_all_operator_schema(), key=lambda schema: schema.since_version):
    THEIR_SCHEMAS[full_name(each.domain, each.name)].append(each)


def element_names(texts):
    return {name for text in texts for name in re.findall(r"tensor\((\w+)\)", text)}


def types_of(op):
    """By type parameter. Some kernels state none, and take all that their schema allows."""
    types = defaultdict(set)
    for kernel in KERNELS[op]:
        for parameter, texts in kernel.type_constraints.items():
            types[parameter] |= element_names(texts)
    stated = {
        each.type_param_str: element_names(each.allowed_type_strs) for each in THEIR_SCHEMAS[op][-1].type_constraints
    }
    return types or stated


def test_no_operator_is_missing():
    assert sorted(KERNELS.keys() - set(_core.operator_names())) == []


def allowed_by(schemas):
    return element_names(
        text for schema in schemas for each in schema.type_constraints for text in each.allowed_type_strs
    )


def dtype_named(name):
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name.upper()))


def test_types_that_the_standard_has_dropped():
    """test_schemas.py runs every type that an operator's newest schema allows. This runs onnxruntime's others."""
    for op in sorted(KERNELS.keys() & SCHEMAS.keys()):
        usable = set().union(*types_of(op).values()) & allowed_by(THEIR_SCHEMAS[op])
        for name in usable - allowed_by([SCHEMAS[op]]):
            opset = max(each.since_version for each in THEIR_SCHEMAS[op] if name in allowed_by([each]))
            check_node(op, [np.array([[1, 50, 70], [3, 4, 4]], dtype_named(name))], against=peer, opset=opset)


@pytest.mark.parametrize("name", sorted(types_of("com.microsoft:SparseToDenseMatMul")["T1"]))
def test_sparse_product(name):
    a = np.array([[1, 0], [2, 3]], dtype_named(name))
    check_node("com.microsoft:SparseToDenseMatMul", [a, a], against=[a.T @ a], transA=1)


def run_in(engine, op, example):
    """NumPy's own types are all that onnxruntime takes and gives, so inputs are constants, and outputs are cast."""
    domain, _, name = op.rpartition(":")
    names = ["" if value is None else f"in{i}" for i, value in enumerate(example.inputs)]
    constants = {key: value for key, value in zip(names, example.inputs, strict=True) if key}
    results = [f"out{i}" for i in range(example.outputs)]
    nodes = [
        helper.make_node(name, names, results, domain=domain, **example.attributes),
        helper.make_node("Cast", results[:1], ["y"], to=TensorProto.DOUBLE),
    ]
    return engine(build_model(nodes, [], ["y"], constants, opset=9 if op == "DynamicSlice" else 21), {})[0]


def ours(model, feeds):
    return load(model).run(None, feeds)


def type_variants(op):
    """The example with each combination of the types that onnxruntime has for its inputs."""
    example, schema, types = EXAMPLES[op], THEIR_SCHEMAS[op][-1], types_of(op)
    parameters = [formal(schema.inputs, i).typeStr for i in range(len(example.inputs))]
    if op == "com.microsoft:QLinearConcat":  # One parameter stands for levels, scales and zero points alike.
        parameters = ["T8" if value.dtype == np.uint8 else "TF" for value in example.inputs]
    given = {parameter for parameter, value in zip(parameters, example.inputs, strict=True) if value is not None}
    varied = sorted(given & types.keys())
    for names in product(*(sorted(types[parameter]) for parameter in varied)):
        dtypes = {p: dtype_named(n) for p, n in zip(varied, names, strict=True)}
        inputs = [
            converted(value, dtypes[parameter]) if value is not None and parameter in dtypes else value
            for parameter, value in zip(parameters, example.inputs, strict=True)
        ]
        yield names, Example(inputs, example.attributes, example.outputs)


CONTRIB_WITH_CHOICES = sorted(
    op
    for op in KERNELS.keys() - SCHEMAS.keys() - TESTED_APART
    if any(len(names) > 1 for names in types_of(op).values())
)


@pytest.mark.parametrize("op", CONTRIB_WITH_CHOICES)
def test_every_type_of_an_operator_beyond_the_standard(op):
    assert op in EXAMPLES, "add an example to contrib_examples.py"
    compared, failures = 0, []
    for names, example in type_variants(op):
        try:
            expected = run_in(peer, op, example)
        except Exception:  # Not every combination has a kernel, and its errors have no common base.
            continue
        compared += 1
        try:
            tolerance = 0.03 if {"bfloat16", "float16"} & set(names) else 1e-4
            assert_same(run_in(ours, op, example), expected, tolerance, tolerance)
        except (ortolan.Error, AssertionError) as error:
            failures.append(f"{names}: {' '.join(str(error).split())}")
    assert not failures, "\n".join(failures)
    assert compared > 0


def old_kernels():
    for op, kernels in sorted(KERNELS.items()):
        for opset in sorted({kernel.version_range[0] for kernel in kernels}):
            if op in SCHEMAS and op != "Loop" and not SCHEMAS[op].domain and opset < 7 and onnx.defs.has(op, opset, ""):
                yield op, opset


@pytest.mark.parametrize(("op", "opset"), old_kernels())
def test_opsets_below_7(op, opset):
    schema, compared = onnx.defs.get_schema(op, opset), 0
    for newest in examples()[op]:
        # Neither sequences nor empty lists of axes existed.
        if any(isinstance(value, list) or np.size(value) == 0 for value in newest.inputs):
            continue
        example = at_older_schema(newest, SCHEMAS[op], schema)
        if not is_valid(schema, example, opset):
            continue
        model, feeds = single_node(op, example.inputs, outputs=example.outputs, opset=opset, **example.attributes)
        try:
            expected = peer(model, feeds)
        except Exception:  # It lacks some types.
            continue
        actual, compared = ours(model, feeds), compared + 1
        if "Random" in op:
            actual, expected = ([np.zeros_like(each[0])] for each in (actual, expected))
        assert_same(actual, expected)
        if compared == 8:
            break
    assert compared > 0


def test_loop_below_opset_7():
    """The standard's examples have newer operators in their bodies."""
    model, feeds = loop()
    model.opset_import[0].version = 6
    assert_same(ours(model, feeds), peer(model, feeds))


@pytest.mark.parametrize(
    ("op", "others", "attributes"),
    [
        ("MeanVarianceNormalization", [], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 1}),
        ("MeanVarianceNormalization", [], {"normalize_variance": 0}),
        ("ThresholdedRelu", [], {"alpha": 0.3}),
        ("LayerNormalization", [randn(4, 5), randn(4, 5, seed=1)], {"axis": 2}),
    ],
)
def test_operators_from_before_they_were_standard(op, others, attributes):
    check_node(op, [randn(2, 3, 4, 5), *others], against=peer, opset=6, **attributes)
