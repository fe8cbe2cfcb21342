"""Writes small random models with onnxruntime-genai's builder. Usage: BUILDER_FOLDER OUT FAMILY-PRECISION..."""

import importlib
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

COMMON = {
    "vocab_size": 128,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
QWEN = COMMON | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 128}
FAMILIES = {
    "gpt_oss": (
        transformers.GptOssForCausalLM,
        COMMON | {"head_dim": 32, "num_local_experts": 8, "num_experts_per_tok": 2, "sliding_window": 8},
    ),
    "lfm2_moe": (
        transformers.Lfm2MoeForCausalLM,
        COMMON | EXPERTS | {"num_dense_layers": 1, "layer_types": ["full_attention", "conv"]},
    ),
    "qwen3_5": (transformers.Qwen3_5ForConditionalGeneration, {"text_config": QWEN, "vision_config": VISION}),
    "qwen3_5_moe": (
        transformers.Qwen3_5MoeForConditionalGeneration,
        {"text_config": QWEN | EXPERTS | {"shared_expert_intermediate_size": 64}, "vision_config": VISION},
    ),
}


def save_checkpoint(family, folder):
    torch.manual_seed(0)
    kind, settings = FAMILIES[family]
    model = kind(kind.config_class(**settings))
    for name, parameter in model.named_parameters():
        if "bias" in name:
            parameter.data.normal_(std=0.1)
    model.save_pretrained(folder)
    words = tokenizers.models.WordLevel({str(token): token for token in range(COMMON["vocab_size"])}, "0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)


def main(builder_folder, out, *names):
    sys.path.insert(0, builder_folder)
    builder = importlib.import_module("builder")
    for name in names:
        family, precision = name.split("-")
        source, target, cache = (str(Path(out, each)) for each in (family, name, "cache"))
        save_checkpoint(family, source)
        arguments = (None, source, target, precision, "cpu", cache)
        # Level 1 keeps the activations of MatMulNBits in float32, so that both engines agree to rounding.
        options = ["hf_token=false", "exclude_embeds=false", "accuracy_level=1"]
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))


if __name__ == "__main__":
    main(*sys.argv[1:])
