"""Generation inside the graph, and its helpers, against onnxruntime."""

import numpy as np
import pytest

import ortolan
from search_models import END, PAD, VOCABULARY, attending_decoder, gpt, search, t5, whisper
from support import assert_same, check_node, load, peer, randn

PROMPTS = np.array([[5, 9, 3, 7], [PAD, PAD, 4, 11], [PAD, 8, PAD, 6]])
RNG = np.random.default_rng(0)
RULES = {
    "plain": ({}, {}),
    "min_length": ({}, {"min_length": 11}),
    "repetition": ({}, {"repetition_penalty": 1.7}),
    "ngrams": ({"no_repeat_ngram_size": 2}, {}),
    "vocab_mask": ({}, {"vocab_mask": RNG.random(VOCABULARY) < 0.7}),
    "prefix_mask": ({}, {"prefix_vocab_mask": RNG.random((3, VOCABULARY)) < 0.5}),
    "attention_mask": ({}, {"attention_mask": np.array([[0, 1, 1, 1], [0, 0, 1, 1], [1, 1, 0, 1]])}),
}
PER_ENTRY = ("input", "prefix_vocab_mask", "attention_mask", "decoder_input_ids")
BEAMS = {
    "max_length": 14,
    "min_length": 0,
    "num_beams": 3,
    "num_return_sequences": 2,
    "length_penalty": 1.0,
    "repetition_penalty": 1.0,
}


def run(model, feeds):
    return load(model).run(None, feeds)


def entry_by_entry(model, feeds):
    """In a batch, onnxruntime decides whether an entry is done from the scores of another."""
    batches = [
        peer(model, {name: value[i : i + 1] if name in PER_ENTRY else value for name, value in feeds.items()})
        for i in range(len(feeds["input"]))
    ]
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def check_tokens(model, feeds):
    """Once every entry has ended, onnxruntime leaves the rest of its output unwritten. Ortolan pads it."""
    (got,), (wanted,) = run(model, feeds), peer(model, feeds)
    written = np.flatnonzero((got != PAD).any(axis=0))[-1] + 2
    np.testing.assert_array_equal(got[:, :written], wanted[:, :written])


def check_beams(op, attributes, **given):
    model, feeds = search(op, attributes, ["sequences", "scores"], **BEAMS | given)
    assert_same(run(model, feeds), entry_by_entry(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("family", [gpt, t5, lambda: t5(first_step=True)], ids=["gpt", "t5", "older_t5"])
def test_beam_search(family, rule):
    attributes, given = RULES[rule]
    check_beams("BeamSearch", family() | attributes, input=PROMPTS, **given)


@pytest.mark.parametrize("end", range(1, VOCABULARY, 3))
@pytest.mark.parametrize(("early", "penalty"), [(0, 0.5), (0, 2.0), (1, 1.0)])
def test_beams_that_end(end, early, penalty):
    attributes = gpt() | {"eos_token_id": end, "early_stopping": early}
    check_beams("BeamSearch", attributes, input=PROMPTS, length_penalty=penalty, max_length=24)


def test_the_scores_of_each_step_and_a_decoder_for_the_first():
    attributes = gpt() | {"init_decoder": gpt()["decoder"], "eos_token_id": -1}
    model, feeds = search("BeamSearch", attributes, ["sequences", "scores", "steps"], input=PROMPTS, **BEAMS)
    assert_same(run(model, feeds), peer(model, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize(
    "given",
    [{}, {"temperature": 0.6}, {"logits_processor": 1}, {"logits_processor": 1, "decoder_input_ids": [[2, 5, 17]] * 3}],
    ids=str,
)
@pytest.mark.parametrize("width", [1, 3])
def test_whisper(given, width):
    names = ["translate", "transcribe", "start_of_lm", "no_timestamps", "beginning_timestamp"]
    attributes = whisper() | {f"{name}_token_id": 12 + i for i, name in enumerate(names)} | {"eos_token_id": 11}
    beams = {"num_beams": width, "num_return_sequences": 1}
    check_beams("WhisperBeamSearch", attributes, input=randn(3, 8, 5) * 3, **beams, **given)


@pytest.mark.parametrize("width", [1, 3])
def test_caches_in_buffers_give_what_growing_ones_do(width):
    given = BEAMS | {"input": randn(3, 8, 5) * 3, "num_beams": width, "num_return_sequences": 1}
    growing, buffered = (
        search("WhisperBeamSearch", whisper() | {"decoder": attending_decoder(buffers)}, ["tokens", "scores"], **given)
        for buffers in (False, True)
    )
    assert_same(run(*buffered), entry_by_entry(*growing), 1e-4, 1e-5)


def test_the_probability_of_no_speech_is_that_of_the_first_step():
    outputs = ["sequences", "", "steps", "", "silence"]
    attributes = whisper() | {"no_speech_token_id": 7}
    _, steps, silence = run(*search("WhisperBeamSearch", attributes, outputs, input=randn(3, 8, 5), **BEAMS))
    np.testing.assert_allclose(silence, np.exp(steps[0, :, 0, 7]), rtol=1e-6)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("end", [END, 9, 20])
def test_greedy_search(rule, end):
    attributes, given = RULES[rule]
    given = {"input": PROMPTS, "max_length": 14, "repetition_penalty": 1.0} | given
    model, feeds = search("GreedySearch", gpt() | attributes | {"eos_token_id": end}, **given)
    check_tokens(model, feeds)


@pytest.mark.parametrize(
    "attributes",
    [
        {"top_p": 1.0},
        {"top_p": 0.8, "temperature": 1.5},
        {"top_p": 0.1, "min_tokens_to_keep": 3},
        {"top_p": 0.7, "custom": 1, "filter_value": -30.0},
    ],
    ids=str,
)
@pytest.mark.parametrize("given", [{}, {"seed": 0}, {"seed": 12345}], ids=str)
def test_sampling_draws_the_same_tokens(attributes, given):
    model, feeds = search("Sampling", gpt() | attributes, input=PROMPTS, max_length=14, repetition_penalty=1.0, **given)
    check_tokens(model, feeds)


def test_a_presence_penalty_lowers_the_tokens_of_its_mask():
    mask = RNG.random((3, VOCABULARY)) < 0.5
    outputs, given = ["sequences", "logits"], {"input": PROMPTS, "max_length": 5, "presence_mask": mask}
    plain, lowered = (
        run(*search("Sampling", gpt() | {"top_p": 1.0, "presence_penalty": penalty}, outputs, **given))[1]
        for penalty in (0.0, 2.0)
    )
    np.testing.assert_allclose(plain - lowered, 2 * mask, atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "given", "message"),
    [
        ({}, {"max_length": 4}, "leaves no room"),
        ({}, {"max_length": 10**9}, "from 1 to 16384"),
        ({}, {"num_beams": 0}, "from 1 to 128"),
        ({}, {"num_return_sequences": 4}, "from 1 to 3"),
        ({}, {"repetition_penalty": 0.0}, "must be positive"),
        ({}, {"vocab_mask": np.ones(5, int)}, "vocab_mask must be"),
        ({}, {"prefix_vocab_mask": np.ones((2, VOCABULARY), int)}, "prefix_vocab_mask must be"),
        ({}, {"attention_mask": np.ones((3, 3), int)}, "attention_mask must be"),
        ({}, {"input": PROMPTS[0]}, "the input must be"),
        ({}, {"input": PROMPTS[:0]}, "is empty"),
        ({}, {"input": PROMPTS + VOCABULARY}, "outside"),
        ({"vocab_size": VOCABULARY + 1}, {}, "the logits must be"),
        ({"model_type": 1, "decoder_start_token_id": 2}, {}, "four caches"),
        ({"decoder": t5()["decoder"]}, {}, "cache must declare|declared as"),
    ],
)
def test_mistakes_are_explained(attributes, given, message):
    with pytest.raises(ortolan.InvalidArgument, match=message):
        run(*search("BeamSearch", gpt() | attributes, **{"input": PROMPTS} | BEAMS | given))


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize("biased", [False, True])
def test_decoder_masked_self_attention(beams, biased):
    q, k, v = (randn(4, 1, 16, seed=seed) for seed in range(3))
    pasts = [randn(4, 2, 7, 8, seed=seed) * (np.arange(7) < 3)[:, None] for seed in (3, 4)]
    indirection = RNG.integers(0, beams, (4 // beams, beams, 7), np.int32)
    extras = [np.int32([[1, 0, 1, 1]] * 4), randn(1, 2, 1, 4)] if biased else [None, None]
    inputs = [q, k, v, *extras, *pasts, np.int32([3]), np.int32([beams]), indirection, randn(48) if biased else None]
    op = "com.microsoft:DecoderMaskedMultiHeadAttention"
    check_node(op, inputs, against=peer, outputs=3, num_heads=2, past_present_share_buffer=1, opset=18)


def test_decoder_masked_cross_attention():
    inputs = [randn(2, 1, 16), randn(2, 2, 5, 8), randn(2, 2, 5, 8, seed=1), np.int32([[1, 1, 1, 0, 0], [1] * 5])]
    check_node("com.microsoft:DecoderMaskedMultiHeadAttention", inputs, against=peer, num_heads=2, scale=0.5, opset=18)


@pytest.mark.parametrize("size", [1, 2, 3, 13])
def test_ngram_repeat_block(size):
    inputs = [RNG.integers(0, 3, (4, 12)), randn(4, 5)]
    check_node("com.microsoft:NGramRepeatBlock", inputs, against=peer, ngram_size=size, opset=18)


@pytest.mark.parametrize("seed", range(20))
def test_bifurcation_detector(seed):
    rng = np.random.default_rng(seed)
    source, start = rng.integers(0, 4, 9), rng.integers(0, 10)
    predicted = np.append(np.where(rng.random(9 - start) < 0.8, source[start:], 7), 2)
    inputs = [source, rng.integers(0, 4, 3), np.array([start]), predicted][: 3 + (seed % 4 > 0)]
    sizes = {"min_ngram_size": 1 + seed % 2, "max_ngram_size": 2 + seed % 3}
    check_node("com.microsoft:BifurcationDetector", inputs, against=peer, outputs=2, opset=18, **sizes)


@pytest.mark.parametrize("costs", [randn(6, 11), randn(1, 9, 4), randn(1, 1), np.round(randn(7, 7))], ids=np.shape)
def test_dynamic_time_warping(costs):
    check_node("com.microsoft:DynamicTimeWarping", [costs], against=peer, opset=18)


@pytest.mark.parametrize(
    "attributes", [{"size": 3}, {"size": 2, "dim": 1, "step": 2}, {"size": 2, "dim": 0, "step": 9}]
)
def test_unfold_tensor(attributes):
    check_node("com.microsoft:UnfoldTensor", [randn(2, 5, 7)], against=peer, opset=18, **attributes)
