"""An encoder and a decoder train wholly on Ortolan. tests/slow has more."""

from language_models import check_training


def test_bert():
    check_training("bert", "MaskedLM", [(3, 7)])


def test_llama():
    check_training("llama", "CausalLM", [(3, 7)], num_key_value_heads=1)
