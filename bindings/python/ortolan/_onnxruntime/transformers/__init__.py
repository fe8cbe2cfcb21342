"""The part of `onnxruntime.transformers` that clients need to run models."""
