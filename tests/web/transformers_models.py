"""Fills a folder with models as transformers.js expects them. The exports are cached."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download, snapshot_download
from transformers import AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))
import zoo

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def lay_out(name, repo, files):
    folder = Path(sys.argv[1], name)
    AutoTokenizer.from_pretrained(repo).save_pretrained(folder, save_jinja_files=False)
    (folder / "config.json").symlink_to(hf_hub_download(repo, "config.json"))
    (folder / "onnx").mkdir()
    for file in map(Path, files):
        (folder / "onnx" / file.name).symlink_to(file)


lay_out("embeddings", MINILM, [hf_hub_download(MINILM, f"onnx/model{kind}.onnx") for kind in ("", "_quantized")])
lay_out(
    "classes", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", zoo.build("distilbert").glob("model.*")
)

# A language model with GroupQueryAttention, as those that are published for browsers have.
decoder = zoo.ZOO / "smollm2_built"
if not (decoder / "genai_config.json").exists():
    source = snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu", "-c", "scratch"]
    subprocess.run([*builder, "-i", source, "-o", decoder], cwd=sys.argv[1], check=True)
lay_out("tokens", SMOLLM, decoder.glob("model.*"))


@contextmanager
def edited(name):
    link = Path(sys.argv[1], name, "onnx/model.onnx")
    model = onnx.load(link, load_external_data=False)
    yield model.graph
    link.unlink()
    link.write_bytes(model.SerializeToString())


# transformers.js looks for the scores by name, and takes the size of an empty cache from its declared shape.
with edited("classes") as graph:
    graph.node.append(onnx.helper.make_node("Identity", [graph.output[0].name], ["logits"]))
    graph.output[0].name = "logits"
with edited("tokens") as graph:
    for port in graph.input:
        if port.name.startswith("past_key_values"):
            port.type.tensor_type.shape.dim[3].dim_value = 64
