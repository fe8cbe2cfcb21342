"""Real inputs: sentences, photographs and recorded speech."""

import wave

import numpy as np
from PIL import Image
from transformers import AutoTokenizer

from .files import from_wheel

SENTENCES = [
    "The ortolan is a small bunting that breeds in Europe and spends the winter in tropical Africa.",
    "Where do birds go?",
    "Interest rates rose by 0.25% in March, the third rise this year!",
]
RATE = 16_000
IMAGENET = {"mean": (0.485, 0.456, 0.406), "deviation": (0.229, 0.224, 0.225)}


def padded_batch(repository, *texts):
    """By default of SENTENCES, which differ in length."""
    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(*texts or [SENTENCES], padding=True, return_tensors="np"))


def photograph(name):
    """One of scikit-image's: astronaut, chelsea (a cat), coffee, or page (printed text under uneven light)."""
    return Image.open(from_wheel("scikit-image==0.26.0", f"skimage/data/{name}.png")).convert("RGB")


def pixels(images, width, height, mean=0.5, deviation=0.5):
    """A batch of [N, 3, H, W]. Each image keeps its proportions, and is padded with zeros."""
    batch = np.zeros((len(images), height, width, 3), np.float32)
    for row, image in zip(batch, images, strict=True):
        scale = min(width / image.width, height / image.height)
        fitted = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BILINEAR)
        row[: fitted.height, : fitted.width] = (np.asarray(fitted) / 255 - mean) / deviation
    return np.ascontiguousarray(batch.transpose(0, 3, 1, 2))


def speech(samples):
    """The start of the conversation that pyannote.audio ships, with its pauses. The last fifth is digital silence."""
    with wave.open(str(from_wheel("pyannote.audio==4.2.0", "pyannote/audio/sample/sample.wav"))) as file:
        assert (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (RATE, 1, 2)
        file.setpos(int(6.4 * RATE))
        recorded = np.frombuffer(file.readframes(samples * 4 // 5), np.int16)
    return np.pad(recorded.astype(np.float32) / 2**15, (0, samples - len(recorded)))
