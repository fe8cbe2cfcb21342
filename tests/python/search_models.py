"""Tiny language models inside the search operators, with the signatures that onnxruntime's converters write.

Each mixes all of its cache into the logits, so a cache that follows the wrong beam changes the tokens.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser

from support import build_model, describe, randn

VOCABULARY, PAD, END, START = 24, 0, 1, 2
WEIGHTS = {"tokens": randn(VOCABULARY, 8), "places": randn(40, 8), "head": randn(8, VOCABULARY) / 2}
SHAPES = {"one": [1], "two": [2], "first": [0], "split": [0, 0, 1, 8], "join": [0, 1, 8], "empty": [0, 0, 0]}


def graph(text):
    parsed = parser.parse_graph(text)
    used = {name for node in parsed.node for name in node.input}
    constants = WEIGHTS | {name: np.array(values) for name, values in SHAPES.items()}
    parsed.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items() if name in used)
    return parsed


def as_head(x):
    return f"{x}_split = Reshape({x}, split)\n {x}_head = Transpose<perm=[0, 2, 1, 3]>({x}_split)\n"


def logits_of(x, *caches):
    lines = [f"mean{i} = ReduceMean({cache}, two)\n m{i} = Reshape(mean{i}, join)" for i, cache in enumerate(caches)]
    terms = ", ".join(f"m{i}" for i in range(len(caches)))
    return "\n".join([*lines, f"mixed = Sum({x}, {terms})", "logits = MatMul(mixed, head)"])


def gpt():
    return {
        "decoder": graph(f"""
        gpt (int32[b, s] input_ids, int32[b, s] position_ids, int32[b, t] attention_mask, float[2, b, 1, p, 8] past_0)
            => (float[b, s, {VOCABULARY}] logits, float[2, b, 1, t, 8] present_0) {{
          e = Gather(tokens, input_ids)
          p = Gather(places, position_ids)
          x = Add(e, p)
          {as_head("x")}
          raised = Unsqueeze(x_head, first)
          pair = Concat<axis=0>(raised, raised)
          present_0 = Concat<axis=3>(past_0, pair)
          keys = ReduceSum<keepdims=0>(present_0, first)
          flags = Cast<to=1>(attention_mask)
          column = Unsqueeze(flags, two)
          weights = Unsqueeze(column, one)
          visible = Mul(keys, weights)
          {logits_of("x", "visible")}
        }}""")
    }


def caches(prefix, kind, length):
    return ", ".join(f"float[b, 1, {length}, 8] {prefix}_{part}_{kind}_0" for part in ("key", "value"))


def encoder_decoder(encoder_inputs, encode, decoder_inputs, first_step):
    """With `first_step` the encoder decodes the first tokens too, as Whisper's and older T5 files have it."""
    logits, cross = f"float[b, s, {VOCABULARY}] logits", caches("present", "cross", "n")
    decode = f"""
        x = Gather(tokens, decoder_input_ids)
        {as_head("x")}
        present_key_self_0 = Identity(x_head)
        present_value_self_0 = Neg(x_head)
        {logits_of("x", "present_key_self_0", "present_key_cross_0")}"""
    outputs = f"{logits}, float[b, n, 8] encoder_hidden_states, {caches('present', 'self', 's')}, {cross}"
    encoder_inputs += ", int32[b, s] decoder_input_ids" * first_step
    encoder = f"""
        encoder ({encoder_inputs}) => ({outputs if first_step else cross}) {{
          {encode}
          {as_head("encoder_hidden_states")}
          present_key_cross_0 = Identity(encoder_hidden_states_head)
          present_value_cross_0 = Neg(encoder_hidden_states_head)
          {decode * first_step}
        }}"""
    decoder = f"""
        decoder (int32[b, 1] input_ids, {decoder_inputs} {caches("past", "self", "p")}, {caches("past", "cross", "n")})
            => ({logits}, {caches("present", "self", "t")}) {{
          x = Gather(tokens, input_ids)
          {as_head("x")}
          present_key_self_0 = Concat<axis=2>(past_key_self_0, x_head)
          present_value_self_0 = Concat<axis=2>(past_value_self_0, x_head)
          {logits_of("x", "present_key_self_0", "past_key_cross_0")}
        }}"""
    return {"encoder": graph(encoder), "decoder": graph(decoder), "decoder_start_token_id": START}


def t5(first_step=False):
    encode = """
        e = Gather(tokens, encoder_input_ids)
        flags = Cast<to=1>(encoder_attention_mask)
        column = Unsqueeze(flags, two)
        encoder_hidden_states = Mul(e, column)"""
    mask = "int32[b, n] encoder_attention_mask"
    return encoder_decoder(f"int32[b, n] encoder_input_ids, {mask}", encode, f"{mask},", first_step) | {"model_type": 1}


def whisper():
    encode = "encoder_hidden_states = Transpose<perm=[0, 2, 1]>(encoder_input_ids)"
    return encoder_decoder("float[b, 8, n] encoder_input_ids", encode, "", True) | {"model_type": 2}


def attending_decoder(buffers):
    """For whisper(), with real attention. With `buffers`, its caches have a fixed size and are read by beam."""
    extras = ", int32[1] past_sequence_length, int32[1] beam_width, int32[e, w, p] cache_indirection" * buffers
    pasts = "past_key_self_0, past_value_self_0"
    attend = (
        "com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=1, past_present_share_buffer=1>"
        f'(x, x, x, "", "", {pasts}, past_sequence_length, beam_width, cache_indirection)'
        if buffers
        else f'com.microsoft.MultiHeadAttention<num_heads=1>(x, x, x, "", "", "", {pasts})'
    )
    return graph(f"""
        decoder (int32[b, 1] input_ids, {caches("past", "self", "p")}, {caches("past", "cross", "n")}{extras})
            => (float[b, 1, {VOCABULARY}] logits, {caches("present", "self", "t")}) {{
          x = Gather(tokens, input_ids)
          attended, present_key_self_0, present_value_self_0 = {attend}
          {logits_of("attended", "past_key_cross_0")}
        }}""")


INPUTS = {
    "GreedySearch": "input max_length min_length repetition_penalty vocab_mask prefix_vocab_mask attention_mask",
    "BeamSearch": "input max_length min_length num_beams num_return_sequences length_penalty repetition_penalty "
    "vocab_mask prefix_vocab_mask attention_mask decoder_input_ids logits_processor",
}
INPUTS["Sampling"] = INPUTS["GreedySearch"] + " presence_mask seed"
INPUTS["WhisperBeamSearch"] = INPUTS["BeamSearch"] + " cross_qk_layer_head extra_decoding_ids temperature"


def search(op, attributes, outputs=("sequences",), **given):
    """A model and its feeds. An input is named as in INPUTS, and a plain number is one of shape [1]."""
    feeds = {name: np.atleast_1d(value) for name, value in given.items()}
    feeds = {name: value.astype(np.float32 if value.dtype.kind == "f" else np.int32) for name, value in feeds.items()}
    names = " ".join(name if name in feeds else "" for name in INPUTS[op].split()).rstrip().split(" ")
    attributes = {"eos_token_id": END, "pad_token_id": PAD} | attributes
    node = helper.make_node(op, names, outputs, domain="com.microsoft", **attributes)
    types = [TensorProto.INT32] + [TensorProto.FLOAT] * 4
    declared = [
        helper.make_tensor_value_info(name, kind, None) for name, kind in zip(outputs, types, strict=False) if name
    ]
    inputs = [describe(name, value, free=True) for name, value in feeds.items()]
    return build_model([node], inputs, declared, opset=18), feeds
