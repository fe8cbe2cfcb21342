"""TvmExecutionProvider, with the real apache-tvm."""

import pickle
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

import ortolan
from formulas import Formula
from provider_support import CPU, X, in_a_row, load_on, regions_of
from support import assert_same, load, peer, randn, single_node

TVM = "TvmExecutionProvider"


def convolutional_network():
    graph = Formula()
    y = graph.input(randn(1, 3, 16, 16), ["batch", 3, 16, 16])
    y = y.Conv(randn(8, 3, 3, 3) / 5, pads=[1] * 4).BatchNormalization(randn(8), randn(8), randn(8), abs(randn(8)) + 1)
    y = y.Relu().MaxPool(kernel_shape=[2, 2], strides=[2, 2])
    y = y + y.Conv(randn(8, 1, 3, 3), randn(8), group=8, pads=[1] * 4).Clip(0, 6).Conv(randn(8, 8, 1, 1) / 3)
    y = y.GlobalAveragePool()
    y = y.Reshape(y.Shape(end=1).Concat([-1], axis=0))
    return graph.model(y.Gemm(randn(10, 8) / 9, randn(10), transB=1).Softmax())


@pytest.fixture
def compilations(capfd):
    """Counts those since it was last asked."""
    ortolan.set_default_logger_severity(0)
    yield lambda: capfd.readouterr().err.count("TVM compiled a region")
    ortolan.set_default_logger_severity(2)


def test_it_is_listed_after_the_cpu():
    assert (providers := ortolan.get_available_providers())[-2:] == [CPU, TVM]
    assert regions_of(load_on(in_a_row("Neg"), *providers[-2:])) == [None]


def test_a_convolutional_network_runs_whole_and_is_compiled_once_for_each_shape(compilations):
    session = load_on(model := convolutional_network(), TVM, disable_cpu_ep_fallback="1")
    assert set(regions_of(session)) == {0}
    for seed, (batch, expected) in enumerate([(1, 1), (1, 0), (3, 1), (1, 0), (3, 0)]):
        feeds = {"x0": randn(batch, 3, 16, 16, seed=seed)}
        assert_same(session.run(None, feeds), peer(model, feeds))
        assert compilations() == expected


def test_a_graph_that_must_be_split(capfd):
    graph = Formula()
    x = graph.input(randn(2, 3, 3), ["batch", 3, 3])
    determinants = (x @ randn(3, 3)).Tanh().Det()
    model = graph.model((determinants.Unsqueeze([1, 2]) * x).Reshape(x.Shape(end=1).Concat([9], axis=0)).Sigmoid())
    session = load_on(model, TVM)
    (left,) = [row for row in session.get_provider_report() if row.provider == CPU]
    assert (left.op, set(regions_of(session))) == ("Det", {0, None, 1})
    assert left.declined[TVM].startswith("TVM cannot import it: ")
    for batch in (2, 5):
        assert_same(session.run(None, feeds := {"x0": randn(batch, 3, 3)}), peer(model, feeds))
    assert capfd.readouterr() == ("", "")


def test_an_index_from_another_regions_shape_is_checked():
    graph = Formula()
    x, other = graph.input(X[0], [4]), graph.input(randn(2, 2, 2), ["n", 2, 2])
    session = load_on(model := graph.model((x + other.Det().ReduceSum()).Gather(other.Shape(end=1))), TVM)
    assert session.get_provider_report()[-1].provider == TVM
    assert_same(session.run(None, graph.feeds), peer(model, graph.feeds))
    with pytest.raises(ortolan.InvalidArgument, match="index 9"):
        session.run(None, {"x0": X[0], "x1": randn(9, 2, 2)})


def test_what_would_kill_the_process_stays_on_the_cpu():
    graph = Formula(np.int64)
    table, index = graph.input(np.arange(4)), graph.input(np.array([1]))
    session = load_on(model := graph.model(table.Gather(index), table / index, (table + 1).NonZero()), TVM)
    assert [row.op for row in session.get_provider_report() if row.provider == TVM] == ["Add"]
    assert_same(session.run(None, graph.feeds), load(model).run(None, graph.feeds))
    with pytest.raises(ortolan.InvalidArgument, match="index 1000000000"):
        session.run(None, graph.feeds | {"x1": np.array([10**9])})


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Pow", [np.arange(3), np.arange(3)], {}),
        ("IsInf", [X], {"detect_negative": 0}),
        ("Cast", [X], {"to": TensorProto.FLOAT8E5M2FNUZ}),
        ("LayerNormalization", [X, X[0]], {"outputs": 3}),
        ("RandomUniformLike", [X], {}),
    ],
)
def test_what_tvm_would_get_wrong_stays_on_the_cpu(op, inputs, options):
    (row,) = load_on(single_node(op, inputs, **options)[0], TVM).get_provider_report()
    assert (row.provider, list(row.declined)) == (CPU, [TVM])


def test_inputs_that_do_not_fit_are_explained():
    graph = Formula()
    session = load_on(graph.model(graph.input(X[0], ["a"]) + graph.input(X[0], ["b"])), TVM)
    with pytest.raises(ortolan.InvalidArgument, match="broadcast"):
        session.run(None, {"x0": X[0], "x1": X[:, 0]})


@pytest.mark.parametrize("x", [X, X[:0], X.astype(np.float16), X.astype(np.int32)], ids=lambda x: f"{x.dtype}{x.shape}")
def test_types_and_sizes(x):
    graph = Formula(x.dtype)
    given = graph.input(x, ["n", 4])
    model = graph.model(given * 2, given.Greater(1), given.Shape(), given.Size().Cast(to=TensorProto.FLOAT))
    session = load_on(model, TVM, disable_cpu_ep_fallback="1")
    assert_same(session.run(None, graph.feeds), load(model).run(None, graph.feeds))


def test_a_wrong_translation_is_caught(monkeypatch):
    from tvm.relax.frontend.onnx import onnx_frontend

    converters = onnx_frontend._get_convert_map()
    monkeypatch.setattr(onnx_frontend, "_get_convert_map", lambda: converters | {"Neg": converters["Abs"]})
    session = ortolan.InferenceSession(in_a_row("Neg"), providers=[TVM])
    with pytest.warns(UserWarning, match='what TVM computes for "y" is not what the CPU does'):
        assert_same(session.run(None, {"x": X}), [-X])


@pytest.mark.parametrize("target", ["llvm", "llvm -num-cores=2", '{"kind": "llvm"}'])
def test_targets(target):
    session = pickle.loads(pickle.dumps(load_on(in_a_row("Neg"), (TVM, {"target": target}))))
    assert session.get_provider_options()[TVM] == {"target": target}
    assert_same(session.run(None, {"x": X}), [-X])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("abacus", 'Target kind "abacus" is not defined'),
        ("hexagon", "finds no device 0"),
        ("llvm -mtriple=riscv64-linux-gnu", "is for riscv64, but this processor is"),
        *[("llvm -mcpu=bdver2", "uses .*xop, which this processor lacks")] * (platform.machine() == "x86_64"),
    ],
)
def test_a_target_that_cannot_run_here(target, message):
    with pytest.raises(ortolan.EPFail, match=message):
        load_on(in_a_row("Neg"), (TVM, {"target": target}))
    with pytest.warns(UserWarning, match=message):
        assert ortolan.InferenceSession(in_a_row("Neg"), providers=[(TVM, {"target": target})]).get_providers() == [CPU]


def test_threads_share_one_compilation(compilations):
    session = load_on(in_a_row("Mul", "Add"), TVM)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: session.run(None, {"x": X + i})[0], range(40)))
    assert_same(results, [(X + i) ** 2 + X + i for i in range(40)])
    assert compilations() == 1
