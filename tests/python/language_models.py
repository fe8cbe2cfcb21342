"""Small Hugging Face models with random weights, and a training step on each."""

import copy

import torch
import transformers

from ortolan import training
from torch_support import compiled

SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def make(family, task, **settings):
    """In training mode, with dropout off."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    for name, value in config.to_dict().items():
        if isinstance(value, float) and "drop" in name:
            setattr(config, name, 0.0)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config).train()


def batch_for(task, rows, length):
    tokens, mask = torch.randint(3, 50, (rows, length)), torch.ones(rows, length, dtype=torch.int64)
    mask[0, -2:] = 0
    labels = torch.arange(rows) % 2 if task == "SequenceClassification" else tokens.masked_fill(mask == 0, -100)
    return {"input_ids": tokens * mask, "attention_mask": mask, "labels": labels}


def check_training(family, task, sizes, **settings):
    eager = make(family, task, **settings)
    model = copy.deepcopy(eager)
    ours = compiled(model, fullgraph=False, dynamic=None)
    for rows, length in sizes:
        batch = batch_for(task, rows, length)
        losses = [each(**batch).loss for each in (ours, eager)]
        torch.testing.assert_close(*losses)
        sum(losses).backward()
        gradients = ({name: p.grad for name, p in each.named_parameters()} for each in (model, eager))
        torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    report = training.report()
    assert report.fallbacks == [], report
    assert sum(graph.runs for graph in report.graphs if graph.kind == "backward") >= len(sizes), report
