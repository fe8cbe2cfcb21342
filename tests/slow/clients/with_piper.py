"""piper-tts: speak one sentence with both noise scales at zero."""

import json

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

voice_file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
voice = PiperVoice.load(
    hf_hub_download("rhasspy/piper-voices", voice_file), hf_hub_download("rhasspy/piper-voices", voice_file + ".json")
)
quiet = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)

audio = np.concatenate(
    [c.audio_float_array for c in voice.synthesize("The little bird flew south before the first frost.", quiet)]
)
loudness = [round(float(np.sqrt(np.mean(part**2))), 3) for part in np.array_split(audio, 16)]
print(
    json.dumps({"samples": len(audio), "rms": loudness, "probe": [round(float(x), 3) for x in audio[5000:45000:4000]]})
)
