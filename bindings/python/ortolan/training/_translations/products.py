from .._builder import Builder, Operand, Value
from .._internals import aten
from .._registry import translates
from .promotion import is_one, pointwise, widened


@pointwise(aten.mm.default, aten.bmm.default, aten.mv, aten.dot, aten.vdot)
def matmul(b: Builder, x: Value, y: Value) -> Value:
    return b.op("MatMul", x, y)


@translates(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def addmm(b: Builder, addend: Value, x: Value, y: Value, *, beta: Operand, alpha: Operand) -> Value:
    product = matmul(b, widened(b, x), widened(b, y))
    product = product if is_one(alpha) else product * alpha
    if isinstance(beta, int | float) and beta == 0:  # Even a NaN in the addend is then ignored.
        return product
    return product + (widened(b, addend) if is_one(beta) else widened(b, addend) * beta)
