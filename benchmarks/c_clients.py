"""Races two programs that use onnxruntime's C API, each on the real library and on Ortolan's.

    python benchmarks/c_clients.py [--rounds N] [--threads N]

onnxruntime-genai generates with SmolLM2-135M in 4 bits, as its own builder writes it. sherpa-onnx speaks with a Piper
voice. The packages and models are kept in ~/.cache/ortolan-benchmarks. Each round runs each program once on each
library, in a process of its own, and the table gives the median round.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

CACHE = Path.home() / ".cache/ortolan-benchmarks/c-clients"
PACKAGES = [
    "onnxruntime-genai==0.18.0",
    "onnxruntime-genai-core==0.18.0",
    "sherpa-onnx==2.0.1",
    "sherpa-onnx-core==2.0.1",
]
PROMPT = "<|im_start|>user\nTell me a long story about a lighthouse.<|im_end|>\n<|im_start|>assistant\n"
NEW_TOKENS = 128
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɹˈʌnz bˈæk ˌɪntʊ ðə fˈɔːɹɪst."
REPEATS = 3


def prepare(variables: dict[str, str]) -> None:
    import onnx
    from huggingface_hub import hf_hub_download, snapshot_download

    if not (CACHE / "packages").exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "--no-deps", "--target", CACHE / "packages", *PACKAGES], check=True
        )
    if not (CACHE / "smollm/genai_config.json").exists():
        source = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu", "-c", "scratch"]
        subprocess.run([*builder, "-i", source, "-o", "smollm"], cwd=CACHE, env=variables, check=True)
    if not (CACHE / "voice.onnx").exists():
        voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")).read_text())
        tokens = [
            f"{symbol} {ids[0]}\n"
            for symbol, ids in config["phoneme_id_map"].items()
            if len(symbol) == 1 and symbol != "\n"
        ]
        (CACHE / "tokens.txt").write_text("".join(tokens))
        # sherpa-onnx reads a voice's settings from the model's metadata.
        model = onnx.load(hf_hub_download("rhasspy/piper-voices", voice))
        settings = {"model_type": "vits", "comment": "piper", "language": "English", "voice": config["espeak"]["voice"]}
        sizes = {"has_espeak": "1", "n_speakers": "1", "sample_rate": str(config["audio"]["sample_rate"])}
        onnx.helper.set_model_props(model, settings | sizes)
        onnx.save(model, CACHE / "voice.onnx")


def genai(threads: int) -> float:
    """Tokens a second, once the prompt has been read and the first token chosen."""
    import onnxruntime_genai as og

    config = og.Config(str(CACHE / "smollm"))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = og.Model(config)
    prompt = og.Tokenizer(model).encode(PROMPT)
    parameters = og.GeneratorParams(model)
    length = len(prompt) + 1 + NEW_TOKENS
    parameters.set_search_options(do_sample=False, min_length=length, max_length=length)
    rates = []
    for _ in range(REPEATS):
        generator = og.Generator(model, parameters)
        generator.append_tokens(prompt)
        generator.generate_next_token()
        start = time.perf_counter()
        for _ in range(NEW_TOKENS):
            generator.generate_next_token()
        rates.append(NEW_TOKENS / (time.perf_counter() - start))
    return max(rates)


def sherpa(threads: int) -> float:
    """Milliseconds for one sentence. There is no noise, so that both libraries make equally long speech."""
    import sherpa_onnx

    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(CACHE / "voice.onnx"), tokens=str(CACHE / "tokens.txt"), noise_scale=0, noise_scale_w=0
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits=vits, num_threads=threads)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model=model))
    request = sherpa_onnx.GenerationConfig()
    request.phoneme_codepoints = [[ord(phoneme) for phoneme in PHONEMES]]
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        audio = speaker.generate("The phonemes are given.", request)
        times.append(time.perf_counter() - start)
        if not len(audio.samples):
            raise RuntimeError("sherpa-onnx made no speech")
    return 1000 * min(times)


def measure(command: list[str], variables: dict[str, str]) -> float:
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if done.returncode or "real onnxruntime" in done.stderr:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def main() -> None:
    clients = {"genai": genai, "sherpa": sherpa}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", choices=clients, help="measure this client in this process, and print the number")
    args = parser.parse_args()
    if args.only:
        print(clients[args.only](args.threads))
        return

    paths = [str(CACHE / "packages"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "ORT_DISABLE_TELEMETRY": "1"}
    prepare(variables)
    print(f"| With {args.threads} threads | onnxruntime | Ortolan |\n|---|---|---|")
    for name, title in {
        "genai": "onnxruntime-genai, tokens a second",
        "sherpa": "sherpa-onnx, ms for a sentence",
    }.items():
        script = [__file__, "--only", name, "--threads", str(args.threads)]
        commands = [[sys.executable, *script], [sys.executable, "-m", "ortolan", "exec", *script]]
        rounds = [[measure(command, variables) for command in commands] for _ in range(args.rounds)]
        real, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {title} | {real:.1f} | {ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
