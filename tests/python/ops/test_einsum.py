"""Einsum, Det and GroupedMatMul."""

import numpy as np
import pytest

from support import assert_same, check_node, randn, run_node


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8, np.int64])
def test_random_equations(dtype):
    rng = np.random.default_rng(0)
    for _ in range(80):
        sizes = {letter: int(rng.choice([1, 2, 3, 5])) for letter in "abcDE"}
        terms = [rng.choice(list(sizes), rng.integers(0, 5)) for _ in range(rng.integers(1, 5))]
        operands = [rng.integers(0, 3, [sizes[letter] for letter in term]).astype(dtype) for term in terms]
        equation = ",".join("".join(term) for term in terms)
        if rng.random() < 0.8:
            equation += "->" + "".join(c for c in rng.permutation(list(sizes)) if c in equation and rng.random() < 0.6)
        expected = np.einsum(equation, *(x.astype(np.int64) for x in operands)).astype(dtype)
        assert_same(run_node("Einsum", operands, equation=equation), [expected])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j -> j...", [(2, 3, 4, 5)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
        ("ij,jk->ik", [(0, 2), (2, 4)]),
        ("bqhd,bkhd->bhqk", [(2, 9, 3, 16), (2, 7, 3, 16)]),
    ],
)
def test_ellipses_broadcasts_and_empty_operands(equation, shapes):
    operands = [randn(*shape) for shape in shapes]
    check_node("Einsum", operands, equation=equation, against=[np.einsum(equation, *operands)])


def test_a_good_order_is_found():
    """From left to right, the first product would take 4 TB."""
    u, v = np.ones(10**6, np.float32), np.full(10**6, 2**-20, np.float32)
    assert_same(run_node("Einsum", [u, u, v], equation="i,j,j->i"), [u * v.sum()])


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "the equation has 1 operands, but the node has 2 inputs"),
        ("i1,jk", "must be letters"),
        ("i..,jk", "must be letters"),
        ("ij,jk->ii", 'names "i" twice'),
        ("ij,jk->z", "no operand has it"),
        ("ijk,jk", "names 3 axes of operand 0, which has 2"),
        ("ii,jk", "cannot take a diagonal"),
        ("ij,ik", "axis 0 of operand 1 has size 3, where an earlier operand has 2"),
    ],
)
def test_bad_equations(equation, message):
    with pytest.raises(Exception, match=message):
        run_node("Einsum", [randn(2, 3), randn(3, 4)], equation=equation)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2, 5, 5), (40, 40), (2, 0, 0), (0, 3, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_det(shape, dtype):
    check_node("Det", [randn(*shape, dtype=dtype)])


def test_det_pivots():
    check_node("Det", [np.float16([[[0, 1], [2, 0]], [[0, 1], [0, 2]]])], against=[np.float16([-2, 0])])
    with pytest.raises(Exception, match="needs square matrices"):
        run_node("Det", [randn(2, 3)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(dtype, transposed):
    tokens, weights, bias = randn(9, 6, dtype=dtype), randn(5, 6, 7, dtype=dtype), randn(5, 7, dtype=dtype)
    groups = np.random.default_rng(0).integers(1, 5, (9, 2), np.int32)
    expected = np.einsum("mk,mskn->msn", tokens, weights[groups], dtype=np.float64) + bias[groups]
    inputs = [tokens, weights.swapaxes(1, 2) if transposed else weights, groups, bias]
    check_node("GroupedMatMul", inputs, transB=transposed, against=[expected.astype(dtype)], rtol=1e-3)
    groups[3, 1] = 5
    with pytest.raises(Exception, match=r"group 5 is outside 0\.\.4"):
        run_node("GroupedMatMul", inputs, transB=transposed)
