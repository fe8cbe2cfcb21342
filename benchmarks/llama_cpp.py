"""Races text generation with llama.cpp, on SmolLM2 with all weights in 4 bits and a scale for each 32.

    python benchmarks/llama_cpp.py CHECKOUT [--models 135M 360M] [--rounds N] [--threads N]
                                   [--prompt RATIO] [--token RATIO]

CHECKOUT holds llama.cpp's sources, with llama-bench and llama-quantize in build/bin. Each engine reads a prompt of 256
tokens, and one of 2,048, and generates after each. They take turns, each in a new process. The models are kept in
~/.cache/ortolan-benchmarks, and --rounds 0 only makes them.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

import ortolan

CACHE = Path.home() / ".cache/ortolan-benchmarks/llama-cpp"
PROMPTS, TOKENS = (256, 2048), 32

# For each prompt, tokens a second when reading it and when generating after it.
Rates = list[tuple[float, float]]


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def make_models(size: str, checkout: Path) -> Path:
    """A folder with the model as onnxruntime-genai's builder writes it, and as llama.cpp's quantiser does."""
    folder = CACHE / size
    if folder.exists():
        return folder
    source = snapshot_download(
        f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=["*.json", "*.txt", "model.safetensors"]
    )
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        made, wide = Path(work, "made"), Path(work, "wide.gguf")
        # llama.cpp computes logits only for the last token of a prompt, and prune_lm_head asks for the same.
        builder = ["-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu", "-c", Path(work, "cache")]
        run(sys.executable, *builder, "-i", source, "-o", made, "--extra_options", "prune_lm_head=true")
        run(sys.executable, checkout / "convert_hf_to_gguf.py", source, "--outtype", "bf16", "--outfile", wide)
        # Without --pure, the embedding table and the output layer would keep 8 bits.
        run(checkout / "build/bin/llama-quantize", "--pure", wide, made / "model.gguf", "Q4_0")
        return made.rename(folder)


def rates_of_llama_cpp(checkout: Path, folder: Path, threads: int) -> Rates:
    def bench(*options: object) -> float:
        program = [checkout / "build/bin/llama-bench", "-m", folder / "model.gguf", "-t", threads, "-r", 1]
        return float(json.loads(run(*program, "-o", "json", *options))[-1]["avg_ts"])

    # Both engines warm up on the short prompt.
    return [
        (bench("--no-warmup", "-p", f"{PROMPTS[0]},{prompt}", "-n", 0), bench("-p", 0, "-n", TOKENS, "-d", prompt))
        for prompt in PROMPTS
    ]


def rates_of_ortolan(folder: Path, threads: int) -> Rates:
    """Generates as onnxruntime-genai does, with each past and its present bound to one buffer."""
    options = ortolan.SessionOptions()
    options.intra_op_num_threads = threads
    session = ortolan.InferenceSession(folder / "model.onnx", options)
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]

    def generate(prompt: int) -> tuple[float, float]:
        binding = session.io_binding()
        shape = (1, decoder["num_key_value_heads"], prompt + TOKENS, decoder["head_size"])
        for name in (each.name for each in session.get_inputs() if each.name.startswith("past")):
            # Filled, so that its pages exist, as those of llama.cpp's cache do.
            cache = ortolan.OrtValue.ortvalue_from_numpy(np.full(shape, 0, np.float32))
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)

        def step(count: int, total: int) -> float:
            start = time.perf_counter()
            binding.bind_cpu_input("input_ids", np.arange(1000 + total - count, 1000 + total)[None])
            binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
            binding.bind_output("logits")
            session.run_with_iobinding(binding)
            return time.perf_counter() - start

        return prompt / step(prompt, prompt), TOKENS / sum(step(1, prompt + 1 + i) for i in range(TOKENS))

    generate(PROMPTS[0])
    return [generate(prompt) for prompt in PROMPTS]


def one_round(checkout: Path, folder: Path, threads: int) -> list[Rates]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        ours = process.submit(rates_of_ortolan, folder, threads).result()
    return [ours, rates_of_llama_cpp(checkout, folder, threads)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, metavar="CHECKOUT")
    parser.add_argument("--models", nargs="+", choices=["135M", "360M"], default=["135M", "360M"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    for figure in ("--prompt", "--token"):
        parser.add_argument(figure, type=float, default=0, metavar="RATIO", help="the geometric mean needed")
    args = parser.parse_args()
    folders = [make_models(size, args.checkout) for size in args.models]
    short = False
    for folder in folders if args.rounds > 0 else []:
        medians = np.median([one_round(args.checkout, folder, args.threads) for _ in range(args.rounds)], axis=0)
        for engine, rates in zip(("ortolan", "llama.cpp"), medians, strict=True):
            cells = (f"{n} tokens read at {a:.0f}/s, then {b:.1f}/s" for n, (a, b) in zip(PROMPTS, rates, strict=True))
            print(f"{folder.name} {engine:10}", "; ".join(cells))
        prompt, token = np.exp(np.log(medians[0] / medians[1]).mean(axis=0))
        print(f"{folder.name} ratios: prompt {prompt:.2f}, token {token:.2f}", flush=True)
        short |= prompt < args.prompt or token < args.token
    sys.exit(int(short))


if __name__ == "__main__":
    main()
