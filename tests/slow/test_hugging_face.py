"""Hugging Face models train wholly on Ortolan, with batches of changing size and length."""

import pytest

from language_models import check_training

GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
MODELS = [
    ("bert", "SequenceClassification", {}),
    ("bert", "MaskedLM", {"attn_implementation": "eager"}),
    ("distilbert", "SequenceClassification", {}),
    ("roberta", "MaskedLM", {}),
    ("deberta-v2", "MaskedLM", {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["c2p", "p2c"]}),
    ("modernbert", "MaskedLM", {"num_hidden_layers": 2, "local_attention": 4, "cls_token_id": 1, "sep_token_id": 2}),
    ("gpt2", "CausalLM", {}),
    ("gpt_neox", "CausalLM", {}),
    ("bloom", "CausalLM", {}),
    ("llama", "CausalLM", GROUPED),
    ("qwen3", "SequenceClassification", GROUPED),
    ("gemma2", "CausalLM", GROUPED | {"sliding_window": 4}),
    ("t5", "Seq2SeqLM", {"d_kv": 8, "d_ff": 24, "num_decoder_layers": 1, "decoder_start_token_id": 0}),
]


@pytest.mark.parametrize(("family", "task", "settings"), MODELS, ids=[f"{each[0]} {each[1]}" for each in MODELS])
def test_training(family, task, settings):
    check_training(family, task, [(3, 7), (4, 9), (2, 5)], **settings)
