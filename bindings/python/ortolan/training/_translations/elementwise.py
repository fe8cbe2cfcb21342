import functools
import math

import torch

from .._builder import Builder, Operand, Value
from .._internals import aten, prims
from .._registry import translates
from .._support import require
from .promotion import is_one, pointwise, promoted, widened

_SAME_IN_ONNX = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Neg Reciprocal Relu Sigmoid Sin Sinh Sqrt Tan
    Tanh
"""
_RENAMED = {"mul": "Mul", "maximum": "Max", "minimum": "Min", "clamp_min": "Max", "clamp_max": "Min"}
_ROUNDINGS = {aten.floor: "Floor", aten.ceil: "Ceil", aten.round.default: "Round"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def _direct(operator: str, b: Builder, *operands: Value) -> Value:
    return b.op(operator, *operands)


def _round(operator: str, b: Builder, x: Value) -> Value:
    return b.op(operator, x) if x.dtype.is_floating_point else x


def _compare(operator: str, b: Builder, x: Operand, y: Operand) -> Value:
    return b.op(operator, *promoted(b, x, y))


def _logical(operator: str, b: Builder, *operands: Operand) -> Value:
    return b.op(operator, *(b.value(operand, torch.bool) for operand in operands))


def _bitwise(operator: str, b: Builder, *operands: Operand) -> Value:
    prefix = "" if b.out.dtype == torch.bool else "Bitwise"
    return b.op(prefix + operator, *(b.value(operand, b.out.dtype) for operand in operands))


for _name, _operator in ({name.lower(): name for name in _SAME_IN_ONNX.split()} | _RENAMED).items():
    pointwise(getattr(aten, _name))(functools.partial(_direct, _operator))
for _rounding, _operator in _ROUNDINGS.items():
    pointwise(_rounding)(functools.partial(_round, _operator))
for _name, _operator in _COMPARISONS.items():
    translates(getattr(aten, _name))(functools.partial(_compare, _operator))
for _operator in ("And", "Or", "Xor", "Not"):
    translates(getattr(aten, f"logical_{_operator.lower()}"))(functools.partial(_logical, _operator))
    translates(getattr(aten, f"bitwise_{_operator.lower()}"))(functools.partial(_bitwise, _operator))


def _scaled(b: Builder, x: Operand, alpha: Operand) -> Value:
    return widened(b, x) if is_one(alpha) else widened(b, x) * alpha


@translates(aten.add)
def add(b: Builder, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return widened(b, x) + _scaled(b, y, alpha)


@translates(aten.sub)
def sub(b: Builder, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return widened(b, x) - _scaled(b, y, alpha)


@translates(aten.rsub)
def rsub(b: Builder, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return sub(b, y, x, alpha)


@pointwise(aten.addcmul)
def addcmul(b: Builder, x: Value, y: Value, z: Value, *, value: Operand) -> Value:
    return x + (y if is_one(value) else y * value) * z


@pointwise(prims.fma)
def fma(b: Builder, x: Value, y: Value, addend: Value) -> Value:
    return x * y + addend


@pointwise(aten.addcdiv)
def addcdiv(b: Builder, x: Value, y: Value, z: Value, *, value: Operand) -> Value:
    return x + (y if is_one(value) else y * value) / z


@pointwise(aten.div, aten.true_divide)
def div(b: Builder, x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(b, x, y)
    if rounding_mode is None:
        return x / y
    # PyTorch rounds a quotient of halves before it truncates that, unless the divisor is a scalar.
    is_scalar = y.fake is None or y.rank == 0
    return trunc(b, x / y if is_scalar else b.value(b.value(x / y, b.out.dtype), x.dtype))


@pointwise(aten.floor_divide)
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    exact = (x - remainder(b, x, y)) / y
    if not x.dtype.is_floating_point:
        return exact
    # An infinite divisor makes the remainder infinite too, where the signs differ.
    finite = b.where(
        b.op("IsInf", y) & b.op("IsNaN", exact) & x.equals(x) & ~b.op("IsInf", x), -1, b.op("Round", exact)
    )
    return b.where(y.equals(0), x / y, finite)


@pointwise(aten.remainder)
def remainder(b: Builder, x: Value, y: Value) -> Value:
    if not x.dtype.is_floating_point:
        return b.op("Mod", x, y)
    rest = fmod(b, x, y)
    return b.where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)


@pointwise(aten.fmod)
def fmod(b: Builder, x: Value, y: Value) -> Value:
    return b.op("Mod", x, y, fmod=1)


@pointwise(aten.trunc)
def trunc(b: Builder, x: Value) -> Value:
    return b.where(x < 0, b.op("Ceil", x), b.op("Floor", x)) if x.dtype.is_floating_point else x


@translates(aten.pow)
def power(b: Builder, base: Operand, exponent: Operand) -> Value:
    x = widened(b, base)
    if isinstance(exponent, int | float) and exponent in (-2, -1, -0.5, 0.5, 1, 2, 3):
        positive = b.op("Sqrt", x) if abs(exponent) == 0.5 else math.prod([x] * (int(abs(exponent)) - 1), start=x)
        return positive if exponent > 0 else 1 / positive
    return b.op("Pow", x, widened(b, exponent))


@pointwise(aten.rsqrt)
def rsqrt(b: Builder, x: Value) -> Value:
    return 1 / b.op("Sqrt", x)


@pointwise(aten.exp2)
def exp2(b: Builder, x: Value) -> Value:
    return b.op("Pow", b.value(2, x.dtype), x)


@pointwise(aten.log2)
def log2(b: Builder, x: Value) -> Value:
    return b.op("Log", x) / math.log(2)


@pointwise(aten.log10)
def log10(b: Builder, x: Value) -> Value:
    return b.op("Log", x) / math.log(10)


@pointwise(aten.sign)
def sign(b: Builder, x: Value) -> Value:
    return b.value(x > 0, x.dtype) - (x < 0)  # ONNX's Sign keeps a NaN.


@pointwise(aten.clamp)
def clamp(b: Builder, x: Value, least: Value | None, most: Value | None) -> Value:
    x = x if least is None else b.op("Max", x, least)
    return x if most is None else b.op("Min", x, most)


@pointwise(aten.lerp)
def lerp(b: Builder, start: Value, end: Value, weight: Value) -> Value:
    """From the nearer end, so that both are exact."""
    near = b.op("Abs", weight) < 0.5
    return b.where(near, start, end) + b.where(near, weight, weight - 1) * (end - start)


@pointwise(aten.gelu)
def gelu(b: Builder, x: Value, *, approximate: str) -> Value:
    return b.op("Gelu", x, approximate=approximate)


@pointwise(aten.silu)
def silu(b: Builder, x: Value) -> Value:
    return x * b.op("Sigmoid", x)


@translates(aten.ne)
def ne(b: Builder, x: Operand, y: Operand) -> Value:
    return ~_compare("Equal", b, x, y)


@translates(aten.isnan)
def isnan(b: Builder, x: Value) -> Value:
    return b.op("IsNaN", x if x.dtype.is_floating_point else b.value(x, torch.float32))


@translates(aten.isinf)
def isinf(b: Builder, x: Value) -> Value:
    return b.op("IsInf", x if x.dtype.is_floating_point else b.value(x, torch.float32))


@translates(aten.where.self)
def where(b: Builder, condition: Value, x: Operand, y: Operand) -> Value:
    return b.where(b.value(condition, torch.bool), b.value(x, b.out.dtype), y)


@translates(aten.masked_fill)
def masked_fill(b: Builder, x: Value, mask: Value, filling: Operand) -> Value:
    return where(b, mask, filling, x)


@translates(aten._to_copy, prims.convert_element_type)
def convert(b: Builder, x: Value, *_: object) -> Value:
    # A float goes through int64, so that a small integer type wraps around as it does in PyTorch.
    narrows = x.dtype.is_floating_point and b.out.dtype in (torch.uint8, torch.int8, torch.int16)
    return b.value(x, torch.int64) if narrows else x


@translates(aten._local_scalar_dense)
def item(b: Builder, x: Value) -> Value:
    require(b.out is not None, "its value is unknown")
    return b.reshape(x, [])
