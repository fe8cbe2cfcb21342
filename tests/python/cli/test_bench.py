"""`ortolan bench`. A stand-in for the peer, whose costs are known, shows that the figures are what they claim."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

from cli_support import BRIEFLY, MINILM, PROVIDERS, mistake, network, report_of, saved, text_of
from processes import python

AGAINST = ("--against", "onnxruntime")
STAND_IN = """
import json, os, threading, time
import numpy as np

__version__ = "0.0"

class SessionOptions:
    pass

class InferenceSession:
    def __init__(self, model, options, providers, **_):
        time.sleep(0.2)
        self.ballast, self.options, self.callers = np.ones(64 << 20, np.uint8), options, set()

    def run(self, names, feeds):
        self.callers.add(threading.get_ident())
        with open(f"seen-{len(self.callers)}.json", "w") as file:
            json.dump([self.options.intra_op_num_threads, feeds["x"].shape], file)
        time.sleep(0.01)
        exec(os.environ.get("MISHAP", ""))
        return [np.zeros((len(feeds["x"]), 32), np.float32)]
"""


def against_stand_in(*options, **variables):
    Path("peer").mkdir()
    Path("peer/onnxruntime.py").write_text(STAND_IN)
    arguments = ["bench", saved(network()), *AGAINST, *BRIEFLY, *options]
    return python("-m", "ortolan", *arguments, PYTHONPATH="peer", **variables)


def test_a_real_model_beside_onnxruntime():
    report = report_of("bench", MINILM, *AGAINST, *BRIEFLY, "--dim", "batch=2", "--threads", 1)
    assert [each["shape"] for each in report["inputs"]] == [[2, 16]] * 3
    assert list(report["engines"]) == ["ortolan", "onnxruntime"]
    assert report["output_difference"] < 1e-4
    for figures in report["engines"].values():
        latency, peak = figures["latency_seconds"], figures["peak_bytes"]
        assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"]
        assert 40e6 < peak["one_caller"] <= peak["concurrent"]
        assert min(*figures["runs_per_second"].values(), *figures["startup_seconds"].values()) > 0
    assert psutil.Process().children() == []


def test_each_engine_is_charged_its_own_costs():
    report = json.loads(against_stand_in("--threads", 3, "--callers", 4, "--dim", "batch=5", "--json").stdout)
    ours, theirs = report["engines"].values()
    assert json.loads(Path("seen-4.json").read_text()) == [3, [5, 64]]
    assert theirs["startup_seconds"]["load"] >= 0.2
    assert theirs["latency_seconds"]["p50"] >= 0.01
    assert theirs["runs_per_second"]["one_caller"] <= 100
    assert theirs["runs_per_second"]["concurrent"] <= 400
    assert ours["peak_bytes"]["one_caller"] < 48 << 20 < theirs["peak_bytes"]["one_caller"] < 96 << 20
    assert report["output_difference"] == 1


@pytest.mark.parametrize(
    ("mishap", "words"), [("raise KeyError('no luck')", "onnxruntime failed: 'no luck'"), ("os._exit(7)", "status 7")]
)
def test_a_peer_that_fails_gets_one_line(mishap, words):
    done = against_stand_in(MISHAP=mishap)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, words in line) == (1, True)


def test_ctrl_c_ends_the_engines_too(request):
    # A shell's background job ignores the signal, and would hand that on.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    done = against_stand_in(MISHAP="open('pid', 'w').write(str(os.getpid())); os.kill(os.getppid(), 2); time.sleep(99)")
    assert (done.returncode, done.stderr) == (130, "")
    assert not psutil.pid_exists(int(Path("pid").read_text()))


def test_ortolan_is_never_measured_as_its_own_peer(monkeypatch):
    arguments = ["bench", saved(network()), *AGAINST]
    done = python("-m", "ortolan", "exec", "-m", "ortolan", *arguments)
    assert (done.returncode, "has taken the place of onnxruntime" in done.stderr) == (1, True)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "not installed" in mistake(*arguments)


def test_measures_a_provider_and_never_the_cpu_in_its_place():
    text = text_of("bench", saved(network()), *BRIEFLY, "--callers", 3, f"--provider={PROVIDERS}:Trigonometry")
    assert all(words in text for words in ("Start-up", "Latency, p99", "Runs a second, 3 callers", "Peak memory"))
    assert "not like for like" in against_stand_in("--precision", "bf16").stdout
    assert "out of order" in mistake("bench", "model.onnx", f"--provider={PROVIDERS}:Broken")
