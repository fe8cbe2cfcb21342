"""Cuts a quantised model where it rounds.

A last bit can move a value to the next level, and that grows from layer to layer, so that even onnxruntime's own
optimisation levels give results far apart. Given the same values at each cut, two engines must agree to one level.
"""

from onnx import helper


def is_static(node):
    return node.op_type in ("QuantizeLinear", "QGemm") or node.op_type.startswith("QLinear")


def cuts_of(model):
    """The levels that a static node gives, and the floats that a dynamic one takes. Constants stay as they are."""
    variable = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    computed = set()
    for node in model.graph.node:
        if any(name in variable or name in computed for name in node.input):
            computed.update(node.output)
    names = [node.output[0] for node in model.graph.node if is_static(node)]
    names += [node.input[0] for node in model.graph.node if node.op_type.startswith("DynamicQuantize")]
    outputs = {value.name for value in model.graph.output}
    return [name for name in dict.fromkeys(names) if name in computed and name not in outputs]


def random_cuts(model):
    """Those that round random numbers, which each engine draws in its own way."""
    drawn = {node.output[0] for node in model.graph.node if node.op_type.startswith("Random")}
    return {node.output[0] for node in model.graph.node if drawn.intersection(node.input)}


def cut_apart(model, values):
    """Makes the readers of these values read new inputs instead, and gives the feeds for them."""
    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in values else name for name in node.input]
    feeds = {f"given {name}": value for name, value in values.items()}
    for name, value in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
    return feeds
