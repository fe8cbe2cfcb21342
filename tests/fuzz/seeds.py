"""A pytest plug-in that saves the small models which the tests run, as seeds: pytest -p seeds --seeds FOLDER"""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortolan

LARGEST = 3000
MOST_FOR_EACH_TEST = 12
saved = Counter()


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path, required=True)


def with_feeds(data, feeds):
    """The feeds become the inputs' initial values, so that the fuzzer changes them too."""
    model = onnx.load_model_from_string(data)
    arrays = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model.SerializeToString()


@pytest.fixture(autouse=True)
def _save_seeds(request, monkeypatch):
    folder = request.config.getoption("--seeds")
    folder.mkdir(parents=True, exist_ok=True)

    class Recording(ortolan.InferenceSession):
        def __init__(self, model, *args, **kwargs):
            super().__init__(model, *args, **kwargs)
            is_small_onnx = isinstance(model, bytes) and len(model) <= LARGEST and model[2:8] != b"\0\0ORTM"
            self.seed = model if is_small_onnx else None

        def run(self, names, feeds, *args, **kwargs):
            outputs = super().run(names, feeds, *args, **kwargs)
            nodes = onnx.load_model_from_string(self.seed or b"").graph.node
            key = (request.node.originalname, *(node.op_type for node in nodes[-1:]))
            if self.seed and saved[key] < MOST_FOR_EACH_TEST:
                saved[key] += 1
                full = with_feeds(self.seed, feeds)
                seed = full if len(full) <= LARGEST and saved[key] % 3 else self.seed
                (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
            return outputs

    monkeypatch.setattr(ortolan, "InferenceSession", Recording)
