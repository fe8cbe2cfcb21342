"""Chats with a small language model, a line at a time: python chat.py FOLDER, where export.py has filled the folder.

It needs tokenizers<1.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ortolan as ort

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
LONGEST_ANSWER = 200

folder = Path(sys.argv[1])
options = ort.SessionOptions()
options.add_session_config_entry("ortolan.grow_caches", "1")
session = ort.InferenceSession(folder / "model.onnx", options)
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
cache = {
    port.name: np.zeros([size if isinstance(size, int) else 0 for size in port.shape], np.float32)
    for port in session.get_inputs()[3:]
}


def next_token(tokens: list[int]) -> int:
    """Feeding each `present` back as `past` lets the cache grow in place."""
    positions = np.arange(next(iter(cache.values())).shape[2] + len(tokens))[None]
    feeds = {
        "input_ids": [tokens],
        "attention_mask": np.ones_like(positions),
        "position_ids": positions[:, -len(tokens) :],
    }
    logits, *present = session.run(None, feeds | cache)
    cache.update(zip(cache, present, strict=True))
    return int(logits[0, -1].argmax())


earlier = f"<|im_start|>system\n{SYSTEM}"
for line in sys.stdin:
    turn = f"{earlier}<|im_end|>\n<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
    token, stream, earlier = next_token(tokenizer.encode(turn).ids), DecodeStream(skip_special_tokens=True), ""
    for _ in range(LONGEST_ANSWER):
        if token == tokenizer.token_to_id("<|im_end|>"):
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        token = next_token([token])
    print()
