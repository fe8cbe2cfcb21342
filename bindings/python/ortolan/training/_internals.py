"""PyTorch's private interfaces. No other file imports one, since any release may move or drop it.

Each is looked up for the feature that needs it. Where one is gone, the package still imports, and that feature alone
falls back, with one warning.
"""

import contextlib
import pkgutil
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

from ._support import FallbackWarning, Unsupported


class Gone:
    """Stands for an interface that this PyTorch lacks. As a class, it can be a base and can be given to isinstance."""


class Feature:
    """What Ortolan can do only with certain interfaces. `loss` says what happens without them."""

    def __init__(self, loss: str) -> None:
        self._loss = loss
        self._lacks = ""
        self._has_warned = False

    @property
    def works(self) -> bool:
        return not self._lacks

    @property
    def reason(self) -> str:
        return f"torch {torch.__version__} lacks {self._lacks}, so {self._loss}"

    def find(self, *names: str) -> Any:
        """The first that exists of these "module:attribute" names, which different releases give to one thing."""
        for name in names:
            with contextlib.suppress(ImportError, AttributeError):
                return pkgutil.resolve_name(name)
        self.lose(names[0].replace(":", "."))
        return Gone

    def find_class(self, name: str, methods: str) -> Any:
        for method in methods.split():
            self.find(f"{name}.{method}")
        return self.find(name)

    def lose(self, what: str) -> None:
        self._lacks = self._lacks or what

    def warn_if_lost(self) -> None:
        if not self.works and not self._has_warned:
            self._has_warned = True
            warnings.warn(self.reason, FallbackWarning, stacklevel=2)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """The attributes of instances, and what methods take, show only when they are used."""
        try:
            yield
        except (AttributeError, TypeError) as error:
            self.lose(f"an interface as Ortolan knows it ({error})")
            raise Unsupported(self.reason) from error


COMPILING = Feature("Ortolan can compile nothing")
DECOMPOSING = Feature("operators that have no translation of their own run in PyTorch")
MULTI_HEAD = Feature("nn.MultiheadAttention does without Ortolan's fused attention")
PYTHON_OPS = Feature("custom autograd functions are left to PyTorch")
OPTIONAL_FEATURES = (DECOMPOSING, MULTI_HEAD, PYTHON_OPS)


# Tracing and lowering.

_SHAPES = "torch.fx.experimental.symbolic_shapes"

aot_autograd = COMPILING.find("torch._dynamo.backends.common:aot_autograd")
default_partition = COMPILING.find("torch._functorch.partitioners:default_partition")
OperatorBase = COMPILING.find("torch._ops:OperatorBase")
OpOverload = COMPILING.find("torch._ops:OpOverload")
unset_fake_temporarily = COMPILING.find("torch._subclasses.fake_tensor:unset_fake_temporarily")
is_zero_tensor = COMPILING.find("torch:Tensor._is_zerotensor")
is_concrete_int = COMPILING.find(f"{_SHAPES}:is_concrete_int")
statically_known_true = COMPILING.find(f"{_SHAPES}:statically_known_true")
size_hint = COMPILING.find(f"{_SHAPES}:optimization_hint", f"{_SHAPES}:size_hint")
tree_leaves = COMPILING.find("torch.utils._pytree:tree_leaves")
tree_map_only = COMPILING.find("torch.utils._pytree:tree_map_only")
_TracingContext = COMPILING.find_class("torch._guards:TracingContext", "get")
_elementwise_dtypes = COMPILING.find("torch._prims_common:elementwise_dtypes")
_DEFAULT_PROMOTION = COMPILING.find("torch._prims_common:ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT")
_COMPOSITE = COMPILING.find("torch._C:DispatchKey.CompositeImplicitAutograd")
COMPILING.find("torch.fx.experimental.sym_node:SymNode.expr")


def schema_of(operator: Any) -> Any:
    """None for what is no ATen operator, such as a higher-order one."""
    return getattr(operator, "_schema", None)


def is_composite(operator: Any) -> bool:
    return bool(operator.has_kernel_for_dispatch_key(_COMPOSITE))


def expression_of(number: Any) -> Any:
    """A symbolic number in SymPy's terms."""
    return number.node.expr


def promoted_type(*operands: Any) -> Any:
    return _elementwise_dtypes(*operands, type_promotion_kind=_DEFAULT_PROMOTION)[1]


def is_recomputed(node: Any) -> bool:
    """Whether a checkpoint has the backward graph compute the node again."""
    return node.meta.get("recompute") in (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


def save_for_backward(node: Any) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def donate_nothing() -> None:
    """AOTAutograd refuses retain_graph once it has marked buffers as donated. Here each run sees what it may reuse."""
    _TracingContext.get().fw_metadata.bw_donated_idxs = []


def take_over_rehearsal() -> bool:
    """Whether the graph being compiled is first called on stand-ins. AOTAutograd then no longer expects that."""
    context = _TracingContext.get()
    expected, context.fakify_first_call = getattr(context, "fakify_first_call", False), False
    return expected


def backend_error(error: Exception) -> object:
    """What the backend raised, if Dynamo has wrapped that in this error."""
    return getattr(error, "inner_exception", None)


def native_library() -> str:
    return str(torch._C.__file__)


# Operators and their decompositions.


class _GoneOperator:
    """No graph holds it, so whatever is registered for it, or for an overload of it, is never used."""

    def __getattr__(self, overload: str) -> Any:
        return self

    def overloads(self) -> list[str]:
        return []


class _Operators:
    """A namespace of torch.ops, which may lack any name."""

    def __init__(self, namespace: str) -> None:
        self._namespace = getattr(torch.ops, namespace)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._namespace, name, _GoneOperator())


with contextlib.suppress(ImportError):
    import torch._inductor.inductor_prims  # It defines prims.fma, which Dynamo writes for add_ with a tensor as alpha.

aten: Any = _Operators("aten")
prims: Any = _Operators("prims")
higher_order: Any = _Operators("higher_order")

_core_decompositions = DECOMPOSING.find("torch._decomp:_core_aten_decompositions_post_autograd")
_get_decompositions = DECOMPOSING.find("torch._decomp:get_decompositions")
_decomposition_table = DECOMPOSING.find("torch._decomp:decomposition_table")


def core_decompositions() -> dict[Any, Any]:
    """Those that lead to the core set of ATen."""
    return _core_decompositions() if DECOMPOSING.works else {}


def decompositions_of(operators: Sequence[Any]) -> dict[Any, Any]:
    return _get_decompositions(operators) if DECOMPOSING.works else {}


def decompose(operator: Any, *arguments: Any, **keywords: Any) -> Any:
    rule = _decomposition_table.get(operator) if DECOMPOSING.works else None
    return rule(*arguments, **keywords) if rule else NotImplemented


def multi_head_attention_with(attend: Callable[..., Any]) -> Callable[..., Any]:
    """multi_head_attention_forward, calling `attend` where it calls scaled_dot_product_attention."""
    plain = torch.nn.functional.multi_head_attention_forward
    if "scaled_dot_product_attention" not in plain.__code__.co_names:
        MULTI_HEAD.lose("the call of scaled_dot_product_attention in multi_head_attention_forward")
    variables = plain.__globals__ | {"scaled_dot_product_attention": attend}
    # Under a torch function mode it calls itself again, by its name.
    own = variables[plain.__name__] = type(plain)(plain.__code__, variables, None, plain.__defaults__)
    own.__kwdefaults__ = plain.__kwdefaults__
    return own  # type: ignore[no-any-return]


# Custom autograd functions: calling one on stand-ins.

FakeTensor = PYTHON_OPS.find("torch._subclasses.fake_tensor:FakeTensor")
FakeTensorMode = PYTHON_OPS.find("torch._subclasses.fake_tensor:FakeTensorMode")
TorchDispatchMode = PYTHON_OPS.find("torch.utils._python_dispatch:TorchDispatchMode")
disable_dispatch_modes = PYTHON_OPS.find("torch.utils._python_dispatch:_disable_current_modes")
enable_python_dispatcher = PYTHON_OPS.find("torch._dispatch.python:enable_python_dispatcher")
free_symbols = PYTHON_OPS.find(f"{_SHAPES}:free_symbols")
sym_eq = PYTHON_OPS.find(f"{_SHAPES}:sym_eq")
is_alias_of = PYTHON_OPS.find("torch._C:_is_alias_of")
in_functorch_transform = PYTHON_OPS.find("torch._C:_are_functorch_transforms_active")
preserve_version = PYTHON_OPS.find("torch.autograd:_unsafe_preserve_version_counter")
_register_effect = PYTHON_OPS.find("torch.library:_register_effectful_op")
_ORDERED = PYTHON_OPS.find("torch._library.effects:EffectType.ORDERED")
PYTHON_OPS.find(f"{_SHAPES}:ShapeEnv.ignore_fresh_unbacked_symbols")
PYTHON_OPS.find("torch:Tensor._version")


def was_written(tensor: torch.Tensor) -> bool:
    return bool(tensor._version)


def finished_work() -> Any:
    """What a collective returns. Only builds with torch.distributed have it."""
    return torch._C._distributed_c10d.FakeWork().boxed()


def keep_in_order(name: str, library: Any) -> None:
    """Makes each call of an operator run, in order, even if nothing reads its results."""
    if PYTHON_OPS.works:
        with contextlib.suppress(Unsupported), PYTHON_OPS.in_use():
            _register_effect(name, _ORDERED, lib=library)


# Custom autograd functions: writing one into Dynamo's graph.

_VARIABLES = "torch._dynamo.variables"

FunctionVariable = PYTHON_OPS.find_class(f"{_VARIABLES}:AutogradFunctionVariable", "call_apply")
ConstantVariable = PYTHON_OPS.find(f"{_VARIABLES}:ConstantVariable")
ListVariable = PYTHON_OPS.find(f"{_VARIABLES}:ListVariable")
TupleVariable = PYTHON_OPS.find(f"{_VARIABLES}:TupleVariable")
SizeVariable = PYTHON_OPS.find(f"{_VARIABLES}.lists:SizeVariable")
SymNodeVariable = PYTHON_OPS.find_class(f"{_VARIABLES}:SymNodeVariable", "evaluate_expr")
PYTHON_OPS.find_class(f"{_VARIABLES}:LazyVariableTracker", "original_source peek_type")
PYTHON_OPS.find_class(
    f"{_VARIABLES}:VariableTracker",
    "as_proxy as_python_constant is_python_constant is_realized is_tensor python_type realize",
)
PYTHON_OPS.find_class("torch._guards:Source", "get_value make_guard")
PYTHON_OPS.find_class(
    "torch._dynamo.output_graph:OutputGraph", "add_graph_finalizer create_proxy guards synthetic_graph_input"
)
PYTHON_OPS.find_class("torch._dynamo.side_effects:SideEffects", "is_modified")
_PyCodegen = PYTHON_OPS.find_class(
    "torch._dynamo.codegen:PyCodegen",
    "add_push_null append_output call_function create_load_const_unchecked foreach get_instructions pop_top",
)
_GuardBuilder = PYTHON_OPS.find_class("torch._dynamo.guards:GuardBuilder", "EQUALS_MATCH ID_MATCH TYPE_MATCH")
_Restart = PYTHON_OPS.find("torch._dynamo.exc:UnspecializeRestartAnalysis")
_unimplemented = PYTHON_OPS.find("torch._dynamo.exc:unimplemented")
_set_strategy = PYTHON_OPS.find("torch._dynamo.eval_frame:set_code_exec_strategy")
_Strategy = PYTHON_OPS.find("torch._dynamo.types:FrameExecStrategy")
_SKIP = PYTHON_OPS.find("torch._dynamo.types:FrameAction.SKIP")
_install_guard = PYTHON_OPS.find("torch._dynamo.guards:install_guard")
_wrap_fx_proxy = PYTHON_OPS.find(f"{_VARIABLES}.builder:wrap_fx_proxy")
# Where Dynamo's wrappers keep the backend: the debugger, torch.compile, and DistributedDataParallel's optimiser.
_WRAPPED = ("_torchdynamo_orig_backend", "compiler_fn", "__self__", "backend_compile_fn")


def positional_arguments(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Of a call of `apply`, or None. Releases that cannot tell refuse keywords in eager mode too."""
    if not keywords:
        return arguments
    try:
        return function._resolve_kwargs(arguments, keywords)
    except (AttributeError, TypeError):  # The latter is the caller's mistake, which Dynamo goes on to report.
        return None


class Frame:
    """The frame that Dynamo is tracing. A source says how the compiled code fetches an object."""

    def __init__(self, translator: Any) -> None:
        self._translator, self._output = translator, translator.output

    @property
    def backend(self) -> Any:
        backend = self._output.compiler_fn
        while inner := next(filter(None, (getattr(backend, name, None) for name in _WRAPPED)), None):
            backend = inner
        return backend

    @property
    def in_subgraph(self) -> bool:
        return self._output.current_tracer is not self._output.root_tracer

    @property
    def shape_env(self) -> Any:
        return self._output.shape_env

    def value_of(self, source: Any) -> Any:
        root = self._output.root_tx
        return source.get_value({"G": self._output.global_scope, "L": root.f_locals}, {}, {})

    @property
    def notes(self) -> set[Any]:
        """Ortolan's own, which outlast a restart."""
        notes: set[Any] = vars(self._translator.speculation_log).setdefault("ortolan", set())
        return notes

    def restart_if(self, condition: Callable[[], bool]) -> None:
        """Once the graph is complete, has the frame traced anew if the condition holds."""

        def finish(_: object) -> None:
            if condition():
                raise _Restart

        self._output.add_graph_finalizer(finish)

    def break_graph(self, reason: str, callee: Any) -> None:
        """Has the call that is being traced run between two graphs, unless the user has asked for one graph.

        Dynamo then compiles neither the code `callee` nor what that calls. In 2.11 it would lose changes to a class.
        """
        if not self._translator.one_graph:
            _set_strategy(callee, _Strategy(_SKIP, _SKIP))
            _unimplemented(gb_type="Left to PyTorch by Ortolan", context="", explanation=reason, hints=[])

    @property
    def traced_code(self) -> list[Any]:
        return list(self._output.traced_code)

    @property
    def guarded_names(self) -> set[str]:
        """The words in the guards, which name what the traced code has read, even through getattr."""
        return {word for guard in self._output.guards for word in re.findall(r"\w+", guard.name)}

    def has_used(self, identity: int) -> bool:
        """Whether the traced code has done more with the object with this id than pass it on."""
        return identity in self._output.side_effects.id_to_variable

    def has_changed(self, identity: int) -> bool:
        """Whether the traced code has changed the object with this id."""
        effects = self._output.side_effects
        variable = effects.id_to_variable.get(identity)
        return variable is not None and bool(effects.is_modified(variable))

    def has_set_global(self, name: str) -> bool:
        return name in self._translator.symbolic_globals

    def guard_type(self, source: Any) -> None:
        _install_guard(source.make_guard(_GuardBuilder.TYPE_MATCH))

    def guard_value(self, source: Any) -> None:
        is_float = type(self.value_of(source)) is float
        _install_guard(source.make_guard(_GuardBuilder.EQUALS_MATCH if is_float else _GuardBuilder.ID_MATCH))

    def new_input(self, make: Callable[[], torch.Tensor]) -> Any:
        """An input of the graph, which a function of a module makes anew for each run."""
        return self._output.synthetic_graph_input(make, ())

    def call_before_graph(self, function: Callable[..., None], sources: Sequence[Any]) -> None:
        code = _PyCodegen(self._output.root_tx)
        code.add_push_null(lambda: code.append_output(code.create_load_const_unchecked(function)))
        code.foreach(sources)
        code.call_function(len(sources), False)
        code.pop_top()
        self._output.pregraph_bytecode.extend(code.get_instructions())

    def call_in_graph(self, function: Callable[..., Any], *proxies: Any) -> Any:
        return _wrap_fx_proxy(self._translator, self._output.create_proxy("call_function", function, proxies, {}))
