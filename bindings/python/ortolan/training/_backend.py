"""The backend of torch.compile."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from torch.fx import GraphModule

from . import _internals
from ._checkpoints import repeat_no_draw
from ._compiled import CompiledGraph, left_to_pytorch
from ._decompositions import decompositions
from ._python_op.tracing import intercept
from ._registry import PASSES
from ._support import DEFAULT_POLICY, FallbackPolicy, Fallbacks

# Those of the ORTModule that is being called.
CALLERS_FALLBACKS: ContextVar[Fallbacks] = ContextVar("fallbacks")


def compile_graph(module: GraphModule, examples: Sequence[Any], fallbacks: Fallbacks) -> Callable[..., Any]:
    """Takes one of Dynamo's graphs."""
    if not _internals.COMPILING.works:
        return left_to_pytorch(module, _internals.COMPILING.reason, fallbacks)
    for feature in _internals.OPTIONAL_FEATURES:
        feature.warn_if_lost()
    forward_outputs = 0

    def partition(joint: GraphModule, inputs: Any, **options: Any) -> Any:
        nonlocal forward_outputs
        forward_outputs = options["num_fwd_outputs"]
        repeat_no_draw(joint)
        return _internals.default_partition(joint, inputs, **options)

    def forward(graph: GraphModule, _: object) -> CompiledGraph:
        _internals.donate_nothing()
        return CompiledGraph(graph, "forward", forward_outputs, fallbacks)

    def all_visible(kind: str) -> Callable[[GraphModule, object], CompiledGraph]:
        return lambda graph, _: CompiledGraph(graph, kind, len(graph.graph.output_node().args[0]), fallbacks)

    for part in module.modules():  # A checkpointed block, for one, is a graph of its own.
        if isinstance(part, GraphModule):
            for rewrite in PASSES:
                rewrite(part)
            part.recompile()
    # DistributedDataParallel splits a graph, and calls each part once on stand-ins. AOTAutograd's own answer to that
    # call is wrong where the part has side effects.
    rehearsals = [module] if _internals.take_over_rehearsal() else []
    compiled: Callable[..., Any] = _internals.aot_autograd(
        fw_compiler=forward,
        bw_compiler=all_visible("backward"),
        inference_compiler=all_visible("inference"),
        partition_fn=partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)

    def rehearsed(*inputs: Any) -> Any:
        return rehearsals.pop()(*inputs) if rehearsals else compiled(*inputs)

    return rehearsed if rehearsals else compiled


class Backend:
    """What torch.compile calls. Inductor's `mode` and `options` have no effect."""

    def __init__(self, policy: FallbackPolicy) -> None:
        self.__name__ = "ortolan"
        self._fallbacks = Fallbacks(policy)

    def __call__(self, module: GraphModule, examples: Sequence[Any], **settings: object) -> Callable[..., Any]:
        callers = CALLERS_FALLBACKS.get(self._fallbacks)
        return compile_graph(module, examples, callers if callers.policy == self._fallbacks.policy else self._fallbacks)

    def __reduce__(self) -> tuple[Any, ...]:
        return backend_for, (self._fallbacks.policy,)


@functools.cache
def backend_for(policy: FallbackPolicy) -> Backend:
    """Dynamo reuses compiled code only for the same backend."""
    return Backend(policy)


backend = backend_for(DEFAULT_POLICY)
intercept(Backend)
