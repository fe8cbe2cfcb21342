"""Packed weights are kept in a file that later loads map, and nothing that happens to it gives a wrong answer."""

import json
import mmap
import os
import shutil
import stat
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import ortolan
from cli_support import mistake, report_of
from large_matrices import model_of
from processes import environment, output_of
from support import build_model, describe, randn
from weight_forms import LAYERS, node_of

X = randn(3, 128)


def network(seed=0):
    """Has weights that are folded and packed, packed as they are, and only looked up."""
    nodes = [
        make_node("Gemm", ["x", "first"], ["a"], transB=1),
        make_node("MatMul", ["a", "second"], ["b"]),
        make_node("Gather", ["table", "rows"], ["c"]),
        make_node("Mul", ["b", "c"], ["y"]),
    ]
    shapes = {"first": (256, 128), "second": (256, 96), "table": (300, 96)}
    weights = {name: randn(*shape, seed=seed + number) for number, (name, shape) in enumerate(shapes.items())}
    return build_model(nodes, [describe("x", X), describe("rows", FEEDS["rows"])], ["y"], weights)


FEEDS = {"x": X, "rows": np.array([0, 150, 299])}


def save(model, path="model.onnx", external=False):
    Path(f"{path}.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{path}.data")


def cached(model="model.onnx", options=None, **entries):
    options = options or ortolan.SessionOptions()
    for key, value in ({"cache_dir": "cache"} | entries).items():
        options.add_session_config_entry(f"ortolan.{key}", str(value))
    return ortolan.InferenceSession(model, options)


def answer(session):
    return session.run(None, FEEDS)[0].tobytes()


def plain_answer(model="model.onnx", **entries):
    return answer(cached(model, cache_dir="", **entries))


def weight_files(folder="cache"):
    return sorted(Path(folder).glob("*.weights"))


def is_mapped(file):
    return str(file.resolve()) + "\n" in Path("/proc/self/maps").read_text()


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def overwrite(path, content):
    """In place, and with its time of modification as it was."""
    before = path.stat()
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 0x40]) + content[position + 1 :]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("ORTOLAN_CACHE_DIR", raising=False)
    save(network())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def convolution_of_scaled_channels():
    nodes = [make_node("Relu", ["x"], ["a"]), make_node("Mul", ["a", "factors"], ["b"])]
    nodes += [make_node("Add", ["b", "shift"], ["c"]), make_node("Conv", ["c", "weights"], ["y"])]
    constants = {"factors": 1 + abs(randn(2048, 1, 1)), "shift": np.float32(0.5), "weights": randn(1024, 2048, 1, 1)}
    x = randn(1, 2048, 2, 2)
    return build_model(nodes, [describe("x", x)], ["y"], constants), {"x": x}


def pruned_filters():
    return model_of("pruned filters", 8)


def bank_of_filters():
    nodes = [make_node("Conv", ["x", f"w{part}"], [part]) for part in "ab"]
    nodes += [make_node("Mul", [part, part], [part * 2]) for part in "ab"] + [make_node("Add", ["aa", "bb"], ["y"])]
    x, constants = randn(1, 1, 1030), {"wa": randn(1024, 1, 1024), "wb": randn(1024, 1, 1024, seed=1)}
    return build_model(nodes, [describe("x", x)], ["y"], constants), {"x": x}


@pytest.mark.parametrize("form", [*LAYERS, convolution_of_scaled_channels, bank_of_filters, pruned_filters])
def test_weights_of_every_form_are_mapped_and_not_read_again(form):
    model, feeds = form() if callable(form) else node_of(form)
    save(model)
    expected = cached(cache_dir="").run(None, feeds)[-1]
    assert np.array_equal(cached().run(None, feeds)[-1], expected)
    (file,) = weight_files()
    before = bytes_read()
    session = cached()
    read = bytes_read() - before
    assert np.array_equal(session.run(None, feeds)[-1], expected)
    assert is_mapped(file)
    assert file.stat().st_size > 7 << 20
    # Where a file system's stamps are not trusted, both files are read once, for their digests.
    trusted = any(next(Path("cache").glob("*.model")).read_bytes()[:16])
    assert read < (1 << 20) + (0 if trusted else file.stat().st_size + os.path.getsize("model.onnx"))
    del session
    assert not is_mapped(file)


@pytest.mark.parametrize("op", ["MatMul", "Conv", "MatMulInteger", "LSTM"])
def test_what_is_packed_from_lent_initializers_is_mapped_too(op):
    model, feeds = node_of(op)
    save(model)
    options = ortolan.SessionOptions()
    for tensor in model.graph.initializer:
        options.add_initializer(tensor.name, ortolan.OrtValue.ortvalue_from_numpy(onnx.numpy_helper.to_array(tensor)))
    expected = cached(cache_dir="").run(None, feeds)[0]
    session = cached(options=options)
    assert np.array_equal(session.run(None, feeds)[0], expected)
    (file,) = weight_files()
    assert is_mapped(file)
    assert file.stat().st_size > 7 << 20


def test_a_copy_of_the_model_and_other_threads_use_the_same_file():
    expected = answer(cached())
    (file,) = weight_files()
    written = file.stat().st_ino
    shutil.copy("model.onnx", "copy.onnx")
    for model in ("copy.onnx", Path("model.onnx").read_bytes()):
        assert answer(cached(model, ortolan.SessionOptions(intra_op_num_threads=1))) == expected
    assert [each.stat().st_ino for each in weight_files()] == [written]


def test_options_and_supplied_weights_are_part_of_the_key():
    def supplying(seed):
        options = ortolan.SessionOptions()
        options.add_initializer("second", ortolan.OrtValue.ortvalue_from_numpy(randn(256, 96, seed=seed)))
        return options

    def at_level(level):
        return ortolan.SessionOptions(graph_optimization_level=level)

    basic = ortolan.GraphOptimizationLevel.ORT_ENABLE_BASIC
    cases = [(lambda: None, {}), (lambda: None, {"precision": "bf16"}), (lambda: at_level(basic), {})]
    cases += [(lambda: supplying(7), {}), (lambda: supplying(8), {})]
    for options, entries in 2 * cases:
        expected = answer(cached(options=options(), cache_dir="", **entries))
        assert answer(cached(options=options(), **entries)) == expected
    assert len(weight_files()) == len(cases)


def test_the_processor_is_part_of_the_key():
    cached()
    output_of(
        "import ortolan; ortolan.InferenceSession('model.onnx')", ORTOLAN_CACHE_DIR="cache", ORTOLAN_ISA="baseline"
    )
    assert len(weight_files()) == (1 if ortolan._core.describe_machine()["isa"] == "baseline" else 2)


def test_a_damaged_cache_is_rebuilt():
    expected = plain_answer()
    cached()
    (file,) = weight_files()
    sound = file.read_bytes()
    save(network(seed=5), "other.onnx")
    cached("other.onnx", cache_dir="elsewhere")
    positions = [0, 20, 33, 41, 50, 70, 100, 390, 440, 511, len(sound) // 3, len(sound) // 2, len(sound) - 1]
    damaged = [flipped(sound, position) for position in positions]
    damaged += [b"", sound[:40], sound[:-1], sound + b"\0", weight_files("elsewhere")[0].read_bytes()]
    for content in damaged:
        overwrite(file, content)
        assert answer(cached()) == expected
        assert file.read_bytes() == sound


@pytest.mark.parametrize("pattern", ["*.model", "*.checked"])
def test_a_damaged_note_is_not_believed(pattern):
    expected = answer(cached())
    (note,) = Path("cache").glob(pattern)
    for position in (3, 20, 35, 50, None):
        overwrite(note, b"" if position is None else flipped(note.read_bytes(), position))
        assert answer(cached()) == expected
    assert len(weight_files()) == 1


@pytest.mark.parametrize("external", [False, True])
def test_a_model_replaced_by_one_of_the_same_size_and_time_is_noticed(external):
    name = "model.onnx.data" if external else "model.onnx"
    save(network(), external=external)
    for seed in (10, 20):
        before = answer(cached())
        save(network(seed), "new.onnx", external)
        overwrite(Path(name), Path(name.replace("model", "new")).read_bytes())
        assert answer(cached()) == plain_answer() != before
    assert len(weight_files()) == 1


def test_a_change_through_a_mapping_that_stays_open_is_noticed():
    save(network(), external=True)
    with open("model.onnx.data", "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        for value in (1, 2, 3):
            data[:4] = np.float32(value).tobytes()
            assert answer(cached()) == plain_answer()


@pytest.mark.parametrize("external", [False, True])
def test_a_load_never_mixes_a_model_with_one_that_is_written_over_it(external):
    """The lock of the cache holds the load up when it has read the graph, but none of the large weights."""
    import fcntl

    warnings.filterwarnings("ignore", ".*cannot be cached")
    name = "model.onnx.data" if external else "model.onnx"
    save(network(), external=external)
    save(network(10), "new.onnx", external)
    cached()
    (file,) = weight_files()
    for path in Path("cache").iterdir():
        path.unlink()
    with ThreadPoolExecutor() as pool, file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        load = pool.submit(cached)
        while not (load.done() or any(Path("cache").glob("*.model"))):
            time.sleep(0.005)
        shutil.copyfile(name.replace("model", "new"), name)
    with pytest.raises(ortolan.Error, match="has changed during the load"):
        load.result()


def test_sessions_outlive_their_cache_and_their_model():
    session = cached()
    expected = answer(session)
    overwrite(Path("model.onnx"), b"gone")
    shutil.rmtree("cache")
    assert answer(session) == expected


def leases_work():
    import fcntl

    with open("model.onnx", "rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            return False
    return True


@pytest.mark.parametrize("damage", ["os.truncate(file, 0)", "open(file, 'r+b').write(bytes(os.path.getsize(file)))"])
def test_a_running_process_survives_a_write_to_its_cache(damage):
    if not leases_work():
        pytest.skip("this file system has no leases")
    code = f"""
        import glob, os, numpy as np, ortolan
        session = ortolan.InferenceSession("model.onnx")
        feeds = {{"x": np.ones((3, 128), np.float32), "rows": np.arange(3)}}
        expected = session.run(None, feeds)[0]
        (file,) = glob.glob("cache/*.weights")
        os.chmod(file, 0o600)
        {damage}
        later = ortolan.InferenceSession("model.onnx")
        print([np.array_equal(each.run(None, feeds)[0], expected) for each in (session, later)])
        if os.fork() == 0:
            del session
            os._exit(0)
        print(os.wait()[1])
    """
    assert output_of(code, ORTOLAN_CACHE_DIR="cache", PYTHONWARNINGS="ignore") == "[True, True]\n0"


def test_workers_that_start_together_map_one_file():
    code = """
import sys, ortolan
print(flush=True), input()
session = ortolan.InferenceSession("model.onnx")
print(*(line.split(None, 4)[4] for line in open("/proc/self/maps") if ".weights" in line), end="", flush=True), input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = environment(ORTOLAN_CACHE_DIR="cache")
    workers = [subprocess.Popen([sys.executable, "-c", code], env=variables, **pipes) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    mapped = {tuple(worker.stdout.readline().split()) for worker in workers}
    for worker in workers:
        worker.communicate("\n")
    (file,) = weight_files()
    assert mapped == {(str(file.stat().st_ino), str(file.resolve()))}
    assert sorted(path.suffix for path in Path("cache").iterdir()) == [".checked", ".model", ".weights"]


def test_sessions_of_a_family_map_their_common_weights_from_one_file():
    sibling = network()
    sibling.graph.node[-1].op_type = "Add"
    save(sibling, "sibling.onnx")
    first = cached()
    (file,) = weight_files()
    second = cached("sibling.onnx")
    assert [each for each in weight_files() if is_mapped(each)] == [file]
    del first
    assert answer(second) == plain_answer("sibling.onnx")


def test_threads_may_load_at_once():
    answers = []
    threads = [threading.Thread(target=lambda: answers.append(answer(cached()))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == 4 * [plain_answer()]


@pytest.mark.parametrize("private", ["model.onnx", "model.onnx.data", "."])
def test_the_cache_is_as_private_as_the_model(private):
    save(network(), external=True)
    os.chmod(private, 0o700 if private == "." else 0o640)
    cached()
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("cache").iterdir()} == {0o400}


def test_a_folder_that_cannot_be_written_is_a_warning():
    with pytest.warns(Warning, match="cannot be cached in .*model.onnx/cache"):
        assert answer(cached(cache_dir="model.onnx/cache")) == plain_answer()


def test_a_full_disk_is_a_warning_and_leaves_no_draft():
    code = """
        import resource, signal, warnings, ortolan
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with warnings.catch_warnings(record=True) as caught:
            ortolan.InferenceSession("model.onnx")
        print(caught[0].message)
    """
    assert "cannot be cached" in output_of(code, ORTOLAN_CACHE_DIR="cache")
    assert [path.suffix for path in Path("cache").iterdir()] == [".model"]


def test_the_folder_is_bounded_and_keeps_the_files_of_others():
    cached()
    (oldest,) = weight_files()
    size = oldest.stat().st_size
    os.utime(oldest, (0, 0))
    foreign = Path("cache/mine.weights")
    foreign.write_bytes(bytes(3 * size))
    for seed in (10, 20):
        save(network(seed), f"{seed}.onnx")
        cached(f"{seed}.onnx", cache_max_bytes=size * 5 // 2)
    assert (len(weight_files()), oldest.exists(), foreign.exists()) == (3, False, True)
    with pytest.warns(Warning, match="cache_max_bytes allows"):
        assert answer(cached(cache_max_bytes=size // 2)) == plain_answer()
    with pytest.raises(ortolan.InvalidArgument, match="must be a number of bytes"):
        cached(cache_max_bytes="1G")


def test_sessions_find_what_the_command_has_compiled():
    ortolan.InferenceSession("model.onnx")
    assert not Path("home").exists()
    file = Path(report_of("compile", "model.onnx")["file"])
    session = ortolan.InferenceSession("model.onnx")
    assert (file.parent, is_mapped(file)) == (Path("home/ortolan").resolve(), True)
    assert answer(session) == plain_answer()


def test_the_command_takes_a_folder_and_config_entries():
    file = Path(
        report_of("compile", "model.onnx", "--cache-dir", "cache", "--config", "ortolan.precision=bf16")["file"]
    )
    session = cached(precision="bf16")
    assert (is_mapped(file), len(weight_files())) == (True, 1)
    assert answer(session) == plain_answer(precision="bf16")
    assert "cannot be cached" in mistake("compile", "model.onnx", "--cache-dir", "model.onnx/cache")


def test_the_sample_server():
    sample = Path(__file__).resolve().parents[2] / "samples/network_server/serve.py"
    command = [sys.executable, sample, "model.onnx", "--port", "0", "--cache-dir", "cache"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            address = urlsplit(server.stdout.readline().strip())

            def ask(question):
                with closing(HTTPConnection(address.netloc, timeout=60)) as connection:
                    connection.request("POST", address.path, json.dumps(question))
                    reply = connection.getresponse()
                    return reply.status, json.load(reply)

            status, reply = ask({"inputs": {name: array.tolist() for name, array in FEEDS.items()}})
            assert (status, np.float32(reply["y"]).tobytes()) == (200, plain_answer())
            assert [ask(question)[0] for question in ([], {}, {"inputs": {"x": [1]}})] == [400] * 3
        finally:
            server.terminate()
    assert len(weight_files()) == 1
