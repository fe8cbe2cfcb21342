import numpy as np
import pytest

from support import assert_same, check_node, load, randn, single_node


@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("shape", [(5,), (5, 5), (2, 5, 5), (3, 0, 5, 5)], ids=str)
def test_any_rank(shape, trans_a):
    a, b, c = randn(*shape), randn(7, 5), randn(7)
    expected = 0.5 * (np.swapaxes(a, -1, -2) if trans_a and a.ndim > 1 else a) @ b.T + c
    check_node("Gemm", [a, b, c], against=[expected], transA=trans_a, transB=1, alpha=0.5)


@pytest.mark.parametrize("shape", [(5, 3), (2, 5, 3), (4, 2, 5, 3)], ids=str)
def test_transposes_an_input_of_undeclared_rank(shape):
    a, b = randn(*shape), randn(5, 7)
    model, feeds = single_node("Gemm", [a, b], transA=1)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_same(load(model).run(None, feeds), [np.swapaxes(a, -1, -2) @ b])
