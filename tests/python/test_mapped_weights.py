from pathlib import Path

import numpy as np
import onnx
import pytest

import ortolan
from formulas import Formula
from support import assert_same, randn

TABLE = randn(2048, 256)


def session_of(path, mapped=True):
    options = ortolan.SessionOptions()
    options.add_session_config_entry("ortolan.map_weights", str(int(mapped)))
    return ortolan.InferenceSession(path, options)


def is_mapped(folder):
    return str(folder) in Path("/proc/self/maps").read_text()


def save(formula, folder, shift=0, external=False):
    """The length of the producer's name decides how the table is aligned in the file."""
    graph = Formula()
    model = graph.model(formula(graph, graph.input(np.int64([3]), ["n"])))
    model.producer_name = "p" * (1 + shift)
    onnx.save(model, folder / "model.onnx", save_as_external_data=external)
    return folder / "model.onnx"


@pytest.mark.parametrize(("shift", "external"), [(0, False), (1, False), (2, False), (3, False), (0, True)])
def test_table_stays_in_the_file_while_the_session_lives(tmp_path, shift, external):
    session = session_of(save(lambda graph, ids: graph.op("Gather", TABLE, ids), tmp_path, shift, external))
    assert is_mapped(tmp_path)
    outputs = [session.run(None, {"x0": np.int64(ids)})[0] for ids in ([7], [0, -1, 5])]
    del session
    assert not is_mapped(tmp_path)
    assert_same(outputs, [TABLE[[7]], TABLE[[0, -1, 5]]], rtol=0, atol=0)


@pytest.mark.parametrize("shift", range(4))
def test_other_operators_can_read_a_mapped_tensor(tmp_path, shift):
    session = session_of(save(lambda graph, ids: ids.Cast(to=1) * TABLE, tmp_path, shift))
    assert_same(session.run(None, {"x0": np.int64([3])}), [3 * TABLE])


def test_nothing_is_mapped_by_default(tmp_path):
    session = session_of(save(lambda graph, ids: graph.op("Gather", TABLE, ids), tmp_path), mapped=False)
    assert not is_mapped(tmp_path)
    assert_same(session.run(None, {"x0": np.int64([3])}), [TABLE[[3]]])
