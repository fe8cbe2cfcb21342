"""Devices, streams, memory and failures."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ortolan
from cuda_support import CUDA, LIBRARY, assert_close, on_cuda
from formulas import Formula
from ortolan.capi.onnxruntime_pybind11_state import EPFail, InvalidArgument
from processes import output_of
from support import Const, load, randn, single_node


def lookup():
    graph = Formula()
    rows = graph.op("Gather", randn(20, 16), graph.input(np.array([3, 19]), [None]))
    mixed = rows.Reshape([-1, 2, 8]).Conv(randn(2, 2, 3), pads=[1, 1]).Flatten()
    return graph.model((mixed @ (randn(16, 16) / 8) + randn(16)).Relu().Softmax()), graph.feeds


def check_lookup(session, ids=(3, 19)):
    feeds = {"x0": np.array(ids)}
    assert_close(session.run(None, feeds), load(lookup()[0]).run(None, feeds))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Gather", [Const(randn(20, 16)), np.array([0, 20])], 'index 20 is outside 0..19 of "in0"'),
        ("GatherND", [randn(2, 3), np.array([[1, -4]])], 'index -4 is outside -3..2 of "in0"'),
        ("GatherElements", [randn(2, 3), np.array([[2]])], 'index 2 is outside 0..1 of "in0"'),
        ("ScatterElements", [randn(2), np.array([-3]), randn(1)], 'index -3 is outside -2..1 of "in0"'),
        ("ScatterND", [randn(2, 3), np.array([[0, 3]]), randn(1)], 'index 3 is outside 0..2 of "in0"'),
        ("NegativeLogLikelihoodLoss", [randn(2, 3), np.array([0, -1])], "target -1 is outside the classes 0..2"),
        ("Mod", [np.array([1, 2]), np.array([1, 0])], "cannot divide an integer by zero"),
        ("Div", [np.array([1, 2]), np.array([1, 0])], "cannot divide an integer by zero"),
        ("RotaryEmbedding", [randn(1, 1, 1, 4), *[randn(3, 2)] * 2, np.array([[3]])], "position 3 is outside the 3"),
        ("TensorScatter", [randn(1, 4, 2), randn(1, 2, 2), np.array([3])], "2 steps from index 3 are outside 0..3"),
        ("MatMul", [randn(2, 3), randn(4, 2)], r"\[2, 3\]"),
    ],
)
def test_bad_input_is_explained(op, inputs, message):
    model, feeds = single_node(op, inputs, free=True)
    with pytest.raises(InvalidArgument, match=f"{op}.*{message}"):
        on_cuda(model).run(None, feeds)


def test_session_works_after_a_bad_input():
    session = on_cuda(lookup()[0])
    with pytest.raises(InvalidArgument):
        session.run(None, {"x0": np.array([99])})
    check_lookup(session)


def test_threads_share_a_session():
    session = on_cuda(lookup()[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: check_lookup(session, range(count)), range(1, 17)))


def test_bad_option_is_explained():
    with pytest.raises(EPFail, match='sdpa_kernel must be an integer, got "lean"'):
        on_cuda(lookup()[0], sdpa_kernel="lean")


def test_value_travels_by_dlpack():
    x = randn(3, 5)
    value = ortolan.OrtValue.ortvalue_from_numpy(x, "cuda")
    twin = ortolan.OrtValue.from_dlpack(value)
    assert (value.__dlpack_device__(), twin.data_ptr()) == ((2, 0), value.data_ptr())
    del value
    np.testing.assert_array_equal(twin.numpy(), x)


def test_each_device_runs_and_takes_the_values_of_another():
    model, feeds = lookup()
    count = sum(device.ep_name == CUDA for device in ortolan.get_ep_devices())
    for device in range(count):
        session = on_cuda(model, device_id=device)
        binding = session.io_binding()
        ids = ortolan.OrtValue.ortvalue_from_numpy(feeds["x0"], "cuda", (device + 1) % count)
        binding.bind_ortvalue_input("x0", ids)
        binding.bind_output(model.graph.output[0].name, "cuda", device)
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].__dlpack_device__() == (2, device)
        assert_close(binding.copy_outputs_to_cpu(), load(model).run(None, feeds))
    with pytest.raises(EPFail, match=f"must be from 0 to {count - 1}"):
        on_cuda(model, device_id=count)


def test_tf32_is_used_only_if_asked_for(emulation):
    for options, products in (({}, 0), ({"use_tf32": 1}, 2)):
        before = emulation.count("TF32 products")
        check_lookup(on_cuda(lookup()[0], **options))
        assert emulation.count("TF32 products") - before == products


@pytest.mark.parametrize(
    "call",
    [
        *("cudaMallocFromPoolAsync", "cudaMemcpyAsync", "cudaMemsetAsync", "cudaLaunchKernelEx"),
        *("cudaStreamCreateWithFlags", "cudaStreamSynchronize", "cublasCreate", "cublasGemmStridedBatchedEx"),
        "cudnnCreate",
    ],
)
def test_every_failure_is_reported_and_leaks_nothing(call, emulation):
    def attempt():
        check_lookup(on_cuda(lookup()[0]))

    def held():
        gc.collect()
        return [emulation.count(what) for what in ("bytes in use", "streams", "cuBLAS handles", "cuDNN objects")]

    attempt()
    at_rest, before = held(), emulation.count(call)
    attempt()
    calls = emulation.count(call) - before
    reported = 0
    for spared in range(calls):
        emulation.sabotage(call, spared)
        try:
            attempt()
        except Exception as error:
            reported += bool(re.search("(CUDA|cuBLAS|cuDNN) failed to", str(error)))
        attempt()
        assert held() == at_rest
    # A run can do without an arena, and two waits come as the session ends, where a failure can only be logged.
    assert reported >= max(calls - {"cudaMallocFromPoolAsync": 1, "cudaStreamSynchronize": 2}.get(call, 0), 1)


@pytest.mark.usefixtures("emulation")
@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"EMULATED_DEVICES": "0"}, "the NVIDIA driver shows no GPU"),
        ({"EMULATED_CAPABILITY": "70"}, "compute capability 7.0, but 7.5 (Turing) or newer is needed"),
    ],
)
def test_machine_without_a_usable_gpu_is_explained(variables, reason):
    code = f"""
        import ortolan
        ortolan.register_execution_provider_library("cuda", {str(LIBRARY)!r})
        assert {CUDA!r} not in ortolan.get_available_providers()
        print(ortolan._core.why_unavailable({CUDA!r}))
    """
    assert reason in output_of(code, **variables)


def in_new_process(tmp_path, code, **variables):
    """The code finds `load`, which makes a session of the lookup model, and `run`, which tries one."""
    (path := tmp_path / "model.onnx").write_bytes(lookup()[0].SerializeToString())
    start = f"""
        import ctypes, os, numpy, ortolan
        ortolan.register_execution_provider_library("cuda", {str(LIBRARY)!r})
        library = ctypes.CDLL({str(LIBRARY)!r})
        def load(**options):
            return ortolan.InferenceSession({str(path)!r}, providers=[({CUDA!r}, options)], enable_fallback=0)
        def run(session):
            return session.run(None, {{"x0": numpy.array([1])}})[0]"""
    return output_of(start + code, **variables)


def test_workers_can_be_forked_after_listing_the_providers(tmp_path):
    code = """
        assert ortolan.get_available_providers()[0] == ortolan.get_ep_devices()[1].ep_name
        assert ortolan.get_device() == "GPU"
        if os.fork() == 0:
            print(run(load()).shape, flush=True)
            os._exit(0)
        os.wait()
    """
    assert in_new_process(tmp_path, code) == "(1, 16)"


@pytest.mark.usefixtures("emulation")
@pytest.mark.parametrize(
    ("variables", "count"),
    [
        *[
            ({"CUDA_VISIBLE_DEVICES": listed}, count)
            for listed, count in (("", 0), ("-1", 0), ("1, 0", 2), ("1,2,0", 1))
        ],
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, 1),
        ({"EMULATED_NVML_STATUS": "9"}, 2),
    ],
)
def test_listing_counts_the_visible_devices(variables, count, tmp_path):
    assert in_new_process(tmp_path, "\n        print(len(ortolan.get_ep_devices()) - 1)", **variables) == str(count)


@pytest.mark.usefixtures("emulation")
def test_a_session_leaves_the_other_devices_alone(tmp_path):
    code = """
        run(load(device_id=1))
        print(*(library.EmulationCount(b"uses of device %d" % device) > 0 for device in (0, 1)))
    """
    assert in_new_process(tmp_path, code) == "False True"


@pytest.mark.usefixtures("emulation")
def test_turing_runs_all_but_bfloat16(tmp_path):
    (narrow := tmp_path / "narrow.onnx").write_bytes(
        single_node("Neg", [randn(2, dtype=bfloat16)])[0].SerializeToString()
    )
    code = f"""
        (row,) = ortolan.InferenceSession({str(narrow)!r}, providers=[{CUDA!r}]).get_provider_report()
        print(run(load()).shape, *row.declined.values())
    """
    printed = in_new_process(tmp_path, code, EMULATED_CAPABILITY="75")
    assert printed == "(1, 16) bfloat16 needs compute capability 8.0 or more"


@pytest.mark.usefixtures("emulation")
@pytest.mark.parametrize(("runtime", "calls"), [("13000", "1"), ("12080", "0")])
def test_cudnn_is_used_if_it_is_for_this_cuda(runtime, calls, tmp_path):
    code = """
        run(load())
        run(load(use_cudnn=0))
        print(library.EmulationCount(b"cudnnConvolutionForward"))
    """
    assert in_new_process(tmp_path, code, EMULATED_CUDNN_RUNTIME=runtime) == calls


@pytest.mark.parametrize("call", ["cudnnGetConvolutionForwardWorkspaceSize", "cudnnConvolutionForward"])
def test_what_cudnn_declines_is_unfolded(call, emulation):
    gc.collect()
    session, before = on_cuda(lookup()[0]), emulation.count(call)
    emulation.sabotage(call)
    for _ in range(2):
        check_lookup(session, range(7))
    assert emulation.count(call) == before + 1


def test_process_exits_with_a_session_and_a_value_alive(tmp_path):
    code = """
        session = load()
        value = ortolan.OrtValue.ortvalue_from_numpy(run(session), "cuda")
        print(value.shape())
    """
    assert in_new_process(tmp_path, code) == "[1, 16]"
