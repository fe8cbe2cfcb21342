"""Trains a small network on the handwritten digits that scikit-learn ships: python make_model.py FOLDER

It writes digits.onnx, and images.json with a few images that the network has not seen.
The data is the UCI set "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import json
import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

HELD_OUT = 5

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
images, digits = load_digits(return_X_y=True)
network = make_pipeline(StandardScaler(), MLPClassifier((32,), max_iter=1000, tol=1e-3, random_state=0))
network.fit(images[HELD_OUT:].astype(np.float32), digits[HELD_OUT:])
# An old opset, which any onnxruntime since 1.13 reads too.
model = to_onnx(
    network, initial_types=[("pixels", FloatTensorType([None, 64]))], options={"zipmap": False}, target_opset=17
)
(folder / "digits.onnx").write_bytes(model.SerializeToString())
(folder / "images.json").write_text(json.dumps(images[:HELD_OUT].tolist()))
