"""Has onnxruntime write a model in its .ort format."""

import onnxruntime


def save_as_ort(data, path, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.graph_optimization_level = str(path), level
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.save_model_format", "ORT")
    onnxruntime.InferenceSession(data, options)
    return path
