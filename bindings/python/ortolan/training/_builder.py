"""Writes an ONNX graph, node by node."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from ._internals import expression_of, unset_fake_temporarily
from ._sizes import Sizes
from ._support import Unsupported

OPSET = 24
ELEMENT_TYPES: dict[torch.dtype, int] = {
    torch.bool: TensorProto.BOOL,
    torch.uint8: TensorProto.UINT8,
    torch.int8: TensorProto.INT8,
    torch.int16: TensorProto.INT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
}
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PREDICATES = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}

Size: TypeAlias = int | torch.SymInt
Number: TypeAlias = bool | int | float | torch.SymInt | torch.SymFloat | torch.SymBool


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. In arithmetic, the other operand takes its type."""

    builder: Builder = field(repr=False)
    name: str
    dtype: torch.dtype
    fake: Any = None  # PyTorch's stand-in, which the arguments of a translation have and its own values lack.

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(self.fake.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def _with(self, operator: str, other: Operand, reflected: bool = False) -> Value:
        pair = (self, self.builder.value(other, self.dtype))
        return self.builder.op(operator, *(pair[::-1] if reflected else pair))

    def __add__(self, other: Operand) -> Value:
        return self._with("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._with("Sub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self._with("Sub", other, reflected=True)

    def __mul__(self, other: Operand) -> Value:
        return self._with("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._with("Div", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._with("Div", other, reflected=True)

    def __lt__(self, other: Operand) -> Value:
        return self._with("Less", other)

    def __gt__(self, other: Operand) -> Value:
        return self._with("Greater", other)

    def __and__(self, other: Operand) -> Value:
        return self._with("And", other)

    def __or__(self, other: Operand) -> Value:
        return self._with("Or", other)

    def __invert__(self) -> Value:
        return self.builder.op("Not", self)

    def __neg__(self) -> Value:
        return self.builder.op("Neg", self)

    def equals(self, other: Operand) -> Value:
        return self._with("Equal", other)

    __radd__ = __add__
    __rmul__ = __mul__


Operand: TypeAlias = Value | Number


class Builder:
    def __init__(self) -> None:
        self.sizes = Sizes(self)
        # Of the operator being translated: the name of its nodes, its fake result, and which parts of that are read.
        self.label = ""
        self.out: Any = None
        self.wanted: set[int] = set()
        self.seed_input: Value | None = None
        self._draws = itertools.count()
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._numbers: dict[tuple[torch.dtype, str], Value] = {}

    def op(self, operator: str, *inputs: Value | None, dtype: torch.dtype | None = None, **attributes: Any) -> Value:
        """Adds a node such as "Relu" or "ortolan:Linear". Its result has the type of its first input by default."""
        dtype = dtype or (torch.bool if operator in _PREDICATES else next(filter(None, inputs)).dtype)
        return self.ops(operator, *inputs, dtypes=[dtype], **attributes)[0]

    def ops(
        self, operator: str, *inputs: Value | None, dtypes: Iterable[torch.dtype], **attributes: Any
    ) -> list[Value]:
        """Adds a node with an output for each of `dtypes`."""
        domain, _, name = operator.rpartition(":")
        outputs = [Value(self, f"{len(self._nodes)}.{index}", dtype) for index, dtype in enumerate(dtypes)]
        names = [value.name if value else "" for value in inputs]
        node = helper.make_node(name, names, [value.name for value in outputs], self.label, domain=domain)
        for key, given in attributes.items():
            kind = onnx.AttributeProto.INTS if given in ([], ()) else None
            node.attribute.append(helper.make_attribute(key, given, attr_type=kind))
        self._nodes.append(node)
        return outputs

    def value(self, operand: Operand, dtype: torch.dtype) -> Value:
        """A tensor, a number or a symbolic size, as a tensor of that type. Numbers and sizes have rank 0."""
        if isinstance(operand, SYMBOLS):
            operand = self.sizes.evaluate(expression_of(operand))
        if not isinstance(operand, Value):
            return self.constant(operand, dtype)
        return operand if operand.dtype == dtype else self.cast(operand, dtype)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return Value(self, self.op("Cast", x, to=ELEMENT_TYPES[dtype]).name, dtype, x.fake)

    def constant(self, numbers: Any, dtype: torch.dtype) -> Value:
        """Takes a number or a list. As in PyTorch, an integer that is too large wraps around."""
        if isinstance(numbers, complex):
            raise Unsupported("a complex number")
        key = (dtype, repr(numbers))
        if key not in self._numbers:
            with np.errstate(all="ignore"):
                array = np.array(numbers).astype(helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[dtype]))
            self._numbers[key] = self._initializer(numpy_helper.from_array(array), dtype)
        return self._numbers[key]

    def weights(self, tensor: torch.Tensor, name: str = "") -> Value:
        with unset_fake_temporarily():
            data = tensor.detach().cpu().resolve_neg().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        proto = TensorProto(name=name, data_type=ELEMENT_TYPES[tensor.dtype], dims=tensor.shape, raw_data=data)
        return self._initializer(proto, tensor.dtype)

    def ints(self, sizes: Iterable[Size | Value]) -> Value:
        """A vector of int64, such as a shape."""
        items = list(sizes)
        if all(isinstance(item, int) for item in items):
            return self.constant(items, torch.int64)
        parts = [self.op("Unsqueeze", self.value(item, torch.int64), self.ints([0])) for item in items]
        return self.op("Concat", *parts, axis=0)

    def seed(self) -> Value:
        """An int64 that differs for each caller. Each run draws one for the whole graph from PyTorch's generator."""
        self.seed_input = self.seed_input or self.input("seed", torch.int64, ())
        # By the callers' order alone, since a checkpoint may run a block in one graph and repeat it in another.
        return self.seed_input + next(self._draws)

    def where(self, condition: Value, chosen: Operand, other: Operand) -> Value:
        dtype = next(each.dtype for each in (chosen, other) if isinstance(each, Value))
        return self.op("Where", condition, self.value(chosen, dtype), self.value(other, dtype), dtype=dtype)

    def reshape(self, x: Value, shape: Iterable[Size]) -> Value:
        return self.op("Reshape", x, self.ints(shape), allowzero=1)

    def expand(self, x: Value, shape: Iterable[Size]) -> Value:
        return self.op("Expand", x, self.ints(shape))

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(order))

    def slice(self, x: Value, axis: int, start: Size | Value, end: Size | Value, step: Size = 1) -> Value:
        return self.op("Slice", x, *(self.ints([each]) for each in (start, end, axis, step)))

    def input(self, name: str, dtype: torch.dtype, shape: Iterable[Size]) -> Value:
        self._inputs[name] = declare(name, dtype, shape)
        return Value(self, name, dtype)

    def finish(
        self, outputs: Sequence[Value], declared: Sequence[onnx.ValueInfoProto] = (), all_inputs: bool = False
    ) -> onnx.ModelProto:
        """The model of all that the outputs need."""
        declared = declared or [declare(f"output {i}", value.dtype, None) for i, value in enumerate(outputs)]
        nodes = [helper.make_node("Identity", [v.name], [d.name]) for v, d in zip(outputs, declared, strict=True)]
        nodes.reverse()
        needed = {value.name for value in outputs}
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(node.input)
        inputs = [info for name, info in self._inputs.items() if all_inputs or name in needed]
        constants = [tensor for name, tensor in self._constants.items() if name in needed]
        graph = helper.make_graph(nodes[::-1], "pytorch", inputs, declared, constants)
        domains = sorted({node.domain for node in nodes} | {""})
        opsets = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=12, producer_name="ortolan.training")

    def _initializer(self, tensor: TensorProto, dtype: torch.dtype) -> Value:
        tensor.name = tensor.name or f"constant {len(self._constants)}"
        self._constants[tensor.name] = tensor
        return Value(self, tensor.name, dtype)


def declare(name: str, dtype: torch.dtype, shape: Iterable[Size] | None) -> onnx.ValueInfoProto:
    axes = None if shape is None else [size if isinstance(size, int) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], axes)
