"""Providers written in Python. They also show what any provider is handed, and what happens if it misbehaves."""

import gc
import weakref

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.helper import make_node as node

import ortolan
from examples import as_python, standard_cases
from provider_support import CPU, Nested, X, in_a_row, load_on, regions_of
from small_models import tensor
from support import NEWEST_OPSET, assert_same, build_model, load, randn
from test_random_graphs import WIDTH, Grower


class Fixed(ortolan.ExecutionProvider):
    """Takes everything, and runs it as `function`."""

    def __init__(self, function):
        self.function = function

    def claim(self, graph):
        return [True] * len(graph.to_onnx().graph.node)

    def compile(self, graph):
        return self.function


def test_a_region_is_a_model_of_the_newest_opset_with_its_constants_folded():
    nodes = [
        node("Neg", ["w"], ["folded"]),
        node("MatMul", ["x", "folded"], ["a"], name="product"),
        node("Squeeze", ["a"], ["y"], axes=[0]),
    ]
    model = build_model(nodes, [tensor("x", [1, "n", 64])], ["y"], {"w": (w := randn(64, 8))}, opset=11)
    session = load_on(model, provider := Nested())
    assert_same(session.run(None, {"x": (x := randn(1, 3, 64))}), [x[0] @ -w])
    assert session.get_providers() == ["Nested", CPU]
    (region,) = provider.regions
    onnx.checker.check_model(region, full_check=True)
    assert region.opset_import[0].version >= NEWEST_OPSET
    assert [(each.op_type, each.name) for each in region.graph.node] == [("MatMul", "product"), ("Squeeze", "")]
    given_axes, result_axes = (
        ports[0].type.tensor_type.shape.dim for ports in (region.graph.input, region.graph.output)
    )
    assert (result_axes[0].dim_param, result_axes[1].dim_value) == (given_axes[1].dim_param, 8)


def test_the_standards_cases_reach_a_provider_as_standard_onnx():
    cases = [case for case in standard_cases("node") if "_expanded" not in case.name]
    random = ("Bernoulli", "Dropout", "Random")
    taken = 0
    for case in cases:
        if case.model.graph.node[0].op_type.startswith(random):
            continue
        feeds = dict(zip((port.name for port in case.model.graph.input), as_python(case.data_sets[0][0]), strict=False))
        try:
            session = load_on(case.model, provider := Nested())
            assert_same(session.run(None, feeds), load(case.model).run(None, feeds), atol=1e-3, rtol=1e-2)
            for region in provider.regions:
                context = onnx.checker.C.CheckerContext()
                context.ir_version = region.ir_version
                context.opset_imports = {each.domain: each.version for each in region.opset_import}
                for each in region.graph.node:
                    onnx.checker.check_node(each, context)
        except Exception as error:
            error.add_note(case.name)
            raise
        taken += bool(provider.regions)
    assert taken > 1000


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_split_of_a_network_gives_the_same_answer(data):
    model, coins = Grower(data.draw).grow(), np.random.default_rng(data.draw(st.integers(0, 99)))
    share = data.draw(st.sampled_from([0.1, 0.5, 0.9]))
    offered = []
    provider = Nested(lambda each: offered.append(each) or coins.random() < share)
    split, whole = load_on(model, provider), load(model)
    assert all(each in offered for region in provider.regions for each in region.graph.node)
    for batch, length in ((2, 5), (1, 3)):
        feeds = {"x0": randn(batch, length, WIDTH), "x1": randn(batch, length, WIDTH, seed=1)}
        for got, wanted in zip(split.run(None, feeds), whole.run(None, feeds), strict=True):
            assert_same(got, wanted, atol=1e-4 * np.abs(wanted).max(initial=1))


def test_it_may_keep_and_change_its_inputs():
    kept = []

    def negate(x):
        kept.append(np.negative(x, out=x))
        return [x]

    session, x = load_on(in_a_row("Neg"), Fixed(negate)), X.copy()
    (y,) = session.run(None, {"x": x})
    assert_same([x, y], [X, -X])
    y[...] = 0
    assert_same(kept, [-X])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: [1 // 0], "Fixed failed to run a region: ZeroDivisionError"),
        (lambda x: x, "must return a list of arrays, not ndarray"),
        (lambda x: [], "did not make output 0"),
        (lambda x: [x, x], "made output 1 twice, or the region has no such output"),
        (lambda x: [x.T], r"gave output 0 the shape \[4, 3\], but it is"),
        (lambda x: [x.astype(float)], "gave output 0 as float64"),
        (lambda x: [None], "gave output 0"),
    ],
)
def test_a_wrong_result(function, message):
    with pytest.raises(ortolan.EPFail, match=message):
        load_on(in_a_row("Neg"), Fixed(function)).run(None, {"x": X})
    session = ortolan.InferenceSession(in_a_row("Neg"), providers=[Fixed(function)])
    with pytest.warns(UserWarning, match=message):
        assert_same(session.run(None, {"x": X}), [-X])


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("claim", lambda graph: [], "failed to choose its nodes: .*0 answers for 1 nodes"),
        ("claim", lambda graph: {}["key"], "failed to choose its nodes: KeyError"),
        ("compile", lambda graph: {}["key"], "failed to compile a region: KeyError"),
    ],
)
def test_a_failure_at_load(method, replacement, message):
    setattr(provider := Nested(), method, replacement)
    with pytest.raises(ortolan.EPFail, match=message):
        load_on(in_a_row("Neg"), provider)
    with pytest.warns(UserWarning, match=message):
        assert regions_of(ortolan.InferenceSession(in_a_row("Neg"), providers=[provider])) == [None]


def test_an_interrupt_is_no_failure():
    def interrupted(x):
        raise KeyboardInterrupt

    session = ortolan.InferenceSession(in_a_row("Neg"), providers=[Fixed(interrupted)])
    with pytest.raises(KeyboardInterrupt):
        session.run(None, {"x": X})
    assert session.get_providers() == ["Fixed", CPU]


def test_it_goes_with_its_session_even_in_a_cycle():
    provider = Fixed(lambda x: [-x])
    provider.session = load_on(in_a_row("Neg"), provider)
    alive = weakref.ref(provider)
    del provider
    gc.collect()
    assert alive() is None
