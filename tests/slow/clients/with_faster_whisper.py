"""faster-whisper's voice activity detector (Silero v6, LSTM with carried state)."""

import json

import numpy as np
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model


def babble(rate=16000):
    """Silence, buzzy vowels, silence, vowels, silence: speech-like without any model."""
    t = np.arange(int(1.6 * rate)) / rate
    phase = 2 * np.pi * np.cumsum(135 - 20 * t + 14 * np.sin(2 * np.pi * 2.1 * t)) / rate
    pitch = np.gradient(phase) * rate / (2 * np.pi)
    knots = np.linspace(0, t[-1], 9)
    f1 = np.interp(t, knots, [300, 730, 400, 570, 290, 660, 440, 720, 320])
    f2 = np.interp(t, knots, [2200, 1090, 2000, 840, 2250, 1720, 1020, 1200, 900])
    wave = np.zeros_like(t)
    for k in range(1, 32):
        gain = sum(a / (1 + ((k * pitch - f) / w) ** 2) for f, w, a in [(f1, 80, 1), (f2, 110, 0.5), (2600, 160, 0.2)])
        wave += gain * np.sin(k * phase) / k**0.5
    wave *= 0.15 + np.sin(2 * np.pi * 1.9 * t) ** 2
    wave *= 0.4 / np.abs(wave).max()
    gap = np.zeros(rate)
    return np.concatenate([gap, wave, gap, wave[::-1], gap]).astype(np.float32)


audio = babble()
spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=300, speech_pad_ms=30))
probs = get_vad_model()(audio[: len(audio) // 512 * 512]).ravel()
print(json.dumps({"spans": spans, "probs": [round(float(p), 3) for p in probs[::8]]}))
