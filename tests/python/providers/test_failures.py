"""Libraries that are wrong, absent or failing."""

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node as node

import ortolan
from processes import output_of
from provider_support import CPU, SAMPLE, SAMPLE_LIBRARY, X, in_a_row, load_on
from small_models import tensor
from support import assert_same, build_model

MODEL = in_a_row("Neg")
AT_LOAD = {
    "version": "was built for version 2 of the provider interface, but this Ortolan has version 1: upgrade Ortolan",
    "open": f"{SAMPLE} is not available: SAMPLE_PROVIDER_FAIL is set",
    "create": f"{SAMPLE} failed to start: SAMPLE_PROVIDER_FAIL is set",
    "claim": f"{SAMPLE} failed to choose its nodes: SAMPLE_PROVIDER_FAIL is set",
    "compile": f'starts at node "Neg0" .*{SAMPLE} failed to compile it: SAMPLE_PROVIDER_FAIL is set',
}
IN_A_RUN = {
    "allocate": 'the copy of "x" to sample:0: cannot allocate 48 .*: SAMPLE_PROVIDER_FAIL is set',
    "copy": 'the copy of "x" to sample:0: SAMPLE_PROVIDER_FAIL is set',
    "run": f"region 0 of {SAMPLE}: SAMPLE_PROVIDER_FAIL is set",
}


@pytest.fixture
def failing(request, monkeypatch):
    monkeypatch.setenv("SAMPLE_PROVIDER_FAIL", request.param)
    request.getfixturevalue("sample")
    return request.param


@pytest.mark.parametrize("failing", [*AT_LOAD, *IN_A_RUN], indirect=True)
def test_the_cpu_takes_over_with_one_warning(failing, capfd):
    with pytest.warns(UserWarning, match=(AT_LOAD | IN_A_RUN)[failing]) as warned:  # noqa: PT031
        session = ortolan.InferenceSession(MODEL, providers=[SAMPLE, CPU])
        for _ in range(2):
            assert_same(session.run(None, {"x": X}), [-X])
    assert ([each.filename for each in warned], session.get_providers()) == ([__file__], [CPU])
    assert capfd.readouterr().err == ""
    assert (SAMPLE in ortolan.get_available_providers()) == (failing not in ("version", "open"))


@pytest.mark.parametrize("failing", AT_LOAD, indirect=True)
def test_a_load_fails_if_fallback_is_off(failing):
    with pytest.raises(ortolan.EPFail, match=AT_LOAD[failing]):
        ortolan.InferenceSession(MODEL, providers=[SAMPLE], enable_fallback=0)
    options = ortolan.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(ortolan.EPFail, match=AT_LOAD[failing]):
        ortolan.InferenceSession(MODEL, options, [SAMPLE])


@pytest.mark.parametrize("failing", IN_A_RUN, indirect=True)
def test_a_run_fails_if_fallback_is_off_and_the_session_lives(failing, monkeypatch, calls):
    session = ortolan.InferenceSession(MODEL, providers=[SAMPLE])
    session.disable_fallback()
    with pytest.raises(ortolan.EPFail, match=IN_A_RUN[failing]):
        session.run(None, {"x": X})
    seen = calls()
    assert seen.count("free") == seen.count("allocate") - (failing == "allocate")
    monkeypatch.delenv("SAMPLE_PROVIDER_FAIL")
    assert_same(session.run(None, {"x": X}), [-X])
    assert session.get_providers() == [SAMPLE, CPU]


@pytest.mark.parametrize("failing", ["run"], indirect=True)
def test_threads_that_fail_together_warn_once(failing):
    session = ortolan.InferenceSession(MODEL, providers=[SAMPLE])
    with warnings.catch_warnings(record=True, action="always") as warned, ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(lambda _: session.run(None, {"x": X})[0], range(32))), [-X] * 32)
    assert len(warned) == 1


@pytest.mark.usefixtures("sample")
def test_a_wrong_input_is_no_reason_to_fall_back():
    model = build_model([node("Add", "ab", "y")], [tensor("a", [None]), tensor("b", [None])], ["y"])
    session = ortolan.InferenceSession(model, providers=[SAMPLE])
    with pytest.raises(ortolan.InvalidArgument, match=f"region 0 of {SAMPLE}: the shapes of its inputs do not"):
        session.run(None, {"a": X[0], "b": X[:, 0]})
    assert session.get_providers() == [SAMPLE, CPU]


@pytest.mark.usefixtures("sample")
def test_a_full_device():
    untouched = np.zeros((2**26 + 1, 4), np.float32)
    with pytest.raises(MemoryError, match="cannot allocate 1 GiB on sample:0: the sample's device is out of memory"):
        load_on(MODEL, SAMPLE).run(None, {"x": untouched})


@pytest.mark.usefixtures("sample")
@pytest.mark.parametrize(
    ("options", "message"),
    [({"device_id": each}, "device_id .* must be from 0 to 1") for each in (2, -1, "", "1x", 2**40)]
    + [({"host_outputs": "yes"}, "failed to start: host_outputs must be 0 or 1")],
)
def test_wrong_options(options, message):
    with pytest.raises(ortolan.EPFail, match=message):
        load_on(MODEL, (SAMPLE, options))


@pytest.mark.usefixtures("sample")
def test_the_cpu_can_be_forbidden_any_node():
    assert_same(load_on(MODEL, SAMPLE, disable_cpu_ep_fallback="1").run(None, {"x": X}), [-X])
    with pytest.raises(ortolan.Fail, match=f'1 of its nodes .*\n  node "Sin1" \\(Sin\\); {SAMPLE}: it has no Sin'):
        load_on(in_a_row("Neg", "Sin"), SAMPLE, disable_cpu_ep_fallback="1")


@pytest.mark.usefixtures("sample")
def test_what_cannot_be_registered(tmp_path):
    (tmp_path / "text.so").write_text("no library")
    (tmp_path / "cut.so").write_bytes(SAMPLE_LIBRARY.read_bytes()[:8000])
    for name, path, error, message in [
        ("other", tmp_path / "absent.so", ortolan.NoSuchFile, "absent.so.* does not exist"),
        ("other", tmp_path / "text.so", ortolan.Fail, "cannot load .*text.so"),
        ("other", tmp_path / "cut.so", ortolan.Fail, "cannot load .*cut.so.* is cut short"),
        ("other", tmp_path, ortolan.Fail, "cannot load"),
        ("other", ortolan._core.__file__, ValueError, "does not export OrtolanGetProvider"),
        ("other", SAMPLE_LIBRARY, ValueError, f'{SAMPLE} is already registered, as "sample"'),
        ("sample", SAMPLE_LIBRARY, ValueError, 'already registered as "sample"'),
    ]:
        with pytest.raises(error, match=message):
            ortolan.register_execution_provider_library(name, path)
    with pytest.raises(ValueError, match='no library is registered as "other"'):
        ortolan.unregister_execution_provider_library("other")


def test_cuda_is_listed_only_if_it_runs():
    providers = ["CUDAExecutionProvider", CPU]
    with warnings.catch_warnings(record=True, action="always") as warned:
        session = ortolan.InferenceSession(MODEL, providers=providers)
    assert_same(session.run(None, {"x": X}), [-X])
    if providers[0] in ortolan.get_available_providers():
        assert (session.get_providers(), ortolan.get_device(), warned) == (providers, "GPU", [])
    else:
        assert (session.get_providers(), ortolan.get_device(), len(warned)) == ([CPU], "CPU", 1)
        with pytest.raises(ortolan.EPFail, match="CUDAExecutionProvider is not available: "):
            load_on(MODEL, *providers)


def test_a_cuda_library_beside_the_binding_is_found(tmp_path):
    (package := tmp_path / "ortolan").mkdir()
    for entry in Path(ortolan.__file__).parent.iterdir():
        if "ortolan_cuda" not in entry.name:
            (package / entry.name).symlink_to(entry)
    renamed = SAMPLE_LIBRARY.read_bytes().replace(SAMPLE.encode(), b"CUDAExecutionProvider\0\0")
    (package / "libortolan_cuda.so").write_bytes(renamed)
    code = f"""
        import warnings, ortolan.backend
        warnings.showwarning = lambda message, *_: print(message)
        session = ortolan.InferenceSession({MODEL.SerializeToString()!r}, providers=["CUDAExecutionProvider"])
        print(ortolan.get_available_providers()[0], session.get_provider_report()[0].provider)
        if ortolan.backend.supports_device("CUDA"):
            prepared = ortolan.backend.prepare(session._model_bytes, "CUDA:1").session
            print(*(each.get_provider_options()["CUDAExecutionProvider"]["device_id"] for each in (session, prepared)))
    """
    assert output_of(code, PYTHONPATH=str(tmp_path)).split() == ["CUDAExecutionProvider"] * 2 + ["0", "1"]
    warning, chosen = output_of(code, PYTHONPATH=str(tmp_path), SAMPLE_PROVIDER_FAIL="open").splitlines()
    assert "CUDAExecutionProvider is not available: SAMPLE_PROVIDER_FAIL is set" in warning
    assert chosen.split() == [CPU] * 2


@pytest.mark.parametrize(
    ("module", "reason"),
    [("import absent", r"install ortolan[tvm] (No module"), ("raise OSError('no libtvm')", "does not load: no libtvm")],
)
def test_a_tvm_that_does_not_work_is_not_listed(module, reason, tmp_path):
    (tmp_path / "tvm.py").write_text(module)
    code = f"""
        import warnings, ortolan
        warnings.showwarning = lambda message, *_: print(message)
        assert "TvmExecutionProvider" not in ortolan.get_available_providers()
        ortolan.InferenceSession({MODEL.SerializeToString()!r}, providers=["TvmExecutionProvider"])
    """
    assert reason in output_of(code, PYTHONPATH=str(tmp_path))


def test_a_pickle_opens_where_its_provider_is_missing():
    ortolan.register_execution_provider_library("sample", SAMPLE_LIBRARY)
    pickled = pickle.dumps(ortolan.InferenceSession(MODEL, providers=[SAMPLE]))
    ortolan.unregister_execution_provider_library("sample")
    with pytest.warns(UserWarning, match=f"{SAMPLE} is not available: no library"):
        assert_same(pickle.loads(pickled).run(None, {"x": X}), [-X])


def test_a_forked_child_leaves_the_library_alone():
    code = f"""
        import os, warnings
        import numpy as np, ortolan
        ortolan.register_execution_provider_library("sample", {os.fspath(SAMPLE_LIBRARY)!r})
        session = ortolan.InferenceSession({MODEL.SerializeToString()!r}, providers=["{SAMPLE}"])
        value = ortolan.OrtValue.ortvalue_from_numpy(x := np.ones((1, 4), "f"), "sample")
        warnings.showwarning = lambda message, *_: print(message)
        if os.fork() == 0:
            os.environ["SAMPLE_PROVIDER_TRACE"] = "1"
        else:
            assert os.wait()[1] == 0
        print(session.run(None, {{"x": x}})[0].sum(), session.get_providers()[0])
    """
    warning, child, parent = output_of(code).splitlines()
    assert 'start children with "spawn"; the CPU runs the model from now on' in warning
    assert (child, parent) == (f"-4.0 {CPU}", f"-4.0 {SAMPLE}")
