"""Language models: what their graphs are fused into, and caches that grow in place."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ortolan
from formulas import Formula, steps_of
from support import as_dtype, assert_same, load, peer, randn, reference, retyped, single_node

HEADS, GROUPS, SIZE = 6, 2, 16


def sizes(graph, *parts):
    return graph.op("Concat", *parts, axis=0)


def rotate(x, cos, sin, halves=((0, 8), (8, 2**62))):
    first, second = (x.Slice([start], [end], [-1]) for start, end in halves)
    return x * cos + second.Neg().Concat(first, axis=-1) * sin


def decoder(standard=False, repeat_axis=2):
    """A layer as PyTorch exports it. It takes x, cos, sin, a mask and the cache, and gives y and the cache."""
    graph = Formula(opset=23)
    shapes = [(None, None, 24), *[(None, 1, None, SIZE)] * 2, (None, 1, None, None), *[(None, GROUPS, None, SIZE)] * 2]
    x, cos, sin, mask, past_key, past_value = (graph.input(randn(1), shape) for shape in shapes)
    batch, tokens, total = past_value.Shape(end=1), x.Shape(start=1, end=2), mask.Shape(start=3)

    def project(heads, seed):
        y = x @ (randn(24, heads * SIZE, seed=seed) / 5)
        return y.Reshape(sizes(graph, batch, tokens, [-1, SIZE]), allowzero=1).Transpose(perm=[0, 2, 1, 3])

    def repeat(cache):
        counts = [GROUPS, HEADS // GROUPS] if repeat_axis == 2 else [HEADS // GROUPS, GROUPS]
        expanded = cache.Unsqueeze([repeat_axis]).Expand(sizes(graph, batch, counts, total, [SIZE]))
        return expanded.Reshape(sizes(graph, batch, [HEADS], total, [SIZE]), allowzero=1)

    query = rotate(project(HEADS, 0), cos, sin)
    key = past_key.Concat(rotate(project(GROUPS, 1), cos, sin), axis=-2)
    value = past_value.Concat(project(GROUPS, 2), axis=-2)
    if standard:
        y = query.Attention(repeat(key), repeat(value), mask)
    else:
        columns = repeat(key).Reshape(sizes(graph, [-1], total, [SIZE])).Transpose(perm=[0, 2, 1])
        columns = columns.Reshape(sizes(graph, batch, [HEADS, SIZE], total), allowzero=1)
        y = ((query * 0.5) @ (columns * 0.5) + mask).Softmax(axis=-1) @ repeat(value)
    return graph.model(y, key, value)


def empty_cache(batch=2):
    return [np.zeros((batch, GROUPS, 0, SIZE), np.float32)] * 2


def decoder_feeds(cache, tokens=1, seed=0):
    batch, _, past, _ = cache[0].shape
    angles = [randn(batch, 1, tokens, SIZE, seed=seed + i) for i in range(2)]
    arrays = [randn(batch, tokens, 24, seed=seed), *angles, randn(batch, 1, tokens, past + tokens), *cache]
    return {f"x{i}": array for i, array in enumerate(arrays)}


def operator(op):
    """A model of one attention node, and the function that makes its feeds."""
    grouped = op.endswith("GroupQueryAttention")

    def inputs(cache, tokens=1, seed=0):
        batch, _, past, _ = cache[0].shape
        fresh = [randn(batch, tokens, GROUPS * SIZE, seed=seed + i) for i in range(3)]
        if grouped:
            return [*fresh, *cache, np.full(batch, past + tokens - 1, np.int32), np.array(past + tokens, np.int32)]
        return [*fresh, *[None] * (1 if op == "Attention" else 3), *cache]

    names = ["q_num_heads" if op == "Attention" else "num_heads", *["kv_num_heads"] * ("Multi" not in op)]
    model, _ = single_node(op, inputs(empty_cache()), outputs=3, opset=23, free=True, **dict.fromkeys(names, GROUPS))
    return model, lambda *given, **named: {f"in{i}": x for i, x in enumerate(inputs(*given, **named)) if x is not None}


MODELS = {
    "plain": (decoder(), decoder_feeds),
    "standard": operator("Attention"),
    "multi-head": operator("com.microsoft:MultiHeadAttention"),
    "group-query": operator("com.microsoft:GroupQueryAttention"),
}


def growing(model):
    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.grow_caches", "1")
    return ortolan.InferenceSession(model.SerializeToString(), options)


@pytest.fixture(params=MODELS.values(), ids=MODELS)
def step(request):
    """Runs one step, checks it against a run on copies of the cache, and returns the new cache."""
    model, feeds = request.param
    session = growing(model)

    def run(cache, tokens=1, seed=0):
        expected = session.run(None, feeds([each.copy() for each in cache], tokens, seed))
        assert all(each.flags.c_contiguous and each.flags.writeable for each in expected)
        actual = session.run(None, feeds(cache, tokens, seed))
        assert_same(actual, expected, rtol=0, atol=0)
        return actual[1:]

    return run


@pytest.mark.parametrize("standard", [False, True])
def test_an_exported_layer_is_fused(standard):
    model = decoder(standard)
    work = [each for each in steps_of(model) if each not in ("Reshape", "Transpose", "Split", "ortolan:Sizes")]
    assert sorted(work) == [
        "cpu:Linear",
        *["ortolan:Append"] * 2,
        "ortolan:GroupedAttention",
        *["ortolan:RotateHalves"] * 2,
    ]
    session, cache = load(model), empty_cache()
    for tokens in (5, 1, 1, 3):
        feeds = decoder_feeds(cache, tokens)
        _, *cache = outputs = session.run(None, feeds)
        assert_same(outputs, reference(model, feeds))


def test_heads_that_are_repeated_in_another_order_stay_repeated():
    model, feeds = decoder(repeat_axis=1), decoder_feeds(empty_cache(), 4)
    assert "ortolan:GroupedAttention" not in steps_of(model)
    assert_same(load(model).run(None, feeds), reference(model, feeds))


def test_one_key_that_the_graph_stretches_fails_the_guard():
    model, feeds = decoder(), decoder_feeds(empty_cache()) | {"x3": randn(2, 1, 1, 4)}
    assert_same(load(model).run(None, feeds), reference(model, feeds))


@pytest.mark.parametrize(
    ("halves", "angles", "fused"),
    [
        (((0, -8), (-8, 16)), (2, 1, 3, 16), True),
        (((0, 8), (8, 16)), (5, 2, 1, 3, 1), True),
        (((8, 16), (0, 8)), (2, 1, 3, 16), False),
        (((0, 8), (7, 15)), (2, 1, 3, 16), False),
    ],
)
def test_rotations(halves, angles, fused):
    graph = Formula()
    wires = [graph.input(randn(*shape, seed=i)) for i, shape in enumerate([(2, 4, 3, 16), angles, angles])]
    model = graph.model(rotate(*wires, halves))
    assert ("ortolan:RotateHalves" in steps_of(model)) == fused
    assert_same(load(model).run(None, graph.feeds), reference(model, graph.feeds))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_cache_grows_in_place_and_earlier_ones_never_change(step, batch):
    history = [step(empty_cache(batch), 3)]
    assert all(each.flags.c_contiguous and each.flags.writeable for each in history[0])
    copies = [[each.copy() for each in history[0]]]
    for seed in range(80):
        history.append(step(history[-1], seed=seed))
        copies.append([each.copy() for each in history[-1]])
    assert_same(history, copies, rtol=0, atol=0)
    assert not any(each.flags.writeable for cache in history[1:] for each in cache)
    assert len({cache[0].ctypes.data for cache in history[1:]}) == 3
    with pytest.raises(ValueError, match="WRITEABLE"):
        history[-1][0].flags.writeable = True


def test_branching_reordering_and_rolling_back(step):
    trunk = step(step(step(empty_cache(), 4)))
    left = step(trunk, seed=1)
    before = [each.copy() for each in left]
    right = step(trunk, seed=2)
    assert np.shares_memory(left[0], trunk[0])
    assert not np.shares_memory(right[0], trunk[0])
    for cache in ([x[::-1] for x in left], [x[[1, 1]] for x in left], [x[:, :, :2] for x in left], left[::-1]):
        step(step(cache, seed=3))
    step([right[0], right[0]])
    assert_same(left, before, rtol=0, atol=0)


def test_a_change_to_a_writable_cache_counts(step):
    cache = step(empty_cache(), 4)
    cache[0][:] = 1
    later = step(cache)
    cache[0][:] = 2
    assert (later[0][:, :, :4] == 1).all()


def test_threads_continue_from_one_cache(step):
    trunk = step(step(empty_cache(), 4))
    with ThreadPoolExecutor(4) as pool:
        branches = list(pool.map(lambda seed: step(step(trunk, seed=seed)), range(8)))
    assert sum(np.shares_memory(branch[0], trunk[0]) for branch in branches) == 1


@pytest.mark.parametrize("way", ["default", "values"])
def test_outputs_that_are_always_dense(way):
    model = decoder()
    asked, fixed = growing(model), load(model)
    cache = empty_cache()
    for _ in range(3):
        _, *cache = asked.run(None, decoder_feeds(cache))
    for _ in range(3):
        feeds = decoder_feeds(cache)
        if way == "default":
            _, *cache = fixed.run(None, feeds)
        else:
            _, *cache = (value.numpy() for value in asked.run_with_ort_values(None, feeds))
        assert all(each.flags.c_contiguous and each.flags.writeable for each in cache)
        assert_same(cache, reference(model, feeds)[1:])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_past_and_present_in_one_buffer(dtype, tolerance):
    model, feeds_of = MODELS["group-query"]
    model = retyped(model, np.float32, dtype)
    session, cache = load(model), empty_cache(1)
    buffers = [np.full((1, GROUPS, 9, SIZE), 7, dtype) for _ in range(2)]
    for tokens in (4, 1, 1):
        feeds, binding = as_dtype(feeds_of(cache, tokens), dtype), session.io_binding()
        expected, *cache = peer(model, feeds)
        for name, array in (feeds | {"in3": buffers[0], "in4": buffers[1]}).items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("out0")
        for name, array in zip(("out1", "out2"), buffers, strict=True):
            binding.bind_output(name, "cpu", 0, dtype, array.shape, array.ctypes.data)
        session.run_with_iobinding(binding)
        length = cache[0].shape[2]
        assert_same(
            [binding.copy_outputs_to_cpu()[0], *(x[:, :, :length] for x in buffers)], [expected, *cache], atol=tolerance
        )
        # A copy would have zeros here.
        assert all((each[:, :, length:] == 7).all() for each in buffers)


def test_outputs_bound_to_each_others_inputs():
    graph = Formula()
    arrays = [randn(4), randn(4, seed=1)]
    a, b = map(graph.input, arrays)
    session = load(graph.model(b.Identity(), a.Identity()))
    binding = session.io_binding()
    for i, array in enumerate(arrays):
        binding.bind_cpu_input(f"x{i}", array)
        binding.bind_ortvalue_output(f"t{i}", ortolan.OrtValue.ortvalue_from_numpy(array))
    session.run_with_iobinding(binding)
    assert_same(arrays, [randn(4, seed=1), randn(4)])


@pytest.mark.parametrize("activation", [lambda x: x * x.Sigmoid(), lambda x: x.Gelu(approximate="tanh")])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_gated_mlp_has_two_products(activation, dtype):
    graph = Formula(dtype)
    x = graph.input(randn(2, 3, 8, dtype=dtype), [None, None, 8])
    gate, up = (x @ (randn(8, 20, seed=seed, dtype=dtype) / 4) for seed in range(2))
    model = graph.model((up * activation(gate)) @ (randn(20, 8, dtype=dtype) / 4))
    assert [step for step in steps_of(model) if step != "cpu:Convert"] == [
        "cpu:Linear",
        "Split",
        "ortolan:Gate",
        "cpu:Linear",
    ]
    tolerance = 1e-5 if dtype is np.float32 else 5e-3
    assert_same(load(model).run(None, graph.feeds), reference(model, graph.feeds), tolerance, tolerance)


@pytest.mark.parametrize(
    ("blocks", "zeros", "products"),
    [((32, 32), (0, 0), 1), ((32, 32), (1, 1), 1), ((32, 16), (0, 0), 2), ((32, 32), (1, 0), 2)],
)
def test_products_of_few_bits_merge_only_if_alike(blocks, zeros, products):
    graph, rng = Formula(), np.random.default_rng(0)
    x = graph.input(randn(3, 96))

    def product(block, has_zeros):
        count = 96 // block
        codes, points = (
            rng.integers(0, 256, shape, np.uint8) for shape in ((5, count, block // 2), 5 * -(-count // 2))
        )
        inputs = [codes, rng.uniform(0.01, 0.02, 5 * count).astype(np.float32), *[points] * has_zeros]
        return x.MatMulNBits(*inputs, domain="com.microsoft", K=96, N=5, bits=4, block_size=block)

    gate, up = map(product, blocks, zeros)
    model = graph.model(gate.Relu() * up)
    assert steps_of(model).count("cpu:LowBitLinear") == products
    assert_same(load(model).run(None, graph.feeds), peer(model, graph.feeds))
