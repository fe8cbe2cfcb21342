"""Prints as JSON where MiniLM is, the tokens of a few sentences, and their embeddings in Python."""

import json

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ortolan

MODEL = "Xenova/all-MiniLM-L6-v2"

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
tokens = tokenizer.encode_batch(["How to make bread", "A small bird sings in the hedge.", "Bake the dough well."])
feeds = {
    "input_ids": [each.ids for each in tokens],
    "attention_mask": [each.attention_mask for each in tokens],
    "token_type_ids": [each.type_ids for each in tokens],
}
path = hf_hub_download(MODEL, "onnx/model.onnx")
(states,) = ortolan.InferenceSession(path).run(None, {name: np.array(rows, np.int64) for name, rows in feeds.items()})
print(json.dumps({"path": path, "feeds": feeds, "dims": states.shape, "states": states.ravel().tolist()}))
