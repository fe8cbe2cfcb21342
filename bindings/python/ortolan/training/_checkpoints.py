"""A checkpointed block is computed again in the backward pass, where it must get the same random numbers.

AOTAutograd would save and restore PyTorch's generator around each draw, which only PyTorch can do. So no draw is left
for it to repeat: dropout makes its mask again of a saved seed, and what else was drawn is saved.
"""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ._internals import aten, is_recomputed, save_for_backward
from ._nodes import add_call, fake_of, is_random


def repeat_no_draw(joint: GraphModule) -> None:
    """Takes the graph of both passes, before it is split."""
    draws = [node for node in joint.graph.nodes if is_random(node) and is_recomputed(node)]
    for node in draws:
        if node.target is aten.native_dropout.default and _is_plain_dropout(*node.args):
            _split_dropout(node)
        else:
            _save(node)
    if draws:
        joint.recompile()


def _is_plain_dropout(x: Node, ratio: Any, training: bool | None) -> bool:
    return fake_of(x).is_floating_point() and isinstance(ratio, int | float) and training is not False


def _parts(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem]


def _save(node: Node) -> None:
    for each in (node, *_parts(node)):
        save_for_backward(each)


def _split_dropout(node: Node) -> None:
    """Into its mask, and a product that can be computed again."""
    (x, ratio, _), parts = node.args, _parts(node)

    def call(target: Any, *arguments: Any) -> Node:
        return add_call(node, target, *arguments)

    if fake_of(x).is_cpu:
        _save(seed := call(torch.ops.ortolan.seed.default, x))
        shape = enumerate(fake_of(x).shape)
        sizes = [size if isinstance(size, int) else call(aten.sym_size.int, x, axis) for axis, size in shape]
        mask = call(torch.ops.ortolan.dropout_mask.default, seed, sizes, float(ratio))
    else:  # A graph on a GPU may run in PyTorch, which has no kernel that makes a mask of a seed.
        mask = call(operator.getitem, drawn := call(node.target, *node.args), 1)
        _save(drawn)
    results = call(aten.native_dropout_backward.default, x, mask, 0.0 if ratio == 1 else 1 / (1 - ratio)), mask
    for part in parts:
        part.replace_all_uses_with(results[part.args[1]])
        node.graph.erase_node(part)
    node.graph.erase_node(node)
