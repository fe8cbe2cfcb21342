"""onnxruntime-extensions, a published library of custom operators, gives the same tokens on both engines."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper

import ortolan
from small_models import tensor
from support import build_model

OUTPUTS = ["input_ids", "token_type_ids", "attention_mask"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extensions")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*install, "onnxruntime-extensions==0.15.2"], check=True)
    return str(next(folder.glob("*/_extensions_pydll*.so")))


def test_bert_tokenizer(library):
    vocabulary = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "vocab.txt")).read_text()
    node = helper.make_node(
        "BertTokenizer", ["text"], OUTPUTS, domain="ai.onnx.contrib", vocab_file=vocabulary, do_lower_case=1
    )
    outputs = [tensor(name, [None], TensorProto.INT64) for name in OUTPUTS]
    model = build_model(
        [node], [tensor("text", [None], TensorProto.STRING)], outputs, opset=17, opsets={"ai.onnx.contrib": 1}
    )

    def tokens(engine):
        options = engine.SessionOptions()
        options.register_custom_ops_library(library)
        session = engine.InferenceSession(model.SerializeToString(), options)
        return [each.tolist() for each in session.run(None, {"text": np.array(["Héllo, unbelievable world!"], object)})]

    ours = tokens(ortolan)
    assert len(ours[0]) > 5
    assert ours == tokens(onnxruntime)
