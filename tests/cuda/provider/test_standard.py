"""The standard's own cases of the operators that have CUDA kernels, against the CPU provider."""

import re
from pathlib import Path

import pytest

from cuda_support import assert_close, on_cuda
from examples import as_python, standard_cases
from support import load

SOURCES = Path(__file__).parents[3] / "core/providers/cuda/ops"
OPERATORS = {name for path in SOURCES.glob("*.cc") for name in re.findall(r'[({]"(\w+)"[,)]', path.read_text())}
CASES = [
    case
    for case in standard_cases("node")
    if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in OPERATORS | {"Gemm"}
]
assert len(CASES) > 500


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    session = on_cuda(case.model, whole=False)
    for inputs, _ in case.data_sets:
        feeds = dict(zip((port.name for port in case.model.graph.input), as_python(inputs), strict=True))
        assert_close(session.run(None, feeds), load(case.model).run(None, feeds))
