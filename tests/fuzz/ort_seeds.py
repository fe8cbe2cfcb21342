"""Has onnxruntime convert the seeds that seeds.py saved to the .ort format: ort_seeds.py SEEDS FOLDER"""

import contextlib
import sys
from pathlib import Path

import onnx
import onnxruntime

from ort_files import save_as_ort
from test_ort_format import MODELS


def main(seeds, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (model, _) in MODELS.items():
        save_as_ort(model.SerializeToString(), folder / name)
    # The reader does not tell operators apart, so one model for each set of attributes is enough.
    seen = set()
    for seed in sorted(seeds.iterdir()):
        attributes = frozenset(each.name for node in onnx.load(seed).graph.node for each in node.attribute)
        if attributes in seen:
            continue
        # onnxruntime lacks some operators and types, and its errors have no common base.
        with contextlib.suppress(Exception):
            save_as_ort(seed.read_bytes(), folder / seed.name, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
            seen.add(attributes)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
