"""fastembed: embed three sentences with MiniLM from a local folder."""

import json
import os
import shutil
import tempfile

import numpy as np
from fastembed import TextEmbedding
from huggingface_hub import hf_hub_download

folder = tempfile.TemporaryDirectory()
target = os.path.join(folder.name, "onnx")
os.mkdir(target)
for name in [
    "onnx/model.onnx",
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.txt",
]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), os.path.join(target, os.path.basename(name)))
docs = [
    "A small bird sings in the hedge.",
    "Interest rates rose again this quarter.",
    "Knead the dough, then let it rest for an hour before baking it in a hot oven.",
]

model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=target, cache_dir=folder.name)
vectors = np.array(list(model.embed(docs)), dtype=float)
query = next(iter(model.query_embed("how to make bread")))
print(
    json.dumps(
        {
            "shape": vectors.shape,
            "head": vectors[:, :5].round(4).tolist(),
            "similarity": (vectors @ query).round(4).tolist(),
        }
    )
)
