"""`ortolan optimize` on a text model, an image classifier and a detector, with the error confirmed by onnxruntime."""

import random
import re
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
import pytest

import ortolan
from cli_support import report_of
from published.media import IMAGENET, padded_batch, photograph, pixels
from published.table import TABLE

BUDGET = 0.03


def paragraphs():
    """Of Python's reference manual."""
    texts = {" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")}
    prose = sorted(text for text in texts if re.match(r"[A-Z][a-z]+ ", text) and 80 < len(text) < 400)
    feeds = [padded_batch("Xenova/all-MiniLM-L6-v2", [text]) for text in random.Random(0).sample(prose, 40)]
    return feeds[:24], feeds[24:]


def photographs(name, size, **normalization):
    """The new inputs show other scenes than the samples do."""

    def crops(titles, count):
        generator = random.Random(0)
        for number in range(count):
            image = photograph(titles[number % len(titles)])
            side = int(min(image.size) * generator.uniform(0.5, 1))
            x, y = (generator.randint(0, length - side) for length in image.size)
            yield {name: pixels([image.crop((x, y, x + side, y + side))], size, size, **normalization)}

    seen = ["astronaut", "chelsea", "moon", "coins", "ihc", "brick", "page", "horse"]
    return list(crops(seen, 24)), list(crops(["coffee", "camera", "motorcycle_left", "grass"], 8))


INPUTS = {
    "minilm": paragraphs,
    "resnet50": lambda: photographs("pixel_values", 224, **IMAGENET),
    "yolov8": lambda: photographs("images", 320, mean=0, deviation=1),
}


@pytest.mark.parametrize("name", INPUTS)
def test_the_budget_holds_in_onnxruntime_on_new_inputs(tmp_path, monkeypatch, name):
    from ortolan.quantization._optimize import search, timing

    # The candidates are ranked by their sizes in place of their times, so that a busy machine changes nothing.
    def race(original, rival, samples, careful=False):
        weights = onnx.load_from_string(rival._model_bytes).graph.initializer
        speed_up = 1 + sum(np.prod(each.dims) for each in weights if each.data_type == each.UINT8) / 1e6
        return timing.Race(speed_up, speed_up, 1)

    monkeypatch.setattr(search, "race", race)
    (model, _), (samples, new), path = TABLE[name](), INPUTS[name](), tmp_path / "out.onnx"
    for number, feeds in enumerate(samples):
        np.savez(tmp_path / f"{number}.npz", **feeds)
    report = report_of("optimize", model, "-o", path, "--samples", tmp_path, "--max-error", BUDGET)
    (chosen,) = [each for each in report["candidates"] if each["chosen"]]
    assert "int8" in chosen["method"]
    assert chosen["quantized_layers"] > len(chosen["wide_layers"])
    sessions = [onnxruntime.InferenceSession(model), onnxruntime.InferenceSession(path), ortolan.InferenceSession(path)]
    expected, *outputs = (np.concatenate([each.run(None, feeds)[0].ravel() for feeds in new]) for each in sessions)
    for output in outputs:
        assert np.linalg.norm(output - expected) < BUDGET * np.linalg.norm(expected)
