"""A config brings in all that its operators' decompositions and fusions make."""

import runpy
from pathlib import Path

import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

from examples import standard_cases
from minimal_support import ROOT, assert_configs_suffice, changes_when_cut, choose
from small_models import affine
from test_random_graphs import Grower


def save(folder, models):
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    return [folder / f"{name}.onnx" for name in models]


def test_cmake_has_the_declarations_of_the_code():
    tool = runpy.run_path(str(ROOT / "tools/generate_operator_list.py"))
    assert tool["DECLARATIONS"].read_text(encoding="utf-8") == tool["declarations"](), "run generate_operator_list.py"


def test_models_of_the_standard(tmp_path):
    models = save(tmp_path, {case.name: case.model for case in standard_cases("node")})
    models += [Path(case.model_dir, "model.onnx") for case in standard_cases("simple")]
    assert_configs_suffice(tmp_path, models, "ORTOLAN_MICROSOFT_OPS=OFF")


def test_graphs_that_are_rich_in_fusions(tmp_path):
    models = []

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def grow(data):
        models.append(Grower(data.draw).grow())

    grow()
    assert_configs_suffice(tmp_path, save(tmp_path, dict(enumerate(models))))


def test_a_fusion_whose_result_is_left_out_is_done_without(tmp_path):
    (built,), _ = choose(tmp_path, ["ai.onnx;17;Add,MatMul"])
    cut, _, full = changes_when_cut(save(tmp_path, {"m": affine()}), [built - {"ortolan:Linear"}]).partition("in place")
    assert ("= MatMul(" in cut, "= MatMul(" in full) == (True, False)


def test_a_decomposition_says_what_it_lacks(tmp_path):
    (case,) = (case for case in standard_cases("node") if case.name == "test_gemm_default_no_bias")
    changes = changes_when_cut(save(tmp_path, {"m": case.model}), [{"Gemm", "Transpose"}])
    assert 'needs the operator "MatMul", which the test left out of this build' in changes
