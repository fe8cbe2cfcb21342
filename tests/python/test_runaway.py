"""No single operator keeps a run from stopping, and no model fills the memory until the system kills the process."""

import signal

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

import ortolan
from processes import output_of
from small_models import FOREVER, tensor
from support import build_model, describe, single_node


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def text(*strings):
    return np.array(strings, object)


# Each is one item of work, which no parallel loop can cut, and takes well over the two polls that a stop needs.
LONG_ITEMS = {
    "TopK": lambda: ([noise(1 << 24), np.int64([1 << 24])], {"outputs": 2}),
    "Unique": lambda: ([noise(1 << 24)], {}),
    "NonMaxSuppression": lambda: ([noise(1, 10**6, 4), noise(1, 1, 10**6), np.int64([10**6]), np.float32([1])], {}),
    "Det": lambda: ([noise(3000, 3000)], {}),
    "LRN": lambda: ([noise(1, 1 << 20, 1, 1)], {"size": 1 << 19}),
    "RegexFullMatch": lambda: ([text("ab" * 10**6)], {"pattern": "(.*a){1000}"}),
    "StringSplit": lambda: ([text("a" * 10**7)], {"outputs": 2, "delimiter": "a" * 10**5 + "b"}),
}


@pytest.mark.parametrize("op", LONG_ITEMS)
def test_long_item_heeds_a_stop(op):
    inputs, attributes = LONG_ITEMS[op]()
    model, feeds = single_node(op, inputs, **attributes)
    session = ortolan.InferenceSession(model.SerializeToString())
    polls = []

    # Python runs a handler only when the run polls, so three calls show that it polled inside the operator.
    def handler(*_):
        polls.append(None)
        if len(polls) == 3:
            raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with pytest.raises(TimeoutError):
            session.run(None, feeds)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def endless(first, *steps):
    """Makes "start" by the node `first`, then "next" from "state" by `steps`, for ever."""
    counters = [tensor("i", [], TensorProto.INT64), tensor("go", [], TensorProto.BOOL)]
    state, following = map(helper.make_empty_tensor_value_info, ["state", "next"])
    body = helper.make_graph(steps, "body", [*counters, state], [counters[1], following])
    return [first, node("Loop", ["trips", "", "start"], ["y"], body=body)]


SAME = node("Identity", ["x"], ["start"])
LISTED = node("SequenceConstruct", ["x"], ["start"])
GROWTH = {
    "a string doubles": endless(SAME, node("StringConcat", ["state", "state"], ["next"])),
    "strings double": endless(SAME, node("Concat", ["state", "state"], ["next"], axis=0)),
    "a sequence grows": endless(LISTED, node("SequenceInsert", ["state", "x"], ["next"])),
    "a sequence doubles": endless(
        LISTED,
        node("ConcatFromSequence", ["state"], ["joined"], axis=0),
        node("Concat", ["joined", "joined"], ["twice"], axis=0),
        node("SplitToSequence", ["twice"], ["next"]),
    ),
    "small tensors pile up": endless(
        node("SequenceEmpty", [], ["start"]),
        node("Add", ["i", "zeros"], ["block"]),
        node("SequenceInsert", ["state", "block"], ["next"]),
    ),
    "Expand": [node("Expand", ["x", "many"], ["y"])],
    "Gather": [node("Gather", ["x", "zeros"], ["y"])],
    "Where": [node("Cast", ["zeros"], ["no"], to=TensorProto.BOOL), node("Where", ["no", "x", "x"], ["y"])],
    "LabelEncoder": [
        node("LabelEncoder", ["zeros"], ["y"], domain="ai.onnx.ml", keys_int64s=[0], values_strings=["a" * 10**5])
    ],
}


@pytest.mark.parametrize("way", GROWTH)
def test_growth_ends_before_the_memory_does(way, tmp_path):
    """A small address space stands for a small machine. The message shows that the runtime saw the end coming."""
    constants = {"trips": FOREVER, "many": [10**5], "zeros": np.zeros(10**5, np.int64)}
    model = build_model(GROWTH[way], [describe("x", text(""))], ["y"], constants)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    code = """
        import resource, numpy, ortolan
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (200 << 20),) * 2)
        session = ortolan.InferenceSession("model.onnx", ortolan.SessionOptions(intra_op_num_threads=1))
        try:
            session.run(None, {"x": numpy.array(["a" * 10**5], object)})
        except ortolan.OutOfMemory as error:
            print(error)
    """
    assert "of memory is free" in output_of(code, cwd=tmp_path)
