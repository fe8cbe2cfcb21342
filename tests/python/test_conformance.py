"""The standard's own tests, from the installed onnx package, through `ortolan.backend`."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import ortolan.backend
from examples import as_python, standard_cases
from support import assert_same

# Each reason, with the cases that cannot pass because of it.
CANNOT_PASS = {
    "expects the very numbers of NumPy's random stream, which the standard does not prescribe": [
        *(f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")),
        *(f"test_training_dropout{kind}" for kind in ("", "_mask", "_default", "_default_mask")),
    ],
    "the formula from before opset 29 takes Log(1 + tiny), which is 0 in its type; onnx's evaluator fails it too": [
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
        for bits in (32, 64)
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    ],
    "counts what ceil_mode adds beyond the pads in the divisor; Ortolan leaves it out, as onnxruntime does": [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ],
}
# These toss ten coins without a seed, so now and then they come out as expected.
MAY_PASS_BY_CHANCE = {f"test_bernoulli{kind}{form}" for kind in ("", "_double") for form in ("", "_expanded")}


def cases(kind):
    reasons = {name: reason for reason, names in CANNOT_PASS.items() for name in names}
    for case in standard_cases(kind):
        marks = []
        if case.name in reasons:
            strict = case.name not in MAY_PASS_BY_CHANCE
            marks.append(pytest.mark.xfail(reason=reasons[case.name], raises=AssertionError, strict=strict))
        yield pytest.param(case, id=case.name, marks=marks)


NODE_CASES, MODEL_CASES = list(cases("node")), list(cases("simple"))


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
