import numpy as np
import pytest

from support import check_node, randn, reference, run_node, single_node

DOMAIN = "ai.onnx.preview.training"


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize(
    ("op", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.1}),
        ("Adam", 2, {"norm_coefficient_post": 0.1, "epsilon": 0.01}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.3, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.3, "mode": "nesterov"}),
    ],
)
def test_one_update(op, states, attributes, count):
    tensors = [np.abs(randn(2, 3, seed=seed)) for seed in range(2 + states)]
    inputs = [np.float32(0.1), np.int64(count), *tensors]
    expected = [y.astype(np.float32) for y in run_reference(op, inputs, 1 + states, attributes)]
    check_node(f"{DOMAIN}:{op}", inputs, against=expected, outputs=1 + states, norm_coefficient=0.01, **attributes)


def run_reference(op, inputs, outputs, attributes):
    return reference(*single_node(f"{DOMAIN}:{op}", inputs, outputs=outputs, norm_coefficient=0.01, **attributes))


def test_a_missing_state():
    with pytest.raises(Exception, match="for each tensor 4 inputs and 3 outputs"):
        run_node(f"{DOMAIN}:Adam", [np.float32(0.1), np.int64(0), *[randn(2)] * 3], outputs=3)
