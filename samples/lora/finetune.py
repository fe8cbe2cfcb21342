"""Teaches MiniLM to route support requests, with LoRA, and exports it for serve.mjs.

Usage: python finetune.py FOLDER (needs torch, transformers, peft and accelerate).
"""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

import ortolan.training

REPO = "sentence-transformers/all-MiniLM-L6-v2"
# Made-up requests stand in for your own data: each problem, in each of a few phrasings.
PHRASINGS = ["{}.", "Hello, {}.", "{}, please help!", "Since yesterday {}.", "I write because {}.", "Sadly {}."]
PROBLEMS = {
    "billing": [
        "I was charged twice", "my invoice is wrong", "the refund has not been paid", "my card was declined",
        "the price went up", "there is a strange fee", "the discount was not applied", "I need a receipt",
    ],
    "delivery": [
        "my parcel has not arrived", "the courier went to the wrong house", "the box came crushed", "my order is late",
        "the tracking page is empty", "the shipment is stuck in customs", "nobody rang the bell", "an item is missing",
    ],
    "account": [
        "I forgot my password", "I cannot log in", "my profile is locked", "the verification code does not work",
        "someone has signed in as me", "I want another user name", "my e-mail has changed", "I keep being logged out",
    ],
}  # fmt: skip


class Probabilities(torch.nn.Module):
    """Names the exported inputs, and leaves the server nothing to compute."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits.softmax(-1)


set_seed(0)
folder, labels, tokenizer = Path(sys.argv[1]), list(PROBLEMS), AutoTokenizer.from_pretrained(REPO)
examples = [
    {**tokenizer(phrasing.format(problem)), "label": labels.index(label)}
    for label, problems in PROBLEMS.items()
    for phrasing, problem in itertools.product(PHRASINGS, problems)
]

model = AutoModelForSequenceClassification.from_pretrained(REPO, num_labels=len(labels))
model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", lora_dropout=0.1, target_modules=["query", "value"]))
model.compile(backend="ortolan")  # Trainer's torch_compile_backend knows only PyTorch's own backends.
arguments = TrainingArguments(
    output_dir=str(folder),
    use_cpu=True,
    activation_checkpointing=True,
    per_device_train_batch_size=16,
    num_train_epochs=6,
    learning_rate=3e-3,
    logging_strategy="epoch",
    save_strategy="no",
)
Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer).train()
print(ortolan.training.report())

model.save_pretrained(folder / "adapter")
batch = tokenizer(["An example.", "Another, which is longer."], padding=True, return_tensors="pt")
inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
free = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in inputs}
merged = Probabilities(model.merge_and_unload())
(folder / "model.onnx").write_bytes(ortolan.training.export(merged, inputs, dynamic_shapes=free))
(folder / "labels.json").write_text(json.dumps(labels))
tokenizer.save_pretrained(folder)
