"""Models in ONNX's text form, loaded alike by Ortolan and by onnxruntime."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

import ortolan
from support import assert_same

LEVELS = [0, 1, 2, 99]


def parse(graph, opset=21, **constants):
    """An output whose name starts with "any" is declared without a shape."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1]>'
    model = parser.parse_model(header + graph)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    for output in model.graph.output:
        if output.name.startswith("any"):
            output.type.tensor_type.ClearField("shape")
    return model


def session_of(engine, model, level=99, config=None):
    options = engine.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = engine.GraphOptimizationLevel(level)
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    return engine.InferenceSession(model.SerializeToString(), options)


def assert_agree(model, **feeds):
    """Ortolan gives at every level what onnxruntime gives by default."""
    expected = session_of(onnxruntime, model).run(None, feeds)
    for level in LEVELS:
        assert_same(session_of(ortolan, model, level).run(None, feeds), expected)
