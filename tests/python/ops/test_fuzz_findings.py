"""What the fuzzers have found, each as its whole kind. These are operator tests, so they run under ASan too."""

import numpy as np
import pytest

from support import assert_same, load, randn, single_node

X, CHANNELS = randn(4, 3, 300), randn(3)
SEVERAL_OUTPUTS = {
    "TopK": ([X, np.int64([200])], {"outputs": 2}),
    "Unique": ([X.round()], {"outputs": 4}),
    "MaxPool": ([X], {"outputs": 2, "kernel_shape": [2]}),
    "Split": ([X], {"outputs": 2, "num_outputs": 2}),
    "DynamicQuantizeLinear": ([X], {"outputs": 3}),
    "LayerNormalization": ([X, X[0, 0]], {"outputs": 3}),
    "BatchNormalization": ([X, *[abs(CHANNELS)] * 4], {"outputs": 3, "training_mode": 1}),
    "LSTM": ([X, randn(1, 8, 300), randn(1, 8, 2)], {"outputs": 3, "hidden_size": 2}),
    "StringSplit": ([np.array(["a b", "c"], object)], {"outputs": 2}),
}


@pytest.mark.parametrize("op", SEVERAL_OUTPUTS)
def test_any_output_may_be_the_only_one_read(op):
    """The memory of the others belongs to the operator alone, which must hold it while it writes there."""
    inputs, attributes = SEVERAL_OUTPUTS[op]
    model, feeds = single_node(op, inputs, **attributes)
    for index, expected in enumerate(load(model).run(None, feeds)):
        del model.graph.output[:]
        model.graph.output.add(name=f"out{index}")
        assert_same(load(model).run(None, feeds), [expected])
