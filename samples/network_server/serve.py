"""Serves a network from several worker processes, which hold one copy of its weights between them.

Usage: python serve.py MODEL.onnx [--workers N] [--port PORT] [--cache-dir FOLDER], and then:
    curl -d '{"inputs": {"features": [[1, 2, 3, 4]]}, "outputs": ["scores"]}' http://127.0.0.1:8080/predict

Under gunicorn or uvicorn, `make_session` is all that a worker needs. docs/serving.md says why it is as it is.
"""

import argparse
import json
import multiprocessing
import os
import signal
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import ortolan as ort

MAX_BODY_BYTES = 16 << 20


def make_session(model: Path, cache: Path, workers: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # The first worker to get here packs the weights into a file. The others wait for that, and all of them map it.
    options.add_session_config_entry("ortolan.cache_dir", str(cache))
    # A process shares its cores among its own runs, but knows nothing of the other workers'.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    options.intra_op_num_threads = max(1, cores // workers)
    return ort.InferenceSession(model, options)


def predict(session: ort.InferenceSession, body: bytes) -> dict[str, object]:
    question = json.loads(body)
    # Only the nodes that these outputs need will run.
    names = question.get("outputs") or [output.name for output in session.get_outputs()]
    return {name: result.tolist() for name, result in zip(names, session.run(names, question["inputs"]), strict=True)}


def work(listener: socket.socket, args: argparse.Namespace) -> None:
    session = make_session(args.model, args.cache_dir, args.workers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if self.path != "/predict":
                return self.reply(404, {"error": "use POST /predict"})
            if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
                return self.reply(413, {"error": f"Content-Length must be given, and at most {MAX_BODY_BYTES}"})
            try:
                answer = predict(session, self.rfile.read(int(length)))
            except (ort.InvalidArgument, AttributeError, KeyError, TypeError, ValueError) as error:
                return self.reply(400, {"error": f'send JSON whose "inputs" are lists of numbers by name: {error}'})
            return self.reply(200, answer)

        def reply(self, status: int, body: object) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--cache-dir", type=Path, default=Path.home() / ".cache/ortolan")
    args = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", args.port))
    # As this process exits, it ends those that are daemons.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=work, args=(listener, args), daemon=True) for _ in range(args.workers)]
    for worker in workers:
        worker.start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/predict", flush=True)
    for worker in workers:
        worker.join()
    sys.exit("every worker has ended")


if __name__ == "__main__":
    main()
