"""Exports SmolLM2-135M-Instruct for chat.py and chat.mjs: python export.py FOLDER (needs torch and transformers)."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):
    """Takes new tokens and the cache of the earlier ones, and gives the last token's scores and the longer cache."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32)

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any) -> Any:
        cache = DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        result = self.model(input_ids, attention_mask, position_ids, past_key_values=cache, logits_to_keep=1)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


folder, step, free = Path(sys.argv[1]), Step().eval(), torch.export.Dim.DYNAMIC
config = step.model.config
AutoTokenizer.from_pretrained(REPO).save_pretrained(folder)
parts = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
tokens = (torch.ones(1, 3, dtype=torch.int64), torch.ones(1, 8, dtype=torch.int64), torch.arange(5, 8)[None])
torch.onnx.export(
    step,
    (*tokens, *(torch.zeros(1, config.num_key_value_heads, 5, config.head_dim) for _ in parts)),
    folder / "model.onnx",
    input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{part}" for part in parts)],
    output_names=["logits", *(f"present.{part}" for part in parts)],
    dynamic_shapes=(*[{1: free}] * 3, tuple({2: free} for _ in parts)),
    verbose=False,
)
