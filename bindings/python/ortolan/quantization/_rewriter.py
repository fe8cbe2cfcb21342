"""Walks a model's nodes that have constant weights, and puts others in their place."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ortolan._errors import InvalidArgument, InvalidProtobuf
from ortolan._files import replacing
from ortolan._values.types import Array

Path: TypeAlias = str | os.PathLike[str]
# Is told how many nodes are done, and how many there are.
Progress: TypeAlias = Callable[[int, int], None]
LARGEST_PROTOBUF = 2**31 - 2**20


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


@dataclass
class Selection:
    op_types: Collection[str]
    only: Collection[str] | None = None
    excluded: Collection[str] | None = None

    def __contains__(self, node: NodeProto) -> bool:
        by_name = (not self.only or node.name in self.only) and node.name not in (self.excluded or ())
        return node.domain in ("", "ai.onnx") and node.op_type in self.op_types and by_name


@dataclass
class Builder:
    """The new nodes of one graph."""

    model: ModelProto
    taken: set[str]
    # The names of the constants that each form of a weight became. All graphs share them.
    constants: dict[tuple[object, ...], list[str]]
    nodes: list[NodeProto] = field(default_factory=list)
    computed: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def name(self, hint: str) -> str:
        name = hint
        while name in self.taken:
            name = f"{name}_{len(self.taken)}"
        self.taken.add(name)
        return name

    def store(self, key: tuple[object, ...], make: Callable[[], Sequence[Array]]) -> list[str]:
        """Adds constants to the main graph, once for each key, whose first part names them."""
        if key not in self.constants:
            tensors = [numpy_helper.from_array(array, self.name(f"{key[0]}_quantized")) for array in make()]
            self.model.graph.initializer.extend(tensors)
            self.constants[key] = [tensor.name for tensor in tensors]
        return self.constants[key]

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = self.name(f"{op_type}_{len(self.taken)}")
        self.nodes.append(helper.make_node(op_type, inputs, [output], name=output, **attributes))
        return output

    def quantized_input(self, name: str) -> list[str]:
        """Its bytes, scale and zero point."""
        key = ("DynamicQuantizeLinear", name)
        if key not in self.computed:
            self.computed[key] = [self.name(f"{name}_{part}") for part in ("quantized", "scale", "zero_point")]
            self.nodes.append(helper.make_node(key[0], [name], self.computed[key]))
        return self.computed[key]

    def product(
        self, node: NodeProto, weights: Array, multiply: Callable[[str, tuple[object, ...], Array], str]
    ) -> bool:
        """Writes a MatMul or a Gemm around `multiply`, which takes the input, a key for the weights, and a matrix."""
        settings = attributes_of(node)
        if weights.ndim != 2 or settings.get("transA") or settings.get("beta", 1) != 1:
            return False
        transposed, alpha = settings.get("transB", 0), np.float32(settings.get("alpha", 1))
        result = multiply(
            node.input[0], (node.input[1], transposed, alpha), (weights.T if transposed else weights) * alpha
        )
        if len(node.input) > 2 and node.input[2]:
            self.op("Add", result, node.input[2])
        return True


# Adds nodes whose last gives the node's result, or returns False having added none.
Rule: TypeAlias = Callable[[Builder, NodeProto, Array], bool]


def load(source: Path | ModelProto) -> ModelProto:
    if isinstance(source, ModelProto):
        model = ModelProto()
        model.CopyFrom(source)
        return model
    try:
        return onnx.load(source, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise InvalidProtobuf(f'cannot read "{os.fsdecode(source)}" as an ONNX model: {error}') from None


def float_weights(model: ModelProto) -> dict[str, TensorProto]:
    """Those whose name means one thing throughout the model, and which the caller cannot override."""
    weights: dict[str, TensorProto] = {}
    unsure: set[str] = set()
    for graph in graphs_in(model.graph):
        literals = [
            (node.output[0], node.attribute[0].t)
            for node in graph.node
            if node.op_type == "Constant" and node.attribute
        ]
        for name, tensor in [*((tensor.name, tensor) for tensor in graph.initializer), *literals]:
            if weights.setdefault(name, tensor) is not tensor:
                unsure.add(name)
        unsure.update(name for node in graph.node if node.op_type != "Constant" for name in node.output)
        unsure.update(value.name for value in graph.input)
    return {
        name: tensor for name, tensor in weights.items() if name not in unsure and tensor.data_type == TensorProto.FLOAT
    }


def rewrite(model: ModelProto, selection: Selection, rule: Rule, progress: Progress | None) -> int:
    """Returns how many nodes the rule has replaced."""
    if model.ir_version < 4:  # Every initializer had to be listed as an input, though none could be overridden.
        constant = {tensor.name for tensor in model.graph.initializer}
        _keep(model.graph.input, lambda value: value.name not in constant)
        model.ir_version = 4
    weights, graphs = float_weights(model), list(graphs_in(model.graph))
    taken = {name for graph in graphs for node in graph.node for name in (node.name, *node.input, *node.output)}
    taken |= {value.name for graph in graphs for values in (graph.input, graph.initializer) for value in values}
    constants: dict[tuple[object, ...], list[str]] = {}
    done, replaced, total = 0, 0, sum(len(graph.node) for graph in graphs)
    for graph in reversed(graphs):  # A node is copied along with its subgraphs, so those must be done first.
        builder = Builder(model, taken, constants)
        for node in graph.node:
            name = node.input[0 if node.op_type == "Gather" else 1] if node in selection and len(node.input) > 1 else ""
            array = numpy_helper.to_array(weights[name]) if name in weights else np.empty(0)
            if array.size and np.isfinite(array).all() and rule(builder, node, array):
                builder.nodes[-1].output[0] = node.output[0]
                replaced += 1
            else:
                builder.nodes.append(node)
            done += 1
            if progress:
                progress(done, total)
        graph.ClearField("node")
        graph.node.extend(builder.nodes)
    _drop_unread(model, set(weights))
    return replaced


def _keep(items: Any, wanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def _drop_unread(model: ModelProto, weights: set[str]) -> None:
    graphs = list(graphs_in(model.graph))
    unread = weights - {name for graph in graphs for node in graph.node for name in node.input}
    unread -= {value.name for graph in graphs for value in graph.output}
    for graph in graphs:
        _keep(graph.initializer, lambda tensor: tensor.name not in unread)
        _keep(graph.node, lambda node: node.op_type != "Constant" or node.output[0] not in unread)


def _is_part_of(source: Path, file: str) -> bool:
    graphs = graphs_in(onnx.load(source, format="protobuf", load_external_data=False).graph)
    entries = (entry for graph in graphs for tensor in graph.initializer for entry in tensor.external_data)
    data = {os.path.join(os.path.dirname(source), entry.value) for entry in entries if entry.key == "location"}
    return any(os.path.samefile(part, file) for part in (source, *data))


def save(model: ModelProto, destination: Path, source: Path | ModelProto, external: bool) -> None:
    path = os.fsdecode(destination)
    tensors = [tensor for graph in graphs_in(model.graph) for tensor in graph.initializer]
    external = external or sum(tensor.ByteSize() for tensor in tensors) > LARGEST_PROTOBUF
    for output in [path, f"{path}.data"] if external else [path]:
        if not isinstance(source, ModelProto) and os.path.exists(output) and _is_part_of(source, output):
            raise InvalidArgument(f'the output "{output}" would overwrite the original model')
    # Neither file is replaced until both are written.
    with replacing(path) as model_file, ExitStack() as stack:
        if external:
            file = stack.enter_context(replacing(f"{path}.data", like=path))
            for tensor in tensors:
                if len(data := tensor.raw_data) >= 1024:
                    file.write(bytes(-file.tell() % 64))
                    onnx.external_data_helper.set_external_data(
                        tensor, f"{os.path.basename(path)}.data", file.tell(), len(data)
                    )
                    tensor.ClearField("raw_data")
                    file.write(data)
        model_file.write(model.SerializeToString())
        model_file.flush()
