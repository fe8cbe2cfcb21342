import numpy as np
import pytest

from support import Const, as_float32, assert_same, check_node, load, peer, randn, run_node, single_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(op, directions, steps=5, batch=4, size=19, dtype=np.float32):
    width, state = GATES[op] * size, (directions, batch, size)
    shapes = [(steps, batch, 3), (directions, width, 3), (directions, width, size), (directions, 2 * width), state]
    shapes += [state, (directions, 3 * size)] if op == "LSTM" else []
    arrays = [randn(*shape, seed=seed, dtype=dtype) / dtype(size**0.5) for seed, shape in enumerate(shapes)]
    return [*arrays[:4], None, *arrays[4:]]


def check(op, inputs, tolerance=1e-5, **attributes):
    """With weights that arrive in a run, and with constants that are packed at load."""
    options = dict(outputs=3 if op == "LSTM" else 2, hidden_size=inputs[2].shape[2], **attributes)
    expected = as_float32(op, inputs, 14, **options)
    constant = [Const(x) if 1 <= i <= 3 and x is not None else x for i, x in enumerate(inputs)]
    for variant in (inputs, constant):
        check_node(op, variant, against=expected, opset=7, atol=tolerance, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-5), (np.float16, 2e-3)])
@pytest.mark.parametrize("lengths", [None, np.int32([5, 2, 2, 4])])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_directions_and_lengths(op, direction, lengths, dtype, tolerance):
    inputs = operands(op, 1 + (direction == "bidirectional"), dtype=dtype)
    inputs[4] = lengths
    check(op, inputs, tolerance, direction=direction)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        (
            "GRU",
            {
                "clip": 0.2,
                "activations": ["HardSigmoid", "Softsign"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.2}),
        (
            "LSTM",
            {"activations": ["Sigmoid", "Elu", "ScaledTanh"], "activation_alpha": [0.5, 2.0], "activation_beta": [0.3]},
        ),
        ("RNN", {"activations": ["Relu"]}),
    ],
)
def test_attributes(op, attributes):
    check(op, operands(op, 1), **attributes)


@pytest.mark.parametrize(("op", "attributes"), [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})])
def test_fused_gates_give_the_bits_of_separate_ones(op, attributes):
    """A clip that nothing reaches takes the general path."""
    inputs = operands(op, 2, size=37)[:6]
    options = {"outputs": 2, "direction": "bidirectional", **attributes}
    assert_same(run_node(op, inputs, **options), run_node(op, inputs, clip=1e30, **options), rtol=0, atol=0)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("batch", "size"), [(1, 520), (37, 64)])
def test_sizes_that_threads_share(op, batch, size):
    check(op, operands(op, 1, 3, batch, size)[:3])


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_an_empty_sequence_gives_zeros(op):
    inputs = operands(op, 2)
    inputs[4] = np.int32([0, 5, 0, 1])
    check(op, inputs, direction="bidirectional")


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    inputs = operands(op, 2)
    y, last = run_node(op, inputs, outputs=2, direction="bidirectional")
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    results = run_node(op, swapped, outputs=2, direction="bidirectional", layout=1)
    assert_same(results, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


@pytest.mark.parametrize("wrap", [np.asarray, Const])
def test_errors(wrap):
    x, w, r, b = operands("LSTM", 1)[:4]
    with pytest.raises(Exception, match="the shape of B must be"):
        run_node("LSTM", [x, wrap(w), wrap(r), wrap(b[:, 1:])])
    with pytest.raises(Exception, match="the shape of W must be"):
        run_node("GRU", [x, wrap(w), wrap(r)])
    with pytest.raises(Exception, match="sequence_lens holds 6, but the input has 5 steps"):
        run_node("LSTM", [x, wrap(w), wrap(r), None, np.int32([1, 6, 1, 1])])
    with pytest.raises(Exception, match='"Gelu" is not an activation'):
        run_node("LSTM", [x, wrap(w), wrap(r)], activations=["Gelu"] * 3)


def quantized_lstm(wrap=Const, dtype=np.int8, columns=(), batch=1, size=21, **changes):
    rng, width = np.random.default_rng(0), 4 * size
    # Seven bits, since onnxruntime's sums saturate on processors without VNNI.
    middle = 0 if dtype == np.int8 else 125
    w, r = ((rng.integers(-63, 64, (2, rows, width)) + middle).astype(dtype) for rows in (6, size))
    scales = rng.uniform(0.002, 0.005, (2, *columns)).astype(np.float32)
    zeros = np.full((2, *columns), middle, dtype)
    weights = {"w": w, "r": r, "b": randn(2, 2 * width), "scales": scales, "zeros": zeros} | changes
    w, r, b, scales, zeros = map(wrap, weights.values())
    inputs = [randn(4, batch, 6), w, r, b, None, randn(2, batch, size, seed=1), None, None, *[scales, zeros] * 2]
    options = {"outputs": 3, "hidden_size": size, "direction": "bidirectional", "opset": 21}
    return single_node("com.microsoft:DynamicQuantizeLSTM", inputs, **options)


@pytest.mark.parametrize("wrap", [np.asarray, Const])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("columns", [(), (84,)])
def test_a_quantized_lstm_rounds_as_onnxruntime_does(wrap, dtype, columns):
    model, feeds = quantized_lstm(wrap, dtype, columns)
    assert_same(load(model).run(None, feeds), peer(model, feeds), atol=1e-5)


def test_a_quantized_lstm_takes_a_batch():
    """onnxruntime gives the state one scale for each thread's rows, so only the error is alike."""
    model, feeds = quantized_lstm(batch=5)
    assert_same(load(model).run(None, feeds), peer(model, feeds), atol=0.02)


@pytest.mark.parametrize("wrap", [np.asarray, Const])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w": np.zeros((2, 6, 84), np.float32)}, "must hold 8-bit weights"),
        ({"r": np.zeros((2, 84, 21), np.int8)}, "the shape of R must be"),
        ({"zeros": np.zeros(2, np.uint8)}, "zero points of its own type"),
        ({"scales": np.ones((2, 3), np.float32)}, r"must be \[2\] or \[2, 84\]"),
        ({"b": np.zeros((2, 168))}, "must be float32"),
    ],
)
def test_errors_of_a_quantized_lstm(wrap, changes, message):
    model, feeds = quantized_lstm(wrap, **changes)
    with pytest.raises(Exception, match=message):
        load(model).run(None, feeds)
