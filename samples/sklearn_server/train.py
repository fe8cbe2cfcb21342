"""Trains a classifier of irises, exports it for serve.mjs, and prints what Python makes of three flowers.

Usage: python train.py MODEL.onnx (needs scikit-learn and skl2onnx).
"""

import json
import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

import ortolan as ort

if len(sys.argv) != 2:
    sys.exit("usage: python train.py MODEL.onnx")
path = Path(sys.argv[1])

iris = load_iris()
flowers = iris.data.astype(np.float32)
forest = RandomForestClassifier(n_estimators=30, max_depth=3, random_state=0)
forest.fit(flowers, iris.target_names[iris.target])
path.write_bytes(to_onnx(forest, flowers[:1]).SerializeToString())

rows = [[5.1, 3.5, 1.4, 0.2], [6.0, 2.7, 5.1, 1.6], [6.9, 3.1, 5.4, 2.1]]
labels, probabilities = ort.InferenceSession(path).run(None, {"X": np.array(rows, np.float32)})
answers = [{"label": label, "probabilities": each} for label, each in zip(labels, probabilities, strict=True)]
print(json.dumps({"rows": rows, "answers": answers}))
