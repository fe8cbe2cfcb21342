import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SAMPLE = Path(__file__).resolve().parents[2] / "samples/chat"
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "And of Japan?"]


def conversation_of_transformers():
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32),
        AutoTokenizer.from_pretrained(REPO),
    )
    messages = []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**prompt, do_sample=False, max_new_tokens=200)[0, prompt["input_ids"].shape[1] :]
        messages.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
    return "".join(message["content"] + "\n" for message in messages[1::2])


def test_greedy_chat_equals_that_of_transformers_in_both_languages(tmp_path):
    subprocess.run([sys.executable, SAMPLE / "export.py", tmp_path], check=True)
    expected = conversation_of_transformers()
    assert "Paris" in expected
    for command in ([sys.executable, SAMPLE / "chat.py"], ["node", SAMPLE / "chat.mjs"]):
        assert subprocess.check_output([*command, tmp_path], input="\n".join(QUESTIONS), text=True) == expected
