"""Padding is not computed, and no answer shows it."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ortolan
from cli_support import BRIEFLY, report_of, saved, text_of
from skipping_support import (
    HEADS,
    LEFT,
    LENGTHS,
    LOWEST,
    MASKS,
    PLAIN,
    RIGHT,
    TOKENS,
    WIDTH,
    Encoder,
    check,
    feeds_for,
    rows_of_products,
)
from support import assert_same, load, peer, randn


@pytest.mark.parametrize("head", ["first", "mean"])
@pytest.mark.parametrize("masking", ["scaled", "added", "filled", "biased", "standard", "microsoft", "lengths"])
def test_padding_is_skipped_under_every_kind_of_mask(masking, head):
    encoder = Encoder(masking, fill=LOWEST if masking == "biased" else -1e4)
    model = encoder.model(getattr(encoder, head)())
    # Where all keys are hidden, a score is rounded to a thousandth as the mask is added.
    session = check(model, atol=2e-3)
    feeds = feeds_for(RIGHT)
    assert_same(session.run(None, feeds), load(model, PLAIN).run(None, feeds), atol=2e-5)
    rows = rows_of_products(session, feeds)
    assert max(rows) == LENGTHS.sum()
    assert rows[-1] == (len(LENGTHS) if head == "first" else LENGTHS.sum())


@pytest.mark.parametrize("head", ["weighted", "largest", "masked"])
@pytest.mark.parametrize(("sizes_of", "static"), [("x", False), ("mask", False), ("x", True)])
def test_padding_is_skipped_for_masked_results(head, sizes_of, static):
    encoder = Encoder(fill=LOWEST, sizes_of=sizes_of, static=static)
    model = encoder.model(getattr(encoder, head)())
    session = check(model, *(feeds_for(mask) for mask in MASKS.values() if not static or mask.shape == RIGHT.shape))
    assert_same(session.run(None, feeds_for(LEFT)), peer(model, feeds_for(LEFT)), atol=2e-5)
    assert set(rows_of_products(session, feeds_for(LEFT))) == {LENGTHS.sum()}


@pytest.mark.parametrize("masking", ["added", "filled", "standard", "microsoft"])
def test_a_decoder_computes_the_last_token_of_left_padded_prompts(masking):
    encoder = Encoder(masking, fill=LOWEST, causal=True)
    rows = rows_of_products(check(encoder.model(encoder.last()), atol=2e-3), feeds_for(LEFT))
    assert (max(rows), rows[-1]) == (LENGTHS.sum(), len(LENGTHS))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masking", ["added", "standard", "microsoft"])
def test_only_the_last_real_token_of_each_sequence_is_computed(masking, causal):
    encoder = Encoder(masking, fill=LOWEST, causal=causal)
    session = check(encoder.model(encoder.last_real()), atol=2e-3)
    for mask in (RIGHT, LEFT):
        rows = rows_of_products(session, feeds_for(mask))
        assert (max(rows), rows[-4:]) == (LENGTHS.sum(), [len(LENGTHS)] * 4)


@pytest.mark.parametrize(
    "settings",
    [{"fill": -5.0}, {"gain": 300.0}, {"fill": -np.inf, "causal": True}],
    ids=["soft mask", "scores beyond the mask", "NaN from a query without keys"],
)
def test_padding_that_shows_is_computed(settings):
    encoder = Encoder(**settings)
    model = encoder.model(encoder.mean())
    session = load(model) if "gain" in settings else check(model, feeds_for(LEFT))
    assert set(rows_of_products(session, feeds_for(LEFT))) == {LEFT.size}


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("head", ["first", "mean"])
def test_nan_in_the_padding_spreads_as_it_would(head, value):
    encoder = Encoder()
    feeds = feeds_for(RIGHT)
    feeds["x0"][1, -1, 3] = value
    (result,) = check(encoder.model(getattr(encoder, head)()), feeds).run(None, feeds)
    assert list(np.isnan(result).reshape(4, -1).all(axis=1)) == [False, True, False, False]


class Quantising(Encoder):
    def activation(self, x):
        names = [f"{x.name}_{part}" for part in ("levels", "scale", "zero")]
        self.graph.nodes.append(helper.make_node("DynamicQuantizeLinear", [x.name], names))
        return self.graph.op("DequantizeLinear", *(type(x)(self.graph, name) for name in names))


class Mixing(Encoder):
    def activation(self, x):
        return x - x.ReduceMean([1])


class Dividing(Encoder):
    def activation(self, x):
        return x / (x * self.mask.Unsqueeze([-1]).Cast(to=TensorProto.FLOAT))


@pytest.mark.parametrize("kind", [Quantising, Mixing, Dividing])
def test_layers_that_let_padding_through_get_all_rows(kind):
    encoder = kind()
    model = encoder.model(encoder.mean())
    session = check(model, feeds_for(RIGHT), atol=0.05 if kind is Quantising else 2e-5)
    assert set(rows_of_products(session, feeds_for(RIGHT))) == {RIGHT.size}


def test_low_bit_products_skip_rows():
    class LowBits(Encoder):
        def linear(self, x, gain=1.0):
            codes = np.random.default_rng(next(self.seeds)).integers(0, 256, (WIDTH, 1, WIDTH // 2), np.uint8)
            scales = np.full(WIDTH, gain / 20, np.float32)
            return x.MatMulNBits(codes, scales, K=WIDTH, N=WIDTH, bits=4, block_size=WIDTH, domain="com.microsoft")

    encoder = LowBits()
    rows = rows_of_products(check(encoder.model(encoder.first()), feeds_for(RIGHT)), feeds_for(RIGHT))
    assert (max(rows), rows[-1]) == (LENGTHS.sum(), len(LENGTHS))


def test_unread_queries_are_skipped_in_bfloat16_too():
    encoder, options = Encoder(), ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.precision", "bf16")
    model, feeds = encoder.model(encoder.first()), feeds_for(RIGHT)
    session = ortolan.InferenceSession(model.SerializeToString(), options)
    assert_same(session.run(None, feeds), load(model, PLAIN).run(None, feeds), atol=0.05)
    assert rows_of_products(session, feeds)[-1] == len(LENGTHS)


def test_inputs_of_unlike_sizes_run_as_written():
    encoder = Encoder()
    model = encoder.model(encoder.first(), encoder.mean())
    x = randn(4, TOKENS, WIDTH)
    session = check(model, {"x0": x, "x1": RIGHT[2:3]}, {"x0": x, "x1": RIGHT[:, :1]})
    with pytest.raises(ortolan.capi.onnxruntime_pybind11_state.InvalidArgument, match="broadcast"):
        session.run(None, {"x0": x, "x1": RIGHT[:, :7]})


@pytest.mark.parametrize("step", [1, -1], ids=["right", "left"])
@pytest.mark.parametrize("head", ["last_real", "mean"])
def test_a_sequence_gets_the_same_bits_alone(head, step):
    encoder = Encoder("scaled")
    masks = (np.arange(300) < np.array([[300], [170], [9]])).astype(np.int64)[:, ::step]
    session, feeds = load(encoder.model(getattr(encoder, head)())), feeds_for(masks)
    (together,) = session.run(None, feeds)
    for row, mask in enumerate(masks):
        # Padding on the left moves the tiles of keys, and a sum over the tokens is split by their number.
        for tokens in [mask >= 0] + [mask > 0] * (head != "mean" and step == 1):
            (alone,) = session.run(None, {name: array[row : row + 1, tokens] for name, array in feeds.items()})
            assert_same(alone[0], together[row], rtol=0, atol=0)


@pytest.mark.parametrize("pooled_too", [False, True])
def test_padded_rows_of_an_output_are_zeros_only_on_request(pooled_too):
    encoder = Encoder(fill=LOWEST)
    model = encoder.model(encoder.hidden, *[encoder.first()] * pooled_too)
    default = check(model)
    assert set(rows_of_products(default, feeds_for(RIGHT))) == {RIGHT.size}

    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.skip_padding", "1")
    session = ortolan.InferenceSession(model.SerializeToString(), options)
    assert set(rows_of_products(session, feeds_for(RIGHT))) == {LENGTHS.sum()}
    for mask in MASKS.values():
        expected = default.run(None, feeds_for(mask))
        for hidden, flags in zip(expected[0], mask, strict=True):
            if flags.any():
                hidden[(flags.cumsum() == 0) | (flags[::-1].cumsum()[::-1] == 0)] = 0
        assert_same(session.run(None, feeds_for(mask)), expected, atol=2e-5)


@pytest.mark.parametrize("attends", [False, True])
@pytest.mark.parametrize("static", [False, True])
def test_a_mask_makes_no_zeros_among_other_tokens_of_the_same_number(static, attends):
    encoder = Encoder(fill=LOWEST, static=static)
    other = encoder.graph.input(randn(4, TOKENS, WIDTH, seed=9), None if static else ["batch", "others", WIDTH])
    if attends:
        query, key, value = map(encoder.linear, (other, encoder.hidden, encoder.hidden))
        other += query.Attention(key, value, encoder.shown(), q_num_heads=HEADS, kv_num_heads=HEADS)
    model, feeds = encoder.model(encoder.linear(other), *[encoder.mean()] * (not attends)), encoder.graph.feeds
    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.skip_padding", "1")
    session = ortolan.InferenceSession(model.SerializeToString(), options)
    assert_same(session.run(None, feeds), load(model, PLAIN).run(None, feeds), atol=2e-5)


def test_a_run_that_asks_only_for_the_pooled_output_skips_padding():
    encoder = Encoder()
    pooled = encoder.mean()
    session, feeds = load(encoder.model(encoder.hidden, pooled)), feeds_for(RIGHT)
    assert set(rows_of_products(session, feeds, [pooled.name])) == {LENGTHS.sum()}
    assert_same(session.run([pooled.name], feeds), session.run(None, feeds)[1:], atol=2e-6)


def test_the_commands_show_what_was_skipped(tmp_path):
    encoder = Encoder()
    np.savez(tmp_path / "feeds.npz", **feeds_for(RIGHT))
    arguments = saved(encoder.model(encoder.first()), tmp_path / "a.onnx"), "--input", tmp_path / "feeds.npz"
    skipped = {entry["what"]: entry["share"] for entry in report_of("profile", *arguments, *BRIEFLY)["skipped"]}
    assert skipped == pytest.approx({"padding": 1 - RIGHT.mean(), "unread rows": 1 - 1 / TOKENS})
    assert report_of("check", *arguments)["first_parting"] is None
    text = text_of("profile", saved(encoder.model(encoder.hidden), tmp_path / "b.onnx"), *arguments[1:], *BRIEFLY)
    assert "ortolan.skip_padding" in text.partition("Near miss")[2]
