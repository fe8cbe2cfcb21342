"""Races ortolan/web with onnxruntime-web in Chromium: python benchmarks/race_web.py [WORKLOAD ...] [--threads 1 2]

Run `make web` first, and run this from a folder where onnxruntime-web is installed. The engines take turns in one page.
The ratio is onnxruntime-web's time over Ortolan's, as the median of the rounds.
"""

from __future__ import annotations

import argparse
import base64
import json
import queue
import statistics
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import zoo

HERE = Path(__file__).resolve().parent
WORKLOADS = ["minilm", "minilm_int8", "distilbert", "mobilenet_v2", "resnet50"]
FOLDERS = {
    "ortolan": HERE.parent / "bindings/web/dist",
    "onnxruntime": Path("node_modules/onnxruntime-web/dist").resolve(),
    "zoo": zoo.ZOO,
    "benchmarks": HERE,
}
results: queue.Queue[dict[str, Any]] = queue.Queue()


class Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path: str) -> str:
        route, _, rest = path.partition("?")[0].lstrip("/").partition("/")
        self.directory = str(FOLDERS.get(route, HERE))
        return super().translate_path(rest)

    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def do_POST(self) -> None:
        results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def race(port: int, name: str, threads: int) -> float:
    folder = zoo.build(name)
    feeds = [
        {
            key: [array.dtype.name, base64.b64encode(array.tobytes()).decode(), array.shape]
            for key, array in each.items()
        }
        for each in zoo.feeds_of(folder)
    ]
    job = {"model": f"/zoo/{name}/model.onnx", "hasData": (folder / "model.onnx.data").exists(), "threads": threads}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        FOLDERS["page"] = Path(scratch)
        Path(scratch, "job.json").write_text(json.dumps(job | {"feeds": feeds}))
        Path(scratch, "index.html").write_text('<script type="module" src="/benchmarks/race_web.mjs"></script>')
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        command = ["chromium", *flags, f"--user-data-dir={scratch}/profile", f"http://127.0.0.1:{port}/page/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                result = results.get(timeout=600)
            finally:
                browser.terminate()
    if "failure" in result:
        raise SystemExit(f"{name}: {result['failure']}")
    theirs, ours = result["times"]
    ratio: float = statistics.median(a / b for a, b in zip(theirs, ours, strict=True))
    times = f"onnxruntime-web {statistics.median(theirs):.4g} ms, Ortolan {statistics.median(ours):.4g} ms"
    print(f"{name}, threads {threads}: {times}, ratio {ratio:.2f}, error {result['error']:.1e}", flush=True)
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for count in args.threads:
        mean = statistics.geometric_mean([race(server.server_port, name, count) for name in args.workloads])
        print(f"threads {count}: geometric mean {mean:.2f}")
