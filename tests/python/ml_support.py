"""What the tests of classical machine learning share."""

from functools import partial

import support

# onnxruntime refuses a model that so much as imports the newest opset.
OPSET = 21


def check_ml(op, inputs, version=3, against=support.peer, **options):
    support.check_node(
        f"ai.onnx.ml:{op}", inputs, against=against, opset=OPSET, opsets={"ai.onnx.ml": version}, **options
    )


def run_ml(op, inputs, version=3, **options):
    return support.run_node(f"ai.onnx.ml:{op}", inputs, opsets={"ai.onnx.ml": version}, **options)


check_with_peer = partial(support.check_node, against=support.peer, opset=OPSET)
