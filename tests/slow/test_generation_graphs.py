"""GPT-2, T5 and Whisper with their search inside the graph, as onnxruntime's converters write them."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from transformers import AutoProcessor, AutoTokenizer

import ortolan
from published.media import RATE, speech
from support import assert_same

SETTINGS = {
    "max_length": np.int32([24]),
    "min_length": np.int32([1]),
    "num_beams": np.int32([3]),
    "num_return_sequences": np.int32([2]),
    "length_penalty": np.float32([1]),
    "repetition_penalty": np.float32([1.1]),
    "seed": np.int32([7]),
}


@pytest.fixture(scope="module")
def converted(install):
    environment = install("converters", group="converters")
    environment.run("python", Path(__file__).with_name("convert_language_models.py"), environment.folder)
    return environment.folder


def generate(path, **given):
    """The best sequence, which must be onnxruntime's, like all the other outputs."""
    session = ortolan.InferenceSession(path)
    feeds = {port.name: (SETTINGS | given)[port.name] for port in session.get_inputs()}
    outputs = session.run(None, feeds)
    assert_same(outputs, onnxruntime.InferenceSession(path).run(None, feeds), 1e-3, 1e-4)
    return outputs[0].reshape(-1, outputs[0].shape[-1])[0]


@pytest.mark.parametrize("form", ["gpt2_beams", "gpt2_greedy", "gpt2_sampling"])
def test_gpt2_continues_a_padded_batch(converted, form):
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", padding_side="left", pad_token="<|endoftext|>")
    ids = tokenizer(["The ortolan is a small bird that", "In winter"], padding=True, return_tensors="np").input_ids
    text = tokenizer.decode(generate(converted / form / "model.onnx", input_ids=ids.astype(np.int32)))
    assert text.startswith("The ortolan is a small bird that ")


def test_t5_translates(converted):
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    ids = tokenizer(["translate English to German: The house is wonderful."], return_tensors="np").input_ids
    tokens = generate(converted / "t5/model.onnx", input_ids=ids.astype(np.int32))
    assert tokenizer.decode(tokens, skip_special_tokens=True) == "Das Haus ist wunderbar."


@pytest.mark.parametrize("timestamps", [0, 1])
def test_whisper_transcribes(converted, timestamps):
    processor = AutoProcessor.from_pretrained("openai/whisper-tiny")
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"][: 4 - timestamps]
    tokens = generate(
        converted / "whisper/whisper-tiny_beamsearch.onnx",
        input_features=processor(speech(5 * RATE), sampling_rate=RATE, return_tensors="np").input_features,
        decoder_input_ids=np.int32([processor.tokenizer.convert_tokens_to_ids(prompt)]),
        logits_processor=np.int32([timestamps]),
    )
    assert "hello" in processor.decode(tokens, skip_special_tokens=True).lower()
