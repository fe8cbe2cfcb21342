"""All of PyTorch's operator samples that concern Ortolan."""

import pytest

from operator_samples import cases, check_samples, name_of


@pytest.mark.parametrize(("info", "variant"), cases(), ids=name_of)
def test_samples(info, variant):
    check_samples(info, variant)
