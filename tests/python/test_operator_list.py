"""docs/operators.md says what the registry holds, and the registry holds all that onnx defines."""

import runpy
from pathlib import Path

import onnx

from examples import full_name

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "generate_operator_list.py"))


def test_the_page_is_current():
    assert TOOL["PAGE"].read_text(encoding="utf-8") == TOOL["generate"](), "run tools/generate_operator_list.py"


def test_no_operator_of_the_standard_is_missing():
    defined = {full_name(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history()}
    assert defined - TOOL["operators"]() == set()
