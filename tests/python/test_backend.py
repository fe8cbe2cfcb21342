import numpy as np
import pytest
from onnx.helper import make_node as node

import ortolan
from small_models import features, two_outputs
from support import assert_same

X = features()


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_inputs_and_outputs_by_place_or_name(inputs):
    outputs = ortolan.backend.run_model(two_outputs(), inputs)
    assert_same([outputs[0], outputs["absolute"], outputs.negative], [-X, X, -X])


def test_run_node():
    assert_same(ortolan.backend.run_node(node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(2)]), [X.clip(max=2)])
    assert_same(ortolan.backend.run_node(node("Clip", ["x"], ["y"], max=2.0), [X], opset_version=7), [X.clip(max=2)])


def test_options_and_devices():
    prepared = ortolan.backend.prepare(two_outputs(), "CPU:0", intra_op_num_threads=1, rtol=0.1)
    assert prepared.session.get_session_options().intra_op_num_threads == 1
    assert not ortolan.backend.supports_device("TPU")
    with pytest.raises(ValueError, match="TPU"):
        ortolan.backend.prepare(two_outputs(), "TPU")
    with pytest.raises(ValueError, match="2 inputs"):
        prepared.run([X, X])
