"""The sample that fine-tunes with LoRA and serves the result from Node."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForSequenceClassification, AutoTokenizer

SAMPLE = Path(__file__).resolve().parents[2] / "samples/lora"
REPO = "sentence-transformers/all-MiniLM-L6-v2"
# The training saw none of these.
REQUESTS = {
    "Where is my package?": "delivery",
    "You took too much money from my bank.": "billing",
    "How do I reset my login?": "account",
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    return folder, subprocess.check_output([sys.executable, SAMPLE / "finetune.py", folder], text=True)


@pytest.fixture
def post(trained):
    with subprocess.Popen(["node", SAMPLE / "serve.mjs", trained[0], "0"], stdout=subprocess.PIPE, text=True) as server:
        url, opener = server.stdout.readline().strip(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
        yield lambda body: json.load(opener.open(url, json.dumps(body).encode()))
        server.kill()


def test_it_trains_wholly_on_ortolan(trained):
    printed = trained[1]
    assert re.search(r"backward graph .*: \d{3,} operators on CPU.*\n  runs: \d\d+ on Ortolan", printed), printed
    assert "In PyTorch:" not in printed, printed


def test_node_answers_as_pytorch_does_with_the_adapter(trained, post):
    tokenizer = AutoTokenizer.from_pretrained(REPO)
    base = AutoModelForSequenceClassification.from_pretrained(REPO, num_labels=3)
    model = PeftModel.from_pretrained(base, trained[0] / "adapter").eval()
    for text in [*REQUESTS, "", "Mon colis est arrivé cassé. " * 200]:
        with torch.no_grad():
            scores = model(**tokenizer(text, truncation=True, max_length=512, return_tensors="pt")).logits[0]
        answer = post({"text": text})
        assert list(answer["probabilities"].values()) == pytest.approx(scores.softmax(0).tolist(), abs=1e-4)
    assert {text: post({"text": text})["label"] for text in REQUESTS} == REQUESTS


def test_the_server_refuses_what_is_no_text(post):
    for body in (None, {}, {"text": 1}):
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(body)
