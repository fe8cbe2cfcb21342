"""The inputs that commands make up, seen through models that give them back."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

from cli_support import mistake, saved, text_of
from small_models import passing, tensor
from support import build_model, randn

INT64, FLOAT = TensorProto.INT64, TensorProto.FLOAT


def made_up(ports, *options, nodes=(), constants=None):
    echoes = [node("Identity", [port.name], [f"{port.name}'"]) for port in ports]
    model = build_model([*nodes, *echoes], ports, [each.output[0] for each in [*nodes, *echoes]], constants, opset=21)
    text_of("run", saved(model), "--output", "out.npz", *options)
    return {name[:-1]: array for name, array in np.load("out.npz").items() if name.endswith("'")}


def text_ports(*names):
    return [tensor(name, ["batch_size", "sequence_length"], INT64) for name in names]


def test_tokens_are_rows_of_their_table_and_masks_are_ones():
    ports = text_ports("words", "attention_mask", "token_type_ids", "position_ids")
    nodes = [node("Cast", ["words"], ["narrow"], to=TensorProto.INT32), node("Gather", ["table", "narrow"], ["rows"])]
    found = made_up(ports, "--dim", "batch=8", nodes=nodes, constants={"table": randn(5, 3)})
    assert {array.shape for array in found.values()} == {(8, 16)}
    assert set(found["words"].ravel()) == set(range(5))
    assert (found["attention_mask"] == 1).all()
    assert (found["token_type_ids"] == 0).all()
    assert (found["position_ids"] == np.arange(16)).all()


def test_a_given_input_sets_the_sizes_of_the_others():
    np.save("ids.npy", np.full((3, 7), 4))
    found = made_up(text_ports("input_ids", "attention_mask"), "--input", "input_ids=ids.npy")
    assert (found["input_ids"] == 4).all()
    assert found["attention_mask"].shape == (3, 7)


@pytest.mark.parametrize(("options", "past", "new"), [("", 0, 16), ("--dim past=9 --dim sequence_length=1", 9, 1)])
def test_a_decoder_s_mask_and_positions_follow_its_cache(options, past, new):
    cache = tensor("past_key_values.0.key", ["batch_size", 2, "past", 8])
    ports = [*text_ports("input_ids", "position_ids"), tensor("attention_mask", ["batch_size", "all"], INT64), cache]
    found = made_up(ports, *options.split())
    assert (found[cache.name].shape, found["attention_mask"].shape) == ((1, 2, past, 8), (1, past + new))
    assert found["position_ids"].tolist() == [list(range(past, past + new))]


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        (["batch_size", "num_channels", "height", "width"], "", (1, 3, 224, 224)),
        ([None, None, None, None], "", (1, 3, 224, 224)),
        ([None, None, None, 3], "--dim batch=2", (2, 224, 224, 3)),
        (["N", 3, None, None], "--dim x:2=5 --dim x:3=6 --dim N=4", (4, 3, 5, 6)),
        (["s77", "num_samples"], "--dim batch=2", (2, 16000)),
        ([-1, 4], "--dim batch=0", (0, 4)),
        ([], "", ()),
    ],
)
def test_sizes(declared, options, shape):
    assert made_up([tensor("x", declared)], *options.split())["x"].shape == shape


@pytest.mark.parametrize("element", ["BOOL", "STRING", "UINT8", "INT4", "INT32", "BFLOAT16", "FLOAT8E5M2", "DOUBLE"])
def test_every_kind_of_element_is_the_same_each_time(element):
    ports = [tensor("x", [2, 3], getattr(TensorProto, element))]
    np.testing.assert_array_equal(made_up(ports)["x"], made_up(ports)["x"], strict=True)


def test_what_cannot_be_made_up_is_named():
    kind = helper.make_map_type_proto(INT64, helper.make_tensor_type_proto(FLOAT, []))
    assert 'input "x"' in mistake("run", saved(passing(kind)))


def test_a_failure_says_what_was_made_up():
    model = build_model([node("Reshape", ["x", "shape"], ["y"])], [tensor("x", [1, "n"])], ["y"], {"shape": [7]})
    assert "x float32[1, 16] (made up)" in mistake("run", saved(model))
    text_of("run", "model.onnx", "--dim", "n=7")
