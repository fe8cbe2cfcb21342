"""Turns one of AOTAutograd's graphs into a plan."""

import operator
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from .._providers.choice import CPU
from ._builder import SYMBOLS, Builder, Value
from ._fragment import Epilogue, Fragment
from ._internals import OpOverload, schema_of
from ._nodes import can_cross, fake_of, is_activation, is_number, is_python_op, number_type, operator_name, source_of
from ._plan import Call, Plan
from ._registry import TRANSLATIONS
from ._support import Unsupported, require

_IMPLIED_BY_RESULT = {"dtype", "device", "layout", "memory_format", "non_blocking", "pin_memory", "implicit"}


class Lowering:
    def __init__(self, module: GraphModule, device: torch.device, backward: bool = False) -> None:
        self.module, self.device, self.backward = module, device, backward
        self.builder = Builder()
        self.placeholders: list[Node] = module.graph.find_nodes(op="placeholder")
        self.values: dict[Node, Value] = {}
        self.read_in_python: set[Node] = set()
        self.translated: Counter[str] = Counter()
        self.fallbacks: dict[Node, str] = {}  # With the reason.
        self._only_in_python: set[Node] = set()
        self._calls: list[Call] = []
        self._turn: Value | None = None  # Passed from call to call, which keeps them all, and in order.
        self._updates: dict[Node, Node] = {}

    def in_state(self, node: Node) -> bool:
        """Whether Python holds its value. Of the arguments, saved activations are left to the core, to free."""
        return node in self._only_in_python or (
            node.op == "placeholder" and not (self.backward and is_activation(node))
        )

    def declare_inputs(self) -> None:
        numbers = []
        for node in self.placeholders:
            fake = fake_of(node)
            if can_cross(fake, self.device):
                self.define(node, self.builder.input(node.name, fake.dtype, fake.shape))
            elif isinstance(fake, SYMBOLS):
                numbers.append(node)
            else:
                self._only_in_python.add(node)
        # Last, since the core can reason about a size that it reads from a shape.
        for node in numbers:
            self.define(node, self.builder.input(node.name, number_type(fake_of(node)), ()))

    def lower_nodes(self) -> None:
        for node in self.module.graph.nodes:
            place = os.path.basename(source_of(node)[0])
            self.builder.label = f"{node.name} at {place}" if place else node.name
            if node.op == "get_attr":
                constant = operator.attrgetter(node.target)(self.module)
                if can_cross(constant, self.device):
                    self.values[node] = replace(self.builder.weights(constant), fake=constant)
            elif node.op == "call_function" and node.target is not operator.getitem:
                self._lower(node)

    def plan(self, visible: int, provider: str, watched: Sequence[Node] = ()) -> Plan:
        """`visible` outputs are the user's, and the rest are saved. The values of `watched` come after them all."""
        b = self.builder
        read_by_calls = set(self.read_in_python)
        outputs = self.module.graph.output_node().args[0]
        epilogue = Epilogue(self, outputs, visible)
        assigned = {}
        for target, source in self._updates.items():
            # The core cannot tell when PyTorch is done with an input, and other providers write to none.
            if target in read_by_calls or provider != CPU:
                epilogue.call(torch.ops.aten.copy_.default, epilogue.fetch(target), epilogue.take(self.values[source]))
            else:
                update = b.expand(b.value(self.values[source], fake_of(target).dtype), fake_of(target).shape)
                assigned[target.name] = b.op("ortolan:Assign", self.values[target], update)
        finish = epilogue.finish([*map_arg(outputs, epilogue.fetch), *map(epilogue.watch, watched)])
        results = [*epilogue.operands, *assigned.values(), self._turn or b.constant(False, torch.bool)]
        model = b.finish(results)
        names = [info.name for info in model.graph.input]
        places = {node.name: index for index, node in enumerate(self.placeholders)}
        return Plan(
            model=model.SerializeToString(),
            device=self.device,
            provider=provider,
            inputs=[places[name] for name in names if name in places],
            seeded=b.seed_input is not None and b.seed_input.name in names,
            kept={node.name: places[node.name] for node in self.read_in_python if node.name in places},
            donates=self.backward,
            orders=epilogue.orders,
            written=[names.index(name) for name in assigned],
            calls=self._calls,
            epilogue=finish,
        )

    def define(self, node: Node, value: Value) -> None:
        fake = fake_of(node)
        if isinstance(fake, SYMBOLS):
            self.builder.sizes.learn_number(fake, self.builder.value(value, number_type(fake)))
        elif isinstance(fake, torch.Tensor):
            self.values[node] = replace(self.builder.value(value, fake.dtype), fake=fake)
            self.builder.sizes.learn_shape(fake, value)

    def _lower(self, node: Node) -> None:
        fake = fake_of(node)
        if is_number(fake) and (not isinstance(fake, SYMBOLS) or self.builder.sizes.derivable(fake)):
            return
        if node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder":
            if all(argument in self.values for argument in node.args[:2]):
                self._updates[node.args[0]] = node.args[1]
                self.values[node] = self.values[node.args[0]]
                return
        elif isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable:
            raise Unsupported(f"the operator {node.target} changes a tensor in place")
        try:
            self._translate(node)
            self.translated[operator_name(node)] += 1
        except Unsupported as reason:
            self.fallbacks[node] = str(reason)
            self._call_back(node)

    def _translate(self, node: Node) -> None:
        require(node.target in TRANSLATIONS, "it has no translation")
        arguments, keywords = map_arg(_normalized(node), self._argument)
        b, parts = self.builder, _parts(node)
        for part in parts:
            fake = fake_of(part)
            require(not isinstance(fake, torch.Tensor) or can_cross(fake, self.device), "Ortolan lacks its type")
        b.out, b.wanted = fake_of(node), {part.args[1] for part in parts if part is not node}
        result = TRANSLATIONS[node.target](b, *arguments, **keywords)
        for part in parts:
            self.define(part, result if part is node else result[part.args[1]])

    def _argument(self, node: Node) -> Any:
        if is_number(fake := fake_of(node)):
            return fake
        require(node in self.values, "Ortolan lacks the type of an argument")
        return self.values[node]

    def _call_back(self, node: Node) -> None:
        b, fragment = self.builder, Fragment(self)
        fragment.run(node)
        crossing = []
        for part in _parts(node):
            if part is not node:
                fragment.run(part)
            if can_cross(fake_of(part), self.device) or isinstance(fake_of(part), SYMBOLS):
                crossing.append(part)
            elif part.users:
                fragment.keep(part)
                self._only_in_python.add(part)
        self._calls.append(fragment.finish([True, *map(fragment.fetch, crossing)]))
        inputs = [*fragment.operands, *filter(None, [self._turn])]
        kind = "org.pytorch:PythonOp" if is_python_op(node) else "org.pytorch:ATen"
        dtypes = [torch.bool] * (1 + len(crossing))
        self._turn, *results = b.ops(kind, *inputs, dtypes=dtypes, call=len(self._calls) - 1)
        for part, result in zip(crossing, results, strict=True):
            self.define(part, self._described(result, fake_of(part)))

    def _described(self, result: Value, fake: Any) -> Value:
        """Tells the core the type and shape of what a call gives."""
        b, tensor = self.builder, isinstance(fake, torch.Tensor)
        typed = b.cast(result, fake.dtype if tensor else number_type(fake))
        if tensor:
            b.sizes.learn_shape(fake, typed)
        return b.reshape(typed, fake.shape if tensor else ())


def _parts(node: Node) -> list[Node]:
    """The nodes that stand for its results."""
    several = isinstance(fake_of(node), list | tuple) and all(user.target is operator.getitem for user in node.users)
    return list(node.users) if several else [node]


def _normalized(node: Node) -> tuple[list[Any], dict[str, Any]]:
    arguments, keywords = [], {}
    for index, parameter in enumerate(schema_of(node.target).arguments):
        given = node.args[index] if index < len(node.args) else node.kwargs.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            arguments.append(given)
        elif parameter.name not in _IMPLIED_BY_RESULT:
            keywords[parameter.name] = given
    return arguments, keywords
