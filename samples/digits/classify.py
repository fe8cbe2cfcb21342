"""Reads handwritten digits: python classify.py FOLDER, where make_model.py has filled the folder."""

import json
import sys
from pathlib import Path

import numpy as np

import ortolan as ort

folder = Path(sys.argv[1])
pixels = np.array(json.loads((folder / "images.json").read_text()), np.float32)
session = ort.InferenceSession(folder / "digits.onnx")
labels, probabilities = session.run(None, {"pixels": pixels})
for label, row in zip(labels, probabilities, strict=True):
    print(f"digit {label}, probability {row[label]:.6f}")
