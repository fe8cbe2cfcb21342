"""The standard's own tests, from the installed onnx package, through `ortolan.backend`."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import ortolan.backend
from support import assert_same

# Each reason, with the cases that cannot pass because of it.
CANNOT_PASS = {}


def cases(kind):
    reasons = {name: reason for reason, names in CANNOT_PASS.items() for name in names}
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind=kind)
    for case in found:
        marks = [pytest.mark.xfail(reason=reasons[case.name], strict=True)] if case.name in reasons else []
        yield pytest.param(case, id=case.name, marks=marks)


NODE_CASES, MODEL_CASES = list(cases("node")), list(cases("simple"))


def as_python(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [as_python(item) for item in value]
    return None if value is None else np.asarray(value)


def check(case, model, data_sets):
    prepared = ortolan.backend.prepare(model)
    assert data_sets
    for inputs, outputs in data_sets:
        for actual, expected in zip(prepared.run(as_python(inputs)), as_python(outputs), strict=True):
            # Two units in the last place, as in the standard's own runner.
            is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16"
            assert_same(actual, expected, max(case.rtol, 2**-6) if is_bfloat16 else case.rtol, case.atol)


@pytest.mark.parametrize("case", NODE_CASES)
def test_node(case):
    check(case, case.model, case.data_sets)


@pytest.mark.parametrize("case", MODEL_CASES)
def test_model(case):
    def tensors(folder, role):
        return [onnx.load_tensor(path) for path in sorted(folder.glob(f"{role}_*.pb"))]

    folders = Path(case.model_dir).glob("test_data_set*")
    data_sets = [(tensors(folder, "input"), tensors(folder, "output")) for folder in folders]
    check(case, Path(case.model_dir, "model.onnx"), data_sets)


def test_the_listed_cases_exist():
    listed = {name for names in CANNOT_PASS.values() for name in names}
    assert listed <= {case.id for case in NODE_CASES + MODEL_CASES}
    assert len(NODE_CASES) > 2000
