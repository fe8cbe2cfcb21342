"""Small random models of today's architectures, as onnxruntime-genai's builder writes them, against onnxruntime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ortolan
from support import assert_same

# The operators that each file is here for.
MODELS = {
    "gpt_oss-fp32": {"MoE"},
    "lfm2_moe-fp32": {"MoE", "CausalConvWithState"},
    "lfm2_moe-int4": {"QMoE", "CausalConvWithState"},
    "qwen3_5-fp32": {"LinearAttention", "LinearAttentionGate", "GatedRMSNorm", "MRotaryEmbedding"},
    "qwen3_5_moe-fp32": {"MoE", "LinearAttention", "GatedAdd"},
    "qwen3_5_moe-int4": {"QMoE", "LinearAttention", "GatedAdd"},
}
BATCH, HEAD_SIZE = 1, 32


@pytest.fixture(scope="module")
def built(install):
    """The builder is plain Python inside the package, and runs with this environment's torch and transformers."""
    environment = install("genai", "--no-deps", group="genai")
    [builder] = environment.folder.glob("lib/*/site-packages/onnxruntime_genai/models")
    script = Path(__file__).with_name("build_with_genai.py")
    subprocess.run([sys.executable, script, builder, environment.folder, *MODELS], check=True)
    return environment.folder


def empty_states(session):
    sizes = {"batch_size": BATCH, "past_sequence_length": 0, "past_sliding_length": 12, "kv_cache_dim": HEAD_SIZE}
    states = (port for port in session.get_inputs() if port.name.startswith("past"))
    return {port.name: np.zeros([sizes.get(size, size) for size in port.shape], np.float32) for port in states}


def logits_of_steps(session, tokens):
    """Of a prompt, and then of single tokens."""
    states, names, logits = empty_states(session), [port.name for port in session.get_outputs()], []
    for start, end in [(0, 11), (11, 12), (12, 13), (13, 14)]:
        feeds = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((BATCH, end), np.int64)}
        if any(port.name == "position_ids" for port in session.get_inputs()):
            feeds["position_ids"] = np.arange(start, end) + np.arange(3).reshape(3, BATCH, 1)
        outputs = dict(zip(names, session.run(None, feeds | states), strict=True))
        states = {name: outputs["present." + name.partition(".")[2]] for name in states}
        logits.append(outputs["logits"])
    return logits


@pytest.mark.parametrize("name", MODELS)
def test_generation(built, name):
    path = str(built / name / "model.onnx")
    assert MODELS[name] <= {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}
    tokens = np.random.default_rng(0).integers(3, 128, (BATCH, 14))
    actual, expected = (logits_of_steps(engine.InferenceSession(path), tokens) for engine in (ortolan, onnxruntime))
    assert_same(actual, expected, atol=1e-4)
