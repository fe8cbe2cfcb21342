"""AOTAutograd orders operators that have side effects by passing a token along. Calls to PyTorch keep their order."""

from torch.fx import GraphModule

from ._internals import higher_order, schema_of
from ._nodes import fake_of


def unwrap_effects(module: GraphModule) -> None:
    """Replaces each `with_effects(token, operator, ...)` by the operator, and passes the token by."""
    graph = module.graph
    wrappers = graph.find_nodes(op="call_function", target=higher_order.with_effects)
    for node in wrappers:
        token, node.target, *arguments = node.args
        node.args = tuple(arguments)
        schema = schema_of(node.target)
        several = schema is None or len(schema.returns) > 1
        node.meta["val"] = fake_of(node)[1:] if several else fake_of(node)[1]
        for part in list(node.users):
            if several and part.args[1] > 0:
                part.args = (node, part.args[1] - 1)
            else:
                part.replace_all_uses_with(node if part.args[1] else token)
                graph.erase_node(part)
    if wrappers:
        module.recompile()
