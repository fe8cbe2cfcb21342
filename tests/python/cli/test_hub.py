"""hf:// addresses, against a small server that answers as the Hub does."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from cli_support import mistake, network, on_a_terminal, report_of, saved
from processes import python

COMMIT = "c0ffee00" * 5


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        repo, _, rest = self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        self.server.asked.add(name)
        path, content, headers = self.server.folder / name, b"", {"X-Repo-Commit": COMMIT}
        if repo != "/owner/repo":
            headers = {"X-Error-Code": "RepoNotFound"}
        elif revision not in ("main", "v2", COMMIT):
            headers = {"X-Error-Code": "RevisionNotFound"}
        elif not path.is_file():
            headers["X-Error-Code"] = "EntryNotFound"
        else:
            content = path.read_bytes()
            headers["ETag"] = hashlib.sha256(content).hexdigest()
        self.send_response(200 if content else 404)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = tmp_path / "served", set()
        server.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "no_proxy": "127.0.0.1",
        }
        Path("served/onnx").mkdir(parents=True)
        saved(network(), "served/onnx/model.onnx", external=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_downloads_the_external_data_too_and_shows_progress(hub):
    status, written = on_a_terminal("inspect", "hf://owner/repo@v2/onnx/model.onnx", **hub.variables)
    assert (status, "weights.bin" in written, "100%" in written) == (0, True, True)
    done = python("-m", "ortolan", "run", "hf://owner/repo/onnx/model.onnx", "--json", **hub.variables)
    assert json.loads(done.stdout) == report_of("run", "served/onnx/model.onnx")
    # The cache holds links, and onnxruntime is handed the data that they lead to.
    arguments = ["check", "hf://owner/repo/onnx/model.onnx", "--against", "onnxruntime"]
    assert python("-m", "ortolan", *arguments, **hub.variables, HF_HUB_OFFLINE="1").returncode == 0


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("hf://owner/other/model.onnx", "no repository owner/other"),
        ("hf://owner/repo@v3/onnx/model.onnx", "no revision v3"),
        ("hf://owner/repo/model.onnx", "no file model.onnx"),
        ("hf://owner/re po/model.onnx", "re po"),
    ],
)
def test_what_is_not_there_gets_one_line(hub, address, words):
    done = python("-m", "ortolan", "inspect", address, **hub.variables)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, words in line) == (1, True)


def test_fetches_no_data_from_outside_the_folder_of_the_model(hub):
    model = Path("served/onnx/model.onnx")
    model.write_bytes(model.read_bytes().replace(b"weights.bin", b"../data.bin"))
    done = python("-m", "ortolan", "inspect", "hf://owner/repo/onnx/model.onnx", **hub.variables)
    assert (done.returncode, "../data.bin" in done.stderr) == (1, True)
    assert hub.asked - {""} == {"onnx/model.onnx"}


def test_a_missing_client_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "[cli]" in mistake("inspect", "hf://owner/repo/model.onnx")
